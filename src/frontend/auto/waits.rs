//! Gives a `gpu_sync:` span to a call that was blocked while another thread waited for the device.

use super::timer::Collector;
use crate::frontend::blocked;
use crate::gpu::Work;

/// Calls other than writes also sleep for the allocator, for the driver or for a thread that has been
/// preempted. Only a longer sleep than this is taken for a wait.
const LONGEST_USUAL_SLEEP_NS: u64 = 50_000_000;

/// A call that can block on one of wgpu's locks.
#[derive(Clone, Copy)]
pub(super) enum Call {
    /// `Queue::write_buffer`, with its bytes. It copies them, and then takes the locks.
    WriteBuffer(usize),
    /// `Queue::write_texture`, with its bytes. It takes the locks, and then copies them.
    WriteTexture(usize),
    /// Either end of `Queue::write_buffer_with`, between which the program copies.
    WriteBufferWith,
    /// The method of this name.
    Other(&'static str),
}

impl Collector {
    /// Only a submit or a poll holds a lock for as long as the device takes, so a call that overlaps
    /// neither has not waited for the device.
    #[inline]
    pub(super) fn watch<T>(&self, call: Call, run: impl FnOnce() -> T) -> T {
        let (name, bytes, usual_sleep_ns) = match call {
            Call::WriteBuffer(bytes) => ("write_buffer", bytes, 0),
            Call::WriteTexture(bytes) => ("write_texture", bytes, 0),
            Call::WriteBufferWith => ("write_buffer_with", 0, 0),
            Call::Other(name) => (name, 0, LONGEST_USUAL_SLEEP_NS),
        };
        if !self.is_in_sampled_span() {
            return run();
        }
        let (begun, is_contended) = (self.in_driver.begun(), self.in_driver.is_under_way());
        let (output, watched) = blocked::watch(bytes, run);
        // On GL, even the memory to copy into needs the context.
        let copies_first = matches!(call, Call::WriteBuffer(_)) && !self.is_gl;
        if let Some(wait) = watched.wait(copies_first)
            && wait.end - wait.start > usual_sleep_ns
            && (is_contended || self.in_driver.begun() != begun)
            && let Some(origin) = self.engine.origin()
        {
            self.engine.export_host(origin, name, Work::sync(), wait);
        }
        output
    }

    /// A wait in no span is left out, since it would be a trace with nothing else in it.
    #[inline]
    fn is_in_sampled_span(&self) -> bool {
        let parent = (self.engine.handle()).and_then(|handle| handle.spans().current_parent());
        parent.is_some_and(|parent| parent.is_span() && parent.is_sampled())
    }
}
