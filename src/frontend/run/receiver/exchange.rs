//! How the command's proxy tells of its requests.

use std::net::IpAddr;
use std::sync::Arc;

use super::super::wire::REQUEST_IN_FLIGHT;
use super::clock::monotonic_ns;
use super::demand::Wanted;
use super::history::Entry;
use super::live::Live;
use super::requests::{Failure, Request};
use super::tally::RequestRow;
use crate::sys::sync::lock;

/// Takes the requests of one run.
#[derive(Clone, Debug)]
pub struct Requests(pub(super) Arc<Live>);

/// A request with its answer. It is in flight until this is dropped.
#[derive(Debug)]
pub struct Exchange {
    live: Arc<Live>,
    id: u64,
    is_streamed: bool,
    /// How many pieces of the answer's body there have been.
    pieces: u64,
    _wanted: Option<Wanted>,
}

impl Requests {
    /// Call it before the program can see the request.
    pub fn begin(&self, head: &http::request::Parts, client: IpAddr) -> Exchange {
        let live = &self.0;
        let request = Request::new(&live.shared.handle, head, client, monotonic_ns());
        let wants_work = request.is_sampled() && !request.is_probe;
        let id = request.first_id;
        lock(&live.shared.timeline).begin(request);
        Exchange {
            live: Arc::clone(live),
            id,
            is_streamed: false,
            pieces: 0,
            _wanted: wants_work.then(|| live.demand.want(REQUEST_IN_FLIGHT)),
        }
    }

    /// Says something about the proxy, at most once a minute for each topic. It does not wait.
    pub fn warn(&self, topic: &'static str, message: impl FnOnce() -> String) {
        self.0.shared.handle.warn(topic, message);
    }
}

impl Exchange {
    fn change(&self, change: impl FnOnce(&mut Request)) {
        lock(&self.live.shared.timeline).change(self.id, change);
    }

    /// Notes the head of the answer. One that does not give its length is streamed.
    pub fn answer(&mut self, status: http::StatusCode, headers: &http::HeaderMap) {
        self.is_streamed = !headers.contains_key(http::header::CONTENT_LENGTH);
        self.change(|request| request.status = Some(status.as_u16()));
    }

    /// Notes some bytes of the answer's body.
    pub fn add_piece(&mut self) {
        self.pieces += 1;
        if self.pieces == 1 && self.is_streamed {
            self.change(|request| request.first_byte_ns = Some(monotonic_ns()));
        }
    }

    /// Notes why there is no whole answer. The first cause holds.
    pub fn fail(&self, failure: Failure) {
        self.change(|request| _ = request.failure.get_or_insert(failure));
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let shared = &self.live.shared;
        let mut timeline = lock(&shared.timeline);
        let now_ns = monotonic_ns();
        let Some((request, _holds)) = timeline.end(self.id, now_ns, self.pieces == 1) else {
            return;
        };
        // A capture that looks at the timeline and then at the history finds it in one of them.
        lock(&self.live.history).add(Entry::Request(Arc::clone(&request)), monotonic_ns());
        drop(timeline);
        if request.is_sampled() {
            request.emit(&shared.handle, shared.offset, now_ns);
        }
        let mut tally = lock(&shared.tally);
        tally.total_requests += 1;
        if !request.is_probe {
            tally.add_request(
                RequestRow::of(&request, now_ns),
                shared.offset.apply(now_ns),
            );
        }
    }
}
