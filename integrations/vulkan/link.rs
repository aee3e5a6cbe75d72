//! The socket to the command. Only the last write of a device's life waits for it.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::abi::FOLDER_VARIABLE;
use crate::sys::write_quietly;
use crate::wire::{MAX_BACKLOG_BYTES, Message, Wire, with_socket_path};

const LAST_WRITE_TIME: Duration = Duration::from_secs(2);

pub struct Link {
    socket: UnixStream,
    backlog: VecDeque<u8>,
    encoded: Vec<u8>,
}

impl Link {
    pub fn connect() -> Option<Self> {
        let folder = std::env::var_os(FOLDER_VARIABLE)?;
        let socket = with_socket_path(Path::new(&folder), UnixStream::connect).ok()?;
        socket.set_nonblocking(true).ok()?;
        Some(Self {
            socket,
            backlog: VecDeque::new(),
            encoded: Vec::new(),
        })
    }

    /// Adds a message to the backlog, unless that is full.
    pub fn offer(&mut self, message: &Message) -> bool {
        self.push_within(message, MAX_BACKLOG_BYTES)
    }

    /// For a message that follows from one that was taken, and so cannot pile up without end.
    pub fn push(&mut self, message: &Message) {
        self.push_within(message, usize::MAX);
    }

    fn push_within(&mut self, message: &Message, limit: usize) -> bool {
        self.encoded.clear();
        message.put(&mut self.encoded);
        let fits = self.backlog.len() + self.encoded.len() <= limit;
        if fits {
            (self.backlog).extend((self.encoded.len() as u32).to_le_bytes());
            self.backlog.extend(&self.encoded);
        }
        fits
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Writes what the socket takes at once. Returns false if the command has gone.
    pub fn flush(&mut self) -> bool {
        while self.has_backlog() {
            match write_quietly(&self.socket, self.backlog.as_slices().0) {
                Ok(written) => drop(self.backlog.drain(..written)),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
        true
    }

    pub fn finish(mut self) {
        let started = Instant::now();
        while self.flush() && self.has_backlog() && started.elapsed() < LAST_WRITE_TIME {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}
