//! What CUPTI's callbacks leave for the sender's thread. It is bounded, and adding to it never waits for that thread.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::sys::lock;
use crate::wire::{Launch, Records};

/// Each is over a second's worth at 100,000 kernels a second.
const MAX_LAUNCHES: usize = 1 << 17;
const MAX_BUFFERS: usize = 64;

#[derive(Default)]
pub struct Contents {
    pub launches: Vec<Launch>,
    pub records: Vec<Records>,
    /// Some records found no room. The command counts their launches.
    pub has_discarded: bool,
    pub dropped: Dropped,
}

/// Launches that found no room.
#[derive(Clone, Copy, Default)]
pub struct Dropped {
    pub count: u64,
    /// The least and the greatest of their correlation ids.
    pub ids: Option<(u32, u32)>,
}

impl Dropped {
    pub fn add(&mut self, launch: &Launch) {
        let id = launch.correlation;
        let (least, greatest) = self.ids.unwrap_or((id, id));
        self.ids = Some((least.min(id), greatest.max(id)));
        self.count += 1;
    }
}

struct Outbox {
    contents: Contents,
    has_news: bool,
    is_sender_asleep: bool,
}

static OUTBOX: Mutex<Outbox> = Mutex::new(Outbox {
    contents: Contents {
        launches: Vec::new(),
        records: Vec::new(),
        has_discarded: false,
        dropped: Dropped {
            count: 0,
            ids: None,
        },
    },
    has_news: false,
    is_sender_asleep: false,
});
static HAS_NEWS: Condvar = Condvar::new();
/// False in a forked child, where any lock may be held for ever, and once the process is ending.
pub static IS_RUNNING: AtomicBool = AtomicBool::new(false);

pub fn is_running() -> bool {
    IS_RUNNING.load(Relaxed)
}

fn add(change: impl FnOnce(&mut Contents)) {
    let mut outbox = lock(&OUTBOX);
    change(&mut outbox.contents);
    outbox.has_news = true;
    if std::mem::take(&mut outbox.is_sender_asleep) {
        drop(outbox);
        HAS_NEWS.notify_one();
    }
}

pub fn add_launch(launch: Launch) {
    add(|contents| {
        if contents.launches.len() < MAX_LAUNCHES {
            contents.launches.push(launch);
        } else {
            contents.dropped.add(&launch);
        }
    });
}

pub fn add_records(records: Records) {
    add(|contents| {
        if contents.records.len() < MAX_BUFFERS {
            contents.records.push(records);
        } else {
            contents.has_discarded = true;
        }
    });
}

pub fn wake_sender() {
    add(|_| {});
}

/// A record's launch is in the same contents as the record, or in earlier ones.
pub fn take() -> Contents {
    let mut outbox = lock(&OUTBOX);
    outbox.has_news = false;
    std::mem::take(&mut outbox.contents)
}

pub fn wait_for_news() {
    let is_empty = |outbox: &mut Outbox| {
        outbox.is_sender_asleep = !outbox.has_news;
        outbox.is_sender_asleep
    };
    let woken = HAS_NEWS.wait_while(lock(&OUTBOX), is_empty);
    drop(woken.unwrap_or_else(PoisonError::into_inner));
}
