//! Undoes how a file was saved (gzip, zstd, a byte order mark, UTF-16) and bounds its size.

use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::read_error;
use crate::Result;

const DEFAULT_MAX_BYTES: u64 = 16 << 30;
/// Real traces shrink 10- to 30-fold, and a run of one byte about 1000-fold.
const MAX_GROWTH: u64 = 500;
const GROWTH_CHECKED_FROM_BYTES: u64 = 64 << 20;
const HEAD_BYTES: u64 = 64;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

pub(super) struct Input<'r> {
    /// The first bytes of `content`.
    pub head: Vec<u8>,
    pub content: Box<dyn Read + 'r>,
}

pub(super) fn open<'r>(source: &'r mut dyn Read, max_bytes: Option<u64>) -> Result<Input<'r>> {
    let packed_bytes = Rc::new(Cell::new(0));
    let mut input = peek(Counted {
        source,
        count: packed_bytes.clone(),
    })?;
    if input.head.starts_with(&[0x1f, 0x8b]) {
        input.content = Box::new(MultiGzDecoder::new(input.content));
    }
    #[cfg(feature = "formats")]
    if is_zstd(&input.head) {
        if !input.head.starts_with(&ZSTD_MAGIC) {
            input.content = Box::new(Unframed(input.content.take(0)));
        }
        let decoder = zstd::Decoder::new(input.content).map_err(|error| read_error(&error, 0))?;
        input.content = Box::new(Zstd(decoder));
    }
    let unpacked = Bounded {
        source: input.content,
        count: 0,
        packed_bytes,
        max_bytes,
    };
    // Windows PowerShell saves redirected output as UTF-16. Without a mark, bytes pass unchanged.
    peek(
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(unpacked),
    )
}

/// The Collector's file exporter puts the length of each zstd frame before it.
pub(super) fn is_zstd(head: &[u8]) -> bool {
    [0, 4]
        .into_iter()
        .any(|at| head.get(at..at + 4) == Some(&ZSTD_MAGIC))
}

/// The Collector's frames without their lengths. It holds what is left of the present one.
#[cfg(feature = "formats")]
struct Unframed<R>(io::Take<R>);

#[cfg(feature = "formats")]
impl<R: Read> Read for Unframed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.0.limit() == 0 {
            let mut length = Vec::new();
            self.0.get_mut().take(4).read_to_end(&mut length)?;
            match length.try_into() {
                Ok(length) => self.0.set_limit(u32::from_be_bytes(length).into()),
                Err(cut) if cut.is_empty() => return Ok(0),
                Err(_) => return Err(io::ErrorKind::UnexpectedEof.into()),
            }
        }
        self.0.read(buffer)
    }
}

/// The library reports damaged data as `Other`, which would read as a failure of the disk.
#[cfg(feature = "formats")]
struct Zstd<R>(R);

#[cfg(feature = "formats")]
impl<R: Read> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::Other => io::Error::new(io::ErrorKind::InvalidData, error),
            _ => error,
        })
    }
}

fn peek<'r>(mut source: impl Read + 'r) -> Result<Input<'r>> {
    let mut head = Vec::new();
    let read = source.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
    read.map_err(|error| read_error(&error, head.len() as u64))?;
    let content = Box::new(Cursor::new(head.clone()).chain(source));
    Ok(Input { head, content })
}

struct Counted<R> {
    source: R,
    count: Rc<Cell<u64>>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.count.set(self.count.get() + count as u64);
        Ok(count)
    }
}

struct Bounded<R> {
    source: R,
    count: u64,
    packed_bytes: Rc<Cell<u64>>,
    max_bytes: Option<u64>,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.count += count as u64;
        let max_bytes = self.max_bytes.unwrap_or(DEFAULT_MAX_BYTES);
        let max_grown = self.packed_bytes.get().saturating_mul(MAX_GROWTH);
        if self.count > max_bytes {
            Err(over_limit(max_bytes))
        } else if self.max_bytes.is_none() && self.count > max_grown.max(GROWTH_CHECKED_FROM_BYTES)
        {
            let problem =
                format!("the packed data grows past the limit of {MAX_GROWTH} times its size");
            Err(too_large(&problem))
        } else {
            Ok(count)
        }
    }
}

/// Refuses a file that is over the limit before any of it is read.
pub(super) fn check_size(bytes: u64, max_bytes: Option<u64>) -> Result<()> {
    match max_bytes.unwrap_or(DEFAULT_MAX_BYTES) {
        max_bytes if bytes > max_bytes => Err(read_error(&over_limit(max_bytes), 0)),
        _ => Ok(()),
    }
}

fn over_limit(max_bytes: u64) -> io::Error {
    too_large(&format!(
        "the unpacked size is over the limit of {max_bytes} bytes"
    ))
}

fn too_large(problem: &str) -> io::Error {
    let advice = "if the file is sound, raise the limit with --max-unpacked-mib or \
                      TraceReader::max_unpacked_bytes";
    io::Error::new(io::ErrorKind::FileTooLarge, format!("{problem}; {advice}"))
}
