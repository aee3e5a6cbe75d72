//! The [bridges](super::bridge) to each version of OpenTelemetry that this build has.
//!
//! The files here are mounted once for each version. They name its crates as `super::api` and
//! `super::tracing_otel`.

#![allow(clippy::duplicate_mod, reason = "one source serves every version")]

use super::bridge::{ContextBridge, SpanExtBridge};

#[cfg(any(
    feature = "tracing-opentelemetry-0_33",
    feature = "tracing-opentelemetry-0_34"
))]
mod scratch;

#[cfg(feature = "otel-0_32")]
#[path = "."]
pub(crate) mod v0_32 {
    use opentelemetry32 as api;
    #[cfg(feature = "tracing-opentelemetry-0_33")]
    use tracing_opentelemetry33 as tracing_otel;

    pub(crate) mod activation;
    pub(crate) mod convert;
    mod live_span;
    #[cfg(feature = "tracing-opentelemetry-0_33")]
    pub(super) mod span_ext;
}

#[cfg(feature = "otel-0_33")]
#[path = "."]
pub(crate) mod v0_33 {
    use opentelemetry as api;
    #[cfg(feature = "tracing-opentelemetry-0_34")]
    use tracing_opentelemetry as tracing_otel;

    pub(crate) mod activation;
    pub(crate) mod convert;
    mod live_span;
    #[cfg(feature = "tracing-opentelemetry-0_34")]
    pub(super) mod span_ext;
}

/// Each version of the API, newest first.
pub(super) const CONTEXTS: &[&dyn ContextBridge] = &[
    #[cfg(feature = "otel-0_33")]
    &v0_33::activation::Activation,
    #[cfg(feature = "otel-0_32")]
    &v0_32::activation::Activation,
];

/// Each version of tracing-opentelemetry, with the version of the API that it uses.
pub(super) const SPAN_EXTS: &[(&dyn SpanExtBridge, &dyn ContextBridge)] = &[
    #[cfg(feature = "tracing-opentelemetry-0_34")]
    (&v0_33::span_ext::Version, &v0_33::activation::Activation),
    #[cfg(feature = "tracing-opentelemetry-0_33")]
    (&v0_32::span_ext::Version, &v0_32::activation::Activation),
];
