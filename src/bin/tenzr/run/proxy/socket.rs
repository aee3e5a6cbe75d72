//! A socket that hyper uses while the proxy watches it too.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// How long the rest of a request is read after its answer: between two pieces, and in all.
const LINGER_SILENCE: Duration = Duration::from_secs(5);
const LINGER_TIME: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Socket(Arc<Inner>);

struct Inner {
    stream: TcpStream,
    /// hyper has bytes that the socket has not taken yet.
    has_unwritten: AtomicBool,
    ignores_write_errors: bool,
}

impl Socket {
    pub fn to_client(stream: TcpStream) -> Self {
        Self::new(stream, false)
    }

    /// A server may answer and close before it has read the whole request. hyper would give up at the
    /// failed write, so here only a read tells that the connection has ended.
    pub fn to_program(stream: TcpStream) -> Self {
        Self::new(stream, true)
    }

    fn new(stream: TcpStream, ignores_write_errors: bool) -> Self {
        // A token of a streamed answer must not wait for the next one.
        let _ = stream.set_nodelay(true);
        Self(Arc::new(Inner {
            stream,
            has_unwritten: AtomicBool::new(false),
            ignores_write_errors,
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
        while self.has_unwritten() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.close(Shutdown::Write);
    }

    pub fn has_unwritten(&self) -> bool {
        self.0.has_unwritten.load(Relaxed)
    }

    /// Discards what the other end still sends. To close with that unread would reset the connection,
    /// and the other end might never read its answer.
    pub async fn linger(mut self) {
        let discard = async {
            let mut bytes = vec![0; 16 << 10];
            while let Ok(Ok(1..)) = timeout(LINGER_SILENCE, self.read(&mut bytes)).await {}
        };
        let _ = timeout(LINGER_TIME, discard).await;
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
                Err(_) if self.0.ignores_write_errors => {
                    return Poll::Ready(Ok(pieces.iter().map(|piece| piece.len()).sum()));
                }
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
