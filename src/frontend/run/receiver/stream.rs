//! Reads one connection's messages: from its socket, and then from its overflow file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use super::super::wire::{MAX_BACKLOG_BYTES, Message, OVERFLOW_HEADER_BYTES, Wire, overflow_path};
use super::clock::monotonic_ns;
use super::feed::Feed;
use super::history::{Entry, Source};
use super::live::Live;
use super::losses::Ending;
use crate::sys::sync::lock;

const CHUNK_BYTES: usize = 256 << 10;
/// How often a feed that sends nothing is checked, while it has a trace to end.
const IDLE_TICK: Duration = Duration::from_millis(100);

/// The bytes do not make a message.
#[derive(Debug)]
pub(super) struct Damaged;

struct Stream<'a> {
    live: &'a Live,
    /// Both are `None` until the first message.
    feed: Option<Feed<'a>>,
    source: Option<Arc<Source>>,
    /// The start of a message whose end has not arrived.
    unread: Vec<u8>,
}

pub(super) fn serve(socket: &UnixStream, live: &Live) {
    let mut stream = Stream {
        live,
        feed: None,
        source: None,
        unread: Vec::new(),
    };
    let outcome = stream.read_socket(socket);
    let outcome = outcome.and_then(|()| stream.read_overflow());
    if outcome.is_err() {
        let message = "a device is no longer traced: its messages cannot be read";
        live.shared.handle.say(message.into());
    }
    if let Some(feed) = stream.feed {
        lock(&live.history).note_unfinished(feed.link_id(), None);
        feed.close(outcome.unwrap_or(Ending::Unknown));
    }
}

impl Stream<'_> {
    fn read_socket(&mut self, mut socket: &UnixStream) -> Result<(), Damaged> {
        let (mut chunk, mut timeout) = (vec![0; CHUNK_BYTES], None);
        loop {
            let awaits_time = self.feed.as_ref().is_some_and(Feed::awaits_time);
            if timeout.is_some() != awaits_time {
                timeout = awaits_time.then_some(IDLE_TICK);
                let _ = socket.set_read_timeout(timeout);
            }
            match socket.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(length) => self.receive(&chunk[..length])?,
                Err(error) => match (error.kind(), &mut self.feed) {
                    (io::ErrorKind::WouldBlock, Some(feed)) => feed.idle(),
                    (io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted, _) => {}
                    _ => return Ok(()),
                },
            }
        }
    }

    fn receive(&mut self, bytes: &[u8]) -> Result<(), Damaged> {
        self.unread.extend_from_slice(bytes);
        let taken = whole_messages(&self.unread, |message| {
            if let Some(feed) = &mut self.feed {
                return feed.receive(message);
            }
            let mut introduction = Vec::new();
            message.put(&mut introduction);
            self.feed = Feed::new(&self.live.shared, message);
            let id = self.feed.as_ref().map(Feed::link_id);
            self.source = id.map(|id| Arc::new(Source { id, introduction }));
        })?;
        if let Some(source) = self.source.clone().filter(|_| taken != 0) {
            let since_ns = self.feed.as_ref().and_then(Feed::unfinished_since_ns);
            let messages = self.unread[..taken].into();
            let mut history = lock(&self.live.history);
            history.note_unfinished(source.id, since_ns);
            history.add(Entry::Messages(source, messages), monotonic_ns());
        }
        self.unread.drain(..taken);
        Ok(())
    }

    fn read_overflow(&mut self) -> Result<Ending, Damaged> {
        let Some(feed) = &self.feed else {
            return Ok(Ending::Unknown);
        };
        let path = overflow_path(&self.live.folder, feed.link_id());
        let Ok(mut file) = File::open(&path) else {
            return Ok(Ending::Unknown);
        };
        let _ = fs::remove_file(path);
        let mut header = [0; OVERFLOW_HEADER_BYTES as usize];
        if file.read_exact(&mut header).is_err() {
            return Ok(Ending::Unknown);
        }
        let mut chunk = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = file.read(&mut chunk) {
            self.receive(&chunk[..length])?;
        }
        Ok(match u64::from_le_bytes(header) {
            0 => Ending::Whole,
            total_work => Ending::Cut { total_work },
        })
    }
}

/// Reads the whole messages at the front of `unread`, and returns how many bytes they have.
pub(super) fn whole_messages(
    unread: &[u8],
    mut receive: impl FnMut(Message),
) -> Result<usize, Damaged> {
    let mut rest = unread;
    while let Some((length, after)) = rest.split_first_chunk() {
        let length = u32::from_le_bytes(*length) as usize;
        if length > MAX_BACKLOG_BYTES {
            return Err(Damaged);
        }
        let Some((mut bytes, after)) = after.split_at_checked(length) else {
            break;
        };
        receive(Message::take(&mut bytes).ok_or(Damaged)?);
        rest = after;
    }
    Ok(unread.len() - rest.len())
}
