//! A trace file that grows while the program runs.

use std::borrow::Cow;
use std::fs::{File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::chrome::{ChromeWriter, TRAILER, loss_event, with_run_stamp};
use super::claim::{Claim, Obstacle, claim, claim_again};
use super::{CHUNK_BYTES, is_gzip};
use crate::format::records::Recorder;
use crate::record::Batch;
use crate::sys::clock;
use crate::sys::file::{regular_file, write_error};
use crate::sys::run::Run;
use crate::{Error, Result};

const DAY_NS: i64 = 86_400_000_000_000;
/// Threads and streams can come and go without end. Past this many they are all forgotten, and
/// those still in use are announced again.
const MAX_TRACKS: usize = 4096;
/// The closing brackets are padded to this length, so that a file which cannot grow still has room
/// to say what it lacks.
const ENDING_BYTES: usize = 192;

/// Streams records to a file in bounded memory.
///
/// Every write ends with the closing brackets and the next one overwrites them, so the file is
/// whole JSON whenever the program is not in the middle of a write.
pub(crate) struct TraceFile {
    recorder: Recorder<ChromeWriter>,
    header: String,
    run: Option<Run>,
    file: File,
    path: PathBuf,
    /// The program may change its directory before the first write.
    absolute_path: PathBuf,
    obstacle: Option<Obstacle>,
    state: State,
    /// After a failed write the encoder and the file disagree, so no more records are written.
    failure: Option<Error>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// A pipe or a device, which is only added to. It gets its closing brackets once, at the end.
    Stream,
    /// There has been nothing to write, and the file holds what it held before.
    Untouched,
    /// There has been nothing to write, and the file is an empty trace that no run has stamped.
    Empty,
    Growing {
        /// Where the closing brackets start.
        length: u64,
        has_events: bool,
    },
}

impl TraceFile {
    /// Opens `wanted`, or [another name](claim) if that one is taken. An earlier file there stays
    /// until there is something to write.
    pub fn create(wanted: &Path, run: Option<Run>) -> Result<Self> {
        let failed = |error: io::Error| write_error(wanted, &error);
        let is_stream = regular_file(wanted).map_err(failed)?.is_none();
        let Claim {
            file,
            path,
            obstacle,
        } = if is_stream {
            Claim {
                file: OpenOptions::new()
                    .append(true)
                    .open(wanted)
                    .map_err(failed)?,
                path: wanted.into(),
                obstacle: None,
            }
        } else {
            claim(wanted, run.as_ref())?
        };
        // Viewers drop negative times, and work can be recorded that began before the file did.
        let wall_ns = clock::now_ns() as i64 + clock::wall_correction_ns();
        let base_ns = (wall_ns / DAY_NS - 1).max(0) * DAY_NS;
        let mut writer = ChromeWriter::new(base_ns, base_ns);
        let mut new = Self {
            header: String::from_utf8_lossy(&std::mem::take(&mut writer.text)).into_owned(),
            recorder: Recorder::new(writer),
            run,
            file,
            absolute_path: std::path::absolute(&path).map_err(failed)?,
            path,
            obstacle,
            state: if is_stream {
                State::Stream
            } else {
                State::Untouched
            },
            failure: None,
        };
        new.prepare()
            .map_err(|error| write_error(&new.path, &error))?;
        Ok(new)
    }

    /// Writes what can be written at no cost to an earlier file, so that a full disk shows at once.
    fn prepare(&mut self) -> io::Result<()> {
        let header = self.header.as_bytes();
        if self.state == State::Stream {
            self.file
                .write_all(&pack(&self.path, header, Compression::fast())?)?;
        } else if self.file.metadata()?.len() == 0 {
            self.write_at(0, header, &self.padded_ending(b"")?)?;
            self.state = State::Empty;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Why this is not the file that was asked for.
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.obstacle
    }

    /// Whether the file still holds what it held before this process.
    pub fn is_untouched(&self) -> bool {
        self.state == State::Untouched
    }

    /// Adds records. They reach the file when enough have gathered, or at [`flush`](Self::flush).
    pub fn batch(&mut self, batch: &Batch) -> Result<()> {
        if self.failure.is_none() {
            self.recorder.batch(batch);
            if self.recorder.output.track_count() > MAX_TRACKS {
                self.recorder.forget_tracks();
                self.recorder.output.forget_tracks();
            }
        }
        self.write_from(CHUNK_BYTES)
    }

    /// Sets how many records have been lost in all, by cause. It works after a failed write too.
    pub fn set_lost(&mut self, counts: &[(String, u64)]) {
        if self.failure.is_none() {
            self.recorder.set_lost(counts);
        } else if let State::Growing { length, has_events } = self.state {
            // The first failure has been reported, and there is nobody else to tell of this one.
            let _ = self
                .padded_ending(&loss_event(counts, !has_events))
                .and_then(|ending| self.write_at(length, b"", &ending));
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.write_from(1)
    }

    pub fn finish(mut self) -> Result<()> {
        let finished = self
            .flush()
            .and_then(|()| self.end().map_err(|error| write_error(&self.path, &error)));
        // Closing would not release the lock while a forked child has a copy of the descriptor.
        let _ = self.file.unlock();
        finished
    }

    /// Writes the closing brackets with no padding.
    fn end(&mut self) -> io::Result<()> {
        let ending = pack(&self.path, TRAILER, Compression::fast())?;
        match self.state {
            State::Stream => self.file.write_all(&ending),
            State::Untouched | State::Empty => Ok(()),
            State::Growing { length, .. } => self.cut_to(length, b"", &ending).map(drop),
        }
    }

    fn write_from(&mut self, pending_bytes: usize) -> Result<()> {
        if self.failure.is_none() && self.recorder.output.text.len() >= pending_bytes {
            let mut text = std::mem::take(&mut self.recorder.output.text);
            let written = self.append(&text);
            self.failure = written.err().map(|error| write_error(&self.path, &error));
            text.clear();
            self.recorder.output.text = text;
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Writes `events` in place of the ending, and the ending after them.
    fn append(&mut self, events: &[u8]) -> io::Result<()> {
        let length = match self.state {
            State::Stream => {
                return self
                    .file
                    .write_all(&pack(&self.path, events, Compression::fast())?);
            }
            State::Untouched | State::Empty => self.begin()?,
            State::Growing { length, .. } => length,
        };
        let ending = self.padded_ending(b"")?;
        match self.write_at(length, events, &ending) {
            Ok(length) => {
                self.state = State::Growing {
                    length,
                    has_events: true,
                };
                Ok(())
            }
            Err(error) => {
                // The old ending had room, so even a full disk can keep a whole file.
                let _ = self.cut_to(length, b"", &ending);
                Err(error)
            }
        }
    }

    /// Replaces what the file held with this run's header, and returns where the ending starts. The
    /// file is cut only afterwards, so that one which takes no write at all stays as it was.
    fn begin(&mut self) -> io::Result<u64> {
        if let Some(file) = claim_again(&self.file, &self.absolute_path)? {
            self.file = file;
        }
        let header = match &self.run {
            Some(run) => with_run_stamp(&self.header, &run.stamp()),
            None => self.header.clone(),
        };
        let length = self.cut_to(0, header.as_bytes(), &self.padded_ending(b"")?)?;
        self.state = State::Growing {
            length,
            has_events: false,
        };
        Ok(length)
    }

    /// Writes `text` and then `ending`, which is packed already. Returns where `ending` starts.
    fn write_at(&self, offset: u64, text: &[u8], ending: &[u8]) -> io::Result<u64> {
        let text = pack(&self.path, text, Compression::fast())?;
        let mut file = &self.file;
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(&[&*text, ending].concat())?;
        Ok(offset + text.len() as u64)
    }

    /// As [`write_at`](Self::write_at), and makes that the end of the file.
    fn cut_to(&self, offset: u64, text: &[u8], ending: &[u8]) -> io::Result<u64> {
        let length = self.write_at(offset, text, ending)?;
        self.file.set_len(length + ending.len() as u64)?;
        Ok(length)
    }

    /// `last_event` and the closing brackets. They take the same room whatever the event is, and so
    /// gzip only stores them.
    fn padded_ending(&self, last_event: &[u8]) -> io::Result<Vec<u8>> {
        let mut text = [last_event, TRAILER].concat();
        text.resize(ENDING_BYTES.max(text.len()), b' ');
        Ok(pack(&self.path, &text, Compression::none())?.into_owned())
    }
}

/// Gzip members can follow one another, so each write is a member of its own.
fn pack<'a>(path: &Path, text: &'a [u8], level: Compression) -> io::Result<Cow<'a, [u8]>> {
    if !is_gzip(path) || text.is_empty() {
        return Ok(text.into());
    }
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(text)?;
    encoder.finish().map(Cow::Owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Trace;
    use crate::record::Note;

    #[test]
    fn threads_without_end_take_bounded_memory_and_keep_their_tracks() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut stream = TraceFile::create(file.path(), None).unwrap();
        for round in 0..20 {
            let mut batch = Batch::default();
            for thread_id in [1].into_iter().chain((2..502).map(|id| round * 500 + id)) {
                batch.push_note(Note::Instant {
                    name: "tick".into(),
                    time_ns: clock::now_ns(),
                    thread_id,
                });
            }
            stream.batch(&batch).unwrap();
            assert!(stream.recorder.output.track_count() <= MAX_TRACKS);
        }
        stream.finish().unwrap();
        let trace = Trace::open(file.path()).unwrap();
        assert_eq!((trace.events.len(), trace.tracks.len()), (10_020, 10_001));
    }
}
