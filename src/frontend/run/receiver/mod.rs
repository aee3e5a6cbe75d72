//! The command's end: it reads what the layer sends, and feeds the GPU engine.
//!
//! Each device of each traced process has a connection and a thread (`listener`, `stream`), and an engine
//! (`device`). A batch becomes scopes when it is submitted (`intervals`), and spans when its ticks arrive.
//! A process that uses `cuda` has one connection for all its devices. Either is a `feed`.
//! Work that the program gives no parent goes under the proxy's `requests`, or gets a trace for its frame
//! or burst (`parents`).
//!
//! For looking in through the `control` socket, the run keeps a `tally` of the last minute, and a `history`
//! of the messages, from which a `replay` makes a trace.

mod bursts;
mod clock;
mod control;
mod cuda;
mod demand;
mod device;
mod exchange;
mod feed;
mod history;
mod intervals;
mod listener;
mod live;
mod losses;
mod overlap;
mod parents;
mod replay;
mod requests;
mod shared;
mod stream;
mod tally;
#[cfg(test)]
mod tests;

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use clock::monotonic_ns;
pub use control::Connection;
use demand::Demand;
pub use exchange::{Exchange, Requests};
use listener::Listener;
use live::Live;
use replay::Facts;
pub use replay::Recording;
pub use requests::Failure;
use shared::{Parentless, Shared};
pub use tally::{DeviceRow, KernelRow, RequestRow, Snapshot};

use super::wire::{Granularity, Policy, Wire, policy_path};
use crate::gpu::config::GpuTracerConfig;
use crate::pipeline::Handle;
use crate::record::{Carried, SpanContext, w3c};
use crate::sys::env::Var;
use crate::sys::sync::lock;
use crate::{Error, ErrorKind, Result};

/// How a run is set up.
#[derive(Debug)]
pub struct Setup<'a> {
    /// The folder that the layer is given.
    pub folder: &'a Path,
    /// The socket in it that the layer connects to.
    pub for_layer: UnixListener,
    /// The socket for `tenzr top` and `tenzr capture`.
    pub for_control: UnixListener,
    /// The value of the command's option.
    pub granularity: &'a str,
    /// Work goes under the [`Requests`] that are in flight.
    pub has_proxy: bool,
    /// The run ends with a report, for which no kernels share timestamps.
    pub has_report: bool,
}

/// Listens for the layer, and exports to the current subscriber's pipeline.
#[derive(Debug)]
pub struct Receiver {
    live: Arc<Live>,
    devices: Listener,
    control: Listener,
}

/// What a run has seen.
#[derive(Debug)]
pub struct Outcome {
    /// Each card that the program used.
    pub devices: Vec<DeviceRow>,
    /// How many passed through the proxy.
    pub requests: u64,
    /// A process has been told why it cannot have CUPTI.
    pub has_refusal: bool,
    /// The whole run, or its end.
    pub recording: Recording,
}

impl Receiver {
    /// Serves the sockets, and tells the layer how finely to time work.
    ///
    /// # Errors
    ///
    /// For a bad `TENZR_GPU_*` variable, if there is no pipeline, or if no thread can be started.
    pub fn start(setup: Setup<'_>) -> Result<Self> {
        let (settings, handle) = (GpuTracerConfig::default().check()?, Handle::require()?);
        let granularity = match setup.granularity {
            "dispatch" => Granularity::Dispatch,
            "pass" => Granularity::Pass,
            "submit" => Granularity::Submit,
            _ => Granularity::Barrier,
        };
        let parentless = if setup.has_proxy {
            Parentless::UnderRequests
        } else {
            caller(&handle).map_or(Parentless::InBursts, Parentless::UnderCaller)
        };
        let folder = setup.folder;
        let shared = Shared::new(handle, settings, granularity, parentless);
        Self::listen(setup, shared).map_err(|error| {
            let message = format!("cannot listen in {}: {error}", folder.display());
            Error::new(ErrorKind::Io, message)
        })
    }

    fn listen(setup: Setup<'_>, shared: Shared) -> io::Result<Self> {
        let mut bytes = Vec::new();
        policy(&shared, setup.has_report).put(&mut bytes);
        std::fs::write(policy_path(setup.folder), bytes)?;
        let handle = shared.handle.clone();
        let live = Arc::new(Live {
            shared,
            folder: setup.folder.to_owned(),
            demand: Demand::create(setup.folder)?,
            history: Default::default(),
            start_ns: monotonic_ns(),
            is_over: Default::default(),
        });
        let (for_devices, for_control) = (Arc::clone(&live), Arc::clone(&live));
        let dispatch = tracing_core::dispatcher::get_default(Clone::clone);
        let serve_device = move |socket: &UnixStream| {
            tracing_core::dispatcher::with_default(&dispatch, || {
                stream::serve(socket, &for_devices)
            });
        };
        // A reader that goes away or stalls has its own error to give.
        let serve_control = move |socket: &UnixStream| _ = control::serve(socket, &for_control);
        let untraced = "a device is not being traced";
        let unserved = "tenzr top or tenzr capture cannot be served";
        Ok(Self {
            live,
            devices: Listener::start(setup.for_layer, handle.clone(), untraced, serve_device)?,
            control: Listener::start(setup.for_control, handle, unserved, serve_control)?,
        })
    }

    /// False if the environment turns timing off. The program is then to get no layer.
    pub fn is_timing(&self) -> bool {
        let shared = &self.live.shared;
        shared.settings.capture && !shared.handle.is_suspended()
    }

    /// For the proxy.
    pub fn requests(&self) -> Requests {
        Requests(Arc::clone(&self.live))
    }

    /// Exports all that has been sent so far, and ends the captures that are under way.
    pub fn finish(self) -> Outcome {
        let live = &self.live;
        self.devices.finish();
        live.is_over.store(true, Release);
        self.control.finish();
        let facts = Facts::of(live, 0, monotonic_ns());
        let (entries, _) = lock(&live.history).read(&mut 0);
        let devices = live.snapshot().devices;
        Outcome {
            devices,
            requests: lock(&live.shared.tally).total_requests,
            has_refusal: live.shared.has_refusal.load(Relaxed),
            recording: Recording { facts, entries },
        }
    }
}

fn policy(shared: &Shared, has_report: bool) -> Policy {
    let wants_every_kernel =
        has_report || shared.settings.trace_all || shared.handle.has_recorder();
    Policy {
        granularity: shared.granularity,
        shares_stamps: shared.granularity == Granularity::Barrier && !wants_every_kernel,
        threshold_ns: shared.settings.threshold_us.saturating_mul(1_000),
        samples_parentless_work: match &shared.parentless {
            Parentless::InBursts => shared.handle.settings().sampler.ratio > 0.0,
            Parentless::UnderCaller(caller) => caller.is_sampled(),
            Parentless::UnderRequests => false,
        },
        wants_all_work: false,
    }
}

fn caller(handle: &Handle) -> Option<SpanContext> {
    let variable = |name| Var::from_environment(name).map(|var| var.value);
    let ignore = |error: &Error| handle.say(format!("{error}; the variable is ignored"));
    let parsed = w3c::parse_traceparent(&variable("TRACEPARENT")?);
    let mut caller = parsed.inspect_err(ignore).ok()?;
    caller.carried = variable("TRACESTATE").and_then(|text| {
        Some(Arc::new(Carried {
            tracestate: w3c::parse_tracestate(&text).inspect_err(ignore).ok()?,
            ..Carried::default()
        }))
    });
    Some(handle.spans().adopt(caller))
}
