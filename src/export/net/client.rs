//! The client, on either version of HTTP.

use std::time::Duration;

use http::HeaderMap;
use tokio::time::Instant;

use super::connect::Connector;
#[cfg(feature = "grpc")]
use super::http2;
use super::{Address, Body, Deadline, Failure, Response, http1};

enum Pool {
    Http1(http1::Pool),
    #[cfg(feature = "grpc")]
    Http2(http2::Pool),
}

/// Connects when it is first used, and keeps its connections. It follows no redirect, which could
/// lead to clear text or take the headers to another host.
pub(crate) struct Client {
    pool: Pool,
    timeout: Option<Duration>,
}

impl Client {
    /// Speaks HTTP/1.1, through the environment's proxy if there is one.
    pub fn http1(address: Address, timeout: Option<Duration>) -> Self {
        let pool = Pool::Http1(http1::Pool::new(Connector::with_proxy(address)));
        Self { pool, timeout }
    }

    /// Speaks HTTP/2, and uses no proxy.
    #[cfg(feature = "grpc")]
    pub fn http2(address: Address, timeout: Option<Duration>) -> Self {
        let pool = Pool::Http2(http2::Pool::new(Connector::direct(address)));
        Self { pool, timeout }
    }

    /// Makes one attempt. The timeout covers all of it, from the name lookup to the last byte.
    pub async fn post(&self, headers: HeaderMap, body: Body) -> Result<Response, Failure> {
        let deadline = Deadline {
            start: Instant::now(),
            timeout: self.timeout.unwrap_or(Duration::MAX),
        };
        match &self.pool {
            Pool::Http1(pool) => pool.post(headers, body, deadline).await,
            #[cfg(feature = "grpc")]
            Pool::Http2(pool) => pool.post(headers, body, deadline).await,
        }
    }
}
