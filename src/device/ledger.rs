//! What a pipeline remembers about device records: switches, totals and names.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::{Kind, Totals};
use crate::Handle;
use crate::record::Named;
use crate::sys::sync::lock;

/// How many names are remembered. Programs can make up new ones without end.
const MAX_ENTRIES: usize = 16_384;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    switched_off: HashSet<Kind>,
    totals: HashMap<Kind, Totals>,
    names: HashMap<Named, Arc<str>>,
}

impl Ledger {
    pub fn with<T>(handle: &Handle, change: impl FnOnce(&mut Self) -> T) -> T {
        change(&mut lock(&handle.extension::<Mutex<Self>>()))
    }

    pub fn is_enabled(&self, kind: Kind) -> bool {
        !self.switched_off.contains(&kind)
    }

    pub fn set_enabled(&mut self, kind: Kind, on: bool) {
        match on {
            true => self.switched_off.remove(&kind),
            false => self.switched_off.insert(kind),
        };
    }

    pub fn totals(&self, kind: Kind) -> Totals {
        self.totals.get(&kind).copied().unwrap_or_default()
    }

    pub fn count(&mut self, kind: Kind, duration_ns: u64, bytes: u64) {
        let totals = self.totals.entry(kind).or_default();
        let duration = Duration::from_nanos(duration_ns);
        totals.count += 1;
        totals.duration = totals.duration.saturating_add(duration);
        totals.bytes = totals.bytes.saturating_add(bytes);
    }

    pub fn count_refused(&mut self, kind: Kind) {
        self.totals.entry(kind).or_default().refused += 1;
    }

    pub fn reset_totals(&mut self) {
        self.totals.clear();
    }

    pub fn name(&self, named: Named) -> Option<Arc<str>> {
        self.names.get(&named).cloned()
    }

    pub fn set_name(&mut self, named: Named, name: &str) {
        if self.names.len() < MAX_ENTRIES || self.names.contains_key(&named) {
            self.names.insert(named, name.into());
        }
    }
}
