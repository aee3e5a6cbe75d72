//! The way to the command. Nothing here waits for it.
//!
//! Messages go on a socket. What the socket does not take stays in a backlog, and what is still
//! there at the device's end goes in the overflow file, which `wire` describes.

use std::collections::VecDeque;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU8;

use crate::abi::FOLDER_VARIABLE;
use crate::sys::{map_first_byte, max_file_bytes, now_ns, write_quietly};
use crate::wire::{
    MAX_BACKLOG_BYTES, Message, OVERFLOW_HEADER_BYTES, Policy, REQUEST_IN_FLIGHT, Wire,
    demand_path, overflow_path, policy_path, with_socket_path,
};

pub fn read_policy() -> Option<Policy> {
    let folder = PathBuf::from(std::env::var_os(FOLDER_VARIABLE)?);
    let bytes = std::fs::read(policy_path(&folder)).ok()?;
    Policy::take(&mut bytes.as_slice())
}

/// The byte in which the command says what it wants. If that cannot be read, any work may be a request's.
pub fn demand() -> &'static AtomicU8 {
    static UNKNOWN: AtomicU8 = AtomicU8::new(REQUEST_IN_FLIGHT);
    static MAPPED: LazyLock<Option<&AtomicU8>> = LazyLock::new(|| {
        let folder = PathBuf::from(std::env::var_os(FOLDER_VARIABLE)?);
        map_first_byte(&File::open(demand_path(&folder)).ok()?)
    });
    MAPPED.unwrap_or(&UNKNOWN)
}

pub struct Link {
    socket: UnixStream,
    backlog: VecDeque<u8>,
    encoded: Vec<u8>,
    /// Names the overflow file.
    pub id: u128,
    /// `None` if it could not be made. The command then knows no more than that the stream was cut.
    overflow: Option<File>,
    /// What the overflow file's header holds.
    header: u64,
}

impl Link {
    pub fn connect() -> Option<Self> {
        let folder = PathBuf::from(std::env::var_os(FOLDER_VARIABLE)?);
        let socket = with_socket_path(&folder, UnixStream::connect).ok()?;
        socket.set_nonblocking(true).ok()?;
        let id = u128::from(std::process::id()) << 64 | u128::from(now_ns());
        let mut link = Self {
            socket,
            backlog: VecDeque::new(),
            encoded: Vec::new(),
            id,
            overflow: File::create_new(overflow_path(&folder, id)).ok(),
            header: 0,
        };
        // The header takes its room now, in case the disk fills.
        link.write_overflow(0, &0u64.to_le_bytes());
        Some(link)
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

    pub fn backlog_bytes(&self) -> usize {
        self.backlog.len()
    }

    /// Writes what the socket takes at once. If some is left, it notes how much work the device has
    /// been given in all, which outlasts a crash. Returns false if the command has gone.
    pub fn flush(&mut self, total_work: u64) -> bool {
        while self.has_backlog() {
            match write_quietly(&self.socket, self.backlog.as_slices().0) {
                Ok(written) => drop(self.backlog.drain(..written)),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => return false,
            }
        }
        self.set_header(if self.has_backlog() { total_work } else { 0 });
        true
    }

    pub fn finish(mut self, total_work: u64) {
        if self.flush(total_work) && self.has_backlog() {
            let mut backlog = std::mem::take(&mut self.backlog);
            if self.write_overflow(OVERFLOW_HEADER_BYTES, backlog.make_contiguous()) {
                self.set_header(0);
            }
        }
    }

    fn set_header(&mut self, header: u64) {
        if header != self.header && self.write_overflow(0, &header.to_le_bytes()) {
            self.header = header;
        }
    }

    fn write_overflow(&mut self, offset: u64, bytes: &[u8]) -> bool {
        // A write past this limit would kill the program with SIGXFSZ.
        let is_allowed = offset + bytes.len() as u64 <= max_file_bytes();
        let file = self.overflow.as_ref().filter(|_| is_allowed);
        file.is_some_and(|file| file.write_all_at(bytes, offset).is_ok())
    }
}
