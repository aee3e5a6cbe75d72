//! A trace file that grows while the program runs.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::chrome::{ChromeWriter, TRAILER};
use super::{CHUNK_BYTES, is_gzip};
use crate::format::Output;
use crate::format::records::Recorder;
use crate::record::Batch;
use crate::sys::clock;
use crate::sys::file::{replace_and_keep_open, write_error};
use crate::{Error, Result};

const DAY_NS: i64 = 86_400_000_000_000;
/// Threads and streams can come and go without end. Past this many they are all forgotten, and
/// those still in use are announced again.
const MAX_TRACKS: usize = 4096;

/// Streams records to a file in bounded memory.
///
/// Every write ends with the closing brackets and the next one overwrites them, so the file is
/// whole JSON whenever the program is not in the middle of a write.
pub(crate) struct TraceFile {
    recorder: Recorder<ChromeWriter>,
    file: File,
    path: PathBuf,
    /// Where the trailer starts. `None` for a stream, which gets its trailer once, at the end.
    length: Option<u64>,
    /// After a failed write the encoder and the file disagree, so nothing more is written.
    failure: Option<Error>,
}

impl TraceFile {
    /// Starts an empty trace at `path`. An earlier file there stays if that fails.
    pub fn create(path: &Path) -> Result<Self> {
        // Viewers drop negative times, and work can be recorded that began before the file did.
        let wall_ns = clock::now_ns() as i64 + clock::wall_correction_ns();
        let base_ns = (wall_ns / DAY_NS - 1).max(0) * DAY_NS;
        let mut writer = ChromeWriter::new(base_ns, base_ns);
        let mut length = None;
        let file = replace_and_keep_open(path, |file, is_new| {
            length = is_new.then_some(0);
            append(file, path, &mut length, &std::mem::take(&mut writer.text))
        })?;
        Ok(Self {
            recorder: Recorder::new(writer),
            file,
            path: path.into(),
            length,
            failure: None,
        })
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

    /// Sets how many records have been lost in all, by cause.
    pub fn set_lost(&mut self, counts: &[(String, u64)]) {
        self.recorder.output.lost(counts);
    }

    pub fn flush(&mut self) -> Result<()> {
        self.write_from(1)
    }

    pub fn finish(mut self) -> Result<()> {
        if self.length.is_none() {
            self.recorder.output.text.extend_from_slice(TRAILER);
        }
        self.flush()
    }

    fn write_from(&mut self, pending_bytes: usize) -> Result<()> {
        let text = &mut self.recorder.output.text;
        if self.failure.is_none() && text.len() >= pending_bytes {
            let written = append(&mut self.file, &self.path, &mut self.length, text);
            self.failure = written.err().map(|error| write_error(&self.path, &error));
            text.clear();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}

/// Writes `text` in place of the trailer, and the trailer after it.
fn append(file: &mut File, path: &Path, length: &mut Option<u64>, text: &[u8]) -> io::Result<()> {
    let text = pack(path, text)?;
    let Some(length) = length else {
        return file.write_all(&text);
    };
    let trailer = pack(path, TRAILER)?;
    let mut write = |bytes: &[u8]| {
        file.seek(SeekFrom::Start(*length))?;
        file.write_all(bytes)
    };
    if let Err(error) = write(&[&*text, &*trailer].concat()) {
        // The old trailer had room, so even a full disk can keep a whole file.
        let _ = write(&trailer).and_then(|()| file.set_len(*length + trailer.len() as u64));
        return Err(error);
    }
    *length += text.len() as u64;
    Ok(())
}

/// Gzip members can follow one another, so each write is a member of its own.
fn pack<'a>(path: &Path, text: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
    if !is_gzip(path) {
        return Ok(text.into());
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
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
        let mut stream = TraceFile::create(file.path()).unwrap();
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
