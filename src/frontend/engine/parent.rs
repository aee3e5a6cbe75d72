//! A span that GPU work hangs under, in a form that can go to another thread.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::gpu::ScopeKind;
use crate::pipeline::Handle;
use crate::record::SpanContext;

type Choose = Rc<dyn Fn(ScopeKind) -> Option<Parent>>;

static ANY_THREAD_CHOOSES: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CHOOSE: RefCell<Option<Choose>> = const { RefCell::new(None) };
}

/// The place in a sampled trace where GPU work was begun. It can be sent to any thread.
///
/// It does not keep the span open. The span's `gpu_summary` waits for more work while a `Parent`
/// exists, for up to ten seconds, so drop it once the work has been handed in.
#[derive(Clone)]
pub struct Parent {
    pub(super) handle: Handle,
    pub(super) context: SpanContext,
}

impl Parent {
    /// The current span or range, or the start of a new trace if there is neither.
    ///
    /// `None` if that trace is not sampled, recording is paused, or no layer is installed.
    pub fn current() -> Option<Self> {
        let handle = Handle::current()?;
        let context = handle.spans().parent_for_gpu_work()?;
        Some(Self { handle, context })
    }
}

impl fmt::Debug for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parent")
            .field("trace_id", &self.context.trace_id)
            .field("span_id", &self.context.span_id)
            .finish_non_exhaustive()
    }
}

/// Has every `traced_instance` ask `choose` for the parent of what this thread records from now on.
///
/// It is for an engine that encodes on a thread of its own, where the current span says nothing.
/// `choose` is asked about each pass, dispatch and copy, and work for which it gives `None` is not
/// timed. It must not call wgpu. A later call on the same thread replaces it.
///
/// The thread needs the subscriber that the parent came from, as it has with a global one.
pub fn choose_parents(choose: impl Fn(ScopeKind) -> Option<Parent> + 'static) {
    ANY_THREAD_CHOOSES.store(true, Relaxed);
    let _earlier = CHOOSE.try_with(|slot| slot.replace(Some(Rc::new(choose))));
}

/// What a thread has given to [`choose_parents`].
#[cfg(traced_instance)]
pub(crate) struct Chooser(Choose);

#[cfg(traced_instance)]
impl Chooser {
    #[inline]
    pub fn of_this_thread() -> Option<Self> {
        CHOOSE
            .try_with(|slot| slot.borrow().clone())
            .ok()?
            .map(Self)
    }

    /// If so, a device that has timed nothing may still have had work.
    pub fn is_on_any_thread() -> bool {
        ANY_THREAD_CHOOSES.load(Relaxed)
    }

    /// `None` if the work is not to be timed for this pipeline.
    pub fn parent(&self, handle: &Handle, kind: ScopeKind) -> Option<SpanContext> {
        let parent = (self.0)(kind)?;
        (parent.handle.id() == handle.id()).then_some(parent.context)
    }
}
