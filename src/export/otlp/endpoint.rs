//! A collector's address, and all that is needed to talk to it.

use std::time::Duration;

use http::HeaderMap;

use crate::export::net::Address;
use crate::sys::text::truncated;

/// How OTLP is carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// Protobuf over HTTP, usually on port 4318. It is the default.
    HttpProtobuf,
    /// JSON over HTTP.
    HttpJson,
    /// gRPC, usually on port 4317. It needs the `grpc` feature.
    Grpc,
}

impl Protocol {
    /// Each protocol with its name in `OTEL_EXPORTER_OTLP_PROTOCOL`.
    pub(crate) const NAMES: [(&str, Self); 3] = [
        ("http/protobuf", Self::HttpProtobuf),
        ("http/json", Self::HttpJson),
        ("grpc", Self::Grpc),
    ];
}

/// What is exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    Traces,
    Metrics,
}

impl Signal {
    /// As in `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT`.
    pub fn variable_infix(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }

    pub fn http_path(self) -> &'static str {
        match self {
            Self::Traces => "/v1/traces",
            Self::Metrics => "/v1/metrics",
        }
    }

    pub fn grpc_path(self) -> &'static str {
        match self {
            Self::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Self::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub signal: Signal,
    /// With the whole path, which for gRPC is that of the method.
    pub address: Address,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    /// For one attempt.
    pub timeout: Option<Duration>,
    pub gzip: bool,
}

impl Endpoint {
    /// A message about this endpoint. `what` may quote the server, which may quote our headers.
    pub(super) fn describe(&self, what: &str) -> String {
        let mut what = what.trim().to_owned();
        for value in self.headers.values() {
            let value = String::from_utf8_lossy(value.as_bytes());
            // The last word by itself too: the token of `Bearer <token>`.
            let secrets = [&*value, value.rsplit(' ').next().unwrap_or("")];
            for secret in secrets.into_iter().filter(|secret| secret.len() >= 4) {
                what = what.replace(secret, "<hidden>");
            }
        }
        format!("{}: {}", self.shown(), truncated(&what, 400))
    }

    /// The address, with no secret in it.
    pub fn shown(&self) -> String {
        let address = self.address.shown();
        address.trim_end_matches(self.signal.grpc_path()).to_owned()
    }
}
