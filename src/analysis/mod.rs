//! Answers "why is it slow?" from a [`Trace`](crate::format::Trace).
//!
//! ```
//! use tenzr::analysis::Bottleneck;
//! use tenzr::format::Trace;
//!
//! let json = r#"[
//!     {"ph":"X","cat":"gpu_memcpy","name":"upload","pid":0,"tid":7,"ts":0,"dur":900},
//!     {"ph":"X","cat":"kernel","name":"matmul","pid":0,"tid":7,"ts":900,"dur":100}
//! ]"#;
//! let summary = Trace::read(json.as_bytes())?.summary();
//! assert_eq!(summary.identify_bottlenecks().primary_bottleneck, Bottleneck::Transfer);
//! assert!(summary.check_latency_regression(800.0, None)?.regressed);
//! println!("{}", summary.format_report());
//! # Ok::<(), tenzr::Error>(())
//! ```

mod advice;
mod bottleneck;
mod compare;
mod devices;
pub(crate) mod file_names;
mod files;
mod hardware;
mod host;
mod html;
mod idle;
mod json;
mod launchers;
mod lineage;
mod outliers;
mod own_time;
mod rank_table;
mod ranks;
mod report;
mod requests;
mod samples;
mod steady;
mod steps;
mod stretches;
mod summarize;
mod summary;
pub(crate) mod units;
mod work_table;

pub use bottleneck::{Bottleneck, BottleneckReport};
pub use compare::{Change, Comparison, DEFAULT_THRESHOLD_PCT, LatencyCheck};
pub use summary::{
    DeviceSummary, HardwareSummary, HostSpanStats, KernelSummary, ProfileSummary, Throttling,
    WorkKind,
};
