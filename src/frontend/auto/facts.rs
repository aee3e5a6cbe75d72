//! What was said of a resource when it was made, where wgpu's backend cannot be asked later.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;

use crate::sys::sync::QuickLock;

/// Facts by resource. It keeps no resource alive, and is not told when one is dropped.
///
/// A resource hashes as one number: an index with a generation above it in wgpu 30, and an address
/// in wgpu 31. The low half is the key, so a new resource replaces the one whose place it took.
#[derive(Debug)]
pub(super) struct Facts<T> {
    entries: QuickLock<HashMap<u32, (u64, T)>>,
    /// It starts afresh at this many entries.
    limit: usize,
}

impl<T: Clone> Facts<T> {
    pub fn new(limit: usize) -> Self {
        Self {
            entries: QuickLock::default(),
            limit,
        }
    }

    pub fn set(&self, resource: &impl Hash, fact: T) {
        let number = number(resource);
        let mut entries = self.entries.lock();
        if entries.len() >= self.limit {
            entries.clear();
        }
        entries.insert(number as u32, (number, fact));
    }

    pub fn get(&self, resource: &impl Hash) -> Option<T> {
        let number = number(resource);
        let entries = self.entries.lock();
        let (owner, fact) = entries.get(&(number as u32))?;
        (*owner == number).then(|| fact.clone())
    }
}

fn number(resource: &impl Hash) -> u64 {
    let mut last = LastNumber(0);
    resource.hash(&mut last);
    last.finish()
}

/// Keeps the last number that is not zero. Zeros are an enum's tag and a thin pointer's metadata.
struct LastNumber(u64);

impl Hasher for LastNumber {
    fn write(&mut self, bytes: &[u8]) {
        let number = match (bytes.try_into(), bytes.try_into()) {
            (Ok(wide), _) => u64::from_ne_bytes(wide),
            (_, Ok(narrow)) => u32::from_ne_bytes(narrow).into(),
            _ => 0,
        };
        if number != 0 {
            self.0 = number;
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
