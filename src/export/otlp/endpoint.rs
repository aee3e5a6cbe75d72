//! A collector's address, and all that is needed to talk to it.

use std::time::Duration;

use http::HeaderMap;
use reqwest::Url;

use crate::sys::text::truncated;

pub(super) const USER_AGENT: &str = concat!("tenzr/", env!("CARGO_PKG_VERSION"));

/// How OTLP is carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// Protobuf over HTTP, usually on port 4318. It is the default, and much the cheapest.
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

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub url: Url,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    /// For one attempt.
    pub timeout: Option<Duration>,
    pub gzip: bool,
    /// Present exactly when the scheme is `https`.
    #[cfg(feature = "tls")]
    pub tls: Option<super::Tls>,
}

impl Endpoint {
    /// A message about this endpoint. `what` may quote the server, which may quote our headers.
    pub(super) fn describe(&self, what: &str) -> String {
        let mut what = what.trim().to_owned();
        for value in self.headers.values() {
            let value = String::from_utf8_lossy(value.as_bytes());
            // The last word by itself too: the token of `Bearer <token>`.
            let secrets = [&*value, value.rsplit(' ').next().unwrap_or("")];
            for secret in secrets.into_iter().filter(|it| it.len() >= 4) {
                what = what.replace(secret, "<hidden>");
            }
        }
        format!("{}: {}", shown(self.url.as_str()), truncated(&what, 400))
    }
}

/// A URL, well formed or not, without the parts that can hold a secret.
pub(crate) fn shown(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    if rest.find('?').is_some_and(|at| rest[at..].contains('@')) {
        // Either could be inside the other.
        return [scheme, "<hidden>"].concat();
    }
    let (user, rest) = rest
        .rsplit_once('@')
        .map_or(("", rest), |(_, rest)| ("<hidden>@", rest));
    let (rest, query) = rest
        .split_once('?')
        .map_or((rest, ""), |(rest, _)| (rest, "?<hidden>"));
    [scheme, user, rest, query].concat()
}
