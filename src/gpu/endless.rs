//! What to say about a trace that stays at its cap on GPU spans, as one under a main loop does.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::pipeline::Handle;
use crate::record::TraceId;
use crate::sys::clock::now_ns;

/// Whether any engine of a pipeline has said it.
#[derive(Default)]
struct Said(AtomicBool);

/// Names the span that keeps the trace going, once for a pipeline.
#[cold]
pub(super) fn report(handle: &Handle, trace_id: TraceId, cap: u32) {
    let said = handle.extension::<Said>();
    if said.0.load(Relaxed) {
        return;
    }
    let consequence = format!(
        "has reached the cap of {cap} GPU spans for a trace (TENZR_GPU_MAX_SPANS_PER_TRACE), so \
         from now on only its outliers are exported"
    );
    let message = match handle.spans().oldest_in(trace_id) {
        Some((name, start_ns)) => {
            let seconds = now_ns().saturating_sub(start_ns) as f64 / 1e9;
            format!(
                "the span {name:?} has been open for {seconds:.1} s and {consequence}; if it is a \
                 loop, name the span of one turn in TENZR_TRACE_ROOTS, or name a span that each \
                 turn enters again in TENZR_SPAN_PER_ENTRY"
            )
        }
        // Its root is another tracer's or has ended, and those variables would not reach it.
        None => format!(
            "the trace {trace_id} {consequence}; if it is a loop, start a trace for each turn"
        ),
    };
    if !said.0.swap(true, Relaxed) {
        handle.say(message);
    }
}
