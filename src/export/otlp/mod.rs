//! OTLP: its encoding, and its transports.

mod encode;
mod endpoint;
#[cfg(feature = "grpc")]
mod grpc;
#[cfg(feature = "grpc")]
mod grpc_listener;
mod http;
mod json;
mod metrics;
#[cfg(any(feature = "grpc", feature = "otel-0_33"))]
pub(crate) mod span_data;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;

pub(crate) use encode::{Encoder, Encoding, Resource};
pub use endpoint::Protocol;
pub(crate) use endpoint::{Endpoint, shown};
pub(crate) use metrics::MetricSink;
#[cfg(feature = "tls")]
pub(crate) use tls::{Pem, Tls};

use super::delivery::Transport;

/// The transport for spans that `endpoint` calls for.
pub(crate) fn transport(endpoint: Endpoint, resource: &Resource) -> Arc<dyn Transport> {
    #[cfg(feature = "grpc")]
    if endpoint.protocol == Protocol::Grpc {
        return Arc::new(grpc::GrpcTransport::new(endpoint, resource));
    }
    Arc::new(http::HttpTransport::new(endpoint, resource))
}
