//! Which requests were in flight at a given time.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::super::clock::{Offset, SECOND_NS};
use super::request::Request;
use crate::record::{self, Hold, SpanContext};

/// A submit is read a moment after it was made, and its request may have ended meanwhile. So ended
/// requests are remembered for this long, but no more than so many.
const REMEMBERED_NS: u64 = 10 * SECOND_NS;
const MAX_ENDED: usize = 8_192;

#[derive(Debug)]
struct Open {
    request: Request,
    /// Its decode span has been given as a parent.
    has_decoded: bool,
    /// They keep its summaries waiting for its end.
    holds: Vec<Hold>,
}

#[derive(Debug, Default)]
pub struct Timeline {
    /// By [`Request::first_id`].
    open: HashMap<u64, Open>,
    /// In the order of their ends.
    ended: VecDeque<Arc<Request>>,
}

impl Timeline {
    pub fn begin(&mut self, request: Request) {
        let mut holds = Vec::new();
        if request.is_sampled() && !request.is_probe {
            holds.extend(request.phases().iter().map(Hold::under));
        }
        let open = Open {
            request,
            has_decoded: false,
            holds,
        };
        self.open.insert(open.request.first_id, open);
    }

    pub fn change(&mut self, id: u64, change: impl FnOnce(&mut Request)) {
        if let Some(open) = self.open.get_mut(&id) {
            change(&mut open.request);
        }
    }

    /// Drop the holds once the request's spans have been emitted. An answer that came in one piece was not
    /// streamed after all, although it had no length.
    pub fn end(
        &mut self,
        id: u64,
        end_ns: u64,
        is_one_piece: bool,
    ) -> Option<(Arc<Request>, Vec<Hold>)> {
        let mut open = self.open.remove(&id)?;
        open.request.end_ns = Some(end_ns);
        if is_one_piece && !open.has_decoded {
            open.request.first_byte_ns = None;
        }
        let request = Arc::new(open.request);
        let is_old =
            |old: &mut Arc<Request>| old.end_ns < Some(end_ns.saturating_sub(REMEMBERED_NS));
        while self.ended.pop_front_if(is_old).is_some() {}
        if !request.is_probe {
            if self.ended.len() == MAX_ENDED {
                self.ended.pop_front();
            }
            self.ended.push_back(Arc::clone(&request));
        }
        Some((request, open.holds))
    }

    /// For a replay, in which each request begins with its end already known.
    pub fn forget_ended(&mut self, now_ns: u64) {
        let limit_ns = now_ns.saturating_sub(SECOND_NS);
        let is_recent = |end_ns| end_ns >= limit_ns;
        self.open
            .retain(|_, open| open.request.end_ns.is_none_or(is_recent));
    }

    pub fn open(&self) -> impl Iterator<Item = &Request> {
        self.open.values().map(|open| &open.request)
    }

    /// The spans that work which was submitted at this time may belong to, in the order of their ids.
    pub fn in_flight(&mut self, time_ns: u64, offset: Offset) -> Vec<record::Request> {
        let phase = |request: &Request| {
            let has_ended = request.end_ns.is_some_and(|end_ns| end_ns < time_ns);
            if request.is_probe || request.start_ns > time_ns || has_ended {
                return None;
            }
            let [first, decode] = request.phases();
            let (context, start_ns): (SpanContext, _) = match request.first_byte_ns {
                Some(first_byte_ns) if first_byte_ns <= time_ns => (decode, first_byte_ns),
                _ => (first, request.start_ns),
            };
            Some(record::Request {
                context,
                start_ns: offset.apply(start_ns),
            })
        };
        let ended = self.ended.iter().rev();
        let ended_since = ended.take_while(|request| request.end_ns >= Some(time_ns));
        let mut found = Vec::from_iter(ended_since.filter_map(|request| phase(request)));
        for open in self.open.values_mut() {
            if let Some(phase) = phase(&open.request) {
                open.has_decoded |= phase.context.span_id.0 != open.request.first_id;
                found.push(phase);
            }
        }
        found.sort_unstable_by_key(|request| request.context.span_id.0);
        found
    }
}
