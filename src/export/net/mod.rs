//! An HTTP client for one address: HTTP/1.1 or HTTP/2, over TCP, TLS or a Unix socket.
//!
//! It is put together from parts that emit no `tracing` output. hyper-util's pool and the `h2`
//! crate log every request, and the program's layers would hear that for as long as spans are
//! exported. The only way to silence them is a scoped dispatcher, and while one is set on any
//! thread, `tracing` drops the spans and events that are made inside its own callbacks.

mod address;
#[cfg_attr(browser, path = "no_client.rs")]
mod client;
#[cfg(not(browser))]
mod connect;
#[cfg(not(browser))]
mod http1;
#[cfg(all(feature = "grpc", not(browser)))]
mod http2;
#[cfg(not(browser))]
mod lookup;
#[cfg(tls)]
mod provider;
#[cfg(not(browser))]
mod socket;
#[cfg_attr(not(tls), path = "no_tls.rs")]
mod tls;

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use tokio::time::Instant;

pub(crate) use address::{Address, Url, shown};
pub(crate) use client::Client;
pub(crate) use tls::Tls;

use crate::sys::text::error_chain;
use tokio::io::{AsyncRead, AsyncWrite};

/// The most of a response that is read, which is what gRPC's own clients take.
pub(crate) const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// A body in two pieces, which spares copying the spans to put a few bytes before them.
pub(crate) type Body = bytes::buf::Chain<Bytes, Bytes>;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Response {
    pub head: http::response::Parts,
    pub body: Vec<u8>,
    pub end: End,
}

/// How the body of a response ended.
pub(crate) enum End {
    /// It is complete. These are its trailers, which only HTTP/2 gives.
    Whole(#[cfg_attr(not(feature = "grpc"), expect(dead_code))] HeaderMap),
    /// The connection broke, for this reason.
    Cut(String),
    /// It went on past [`MAX_RESPONSE_BYTES`].
    TooLong,
}

/// Why there is no response.
pub(crate) enum Failure {
    /// No connection could be made, or it broke.
    Unreachable(String),
    /// There was a connection, and the request or its answer took longer than this.
    TimedOut(Duration),
}

impl From<BoxError> for Failure {
    fn from(error: BoxError) -> Self {
        Self::Unreachable(error_chain(&*error))
    }
}

#[derive(Clone, Copy)]
struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    async fn for_exchange<T>(
        self,
        work: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, Failure> {
        let left = self.timeout.saturating_sub(self.start.elapsed());
        let result = tokio::time::timeout(left, work).await;
        Ok(result.map_err(|_| Failure::TimedOut(self.timeout))??)
    }

    async fn for_connecting<T>(
        self,
        work: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, Failure> {
        match self.for_exchange(work).await {
            Err(Failure::TimedOut(_)) => Err(Failure::Unreachable(
                "no connection within the timeout".into(),
            )),
            result => result,
        }
    }
}

/// The content of a PEM file, and the setting that named it.
#[cfg_attr(not(tls), expect(dead_code))]
pub(crate) struct Pem {
    pub setting: String,
    pub path: String,
    pub bytes: Vec<u8>,
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

type Stream = Box<dyn Io>;
