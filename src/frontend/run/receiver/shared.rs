//! What all the devices of a run have in common.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::super::wire::Granularity;
use super::clock::Offset;
use super::requests::Timeline;
use super::tally::{Card, Tally};
use crate::gpu::config::Settings;
use crate::gpu::{DeviceInfo, DeviceUuid, Engine};
use crate::pipeline::Handle;
use crate::record::{SpanContext, Track};
use crate::sys::sync::lock;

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
    /// By `gpu.device.id`, the card of each device and whether the device is alive.
    pub devices: Mutex<BTreeMap<u32, (Card, bool)>>,
    pub has_refusal: AtomicBool,
    pub timeline: Mutex<Timeline>,
    pub tally: Mutex<Tally>,
}

/// One device's place in the run.
pub(super) struct Seat {
    pub engine: Arc<Engine>,
    pub ordinal: u32,
    /// Its card's index in the tally.
    pub card: usize,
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
            has_refusal: AtomicBool::new(false),
            timeline: Mutex::default(),
            tally: Mutex::new(Tally::new(crate::sys::clock::now_ns())),
        }
    }

    /// A device takes over the number of an earlier one on its card, if that has gone. Otherwise it has the
    /// number that its API gives it, unless another process's device has that.
    pub fn take_seat(&self, card: Card, backend: &'static str, own_number: Option<u32>) -> Seat {
        let mut devices = lock(&self.devices);
        let vacant = devices
            .iter()
            .find(|(_, (known, is_alive))| *known == card && !is_alive);
        let mut unused = own_number
            .into_iter()
            .chain(Track::FIRST_UNNUMBERED_DEVICE..);
        let ordinal = (vacant.map(|(&number, _)| number))
            .or_else(|| unused.find(|number| !devices.contains_key(number)))
            .unwrap_or(u32::MAX);
        let info = DeviceInfo {
            backend,
            api: None,
            name: card.0.to_string(),
            uuid: DeviceUuid::new(card.1.to_be_bytes()),
            ordinal,
        };
        let seat = Seat {
            engine: Engine::new(info, self.settings, Vec::new()),
            ordinal,
            card: lock(&self.tally).add_card(&card),
        };
        devices.insert(ordinal, (card, true));
        seat.engine.handle();
        seat
    }

    pub fn leave_seat(&self, seat: &Seat, advice_when_unused: Option<&str>) {
        seat.engine.report_total();
        seat.engine.retire(advice_when_unused);
        if let Some((_, is_alive)) = lock(&self.devices).get_mut(&seat.ordinal) {
            *is_alive = false;
        }
    }

    pub fn has_proxy(&self) -> bool {
        matches!(self.parentless, Parentless::UnderRequests)
    }
}
