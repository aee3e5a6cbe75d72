//! OTLP over HTTP, as protobuf or JSON.

use std::convert::Infallible;
use std::io::Write;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use http_body::{Frame, SizeHint};
use reqwest::{Client, redirect};

use super::endpoint::USER_AGENT;
use super::{Endpoint, Protocol, Resource, encode, json};
use crate::export::delivery::{Attempt, Outcome, Transport};
use crate::record::wire::{BYTES, Fields, VARINT, tag};
use crate::sys::text::error_chain;

/// No more of a response than this is read.
const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// Posts OTLP requests of any signal to one URL.
pub(super) struct Poster {
    pub endpoint: Endpoint,
    client: OnceLock<Result<Client, String>>,
}

impl Poster {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            client: OnceLock::new(),
        }
    }

    fn connect(&self) -> Result<Client, String> {
        // A redirect could lead to clear text, or take the headers to another host.
        let mut client = Client::builder()
            .redirect(redirect::Policy::none())
            .user_agent(USER_AGENT);
        let host = self
            .endpoint
            .url
            .host_str()
            .unwrap_or("")
            .trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            client = client.no_proxy();
        }
        #[cfg(feature = "tls")]
        {
            let config = self.endpoint.tls.as_ref().map(|tls| tls.config.clone());
            client = client.tls_backend_preconfigured(config.map_or_else(super::tls::unused, Ok)?);
        }
        client.build().map_err(|error| error_chain(&error))
    }

    pub async fn post(&self, mut body: Parts) -> Outcome {
        let endpoint = &self.endpoint;
        let client = match self.client.get_or_init(|| self.connect()) {
            Ok(client) => client,
            Err(error) => return Outcome::Refused(endpoint.describe(error)),
        };
        let content_type = match endpoint.protocol {
            Protocol::HttpJson => "application/json",
            _ => "application/x-protobuf",
        };
        let mut request = client
            .post(endpoint.url.clone())
            .header(CONTENT_TYPE, content_type);
        if let Some(packed) = endpoint.gzip.then(|| gzip(&body)).flatten() {
            body = packed.into();
            request = request.header(CONTENT_ENCODING, "gzip");
        }
        if let Some(timeout) = endpoint.timeout {
            request = request.timeout(timeout);
        }
        let mut response = match request
            .headers(endpoint.headers.clone())
            .body(reqwest::Body::wrap(body))
            .send()
            .await
        {
            Ok(response) => response,
            Err(error) => {
                return Outcome::Retry {
                    unreachable: !error.is_timeout(),
                    after: None,
                    error: endpoint.describe(&error_chain(&error.without_url())),
                };
            }
        };
        let mut body = Vec::new();
        while body.len() < MAX_RESPONSE_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        judge(response.status(), response.headers(), &body).map_text(|it| endpoint.describe(it))
    }
}

/// A body in two pieces, which spares copying the spans to put a few bytes before them.
pub(super) struct Parts([Bytes; 2]);

impl From<Vec<u8>> for Parts {
    fn from(whole: Vec<u8>) -> Self {
        Self([whole.into(), Bytes::new()])
    }
}

impl http_body::Body for Parts {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = self.0.iter_mut().find(|part| !part.is_empty());
        Poll::Ready(next.map(|part| Ok(Frame::data(std::mem::take(part)))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.iter().map(|part| part.len() as u64).sum())
    }
}

fn gzip(body: &Parts) -> Option<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    body.0
        .iter()
        .try_for_each(|part| encoder.write_all(part))
        .ok()?;
    encoder.finish().ok()
}

/// What a response means, by the OTLP specification.
fn judge(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Outcome {
    let header = |name| {
        headers
            .get(name)
            .and_then(|it| it.to_str().ok())
            .unwrap_or("")
    };
    let content_type = header(CONTENT_TYPE);
    if status.is_success() {
        if content_type.starts_with("text/html") && body.trim_ascii_start().starts_with(b"<") {
            // Jaeger's UI port answers 200 to anything.
            return Outcome::Refused("answered with a web page, so it is not an OTLP port".into());
        }
        let (rejected, warning) = partial_success(body).unwrap_or_default();
        return Outcome::Accepted { rejected, warning };
    }
    let detail = match content_type.contains("protobuf") {
        // The message of a `google.rpc.Status`.
        true => Fields(body)
            .get(tag(2, BYTES))
            .map_or("", |it| it.text())
            .into(),
        false => String::from_utf8_lossy(body),
    };
    let error = format!("HTTP {status} {detail}");
    match status.as_u16() {
        // The OpenTelemetry Collector's way to say 413.
        400 if detail.contains("too large") => Outcome::TooLarge(error),
        code => judge_failure(code, retry_after(header(RETRY_AFTER)), error),
    }
}

pub(super) fn judge_failure(status: u16, after: Option<Duration>, error: String) -> Outcome {
    match status {
        413 => Outcome::TooLarge(error),
        429 | 502 | 503 | 504 => Outcome::Retry {
            unreachable: false,
            after,
            error,
        },
        _ => Outcome::Refused(error),
    }
}

/// The rejected count and the message. Spans and metrics number these fields alike.
fn partial_success(body: &[u8]) -> Option<(u64, String)> {
    if let Ok(serde_json::Value::Object(response)) = serde_json::from_slice(body) {
        let partial = response.get("partialSuccess")?;
        let count = partial
            .get("rejectedSpans")
            .or(partial.get("rejectedDataPoints"));
        let count = count.and_then(|it| it.as_u64().or_else(|| it.as_str()?.parse().ok()));
        let message = partial["errorMessage"].as_str().unwrap_or("");
        return Some((count.unwrap_or(0), message.to_owned()));
    }
    let partial = Fields(Fields(body).get(tag(1, BYTES))?.bytes);
    let count = partial
        .get(tag(1, VARINT))
        .map_or(0, |it| (it.number as i64).max(0) as u64);
    Some((
        count,
        partial
            .get(tag(2, BYTES))
            .map_or("", |it| it.text())
            .to_owned(),
    ))
}

/// Seconds, or a date.
fn retry_after(header: &str) -> Option<Duration> {
    let date = || {
        httpdate::parse_http_date(header)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    header
        .trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(date)
}

pub(super) struct HttpTransport {
    poster: Poster,
    resource: Vec<u8>,
}

impl HttpTransport {
    pub fn new(endpoint: Endpoint, resource: &Resource) -> Self {
        Self {
            poster: Poster::new(endpoint),
            resource: resource.encode(),
        }
    }
}

impl Transport for HttpTransport {
    fn send(&self, spans: Bytes) -> Attempt<'_> {
        Box::pin(async move {
            let start = encode::request_start(&self.resource, spans.len());
            let mut body = Parts([start.into(), spans]);
            if self.poster.endpoint.protocol == Protocol::HttpJson {
                match json::from_protobuf(&body.0.concat()) {
                    Ok(json) => body = json.into(),
                    Err(error) => return Outcome::Refused(format!("cannot write JSON: {error}")),
                }
            }
            self.poster.post(body).await
        })
    }
}
