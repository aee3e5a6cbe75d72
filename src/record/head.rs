//! The part of a span that has a fixed size.

use tracing_core::Metadata;

use super::{SpanId, TraceId, Track};

/// What a span stands for. Trace files and the analysis go by this, never by the name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    /// A `tracing` span.
    #[default]
    Span,
    /// A marker range.
    Range,
    /// A moment that a marker notes. It has no length.
    Mark,
    /// A scope on a device that encloses other device spans, and is no work in itself.
    Scope,
    Kernel,
    Transfer,
    Collective,
    /// The host waiting for a device.
    Sync,
    /// A `gpu_summary` span. Only exporters take it, since a trace file has every kernel.
    Summary,
    /// A request's `gpu_batch:` span, which covers the work of a batch that served it.
    Share,
    /// A kernel of that batch, repeated beneath. Only exporters take it.
    Copy,
}

/// OTLP's span kinds, with its numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SpanKind {
    #[default]
    Internal = 1,
    Server,
    Client,
    Producer,
    Consumer,
}

/// OTLP's status codes, with its numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum StatusCode {
    #[default]
    Unset,
    Ok,
    Error,
}

/// The fixed-size part of a span.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SpanHead {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    /// [`SpanId::NONE`] for a root.
    pub parent_id: SpanId,
    pub start_ns: u64,
    pub end_ns: u64,
    /// For a `tracing` span, how long it was entered.
    pub busy_ns: u64,
    /// For device work, when the host launched it; zero if that is not known.
    pub launch_ns: u64,
    /// The thread that opened the span or launched the work; zero if that is not known.
    pub thread_id: u64,
    /// Where the work ran.
    pub track: Track,
    /// Set for a `tracing` span: its default name, its target and its place in the source.
    pub callsite: Option<&'static Metadata<'static>>,
    pub dropped_events: u32,
    pub dropped_links: u32,
    pub class: Class,
    pub kind: SpanKind,
    pub status: StatusCode,
    /// W3C trace flags.
    pub flags: u8,
    pub parent_is_remote: bool,
    /// It was not entered exactly once on the thread that opened it, so it may overlap other spans
    /// of that thread without nesting.
    pub is_async: bool,
    /// False for a span that only captures and trace files get, such as a kernel under the
    /// threshold.
    pub export: bool,
    /// Bits such as [`Self::OUTLIER`], for the pipeline's tail and for trace files.
    pub marks: u8,
}

impl SpanHead {
    /// Its `gpu.is_outlier` is true, so its trace is kept.
    pub const OUTLIER: u8 = 1;
    /// If its trace is kept, so are the traces that it links to.
    pub const KEEPS_LINKED: u8 = 2;
    /// `tenzr run` has made it for a part of a request, or for a presented frame. It says nothing of what
    /// the program's own code did.
    pub const PROXIED: u8 = 4;
    pub const FRAME: u8 = 8;

    pub(super) const BLANK: Self = Self {
        trace_id: TraceId::NONE,
        span_id: SpanId::NONE,
        parent_id: SpanId::NONE,
        start_ns: 0,
        end_ns: 0,
        busy_ns: 0,
        launch_ns: 0,
        thread_id: 0,
        track: Track::Host,
        callsite: None,
        dropped_events: 0,
        dropped_links: 0,
        class: Class::Span,
        kind: SpanKind::Internal,
        status: StatusCode::Unset,
        flags: 0,
        parent_is_remote: false,
        is_async: false,
        export: true,
        marks: 0,
    };

    /// Whether it is a span or a range of the program's with no parent in this process.
    #[inline]
    pub fn is_local_root(&self) -> bool {
        (self.parent_id == SpanId::NONE || self.parent_is_remote)
            && (self.callsite.is_some() || self.class == Class::Range)
    }

    pub fn is_outlier(&self) -> bool {
        self.marks & Self::OUTLIER != 0
    }

    pub fn duration_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}
