//! How large requests may be and how many may be in flight, as learnt from the answers.

use std::time::{Duration, Instant};

/// Under nginx's 1 MiB and gRPC's 4 MiB, and large enough to fill a long pipe with a few.
pub(super) const REQUEST_BYTES: usize = 512 << 10;
/// Refusals and timeouts shrink requests, but not below this.
const MIN_REQUEST_BYTES: usize = 4 << 10;
/// After this long, requests are of the usual size again: the refusal may have been a passing one.
const SHRUNK_FOR: Duration = Duration::from_secs(300);
/// A failure halves the requests in flight. This many answers in a row allow one more.
const ANSWERS_TO_WIDEN: u32 = 16;
/// A timeout divides the bytes in flight by this, and one answer multiplies them by no more.
const STEP: usize = 4;

/// How a request started, for judging its answer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Departure {
    at: Instant,
    bytes: usize,
    /// When the oldest request then in flight had started.
    oldest_start: Instant,
    /// `Pace::bytes_answered` at its start.
    bytes_answered: u64,
}

/// What is known of a link on which a request has timed out.
struct SlowLink {
    timeout: Duration,
    /// The bytes that may be in flight.
    allowance: usize,
}

pub(super) struct Pace {
    max_window: usize,
    /// How many requests may be in flight.
    window: usize,
    answers_in_a_row: u32,
    /// The size that the server is taken to accept, and when it last refused a larger one.
    refusal: Option<(usize, Instant)>,
    slow_link: Option<SlowLink>,
    bytes_in_flight: usize,
    /// Of the requests in flight, oldest first.
    starts: Vec<Instant>,
    bytes_answered: u64,
}

impl Pace {
    pub fn new(max_window: usize) -> Self {
        Self {
            max_window,
            window: max_window,
            answers_in_a_row: 0,
            refusal: None,
            slow_link: None,
            bytes_in_flight: 0,
            starts: Vec::new(),
            bytes_answered: 0,
        }
    }

    pub fn window(&self) -> usize {
        self.window
    }

    /// The size that requests are filled to. A slow link does not lower it: they may wait long,
    /// and are cut to [`sending_bytes`](Self::sending_bytes) when they leave.
    pub fn filling_bytes(&self, now: Instant) -> usize {
        let recent = self.refusal.filter(|(_, at)| now - *at < SHRUNK_FOR);
        recent.map_or(REQUEST_BYTES, |(bytes, _)| bytes)
    }

    /// The largest request that may start now, unless it has a single span.
    pub fn sending_bytes(&self, now: Instant) -> usize {
        self.filling_bytes(now).min(self.allowance())
    }

    fn allowance(&self) -> usize {
        let link = self.slow_link.as_ref();
        link.map_or(usize::MAX, |link| link.allowance)
    }

    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.bytes_in_flight == 0 || self.bytes_in_flight + bytes <= self.allowance()
    }

    pub fn started(&mut self, bytes: usize, now: Instant) -> Departure {
        self.bytes_in_flight += bytes;
        self.starts.push(now);
        Departure {
            at: now,
            bytes,
            oldest_start: self.starts[0],
            bytes_answered: self.bytes_answered,
        }
    }

    pub fn ended(&mut self, request: Departure) {
        self.bytes_in_flight -= request.bytes;
        if let Some(index) = self.starts.iter().position(|start| *start == request.at) {
            self.starts.remove(index);
        }
    }

    pub fn answered(&mut self, request: Departure, now: Instant) {
        self.bytes_answered += request.bytes as u64;
        self.answers_in_a_row = (self.answers_in_a_row + 1) % ANSWERS_TO_WIDEN;
        let widen = self.answers_in_a_row == 0;
        if widen {
            self.window = (self.window + 1).min(self.max_window);
        }
        let Some(link) = &mut self.slow_link else {
            return;
        };
        // The aim is an answer in a third of the timeout. Now and then it is two thirds, so that a
        // server that is slow whatever it is sent gets full requests again.
        let aim = link.timeout / 3 * if widen { 2 } else { 1 };
        // All that was answered during its flight crossed the link in this time, so the rate is
        // never overestimated, however the link shares itself among requests.
        let bytes = self.bytes_answered - request.bytes_answered;
        let factor = aim.div_duration_f64(now - request.oldest_start);
        let allowed = (bytes as f64 * factor.min(STEP as f64)) as usize;
        link.allowance = link.allowance.max(allowed);
        if link.allowance >= self.max_window * REQUEST_BYTES {
            self.slow_link = None;
        }
    }

    /// Called once for a run of failures.
    pub fn narrow(&mut self) {
        (self.window, self.answers_in_a_row) = (self.window.div_ceil(2), 0);
    }

    pub fn too_large(&mut self, request: Departure, now: Instant) {
        let half = (request.bytes / 2).max(MIN_REQUEST_BYTES);
        self.refusal = Some((self.filling_bytes(now).min(half), now));
    }

    pub fn timed_out(&mut self, request: Departure, timeout: Duration) {
        let part = (request.bytes / STEP).max(MIN_REQUEST_BYTES);
        let allowance = self.allowance().min(part);
        self.slow_link = Some(SlowLink { timeout, allowance });
    }
}
