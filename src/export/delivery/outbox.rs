//! Which request goes out when, and what each answer does to the counts. It does no I/O.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Outcome;
use super::pace::{Departure, Pace, REQUEST_BYTES};
use crate::pipeline::{Account, Budget, LossReason, TOO_LARGE_FOR_QUEUE};
use crate::record::wire::Fields;

/// Leaves room for the span that turns out not to fit.
const BUFFER_BYTES: usize = REQUEST_BYTES + (8 << 10);
/// Reusing a buffer saves the page faults of a fresh one.
const SPARE_BUFFERS: usize = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// A request that keeps failing while others succeed is given up at this age. It also caps a
/// server's `Retry-After`. In an outage nothing is given up: only the queue's size limits that.
const MAX_AGE: Duration = Duration::from_secs(300);
const MAX_STRIKES: u32 = 8;
/// How long a shutdown keeps trying to reach a collector that is not there.
const ABSENT_GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub max_in_flight: usize,
    pub max_request_spans: usize,
    pub max_queued_spans: usize,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_in_flight: 8,
            max_request_spans: usize::MAX,
            max_queued_spans: usize::MAX,
        }
    }
}

#[derive(Debug)]
pub(super) struct Request {
    pub spans: Bytes,
    count: usize,
    /// Rises from request to request. The parts of a split one keep it.
    serial: u64,
    sealed: Instant,
    /// `Outbox::successes` at its last failure.
    successes_seen: Option<u64>,
    /// How often it has failed again after others got through.
    strikes: u32,
}

/// A request that is on its way.
#[derive(Debug)]
pub(super) struct Flight {
    pub request: Request,
    departure: Departure,
}

/// The state of a run of failures.
#[derive(Debug)]
struct Trouble {
    backoff: Duration,
    resume_at: Instant,
    /// No flush may bring a retry forward past this.
    server_resume_at: Instant,
    unreachable: bool,
}

pub(super) struct Outbox {
    policy: Policy,
    account: Account,
    budget: Arc<Budget>,
    pace: Pace,
    /// The request being filled.
    open: Vec<u8>,
    open_count: usize,
    spare: Vec<Vec<u8>>,
    /// The open request has waited long enough, and goes as soon as there is room.
    released: bool,
    waiting: VecDeque<Request>,
    in_flight: Vec<u64>,
    queued_spans: usize,
    queued_bytes: usize,
    next_serial: u64,
    successes: u64,
    trouble: Option<Trouble>,
    /// When shutdown began, or the last success since.
    closing_since: Option<Instant>,
    jitter: fastrand::Rng,
}

impl Outbox {
    pub fn new(policy: Policy, account: Account, budget: Arc<Budget>) -> Self {
        budget.add_exporter();
        Self {
            policy,
            account,
            budget,
            pace: Pace::new(policy.max_in_flight),
            open: Vec::new(),
            open_count: 0,
            spare: Vec::new(),
            released: false,
            waiting: VecDeque::new(),
            in_flight: Vec::new(),
            queued_spans: 0,
            queued_bytes: 0,
            next_serial: 0,
            successes: 0,
            trouble: None,
            closing_since: None,
            jitter: fastrand::Rng::with_seed(crate::record::SpanId::random().0),
        }
    }

    /// Encodes spans into requests. Returns how many found no room.
    pub fn add_all<T>(
        &mut self,
        spans: impl Iterator<Item = T>,
        mut encode: impl FnMut(T, &mut Vec<u8>),
        now: Instant,
    ) -> u64 {
        let (mut dropped, mut giants, share) = (0, 0, self.budget.backlog_share());
        // A small queue must not fill up with one request that is waiting for the tick.
        let request_bytes = self.pace.filling_bytes(now).min(share / 4);
        for span in spans {
            let start = self.open.len();
            encode(span, &mut self.open);
            let size = self.open.len() - start;
            if self.queued_spans >= self.policy.max_queued_spans
                || self.queued_bytes + size > share
                || !self.budget.take_for_backlog(size)
            {
                self.open.truncate(start);
                dropped += 1;
                giants += u64::from(size > share);
                continue;
            }
            if self.open.len() > request_bytes && start > 0 {
                // It starts the next request, which a giant span then has to itself.
                let span = self.open.split_off(start);
                self.seal(now);
                self.open.extend_from_slice(&span);
            }
            self.open_count += 1;
            self.queued_spans += 1;
            self.queued_bytes += size;
            if self.open.len() >= request_bytes || self.open_count >= self.policy.max_request_spans
            {
                self.seal(now);
            }
        }
        if dropped > 0 {
            self.account.lost(dropped - giants, LossReason::QueueFull);
            self.open.shrink_to(BUFFER_BYTES);
        }
        if giants > 0 {
            self.account.failed(TOO_LARGE_FOR_QUEUE);
            self.account.lost(giants, LossReason::TooLarge);
        }
        dropped - giants
    }

    fn seal(&mut self, now: Instant) {
        self.released = false;
        if self.open_count > 0 {
            let spans = self.take_open();
            self.waiting.push_back(Request {
                spans,
                count: std::mem::take(&mut self.open_count),
                serial: self.next_serial,
                sealed: now,
                successes_seen: None,
                strikes: 0,
            });
            self.next_serial += 1;
        }
    }

    /// A nearly full buffer goes as it is, and comes back when its request is done. So does a large
    /// request that is the only one. Anything else is copied out, since the budget counts a
    /// request's bytes and not its buffer's.
    fn take_open(&mut self) -> Bytes {
        let is_alone = self.waiting.is_empty() && self.in_flight.is_empty();
        let eighths = if is_alone { 2 } else { 7 };
        if self.open.len() < REQUEST_BYTES / 8 * eighths {
            let copy = Bytes::copy_from_slice(&self.open);
            self.open.clear();
            self.open.shrink_to(BUFFER_BYTES);
            return copy;
        }
        let next = self
            .spare
            .pop()
            .unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES));
        let mut full = std::mem::replace(&mut self.open, next);
        full.shrink_to(BUFFER_BYTES);
        full.into()
    }

    pub fn release(&mut self) {
        self.released = true;
    }

    /// A flush: sends all there is, without sitting out our own backoff.
    pub fn hurry(&mut self, closing: bool, now: Instant) {
        self.seal(now);
        self.closing_since = closing.then_some(now);
        if let Some(trouble) = &mut self.trouble {
            trouble.backoff = FIRST_BACKOFF;
            trouble.resume_at = trouble.server_resume_at;
        }
    }

    /// The next request to send, if one may start now.
    pub fn next(&mut self, now: Instant) -> Option<Flight> {
        let room = match &self.trouble {
            None => self.pace.window(),
            // One probe at a time spares a server that is down.
            Some(trouble) => usize::from(now >= trouble.resume_at),
        };
        if self.in_flight.len() >= room {
            return None;
        }
        if self.released {
            self.seal(now);
        }
        let limit = self.pace.sending_bytes(now);
        let fits = |request: &mut Request| self.pace.has_room_for(request.spans.len().min(limit));
        let mut request = self.waiting.pop_front_if(fits)?;
        if request.spans.len() > limit && request.count > 1 {
            let count = spans_within(&request.spans, limit).max(1);
            request = self.split(request, count);
        }
        self.in_flight.push(request.serial);
        let departure = self.pace.started(request.spans.len(), now);
        Some(Flight { request, departure })
    }

    fn halve(&mut self, request: Request) -> Request {
        let count = request.count / 2;
        self.split(request, count)
    }

    /// Returns the first `count` spans, and puts the rest at the head of the line.
    fn split(&mut self, mut request: Request, count: usize) -> Request {
        let mut spans = Fields(&request.spans);
        spans.by_ref().take(count).for_each(drop);
        let at = request.spans.len() - spans.0.len();
        self.waiting.push_front(Request {
            spans: request.spans.split_off(at),
            count: request.count - count,
            ..request
        });
        Request { count, ..request }
    }

    /// Takes an answer. Returns the topic and the opening of a warning, if it deserves one.
    pub fn settle(
        &mut self,
        flight: Flight,
        outcome: &Outcome,
        now: Instant,
    ) -> Option<(&'static str, &'static str)> {
        let Flight { request, departure } = flight;
        self.pace.ended(departure);
        let is_this = |serial: &u64| *serial == request.serial;
        if let Some(index) = self.in_flight.iter().position(is_this) {
            self.in_flight.swap_remove(index);
        }
        if !outcome.text().is_empty() {
            self.account.failed(outcome.text());
        }
        if !matches!(outcome, Outcome::Retry { .. } | Outcome::TimedOut { .. }) {
            // The server is back, unless it has asked another request to wait.
            self.trouble
                .take_if(|trouble| trouble.server_resume_at <= now);
            self.successes += 1;
            self.closing_since = self.closing_since.and(Some(now));
            self.pace.answered(departure, now);
        }
        let count = request.count as u64;
        let (lost, reason) = match *outcome {
            Outcome::Accepted { rejected, .. } => (rejected.min(count), LossReason::Rejected),
            Outcome::Refused(_) => (count, LossReason::Rejected),
            Outcome::TooLarge(_) if count == 1 => (1, LossReason::TooLarge),
            Outcome::TooLarge(_) => {
                self.pace.too_large(departure, now);
                let first = self.halve(request);
                self.waiting.push_front(first);
                return None;
            }
            Outcome::Retry {
                unreachable, after, ..
            } => return self.retry(request, unreachable, after, now),
            Outcome::TimedOut { timeout, .. } => {
                self.pace.timed_out(departure, timeout);
                return self.retry(request, false, None, now);
            }
        };
        self.account.delivered(count - lost);
        self.retire(request, lost, reason);
        match lost {
            0 if outcome.text().is_empty() => None,
            0 => Some(("warning", "the destination warns")),
            _ => Some(("rejected", "spans were refused")),
        }
    }

    fn retry(
        &mut self,
        mut request: Request,
        unreachable: bool,
        after: Option<Duration>,
        now: Instant,
    ) -> Option<(&'static str, &'static str)> {
        self.back_off(unreachable, after, now);
        let seen = request.successes_seen.replace(self.successes);
        let struck = seen.is_some_and(|seen| seen != self.successes);
        request.strikes += u32::from(struck);
        if request.strikes >= MAX_STRIKES && now - request.sealed >= MAX_AGE {
            let count = request.count as u64;
            self.retire(request, count, LossReason::Undelivered);
            return Some(("given up", "spans were given up"));
        }
        // Some servers hang up on a body that is over their limit, with no 413.
        if struck && unreachable && request.count > 1 {
            request = self.halve(request);
        }
        // To the back, so that a request that always fails holds up no other.
        self.waiting.push_back(request);
        let lead = "cannot export spans, and will keep trying";
        self.closing_since.is_none().then_some(("retrying", lead))
    }

    fn retire(&mut self, request: Request, lost: u64, reason: LossReason) {
        self.account.lost(lost, reason);
        self.budget.give_back_from_backlog(request.spans.len());
        self.queued_bytes -= request.spans.len();
        self.queued_spans -= request.count;
        if let Ok(mut buffer) = request.spans.try_into_mut()
            && buffer.capacity() == BUFFER_BYTES
            && self.spare.len() < SPARE_BUFFERS
        {
            buffer.clear();
            self.spare.push(buffer.into());
        }
    }

    fn back_off(&mut self, unreachable: bool, after: Option<Duration>, now: Instant) {
        if self.trouble.is_none() {
            // Behind a slow link or server, requests time out for waiting on each other.
            self.pace.narrow();
        }
        let trouble = self.trouble.get_or_insert(Trouble {
            backoff: FIRST_BACKOFF,
            resume_at: now,
            server_resume_at: now,
            unreachable,
        });
        trouble.unreachable = unreachable;
        let asked = now + after.unwrap_or_default().min(MAX_AGE);
        trouble.server_resume_at = trouble.server_resume_at.max(asked);
        // Requests that were in flight together count as one failure.
        if trouble.resume_at <= now {
            trouble.resume_at = now + trouble.backoff.mul_f64(0.5 + self.jitter.f64() / 2.0);
            let cap = self
                .closing_since
                .map_or(MAX_BACKOFF, |_| 2 * FIRST_BACKOFF);
            trouble.backoff = (trouble.backoff * 2).min(cap);
        }
        trouble.resume_at = trouble.resume_at.max(trouble.server_resume_at);
    }

    /// When [`next`](Self::next) will stop holding requests back.
    pub fn resume_at(&self) -> Option<Instant> {
        self.trouble.as_ref().map(|trouble| trouble.resume_at)
    }

    /// Stands for all that has been sealed so far.
    pub fn mark(&self) -> u64 {
        self.next_serial
    }

    /// Whether a flush need wait no longer for what was sealed before `mark`.
    pub fn is_done_with(&self, mark: u64, now: Instant) -> bool {
        let waiting = self.waiting.iter().map(|request| request.serial);
        let answered = waiting
            .chain(self.in_flight.iter().copied())
            .all(|serial| serial >= mark);
        let absent = self
            .trouble
            .as_ref()
            .is_some_and(|trouble| trouble.unreachable)
            && self.in_flight.is_empty();
        answered
            || absent
                && self
                    .closing_since
                    .is_some_and(|since| now - since >= ABSENT_GRACE)
    }
}

/// How many of the encoded spans fit in `limit` bytes.
fn spans_within(spans: &[u8], limit: usize) -> usize {
    Fields(&spans[..limit.min(spans.len())]).count()
}
