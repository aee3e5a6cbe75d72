//! The GPU core with made-up ticks and made-up time.

mod batches;
mod clock;
mod endless;
mod export;
mod readings;
mod sampling;

use super::{Scope, Timing, Window};
use crate::pipeline::Handle;
use crate::record::{SpanContext, SpanId, TraceId};

const US: u64 = 1_000;
const MS: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;
/// A host time in 2027.
const NOW: u64 = 1_800_000_000 * SECOND;

fn request(id: u64) -> SpanContext {
    SpanContext {
        trace_id: TraceId(id.into()),
        span_id: SpanId(id),
        flags: SpanContext::SAMPLED,
        ..SpanContext::NONE
    }
}

fn root(label: &str, timing: Timing) -> Scope {
    Scope {
        label: label.into(),
        context: Some(request(1)),
        timing,
        ..Scope::default()
    }
}

/// A scope under the current span, if that is sampled.
fn here(label: &str, timing: Timing) -> Option<Scope> {
    Some(Scope {
        context: Some(Handle::current()?.spans().sampled_parent()?),
        ..root(label, timing)
    })
}

fn inside(enclosing: usize, label: &str, timing: Timing) -> Scope {
    Scope {
        enclosing: Some(enclosing),
        context: None,
        ..root(label, timing)
    }
}

fn ticks(start: u64, end: u64, not_before_ns: u64, not_after_ns: u64) -> Timing {
    let window = Window {
        not_before_ns,
        not_after_ns,
    };
    Timing::Ticks { start, end, window }
}

fn lasting(duration_ns: u64) -> Timing {
    Timing::host(NOW, NOW + duration_ns)
}
