//! What to export of the GPU's work, set in code or by environment variables.

use crate::Result;
use crate::record::SpanLimits;
use crate::sys::env::Var;

/// Decides which GPU scopes become spans.
///
/// [`default`](Self::default) reads the variables named below, and each method overrides its
/// variable. A variable with a bad value that is not overridden makes the front end's constructor
/// fail, with the name and the value.
///
/// The limits apply only to the scopes' own spans. Each span's `gpu_summary`, the statistics, a running
/// capture and a trace file get every measured scope.
///
/// ```
/// # #[cfg(feature = "wgpu-30")] {
/// # use tenzr::wgpu_30::GpuTracerConfig;
/// let config = GpuTracerConfig::default()
///     .threshold_us(250)
///     .slow_threshold_us(5_000);
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct GpuTracerConfig {
    threshold_us: Result<u64>,
    slow_threshold_us: Result<Option<u64>>,
    trace_all: Result<bool>,
    max_spans_per_second: Result<u32>,
    max_spans_per_trace: Result<u32>,
    capture: Result<bool>,
    passes_only: Result<bool>,
    max_query_sets: Option<u32>,
}

/// A [`GpuTracerConfig`] that has been checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Settings {
    pub threshold_us: u64,
    pub slow_threshold_us: Option<u64>,
    pub trace_all: bool,
    pub max_spans_per_second: u32,
    pub max_spans_per_trace: u32,
    pub capture: bool,
    pub passes_only: bool,
    pub max_query_sets: Option<u32>,
}

impl Settings {
    pub fn span_limits(&self) -> Option<SpanLimits> {
        (!self.trace_all).then_some(SpanLimits {
            per_second: self.max_spans_per_second,
            per_trace: self.max_spans_per_trace,
        })
    }
}

impl Default for GpuTracerConfig {
    fn default() -> Self {
        Self::from_variables(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }
}

impl GpuTracerConfig {
    pub(crate) fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        // An empty variable counts as unset.
        let get = |name| {
            let var = Var::new(name, &lookup(name)?);
            (!var.value.is_empty()).then_some(var)
        };
        let micros = |name| {
            let expected = "expected whole microseconds, such as 100";
            get(name).map(|var| var.parse(expected)).transpose()
        };
        let count = |name, default| {
            let expected = "expected a whole number of spans, up to 4294967295";
            get(name).map_or(Ok(default), |var| var.parse(expected))
        };
        let flag = |name, default| get(name).map_or(Ok(default), |var| var.flag());
        Self {
            threshold_us: micros("TENZR_GPU_THRESHOLD_US").map(|us| us.unwrap_or(100)),
            slow_threshold_us: micros("TENZR_GPU_SLOW_THRESHOLD_US"),
            trace_all: flag("TENZR_GPU_TRACE_ALL", false),
            max_spans_per_second: count("TENZR_GPU_MAX_SPANS_PER_SECOND", 1_000),
            max_spans_per_trace: count("TENZR_GPU_MAX_SPANS_PER_TRACE", 5_000),
            capture: flag("TENZR_GPU_CAPTURE", true),
            passes_only: flag("TENZR_GPU_PASSES_ONLY", false),
            max_query_sets: None,
        }
    }

    /// A scope this long or longer is exported. Default: 100, or `TENZR_GPU_THRESHOLD_US`.
    pub fn threshold_us(mut self, threshold_us: u64) -> Self {
        self.threshold_us = Ok(threshold_us);
        self
    }

    /// Gives each scope `gpu.is_slow`, which says whether it took longer than this. `gpu.is_outlier`
    /// needs no such setting. Default: none, or `TENZR_GPU_SLOW_THRESHOLD_US`.
    pub fn slow_threshold_us(mut self, slow_threshold_us: u64) -> Self {
        self.slow_threshold_us = Ok(Some(slow_threshold_us));
        self
    }

    /// Exports every scope: no threshold, no budget and no cap per trace. Default: false, or
    /// `TENZR_GPU_TRACE_ALL`.
    pub fn trace_all(mut self, trace_all: bool) -> Self {
        self.trace_all = Ok(trace_all);
        self
    }

    /// A hard budget, with one second of burst. It goes to whole requests, slow ones first. Zero leaves
    /// only the summaries and the statistics. Default: 1,000, or `TENZR_GPU_MAX_SPANS_PER_SECOND`.
    pub fn max_spans_per_second(mut self, spans: u32) -> Self {
        self.max_spans_per_second = Ok(spans);
        self
    }

    /// The most scopes exported into one trace. A trace that goes on gets as many again every ten
    /// seconds. Default: 5,000, or `TENZR_GPU_MAX_SPANS_PER_TRACE`.
    pub fn max_spans_per_trace(mut self, spans: u32) -> Self {
        self.max_spans_per_trace = Ok(spans);
        self
    }

    /// Whether scopes are timed from the start. It can be switched while the program runs.
    /// Default: true, or `TENZR_GPU_CAPTURE`.
    pub fn capture(mut self, capture: bool) -> Self {
        self.capture = Ok(capture);
        self
    }

    /// Has `traced_instance` write no timestamp inside a pass, since each makes the GPU finish its
    /// earlier work. A dispatch then has no span of its own. Default: false, or `TENZR_GPU_PASSES_ONLY`.
    pub fn passes_only(mut self, passes_only: bool) -> Self {
        self.passes_only = Ok(passes_only);
        self
    }

    /// The most timestamp query sets that a wgpu front end keeps alive. Scopes that would need
    /// more run untimed and are counted as lost. Default: 1,024. Metal allows a process 32, so
    /// there the sets of all front ends count together, the default is 24, and 32 is the most.
    pub fn max_query_sets(mut self, sets: u32) -> Self {
        self.max_query_sets = Some(sets);
        self
    }

    pub(crate) fn check(self) -> Result<Settings> {
        Ok(Settings {
            threshold_us: self.threshold_us?,
            slow_threshold_us: self.slow_threshold_us?,
            trace_all: self.trace_all?,
            max_spans_per_second: self.max_spans_per_second?,
            max_spans_per_trace: self.max_spans_per_trace?,
            capture: self.capture?,
            passes_only: self.passes_only?,
            max_query_sets: self.max_query_sets,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> GpuTracerConfig {
        GpuTracerConfig::from_variables(|asked| (asked == name).then(|| value.to_owned()))
    }

    #[test]
    fn variables_tolerate_case_spaces_and_emptiness() {
        let threshold = |value| with("TENZR_GPU_THRESHOLD_US", value).check().unwrap();
        assert_eq!(threshold(" 250 ").threshold_us, 250);
        assert_eq!(threshold("").threshold_us, 100);
        let all = with("TENZR_GPU_TRACE_ALL", "True").check().unwrap();
        assert!(all.trace_all);
    }

    #[test]
    fn a_bad_variable_is_named_with_its_value() {
        for (name, value) in [
            ("TENZR_GPU_THRESHOLD_US", "1ms"),
            ("TENZR_GPU_SLOW_THRESHOLD_US", "-5"),
            ("TENZR_GPU_TRACE_ALL", "maybe"),
            ("TENZR_GPU_MAX_SPANS_PER_SECOND", "1e3"),
            ("TENZR_GPU_MAX_SPANS_PER_TRACE", "99999999999"),
            ("TENZR_GPU_CAPTURE", "2"),
            ("TENZR_GPU_PASSES_ONLY", "often"),
        ] {
            let message = with(name, value).check().unwrap_err().to_string();
            assert!(
                message.contains(name) && message.contains(value),
                "{message}"
            );
        }
    }

    #[test]
    fn code_overrides_even_a_bad_variable() {
        let config = with("TENZR_GPU_THRESHOLD_US", "soon").threshold_us(7);
        assert_eq!(config.check().unwrap().threshold_us, 7);
    }
}
