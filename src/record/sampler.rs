//! Whether a trace is kept. The decision is a pure function of its id and its parent.

use crate::record::{SpanContext, TraceId};

/// Chooses which traces are recorded, as OpenTelemetry's samplers of the same names do.
///
/// The default is `Sampler::always_on().parent_based()`. A span in a trace that is left out
/// formats no field and issues no GPU query, but still passes its context on.
///
/// ```
/// let one_in_ten = tenzr::Sampler::ratio(0.1).parent_based();
/// let builder = tenzr::TenzrLayer::builder().sampler(one_in_ten);
/// ```
#[derive(Clone, Debug)]
pub struct Sampler {
    pub(crate) ratio: f64,
    parent_based: bool,
}

impl Default for Sampler {
    fn default() -> Self {
        Self::always_on().parent_based()
    }
}

impl Sampler {
    /// Keeps every trace.
    pub const fn always_on() -> Self {
        Self::ratio(1.0)
    }

    /// Keeps no trace.
    pub const fn always_off() -> Self {
        Self::ratio(0.0)
    }

    /// Keeps this share of traces, from 0 to 1. The trace id decides, so services with the same
    /// ratio keep the same traces.
    pub const fn ratio(ratio: f64) -> Self {
        Self {
            ratio,
            parent_based: false,
        }
    }

    /// Follows the decision of a remote parent, and decides only for traces that start here.
    #[must_use]
    pub const fn parent_based(mut self) -> Self {
        self.parent_based = true;
        self
    }

    /// The context that starts a new trace.
    #[inline]
    pub(crate) fn new_trace(&self) -> SpanContext {
        let trace_id = TraceId::random();
        SpanContext {
            trace_id,
            flags: self.keeps(trace_id).into(),
            ..SpanContext::NONE
        }
    }

    /// The flags of a span under a parent that this pipeline did not decide for.
    pub(crate) fn flags_under(&self, parent: &SpanContext) -> u8 {
        if self.parent_based {
            return parent.flags;
        }
        parent.flags & !SpanContext::SAMPLED | u8::from(self.keeps(parent.trace_id))
    }

    /// The same rule as the Rust and Go SDKs: the low half of the id, less one bit.
    fn keeps(&self, trace_id: TraceId) -> bool {
        (trace_id.0 as u64 >> 1) < (self.ratio * (1u64 << 63) as f64) as u64
    }
}
