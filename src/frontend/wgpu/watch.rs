//! Follows an encoder that the program owns: when it is submitted, when its work is done, or that
//! it was dropped.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::gpu::Window;
use crate::sys::clock::now_ns;

/// What a scope can be opened on: a command encoder, a compute pass or a render pass.
pub trait Recorder: sealed::Sealed {}

mod sealed {
    pub trait Sealed: wgpu_profiler::ProfilerCommandRecorder + std::hash::Hash {
        fn when_submitted(&self, unmappable: &wgpu::Buffer, call: impl FnOnce() + Send + 'static);
        fn when_done(&self, call: impl FnOnce() + Send + 'static);
    }
}

macro_rules! recorders {
    ($($recorder:ty),*) => {$(
        impl Recorder for $recorder {}

        impl sealed::Sealed for $recorder {
            fn when_submitted(&self, buffer: &wgpu::Buffer, call: impl FnOnce() + Send + 'static) {
                self.map_buffer_on_submit(buffer, wgpu::MapMode::Write, .., |_| call());
            }

            fn when_done(&self, call: impl FnOnce() + Send + 'static) {
                self.on_submitted_work_done(call);
            }
        }
    )*};
}
recorders!(
    wgpu::CommandEncoder,
    wgpu::ComputePass<'_>,
    wgpu::RenderPass<'_>
);

/// Tells recorders apart.
pub(super) fn identity<R: Recorder>(recorder: &R) -> u64 {
    foldhash::quality::FixedState::default().hash_one((recorder.is_pass(), recorder))
}

/// Written by wgpu's callbacks, on whichever thread submits or polls. Zero is "not yet".
#[derive(Debug, Default)]
struct Events {
    submitted_ns: AtomicU64,
    done_ns: AtomicU64,
    callback_dropped: AtomicBool,
}

/// Lives in the completion callback, which wgpu drops uncalled along with its encoder.
struct DoneCallback(Arc<Events>);

impl DoneCallback {
    fn done(self) {
        self.0.done_ns.store(now_ns(), Ordering::Release);
    }
}

impl Drop for DoneCallback {
    fn drop(&mut self) {
        self.0.callback_dropped.store(true, Ordering::Release);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Recording,
    Submitted,
    Done,
    Dropped,
}

#[derive(Debug)]
pub(super) struct Watch {
    pub recorder: u64,
    /// The latest time at which it was certainly not yet submitted.
    pub unsubmitted_ns: u64,
    /// tenzr submitted it, right after `unsubmitted_ns`.
    pub submitted_here: bool,
    /// It is the last of its recording's work.
    pub closes: bool,
    /// It copies timestamps to where they can be read.
    pub resolves: bool,
    /// When a wait of the program's that covered it returned.
    pub waited_ns: Option<u64>,
    events: Arc<Events>,
}

impl Watch {
    pub fn new<R: Recorder>(recorder: &R, unmappable: Option<&wgpu::Buffer>) -> Self {
        let events = Arc::<Events>::default();
        if let Some(buffer) = unmappable {
            let events = Arc::clone(&events);
            recorder.when_submitted(buffer, move || {
                events.submitted_ns.store(now_ns(), Ordering::Release);
            });
        }
        let callback = DoneCallback(Arc::clone(&events));
        recorder.when_done(move || callback.done());
        Self::of(identity(recorder), events)
    }

    /// Stands for all that has been submitted so far.
    pub fn behind(queue: &wgpu::Queue) -> Self {
        let events = Arc::<Events>::default();
        events.submitted_ns.store(now_ns(), Ordering::Release);
        let callback = DoneCallback(Arc::clone(&events));
        queue.on_submitted_work_done(move || callback.done());
        Self::of(0, events)
    }

    fn of(recorder: u64, events: Arc<Events>) -> Self {
        Self {
            recorder,
            unsubmitted_ns: 0,
            submitted_here: false,
            closes: false,
            resolves: false,
            waited_ns: None,
            events,
        }
    }

    pub fn progress(&self) -> Progress {
        // Read first: once it is set, the times below are final.
        let callback_dropped = self.events.callback_dropped.load(Ordering::Acquire);
        if self.events.done_ns.load(Ordering::Acquire) != 0 {
            Progress::Done
        } else if callback_dropped {
            Progress::Dropped
        } else if self.submitted_ns().is_some() {
            Progress::Submitted
        } else {
            Progress::Recording
        }
    }

    pub fn submitted_ns(&self) -> Option<u64> {
        let own = self.submitted_here.then_some(self.unsubmitted_ns);
        own.or_else(|| self.returned_ns())
    }

    /// When its submit returned.
    pub fn returned_ns(&self) -> Option<u64> {
        Some(self.events.submitted_ns.load(Ordering::Acquire)).filter(|&ns| ns != 0)
    }

    /// The earliest time at which anyone saw its work complete.
    pub fn done_ns(&self) -> Option<u64> {
        let called_ns = Some(self.events.done_ns.load(Ordering::Acquire)).filter(|&ns| ns != 0);
        called_ns.into_iter().chain(self.waited_ns).min()
    }

    /// When its work ran, given a time by which its timestamps were final. `None` if it has not.
    pub fn window(&self, final_ns: u64) -> Option<Window> {
        matches!(self.progress(), Progress::Submitted | Progress::Done).then(|| Window {
            not_before_ns: self.unsubmitted_ns,
            not_after_ns: self.done_ns().map_or(final_ns, |ns| ns.min(final_ns)),
        })
    }
}
