//! Finds where the messages in one direction of HTTP/1 begin and end (RFC 9112, sections 6 and 7).

use http::{HeaderMap, header};

/// As much as Go's server takes, which is the most of the usual ones.
const MAX_HEAD_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub enum Part {
    /// Up to its empty line. The reader is then to be told what [`Body`] follows.
    Head(Vec<u8>),
    /// Some bytes of the body's content.
    Content,
    End,
}

#[derive(Clone, Copy)]
pub enum Body {
    Sized(u64),
    Chunked,
    UntilClosed,
}

/// The bytes are not HTTP/1, for this reason.
#[derive(Debug, PartialEq)]
pub struct Unreadable(pub String);

impl<Cause: std::fmt::Display> From<Cause> for Unreadable {
    fn from(cause: Cause) -> Self {
        Self(cause.to_string())
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    Head,
    /// So many bytes, which end the message.
    Content(u64),
    ContentUntilClosed,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer,
    /// The reader has stopped.
    Nothing,
}

#[derive(Default)]
pub struct Reader {
    next: Next,
    /// The head or the line that has not ended yet.
    text: Vec<u8>,
}

impl Body {
    /// `None` if the headers do not say.
    pub fn declared_by(headers: &HeaderMap) -> Result<Option<Self>, Unreadable> {
        let last_item = |name| {
            let value = headers.get_all(name).iter().next_back()?;
            Some(
                value
                    .as_bytes()
                    .rsplit(|&byte| byte == b',')
                    .next()?
                    .trim_ascii(),
            )
        };
        if let Some(coding) = last_item(header::TRANSFER_ENCODING) {
            if coding.eq_ignore_ascii_case(b"chunked") {
                return Ok(Some(Self::Chunked));
            }
            return Ok(Some(Self::UntilClosed));
        }
        let Some(length) = last_item(header::CONTENT_LENGTH) else {
            return Ok(None);
        };
        let length = String::from_utf8_lossy(length).parse();
        Ok(Some(Self::Sized(length.or(Err("invalid Content-Length"))?)))
    }
}

impl Reader {
    pub fn expect(&mut self, body: Body) {
        self.next = match body {
            Body::Sized(length) => Next::Content(length),
            Body::Chunked => Next::ChunkSize,
            Body::UntilClosed => Next::ContentUntilClosed,
        };
    }

    pub fn stop(&mut self) {
        self.next = Next::Nothing;
        self.text = Vec::new();
    }

    pub fn has_stopped(&self) -> bool {
        self.next == Next::Nothing
    }

    /// Whether the message is whole if the connection closes now.
    pub fn ends_by_closing(&self) -> bool {
        matches!(self.next, Next::ContentUntilClosed | Next::Nothing)
    }

    /// Takes the next part from the front of `bytes`. `None` means that it needs more of them.
    pub fn read(&mut self, bytes: &mut &[u8]) -> Result<Option<Part>, Unreadable> {
        loop {
            match self.next {
                Next::Nothing => return Ok(None),
                Next::Content(0) => {
                    self.next = Next::Head;
                    return Ok(Some(Part::End));
                }
                Next::Chunk(0) => self.next = Next::ChunkEnd,
                _ if bytes.is_empty() => return Ok(None),
                Next::Content(ref mut left) | Next::Chunk(ref mut left) => {
                    let taken = (bytes.len() as u64).min(*left);
                    *left -= taken;
                    *bytes = &bytes[taken as usize..];
                    return Ok(Some(Part::Content));
                }
                Next::ContentUntilClosed => {
                    *bytes = &[];
                    return Ok(Some(Part::Content));
                }
                Next::Head | Next::ChunkSize | Next::ChunkEnd | Next::Trailer => {
                    let line_end = memchr::memchr(b'\n', bytes);
                    let (line, rest) = bytes.split_at(line_end.map_or(bytes.len(), |at| at + 1));
                    *bytes = rest;
                    if self.text.len() + line.len() > MAX_HEAD_BYTES {
                        return Err("a head of over 1 MiB".into());
                    }
                    self.text.extend_from_slice(line);
                    // TLS, for one, need never send an empty line.
                    if self.text[0].is_ascii_control() && !self.text[0].is_ascii_whitespace() {
                        return Err("it is not text".into());
                    }
                    if line_end.is_some()
                        && let Some(part) = self.end_line()?
                    {
                        return Ok(Some(part));
                    }
                }
            }
        }
    }

    fn end_line(&mut self) -> Result<Option<Part>, Unreadable> {
        let is_empty = matches!(self.text[..], [b'\n'] | [b'\r', b'\n']);
        match self.next {
            // Some clients send an empty line after a body.
            Next::Head if is_empty => {}
            Next::Head => {
                let is_whole = self.text.ends_with(b"\n\r\n") || self.text.ends_with(b"\n\n");
                return Ok(is_whole.then(|| Part::Head(std::mem::take(&mut self.text))));
            }
            Next::ChunkSize => {
                self.next = match httparse::parse_chunk_size(&self.text) {
                    Ok(httparse::Status::Complete((_, 0))) => Next::Trailer,
                    Ok(httparse::Status::Complete((_, size))) => Next::Chunk(size),
                    _ => return Err("invalid chunk size".into()),
                };
            }
            Next::ChunkEnd if is_empty => self.next = Next::ChunkSize,
            Next::ChunkEnd => return Err("a chunk that is longer than its size".into()),
            _ if is_empty => self.next = Next::Content(0),
            _ => {}
        }
        self.text.clear();
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `H`, `c` and `E` for the parts, with each run of content as one.
    fn parts<'a>(pieces: impl Iterator<Item = &'a [u8]>, bodies: &[Body]) -> String {
        let (mut reader, mut bodies, mut found) = (Reader::default(), bodies.iter(), String::new());
        for mut piece in pieces {
            while let Some(part) = reader.read(&mut piece).unwrap() {
                match part {
                    Part::Head(head) => {
                        assert!(head.starts_with(b"GET"));
                        reader.expect(*bodies.next().unwrap());
                        found.push('H');
                    }
                    Part::Content if found.ends_with('c') => {}
                    Part::Content => found.push('c'),
                    Part::End => found.push('E'),
                }
            }
        }
        found
    }

    #[test]
    fn messages_are_found_wherever_the_bytes_are_cut() {
        let bytes = b"GET a\r\nb: c\r\n\r\n\r\n\r\n\r\nGET\n\nGET\r\n\r\n\
            4;x=y\r\n0\r\n\n\r\n1\r\na\r\n0\r\nt: v\r\n\r\nGET\r\n\r\nGET\r\n\r\n";
        let bodies = [
            Body::Sized(4),
            Body::Sized(0),
            Body::Chunked,
            Body::UntilClosed,
        ];
        for size in 1..=bytes.len() {
            assert_eq!(parts(bytes.chunks(size), &bodies), "HcEHEHcEHc", "{size}");
        }
    }

    #[test]
    fn a_head_without_an_end_is_not_kept() {
        let (mut reader, line) = (Reader::default(), [b'a'; 1 << 10]);
        let refused_at = (0..2_000).position(|_| reader.read(&mut &line[..]).is_err());
        assert_eq!(refused_at, Some(MAX_HEAD_BYTES / line.len()));
    }
}
