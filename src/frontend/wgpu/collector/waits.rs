//! The waits that the program has made through the tracer, as upper bounds on when work ended.
//!
//! wgpu's completion callback can come much later than the wait that saw the same completion.
//! Another thread may have taken it, or may have submitted before it was registered.

use std::collections::VecDeque;
use std::fmt::{self, Write};
use std::sync::Mutex;

use crate::sys::sync::lock;

/// Work is collected within a few submissions of its end, so older waits bound nothing.
const MAX_WAITS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    /// It covers the submissions up to this one.
    pub index: Option<u64>,
    /// It covers every submit that had returned before this.
    pub all_before_ns: Option<u64>,
    pub returned_ns: u64,
}

#[derive(Debug, Default)]
pub struct Waits(Mutex<VecDeque<Wait>>);

impl Waits {
    pub fn add(&self, wait: Wait) {
        let mut waits = lock(&self.0);
        if waits.len() == MAX_WAITS {
            waits.pop_front();
        }
        waits.push_back(wait);
    }

    /// When the first wait for a submission returned. `submitted_ns` is from after its submit.
    pub fn first_for(&self, index: Option<u64>, submitted_ns: u64) -> Option<u64> {
        let covers = |wait: &&Wait| {
            index.is_some() && wait.index >= index || wait.all_before_ns > Some(submitted_ns)
        };
        let waits = lock(&self.0);
        waits
            .iter()
            .filter(covers)
            .map(|wait| wait.returned_ns)
            .min()
    }
}

/// The number in a submission's index, which wgpu shows only through `Debug`.
pub fn number(index: &wgpu::SubmissionIndex) -> Option<u64> {
    struct Digits(Option<u64>);

    impl Write for Digits {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 = self.0.or_else(|| text.parse().ok());
            Ok(())
        }
    }
    let mut digits = Digits(None);
    write!(digits, "{index:?}").ok()?;
    digits.0
}
