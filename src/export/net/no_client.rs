//! Takes the place of `client.rs` in a browser, where tenzr exports nothing.

use std::time::Duration;

use http::HeaderMap;

use super::{Address, Body, Failure, Response};

pub(crate) struct Client;

impl Client {
    pub fn http1(_: Address, _: Option<Duration>) -> Self {
        Self
    }

    pub fn http2(_: Address, _: Option<Duration>) -> Self {
        Self
    }

    pub async fn post(&self, _: HeaderMap, _: Body) -> Result<Response, Failure> {
        Err(Failure::Unreachable("a browser has no sockets".into()))
    }
}
