//! The timer's part in the GPU collector.
//!
//! tenzr adds its commands to the program's own command buffers and submits. It polls or submits by
//! itself only in [`Backend::poll`], which is for a flush and for the exit.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::batch::{Scratch, Submitted};
use super::timer::{Collector, Route, Timer};
use super::wgpu::wgt;
use crate::gpu::{Backend, Round};

impl Backend for Timer {
    type Pending = Submitted;
    type State = Scratch;

    const POLLS: bool = true;

    fn collect(
        collector: &Collector,
        pending: &mut VecDeque<Submitted>,
        scratch: &mut Scratch,
        round: &mut Round,
    ) {
        pending.make_contiguous().sort_by_key(|work| work.index);
        for _ in 0..pending.len() {
            let waiting = pending
                .pop_front()
                .and_then(|work| work.advance(collector, scratch));
            if let Some(work) = waiting {
                round.still_waiting(work.submitted_ns);
                pending.push_back(work);
            }
        }
    }

    fn poll(&self) {
        let would_wait = self.is_gl && self.in_driver.is_under_way();
        if would_wait || matches!(self.route, Route::Marker(_)) {
            return;
        }
        // wgpu panics in a poll of a lost device. The work that is missing is counted.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            let _ = self.device.poll(wgt::PollType::Poll);
            if let Some(collector) = self.collector() {
                collector.submit_resolves();
            }
        }));
    }

    /// wgpu panics in a thread that has waited six seconds for the GL context.
    fn allows_background(&self) -> bool {
        !(self.is_gl && cfg!(panic = "abort"))
    }

    fn advice_when_unused(&self) -> Option<&'static str> {
        // A `GpuTracer` has the work, or speaks for itself.
        (!self.is_shared() && !crate::frontend::engine::Chooser::is_on_any_thread()).then_some(
            "no pass or copy was recorded on this device of a traced_instance; if the engine makes \
             a device of its own, hand it this one, or start the program with `tenzr run`",
        )
    }
}
