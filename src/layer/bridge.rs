//! How another tracing library shares its current span with the layer.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;

use crate::pipeline::{Handle, SpanKey};
use crate::record::SpanContext;

/// Keeps another library's current span in step with the layer's.
pub(crate) trait ContextBridge: Debug + Send + Sync + RefUnwindSafe {
    /// The span that the other library has as current, unless the layer put it there.
    fn foreign_parent(&self) -> Option<SpanContext>;
    fn entered(&self, handle: &Handle, key: SpanKey);
    fn exited(&self, handle: &Handle, key: SpanKey);
}
