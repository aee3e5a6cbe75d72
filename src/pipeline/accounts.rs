//! Counting every span from the moment it leaves its thread, and the memory that it takes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::stats::{LossReason, Losses, Stats};
use crate::sys::sync::lock;

#[derive(Clone, Debug, Default)]
struct Tally {
    delivered: u64,
    lost: Losses,
    /// The losses that a flush has already returned.
    reported: Losses,
    last_error: Option<String>,
}

impl Tally {
    fn stats(&self, made: u64) -> Stats {
        Stats {
            made,
            delivered: self.delivered,
            lost: self.lost,
            last_error: self.last_error.clone(),
        }
    }
}

#[derive(Debug, Default)]
struct Totals {
    made: u64,
    /// One for each exporter. Every span that is made enters all of them.
    tallies: Vec<Tally>,
    /// Spans that an exporter has had an answer for. While it grows, a flush keeps waiting.
    answered: u64,
    closed: bool,
}

#[derive(Debug, Default)]
pub(super) struct Accounts(Mutex<Totals>);

impl Accounts {
    pub fn open(self: &Arc<Self>) -> Account {
        let mut totals = lock(&self.0);
        totals.tallies.push(Tally::default());
        Account {
            accounts: self.clone(),
            index: totals.tallies.len() - 1,
        }
    }

    pub fn has_exporter(&self) -> bool {
        !lock(&self.0).tallies.is_empty()
    }

    /// Enters new spans, which are `lost` already if they could not be queued.
    pub fn enter(&self, spans: u64, lost: Option<LossReason>) {
        let mut totals = lock(&self.0);
        totals.made += spans;
        if let Some(reason) = lost.or(totals.closed.then_some(LossReason::AfterShutdown)) {
            for tally in &mut totals.tallies {
                tally.lost[reason as usize] += spans;
            }
        }
    }

    pub fn answered(&self) -> u64 {
        lock(&self.0).answered
    }

    /// Counts all that is pending as lost. An answer that comes later changes nothing.
    pub fn close(&self) {
        let mut totals = lock(&self.0);
        let made = totals.made;
        totals.closed = true;
        for tally in &mut totals.tallies {
            let pending = made.saturating_sub(tally.delivered + tally.lost.iter().sum::<u64>());
            tally.lost[LossReason::Undelivered as usize] += pending;
            if pending > 0 && tally.last_error.is_none() {
                tally.last_error = Some("the destination did not answer before shutdown".into());
            }
        }
    }

    pub fn stats(&self) -> Stats {
        let totals = lock(&self.0);
        let badness = |it: &&Tally| (it.lost.iter().sum::<u64>(), u64::MAX - it.delivered);
        let worst = totals.tallies.iter().max_by_key(badness);
        worst.unwrap_or(&Tally::default()).stats(totals.made)
    }

    /// Describes what was lost since the last call, by the exporter that lost the most in that time.
    pub fn take_new_losses(&self) -> Option<String> {
        let mut totals = lock(&self.0);
        let new = |it: &&Tally| it.lost.iter().sum::<u64>() - it.reported.iter().sum::<u64>();
        let worst = totals.tallies.iter().max_by_key(new)?;
        let losses = worst.stats(totals.made).losses_since(&worst.reported);
        for tally in &mut totals.tallies {
            tally.reported = tally.lost;
        }
        losses
    }
}

/// One exporter's entry in the accounts.
#[derive(Clone, Debug)]
pub(crate) struct Account {
    accounts: Arc<Accounts>,
    index: usize,
}

impl Account {
    fn update(&self, answered: u64, change: impl FnOnce(&mut Tally)) {
        let mut totals = lock(&self.accounts.0);
        if !totals.closed {
            totals.answered += answered;
            change(&mut totals.tallies[self.index]);
        }
    }

    pub fn delivered(&self, spans: u64) {
        self.update(spans, |tally| tally.delivered += spans);
    }

    pub fn lost(&self, spans: u64, reason: LossReason) {
        let answered = matches!(reason, LossReason::Rejected | LossReason::TooLarge);
        self.update(spans * u64::from(answered), |tally| {
            tally.lost[reason as usize] += spans;
        });
    }

    pub fn failed(&self, error: &str) {
        self.update(0, |tally| tally.last_error = Some(error.to_owned()));
    }
}

/// The bytes that the queue and the exporters' backlogs may hold between them.
///
/// Each side leaves the other an eighth. Otherwise an unreachable collector would starve the other
/// sinks, and a queue that is always full would leave no room to send anything from it.
#[derive(Debug)]
pub(crate) struct Budget {
    queued: AtomicUsize,
    /// Only the worker changes it.
    in_backlogs: AtomicUsize,
    exporters: AtomicUsize,
    limit: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self {
            queued: AtomicUsize::new(0),
            in_backlogs: AtomicUsize::new(0),
            exporters: AtomicUsize::new(0),
            limit,
        }
    }

    pub(super) fn side_limit(&self) -> usize {
        self.limit - self.limit / 8
    }

    pub(super) fn take(&self, bytes: usize) -> bool {
        let left = self.limit.saturating_sub(self.in_backlogs.load(Relaxed));
        let room = left.min(self.side_limit());
        let add = |queued: usize| queued.checked_add(bytes).filter(|total| *total <= room);
        self.queued.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    pub(super) fn give_back(&self, bytes: usize) {
        self.queued.fetch_sub(bytes, Relaxed);
    }

    pub fn add_exporter(&self) {
        self.exporters.fetch_add(1, Relaxed);
    }

    /// The most that one exporter may hold. The shares are equal, so one that is stuck spares the rest.
    pub fn backlog_share(&self) -> usize {
        self.side_limit() / self.exporters.load(Relaxed).max(1)
    }

    pub fn take_for_backlog(&self, bytes: usize) -> bool {
        let total = self.in_backlogs.load(Relaxed).saturating_add(bytes);
        let fits = total <= self.limit.saturating_sub(self.queued.load(Relaxed));
        if fits {
            self.in_backlogs.store(total, Relaxed);
        }
        fits
    }

    pub fn give_back_from_backlog(&self, bytes: usize) {
        self.in_backlogs.fetch_sub(bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_leaves_room_to_send_from_it() {
        let budget = Budget::new(8000);
        while budget.take(100) {}
        assert!(budget.take_for_backlog(1000));
        assert!(!budget.take_for_backlog(1) && !budget.take(1));
    }
}
