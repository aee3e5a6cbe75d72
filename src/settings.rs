//! What a pipeline is started with.

use std::time::Duration;

use crate::record::{Attributes, Sampler, text};

/// Which traces are exported, besides those that failed or that hold an outlier.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keep {
    pub slower_than_ns: u64,
    /// The share of the rest.
    pub ratio: f64,
}

/// The signals on which the spans are delivered before the process dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signals {
    None,
    Terminate,
    TerminateAndInterrupt,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// Nothing is recorded, and context passes through unchanged.
    pub disabled: bool,
    pub sampler: Sampler,
    /// `None` while every sampled trace is exported.
    pub keep: Option<Keep>,
    /// Found when the pipeline starts. Without one, spans count as delivered once a trace file has them.
    pub has_exporter: bool,
    /// Where OTLP goes, as a message may show it.
    pub shown_endpoint: Option<String>,
    /// The trace file that is being written, which may not have the name that was asked for.
    pub trace_file: Option<std::path::PathBuf>,
    #[cfg_attr(not(unix), allow(dead_code, reason = "there are no signals"))]
    pub signals: Signals,
    pub max_queue_bytes: usize,
    /// The longest that a record waits for the worker.
    pub schedule_delay: Duration,
    /// `None` while metrics are off.
    pub metric_interval: Option<Duration>,
    pub max_attributes: u32,
    pub max_event_attributes: u32,
    pub max_link_attributes: u32,
    pub max_events: u32,
    pub max_links: u32,
    /// The most characters that an attribute's text keeps. Without it, [`text`] has the limits.
    pub max_value_len: Option<u32>,
    pub propagate_trace: bool,
    pub propagate_baggage: bool,
    /// Spans and ranges that start a trace wherever they are opened.
    pub trace_roots: SpanNames,
    /// `tracing` spans that are exported once for each entry.
    pub span_per_entry: SpanNames,
}

impl Settings {
    /// The longest text that reaches a span.
    #[inline]
    pub fn max_text_bytes(&self) -> usize {
        text::max_text_bytes(self.max_value_len)
    }

    /// An empty set of attributes with the limits of an event.
    pub fn event_attributes(&self) -> Attributes {
        let mut attributes = Attributes::for_event(self.max_event_attributes);
        attributes.set_max_len(self.max_value_len);
        attributes
    }

    /// An empty set of attributes with the limits of a link.
    pub fn link_attributes(&self) -> Attributes {
        let mut attributes = Attributes::for_link(self.max_link_attributes);
        attributes.set_max_len(self.max_value_len);
        attributes
    }
}

/// A few names, which are compared exactly.
#[derive(Clone, Debug, Default)]
pub(crate) struct SpanNames(pub Vec<String>);

impl SpanNames {
    #[inline]
    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|listed| listed == name)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            disabled: false,
            sampler: Sampler::default(),
            keep: None,
            has_exporter: true,
            shown_endpoint: None,
            trace_file: None,
            signals: Signals::None,
            max_queue_bytes: 64 << 20,
            schedule_delay: Duration::from_millis(200),
            metric_interval: None,
            max_attributes: 128,
            max_event_attributes: 128,
            max_link_attributes: 128,
            max_events: 128,
            max_links: 128,
            max_value_len: None,
            propagate_trace: true,
            propagate_baggage: true,
            trace_roots: SpanNames::default(),
            span_per_entry: SpanNames::default(),
        }
    }
}
