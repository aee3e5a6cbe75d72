//! What is kept for one of Bevy's spans from one entry to the next.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::ThreadId;
use std::time::Duration;

use bevy_platform::collections::HashMap;
use bevy_platform::hash::FixedHasher;
use tenzr::__internal::lock;
use tracing_core::field::Field;
use tracing_core::span::{Attributes, Id};

use crate::role::Role;

/// The spans that this layer begins by itself. A frame enters hundreds of them once each, so they are
/// never in the CPU's cache, and the registry's extensions would take three more misses to reach.
#[derive(Default)]
pub(crate) struct NamedSpans(Mutex<HashMap<Id, Arc<Named>>>);

impl NamedSpans {
    pub fn add(&self, id: &Id, named: Named) {
        lock(&self.0).insert(id.clone(), Arc::new(named));
    }

    pub fn get(&self, id: &Id) -> Option<Arc<Named>> {
        lock(&self.0).get(id).cloned()
    }

    pub fn remove(&self, id: &Id) {
        lock(&self.0).remove(id);
    }
}

/// Stands for the name of a system or a schedule, so that a run need not read the text.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) struct NameKey(u64);

impl From<&str> for NameKey {
    fn from(name: &str) -> Self {
        Self(FixedHasher.hash_one(name))
    }
}

pub(crate) struct Named {
    /// Bevy's `name` field.
    pub name: String,
    pub key: NameKey,
    pub span_name: String,
    /// A task can hold a system's span and enter it too. tenzr has room for one entry at a time.
    pub is_entered: AtomicBool,
    pub usual_driver: OnceLock<ThreadId>,
    last_run_ns: AtomicU64,
}

impl Named {
    pub fn new(span: &Attributes<'_>, role: Role) -> Self {
        let mut name = String::new();
        span.record(&mut NameField(&mut name));
        let kind = span.metadata().name();
        Self {
            span_name: match role {
                Role::Frame => "frame".to_owned(),
                _ if name.is_empty() => kind.to_owned(),
                _ => format!("{kind}: {name}"),
            },
            key: name.as_str().into(),
            name,
            is_entered: AtomicBool::new(false),
            usual_driver: OnceLock::new(),
            last_run_ns: AtomicU64::new(0),
        }
    }

    /// Notes a run, and returns how much longer it was than the one before.
    pub fn note_run(&self, length: Duration) -> Duration {
        let last_ns = self.last_run_ns.swap(length.as_nanos() as u64, Relaxed);
        length.saturating_sub(Duration::from_nanos(last_ns))
    }
}

struct NameField<'a>(&'a mut String);

impl tracing_core::field::Visit for NameField<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "name" {
            let _ = fmt::write(self.0, format_args!("{value:?}"));
        }
    }
}
