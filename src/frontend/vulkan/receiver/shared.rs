//! What all the devices of a run have in common.

use std::sync::Mutex;

use super::super::wire::Granularity;
use super::clock::Offset;
use super::requests::Timeline;
use super::tally::{Card, Tally};
use crate::gpu::config::Settings;
use crate::pipeline::Handle;
use crate::record::SpanContext;

/// What becomes of work that the program gives no parent.
#[derive(Debug)]
pub(super) enum Parentless {
    /// Each frame or burst starts a trace.
    InBursts,
    /// It goes under the span that `TRACEPARENT` names.
    UnderCaller(SpanContext),
    /// It goes under the requests that are in flight, and is otherwise not sampled.
    UnderRequests,
}

#[derive(Debug)]
pub(super) struct Shared {
    pub handle: Handle,
    pub settings: Settings,
    pub granularity: Granularity,
    pub parentless: Parentless,
    /// A replay takes every trace for sampled, and work that is in no request gets a burst.
    pub is_replay: bool,
    pub offset: Offset,
    /// By number, the card of each device and whether the device is alive.
    pub devices: Mutex<Vec<(Card, bool)>>,
    pub timeline: Mutex<Timeline>,
    pub tally: Mutex<Tally>,
}

impl Shared {
    pub fn new(
        handle: Handle,
        settings: Settings,
        granularity: Granularity,
        parentless: Parentless,
    ) -> Self {
        Self {
            handle,
            settings,
            granularity,
            parentless,
            is_replay: false,
            offset: Offset::measure(),
            devices: Mutex::default(),
            timeline: Mutex::default(),
            tally: Mutex::new(Tally::new(crate::sys::clock::now_ns())),
        }
    }

    pub fn has_proxy(&self) -> bool {
        matches!(self.parentless, Parentless::UnderRequests)
    }
}
