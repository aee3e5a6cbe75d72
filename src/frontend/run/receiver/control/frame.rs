//! What the two ends send, and who may send it.

use std::io::{self, BufRead, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::super::replay::Facts;
use super::super::requests::Request;
use super::super::tally::Snapshot;

/// A run can outlive an upgrade of the command. The number rises with any change to these frames or to
/// the layer's messages.
pub(super) const VERSION: u32 = 2;
/// How long either end waits for the other, which may have been stopped.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
const MAX_LINE_BYTES: u64 = 1 << 20;

/// One line of JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Frame {
    Greeting {
        version: u32,
    },
    AskSnapshot,
    Snapshot(Snapshot),
    AskLast(Duration),
    AskNext(Duration),
    /// A device, before its first messages.
    Source {
        id: u128,
        introduction: Vec<u8>,
    },
    /// So many bytes of messages follow the line.
    Messages {
        id: u128,
        length: u64,
    },
    Request(Request),
    /// Nothing is new, but the capture goes on.
    Waiting,
    End(Facts),
}

impl Frame {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        out.write_all(b"\n")
    }

    pub fn read(source: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        source.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        if line.last() != Some(&b'\n') {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(serde_json::from_slice(&line)?)
    }
}

/// Fails unless the other end is this user's. It also sets the socket's timeouts.
pub(super) fn admit(socket: &UnixStream) -> io::Result<()> {
    // SAFETY: zeros are valid credentials, and `length` is their size.
    let is_same_user = unsafe {
        let mut peer: libc::ucred = std::mem::zeroed();
        let mut length = size_of_val(&peer) as libc::socklen_t;
        let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
        let place = (&raw mut peer).cast();
        libc::getsockopt(socket.as_raw_fd(), level, option, place, &mut length) == 0
            && peer.uid == libc::geteuid()
    };
    if !is_same_user {
        let message = "it belongs to another user";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
    }
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))
}
