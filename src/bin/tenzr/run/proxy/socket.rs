//! A socket that hyper uses while the proxy watches it too.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

#[derive(Clone)]
pub struct Socket(Arc<Inner>);

struct Inner {
    stream: TcpStream,
    /// hyper has bytes that the socket has not taken yet.
    has_unwritten: AtomicBool,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        // A token of a streamed answer must not wait for the next one.
        let _ = stream.set_nodelay(true);
        Self(Arc::new(Inner {
            stream,
            has_unwritten: AtomicBool::new(false),
        }))
    }

    /// Completes once the other end has closed its sending side, with nothing unread before that. It is
    /// an error if the connection was reset.
    pub async fn closed_by_peer(&self) -> io::Result<()> {
        if self.0.stream.peek(&mut [0]).await? != 0 {
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    /// Closes the sending side, after all that hyper has been given.
    pub async fn close_after_writing(&self) {
        while self.0.has_unwritten.load(Relaxed) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.close(Shutdown::Write);
    }

    pub fn close(&self, sides: Shutdown) {
        let _ = socket2::SockRef::from(&self.0.stream).shutdown(sides);
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.stream.poll_read_ready(cx))?;
            match self.0.stream.try_read_buf(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(drop)),
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.0.has_unwritten.store(true, Relaxed);
        loop {
            ready!(self.0.stream.poll_write_ready(cx))?;
            match self.0.stream.try_write_vectored(pieces) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes the socket once its own buffer is empty.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.has_unwritten.store(false, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.close(Shutdown::Write);
        Poll::Ready(Ok(()))
    }
}
