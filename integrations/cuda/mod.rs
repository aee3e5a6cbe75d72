//! The CUDA half of the library that `tenzr run` carries. NVIDIA's driver loads the library during `cuInit`,
//! because `CUDA_INJECTION64_PATH` names it.
//!
//! 1. It finds the program's `cupti`, and starts a `session`.
//! 2. CUPTI calls it at each of the driver's `launches`, where it notes the time and the parent.
//! 3. CUPTI later fills `buffers` with `records` of what the device ran.
//! 4. Both wait in the `outbox` until the `sender`'s thread passes them on. The command pairs them by their
//!    correlation ids, so it knows of each launch whose record never comes.
//!
//! CUPTI serves one profiler at a time. The `hooks` tell the session when the program's own begins and ends.
//!
//! The session's lock is held during calls into CUPTI, and CUPTI's callbacks never take it. They take only the
//! locks of the outbox and the buffers, under which nothing else is called.

mod buffers;
mod cupti;
mod devices;
mod hooks;
mod launches;
mod outbox;
mod python_exit;
mod records;
mod sender;
mod session;

use std::ffi::c_int;
use std::sync::Once;

use crate::link::read_policy;
use crate::wire::Granularity;

/// It always reports success, since the program is to run either way.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // A process that outlives its run has no policy.
        let Some(policy) = read_policy() else { return };
        let times_whole_graphs = policy.granularity == Granularity::Submit;
        match cupti::Cupti::load().and_then(|cupti| session::start(cupti, times_whole_graphs)) {
            Ok(cupti) => {
                hooks::install(cupti);
                sender::start();
                python_exit::install();
            }
            Err(why) => sender::report_refusal(&why),
        }
    });
    1
}
