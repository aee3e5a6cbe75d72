//! Counts one connection's work that has no time.

use std::sync::Arc;

use super::shared::Shared;
use crate::gpu::{Engine, Loss};
use crate::sys::clock::now_ns;

pub(super) const FELL_BEHIND: Loss = "tenzr run was stopped or could not keep up";
pub(super) const UNFINISHED_AT_END: Loss = "the program ended before the device had finished them";
pub(super) const UNFINISHED_IN_REPLAY: Loss = "the device had not finished them in time";

/// The engine names each cause of loss once, with its first count. Gathering for this long makes
/// that the total of a short run.
const COUNT_INTERVAL_NS: u64 = 60_000_000_000;

/// Whether the command has had all that the library meant to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Whole,
    /// The process ended with a backlog, after it had been given so much work in all.
    Cut {
        total_work: u64,
    },
    /// The library could not write its overflow file, so any backlog went with the process.
    Unknown,
}

pub(super) struct Losses {
    /// What has not been passed to the engine yet, and when that is due.
    pub counts: Vec<(Loss, u64)>,
    due_ns: u64,
    /// How much work the library has sent, or has said that it dropped.
    pub known_work: u64,
}

impl Losses {
    pub fn new() -> Self {
        Self {
            counts: Vec::new(),
            due_ns: now_ns() + COUNT_INTERVAL_NS,
            known_work: 0,
        }
    }

    pub fn count(&mut self, cause: Loss, count: u64) {
        match self.counts.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, total)) => *total += count,
            None if count != 0 => self.counts.push((cause, count)),
            None => {}
        }
    }

    pub fn count_dropped(&mut self, count: u64) {
        self.known_work += count;
        self.count(FELL_BEHIND, count);
    }

    /// Counts the work that a connection leaves unfinished, and any that it never sent.
    pub fn count_end(
        &mut self,
        shared: &Shared,
        program: &str,
        ending: Ending,
        (cause, unfinished): (Loss, u64),
    ) {
        match ending {
            Ending::Cut { total_work } => {
                let unsent = total_work.saturating_sub(self.known_work);
                return self.count(FELL_BEHIND, unfinished + unsent);
            }
            Ending::Unknown => shared.handle.say(format!(
                "the stream from {} may have been cut, so more GPU work may be missing than is \
                 counted",
                program.escape_debug()
            )),
            Ending::Whole => {}
        }
        self.count(cause, unfinished);
    }

    pub fn report_if_due(&mut self, engine: &Arc<Engine>, is_last: bool) {
        if is_last || now_ns() >= self.due_ns {
            self.due_ns = now_ns() + COUNT_INTERVAL_NS;
            for (cause, count) in self.counts.drain(..) {
                engine.count_lost(count, cause);
            }
        }
    }
}
