//! Keeps records in memory, up to a limit, for a capture.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::Result;
use crate::format::{QUEUE_FULL, Trace, TraceRecorder};
use crate::pipeline::Sink;
use crate::record::{Batch, Named, Note};
use crate::sys::diagnostics::Diagnostics;
use crate::sys::file::{has_content, left_as_it_was};
use crate::sys::sync::lock;

const CAPTURE_FULL: &str = "capture full";
/// Names have room of their own: one given after the capture is full still labels earlier records.
const MAX_NAMES: usize = 16_384;

/// The records of one capture. The worker adds to it, and any thread reads it.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    content: Mutex<Content>,
    is_closed: AtomicBool,
}

/// Records stay as the pipeline has them, which is compact and can be measured exactly.
#[derive(Clone, Debug, Default)]
struct Content {
    batches: Vec<Arc<Batch>>,
    names: BTreeMap<Named, String>,
    bytes: usize,
    overflowed: u64,
    missed: u64,
}

impl Memory {
    /// Whether records still arrive.
    pub fn is_open(&self) -> bool {
        !self.is_closed.load(Ordering::Relaxed)
    }

    /// Forgets the records and the losses. Names are given once, so they stay.
    pub fn clear(&self) {
        let mut content = lock(&self.content);
        *content = Content {
            names: std::mem::take(&mut content.names),
            ..Content::default()
        };
    }

    /// Writes the records as Chrome trace JSON. If there are none, an earlier file stays.
    pub fn export(&self, path: &Path, diagnostics: &Diagnostics) -> Result<()> {
        let trace = self.trace();
        let is_empty =
            trace.events.is_empty() && trace.counters.is_empty() && trace.lost.is_empty();
        if is_empty && has_content(path) {
            diagnostics.say(&left_as_it_was(path));
            return Ok(());
        }
        trace.export_chrome_trace(path)
    }

    pub fn trace(&self) -> Trace {
        // The worker must not wait for the conversion, so that works on a copy.
        let content = lock(&self.content).clone();
        let mut recorder = TraceRecorder::new(true);
        content
            .batches
            .iter()
            .for_each(|batch| recorder.batch(batch));
        // Last, so that the latest name wins.
        let mut names = Batch::default();
        for (named, name) in content.names {
            names.push_note(Note::Name(named, name));
        }
        recorder.batch(&names);
        recorder.set_lost(&[
            (CAPTURE_FULL.into(), content.overflowed),
            (QUEUE_FULL.into(), content.missed),
        ]);
        recorder.finish()
    }
}

/// Fills a [`Memory`], and closes it when it is dropped.
pub(crate) struct MemorySink {
    pub memory: Arc<Memory>,
    pub max_bytes: usize,
    pub diagnostics: Diagnostics,
}

impl Sink for MemorySink {
    fn write(&mut self, batch: &Batch) {
        let mut content = lock(&self.memory.content);
        let mut records = batch.len() as u64;
        for note in batch.notes() {
            if let Note::Name(named, name) = note {
                records -= 1;
                if content.names.len() < MAX_NAMES || content.names.contains_key(named) {
                    content.names.insert(*named, name.clone());
                }
            }
        }
        if records == 0 {
            return;
        }
        // A clone has no spare capacity.
        let bytes = content.bytes + size_of::<Batch>() + batch.size();
        // Once it is full nothing more gets in, however small: a capture has an end but no holes.
        if content.overflowed == 0 && bytes <= self.max_bytes {
            content.bytes = bytes;
            return content.batches.push(Arc::new(batch.clone()));
        }
        content.overflowed += records;
        drop(content);
        self.diagnostics.warn(CAPTURE_FULL, || {
            format!(
                "the capture is full at {} bytes, so later records are only counted; raise \
                 profiler::set_max_bytes, or stream to a file with TENZR_TRACE_FILE",
                self.max_bytes
            )
        });
    }

    fn missed(&mut self, records: u64) {
        lock(&self.memory.content).missed += records;
    }

    fn flush(&mut self, last: bool) -> Result<()> {
        self.memory.is_closed.fetch_or(last, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for MemorySink {
    fn drop(&mut self) {
        self.memory.is_closed.store(true, Ordering::Relaxed);
    }
}
