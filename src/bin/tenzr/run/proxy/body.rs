//! Bodies of HTTP/2 on their way through. Nothing here looks at their bytes.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tenzr::__internal::run::{Exchange, Failure};

type Polled = Poll<Option<hyper::Result<Frame<Bytes>>>>;

/// A request's body.
pub struct Upload {
    pub body: Incoming,
    pub client_left: Arc<AtomicBool>,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(Err(_)) = frame {
            self.client_left.store(true, Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A request that is in flight. Unless it is given another end, it was dropped because its client left.
pub struct InFlight {
    pub exchange: Exchange,
    pub client_left: Arc<AtomicBool>,
    is_settled: bool,
    counted: Arc<()>,
}

impl InFlight {
    pub fn new(exchange: Exchange, counted: Arc<()>) -> Self {
        Self {
            exchange,
            client_left: Arc::default(),
            is_settled: false,
            counted,
        }
    }

    pub fn succeed(mut self) {
        self.is_settled = true;
    }

    /// A program that gives up on a client which has left has not failed.
    pub fn fail(mut self, failure: Failure) {
        if !self.client_left.load(Relaxed) {
            self.exchange.fail(failure);
            self.is_settled = true;
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if !self.is_settled {
            self.exchange.fail(Failure::ClientLeft);
        }
    }
}

/// A piece of an answer, which counts as under way until hyper has written and dropped it.
struct Unsent {
    bytes: Bytes,
    _counted: Arc<()>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// An answer's body. Its request ends with its last piece.
pub struct Download {
    body: Incoming,
    request: Option<InFlight>,
}

impl Download {
    pub fn new(body: Incoming, request: InFlight) -> Self {
        let mut request = Some(request);
        if let Some(request) = request.take_if(|_| body.is_end_stream()) {
            request.succeed();
        }
        Self { body, request }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let mut frame = match ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose() {
            Ok(frame) => frame,
            Err(error) => {
                if let Some(request) = self.request.take() {
                    request.fail(Failure::UpstreamFailed);
                }
                return Poll::Ready(Some(Err(error)));
            }
        };
        if let Some(request) = &self.request {
            let _counted = Arc::clone(&request.counted);
            let count = |bytes| Bytes::from_owner(Unsent { bytes, _counted });
            frame = frame.map(|frame| frame.map_data(count));
        }
        let data = frame.as_ref().and_then(Frame::data_ref);
        if let Some(request) = &mut self.request
            && data.is_some_and(|bytes| !bytes.is_empty())
        {
            request.exchange.add_piece();
        }
        let is_last = data.is_none() || self.body.is_end_stream();
        if let Some(request) = self.request.take_if(|_| is_last) {
            request.succeed();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
