//! An explicit parent, for work whose place in a trace does not follow from its thread.

use super::RangeId;
use crate::Result;
use crate::pipeline::{Handle, OpenSpan, SpanKey};
use crate::record::w3c;
use crate::record::{Class, SpanContext};

/// A span or range to put work under: from another thread, from a task that shares its thread with
/// others, or from another process. It stays valid after that span has ended, and does not keep it
/// open.
///
/// ```
/// use tenzr::marker::{self, Parent};
///
/// let caller = Parent::from_traceparent("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")?;
/// let request = caller.range_start("request");
/// if let Some(parent) = Parent::of(request) {
///     std::thread::spawn(move || parent.in_scope(|| marker::mark("decoded")));
/// }
/// marker::range_stop(request);
/// # Ok::<(), tenzr::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Parent(SpanContext);

impl Parent {
    /// The innermost span or range that this thread is in, if any.
    pub fn current() -> Option<Self> {
        Self::new(Handle::current()?.spans().current_parent()?)
    }

    /// The range with this id, unless it has been stopped or there is no layer.
    pub fn of(range: RangeId) -> Option<Self> {
        Self::new(range.with(OpenSpan::expose)?.1)
    }

    /// The span in another process that a W3C `traceparent` header names.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) for a malformed header.
    pub fn from_traceparent(header: &str) -> Result<Self> {
        w3c::parse_traceparent(header).map(Self)
    }

    /// The `traceparent` header for a request made from this span.
    pub fn traceparent(&self) -> String {
        w3c::format_traceparent(&self.0).unwrap_or_default()
    }

    /// As [`range_start`](super::range_start), under this parent.
    #[must_use = "the id is needed to stop the range"]
    pub fn range_start(&self, name: &str) -> RangeId {
        super::started::start_under(name, |handle| Some(self.context(handle)))
    }

    /// Runs `work` as if this thread were in the parent. The marks, ranges, device records and
    /// `tracing` spans that it begins go under it.
    pub fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let handle = Handle::current().filter(|it| !it.is_orphaned());
        let _entered = handle.map(|handle| {
            let (key, context) = (SpanKey::unique(), self.context(&handle));
            handle
                .spans()
                .begin(key, None, Class::Span, |it| it.stand_in_for(&context));
            handle.spans().enter_range(key);
            Entered(handle, key)
        });
        work()
    }

    fn new(context: SpanContext) -> Option<Self> {
        context.is_span().then_some(Self(context))
    }

    fn context(&self, handle: &Handle) -> SpanContext {
        match self.0.remote {
            true => handle.spans().adopt(self.0.clone()),
            false => self.0.clone(),
        }
    }
}

/// Leaves the parent again, even in a panic.
struct Entered(Handle, SpanKey);

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.spans().exit(self.1);
        self.0.spans().end(self.1);
    }
}
