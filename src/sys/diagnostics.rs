//! tenzr's own messages. They never go through `tracing`, which would feed them back in.
//!
//! Standard error can be a full pipe, and a user's reporter can do anything. So lines wait in a short
//! list, and a thread that lasts only while there are some writes them.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::sys::stderr::{to_stderr, to_stderr_blocking};
use crate::sys::sync::lock;
use crate::sys::text::printable;
use crate::sys::{process, thread};

const REPEAT_AFTER: Duration = Duration::from_secs(60);
/// Past this many, the oldest line gives way, since the last one has the total of the losses.
const MAX_WAITING_LINES: usize = 64;
/// Nobody waits for lines that have been under way for longer than this.
const STDERR_TIME: Duration = Duration::from_millis(400);
const REPORTER_TIME: Duration = Duration::from_secs(2);

/// A user's replacement for stderr.
pub(crate) type Reporter = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Default)]
struct State {
    last_said: HashMap<&'static str, Instant>,
    lines: VecDeque<String>,
    skipped_lines: u64,
    /// When the writing thread started. `None` while there is none.
    writing_since: Option<Instant>,
}

#[derive(Default)]
struct Shared {
    reporter: Option<Reporter>,
    state: Mutex<State>,
    all_written: Condvar,
}

#[derive(Clone, Default)]
pub(crate) struct Diagnostics(Arc<Shared>);

impl Diagnostics {
    pub fn new(reporter: Option<Reporter>) -> Self {
        Self(Arc::new(Shared {
            reporter,
            ..Shared::default()
        }))
    }

    /// Says something, at most once a minute for each topic. It does not wait.
    pub fn warn(&self, topic: &'static str, message: impl FnOnce() -> String) {
        if self.is_due(topic) {
            self.post(&message());
        }
    }

    fn is_due(&self, topic: &'static str) -> bool {
        if process::is_exiting() || cfg!(browser) {
            return false;
        }
        let (last_said, now) = (&mut lock(&self.0.state).last_said, Instant::now());
        let due = last_said
            .get(topic)
            .is_none_or(|at| now - *at >= REPEAT_AFTER);
        if due {
            last_said.insert(topic, now);
        }
        due
    }

    /// Says something. A thread of the program, as during set-up, gives the line a moment to appear.
    pub fn say(&self, message: &str) {
        self.post(message);
        if !thread::is_muted() {
            self.wait_until_written();
        }
    }

    /// Says something, and does not wait.
    pub(crate) fn post(&self, message: &str) {
        if cfg!(browser) {
            return;
        }
        let line = printable(message).into_owned();
        let mut state = lock(&self.0.state);
        if state.lines.len() == MAX_WAITING_LINES {
            state.lines.pop_front();
            state.skipped_lines += 1;
        }
        state.lines.push_back(line);
        if state.writing_since.is_some() {
            return;
        }
        state.writing_since = Some(Instant::now());
        drop(state);
        // The thread is not muted, since a reporter is likely to log through `tracing`.
        let shared = self.0.clone();
        if thread::spawn("tenzr-say", move || shared.write_lines()).is_err() {
            std::iter::from_fn(|| self.0.next_line()).for_each(|line| to_stderr(&line));
        }
    }

    /// Waits for the lines so far, unless their writer is stuck.
    pub(crate) fn wait_until_written(&self) {
        let state = lock(&self.0.state);
        let Some(since) = state.writing_since else {
            return;
        };
        let patience = match self.0.reporter {
            Some(_) => REPORTER_TIME,
            None => STDERR_TIME,
        };
        let left = patience.saturating_sub(since.elapsed());
        let is_writing = |state: &mut State| state.writing_since.is_some();
        let waited = self
            .0
            .all_written
            .wait_timeout_while(state, left, is_writing);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }
}

impl Shared {
    /// With `None`, the caller has ceased to be the writer.
    fn next_line(&self) -> Option<String> {
        let mut state = lock(&self.state);
        let line = match std::mem::take(&mut state.skipped_lines) {
            0 => state.lines.pop_front(),
            skipped => Some(format!(
                "{skipped} messages were skipped, because they could not be written in time"
            )),
        };
        if line.is_none() {
            state.writing_since = None;
            self.all_written.notify_all();
        }
        line
    }

    fn write_lines(&self) {
        while let Some(line) = self.next_line() {
            match &self.reporter {
                Some(report) => drop(catch_unwind(AssertUnwindSafe(|| report(&line)))),
                None => to_stderr_blocking(&line),
            }
        }
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Diagnostics").finish_non_exhaustive()
    }
}
