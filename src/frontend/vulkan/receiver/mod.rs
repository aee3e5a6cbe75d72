//! The command's end: it reads what the layer sends, and feeds the GPU engine.
//!
//! Each device of each traced process has a connection and a thread (`stream`), and an engine
//! (`device`). A batch becomes scopes when it is submitted (`intervals`, `scopes`), and spans when its
//! ticks arrive. Work under no span gets a trace for its frame or burst (`bursts`).

mod bursts;
mod device;
mod intervals;
mod overlap;
mod stream;
#[cfg(test)]
mod tests;

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::wire::{Granularity, Policy, Wire, policy_path};
use crate::gpu::config::GpuTracerConfig;
use crate::gpu::config::Settings;
use crate::pipeline::Handle;
use crate::record::{Carried, SpanContext, w3c};
use crate::sys::env::Var;
use crate::sys::{clock, thread};
use crate::{Error, ErrorKind, Result};
use stream::serve;

/// How often a device that sends nothing is checked, while it has a trace to end.
const IDLE_TICK: Duration = Duration::from_millis(100);

/// What all devices have in common.
struct Shared {
    handle: Handle,
    settings: Settings,
    granularity: Granularity,
    /// Where the socket and the overflow files are.
    folder: PathBuf,
    /// The span that `TRACEPARENT` names.
    caller: Option<SpanContext>,
    /// What turns `CLOCK_MONOTONIC` into tenzr's time, by wrapping addition.
    offset_ns: u64,
    /// By number, the card of each device and whether the device is alive.
    devices: Mutex<Vec<(Card, bool)>>,
}

impl Shared {
    fn policy(&self) -> Policy {
        let wants_every_kernel = self.settings.trace_all || self.handle.has_recorder();
        Policy {
            granularity: self.granularity,
            shares_stamps: self.granularity == Granularity::Barrier && !wants_every_kernel,
            threshold_ns: self.settings.threshold_us.saturating_mul(1_000),
            samples_parentless_work: match &self.caller {
                Some(caller) => caller.is_sampled(),
                None => self.handle.settings().sampler.ratio > 0.0,
            },
        }
    }
}

/// A physical device's name and UUID.
type Card = (Arc<str>, u128);

/// Listens for the layer, and exports to the current subscriber's pipeline.
#[derive(Debug)]
pub struct Receiver {
    listener: UnixListener,
    accepting: JoinHandle<usize>,
}

impl Receiver {
    /// Serves the socket, which is in `folder`, and tells the layer how finely to time work. `granularity`
    /// is the value of the command's option. Returns `None` if the environment turns timing off.
    ///
    /// # Errors
    ///
    /// For a bad `TENZR_GPU_*` variable, if there is no pipeline, or if no thread can be started.
    pub fn start(listener: UnixListener, folder: &Path, granularity: &str) -> Result<Option<Self>> {
        let (settings, handle) = (GpuTracerConfig::default().check()?, Handle::require()?);
        if !settings.capture || handle.is_suspended() {
            return Ok(None);
        }
        let shared = Arc::new(Shared {
            caller: caller(&handle),
            handle,
            settings,
            granularity: match granularity {
                "dispatch" => Granularity::Dispatch,
                "pass" => Granularity::Pass,
                "submit" => Granularity::Submit,
                _ => Granularity::Barrier,
            },
            folder: folder.to_owned(),
            offset_ns: monotonic_offset_ns(),
            devices: Mutex::default(),
        });
        let listen = || {
            let mut policy = Vec::new();
            shared.policy().put(&mut policy);
            std::fs::write(policy_path(folder), policy)?;
            let clone = listener.try_clone()?;
            let dispatch = tracing_core::dispatcher::get_default(Clone::clone);
            let accepting =
                thread::spawn("tenzr-accept", move || accept(&clone, &shared, &dispatch))?;
            io::Result::Ok(Some(Self {
                listener,
                accepting,
            }))
        };
        listen().map_err(|error| {
            let message = format!("cannot listen in {}: {error}", folder.display());
            Error::new(ErrorKind::Io, message)
        })
    }

    /// Exports all that has been sent so far, and returns how many devices there were.
    pub fn finish(self) -> usize {
        // Connections that are waiting are still accepted, and then `accept` fails.
        let _ = socket2::SockRef::from(&self.listener).shutdown(Shutdown::Read);
        self.accepting.join().unwrap_or(0)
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

/// `Instant` is `CLOCK_MONOTONIC`, but does not show its value. The quickest of some readings of
/// both gives the difference.
fn monotonic_offset_ns() -> u64 {
    let reading = |_| {
        let mut time = libc::timespec::default();
        let before = clock::at(Instant::now());
        // SAFETY: `time` is a valid place for the answer.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        let after = clock::at(Instant::now());
        let monotonic_ns = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
        (
            after - before,
            before.midpoint(after).wrapping_sub(monotonic_ns),
        )
    };
    (0..16).map(reading).min().map_or(0, |(_, offset)| offset)
}

fn accept(listener: &UnixListener, shared: &Arc<Shared>, dispatch: &tracing::Dispatch) -> usize {
    let (mut devices, mut readers) = (0, Vec::<(Arc<UnixStream>, JoinHandle<()>)>::new());
    loop {
        readers.retain(|(_, reader)| !reader.is_finished());
        let started = listener.accept().and_then(|(stream, _)| {
            let stream = Arc::new(stream);
            let (own, shared, dispatch) = (stream.clone(), shared.clone(), dispatch.clone());
            let serve = move || {
                tracing_core::dispatcher::with_default(&dispatch, || serve(&own, &shared));
                let _ = own.shutdown(Shutdown::Both);
            };
            Ok((stream, thread::spawn("tenzr-vulkan", serve)?))
        });
        match started {
            Ok(reader) => {
                devices += 1;
                readers.push(reader);
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => break,
            Err(error) => {
                let message = || format!("a Vulkan device is not being traced: {error}");
                shared.handle.warn("accept", message);
                std::thread::sleep(IDLE_TICK);
            }
        }
    }
    // A process that outlives the program finds its socket closed, and goes on untraced.
    for (stream, _) in &readers {
        let _ = stream.shutdown(Shutdown::Read);
    }
    for (_, reader) in readers {
        let _ = reader.join();
    }
    devices
}
