//! tenzr's own messages. They never go through `tracing`, which would feed them back in.

use std::collections::HashMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use crate::sys::stderr::to_stderr;
use crate::sys::sync::lock;
use crate::sys::text::printable;
use crate::sys::{process, thread};

const REPEAT_AFTER: Duration = Duration::from_secs(60);
/// A reporter that takes longer than this is left to finish by itself.
const REPORTER_TIME: Duration = Duration::from_secs(2);

/// A user's replacement for stderr.
pub(crate) type Reporter = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Diagnostics {
    reporter: Option<Reporter>,
    last_said: Arc<Mutex<HashMap<&'static str, Instant>>>,
}

impl Diagnostics {
    pub fn new(reporter: Option<Reporter>) -> Self {
        Self {
            reporter,
            last_said: Arc::default(),
        }
    }

    /// Says something, at most once a minute for each topic.
    pub fn warn(&self, topic: &'static str, message: impl FnOnce() -> String) {
        if self.is_due(topic) {
            self.say(&message());
        }
    }

    pub(super) fn is_due(&self, topic: &'static str) -> bool {
        if process::is_exiting() {
            return false;
        }
        let (mut last_said, now) = (lock(&self.last_said), Instant::now());
        let due = last_said
            .get(topic)
            .is_none_or(|at| now - *at >= REPEAT_AFTER);
        if due {
            last_said.insert(topic, now);
        }
        due
    }

    pub fn say(&self, message: &str) {
        let message = printable(message);
        let Some(reporter) = &self.reporter else {
            return to_stderr(&message);
        };
        if !thread::is_muted() && !process::is_exiting() {
            return report(reporter, &message);
        }
        // A reporter is likely to log through `tracing`. That is muted on the worker, and at exit
        // this thread's thread-locals are gone.
        let (done, is_done) = mpsc::channel::<()>();
        let (reporter, text) = (reporter.clone(), message.to_string());
        let run = move || {
            report(&reporter, &text);
            drop(done);
        };
        match thread::spawn("tenzr-say", run) {
            Ok(_) => drop(is_done.recv_timeout(REPORTER_TIME)),
            Err(_) => to_stderr(&message),
        }
    }
}

fn report(reporter: &Reporter, message: &str) {
    let _ = catch_unwind(AssertUnwindSafe(|| reporter(message)));
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Diagnostics").finish_non_exhaustive()
    }
}
