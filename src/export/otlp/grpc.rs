//! OTLP over gRPC, through opentelemetry-otlp with its own retries turned off.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use opentelemetry_otlp::{Compression, RetryPolicy, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::trace::SpanExporter as _;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;

use super::endpoint::USER_AGENT;
use super::grpc_listener::{Heard, listen};
use super::{Endpoint, Resource, span_data};
use crate::export::delivery::{Attempt, Outcome, Transport};
use crate::record::wire::{BYTES, Fields, VARINT, tag};
use crate::sys::sync::lock;
use crate::sys::text::error_chain;

/// What gRPC servers take unless they are told otherwise.
const USUAL_MESSAGE_BYTES: usize = 4 << 20;

/// A channel that connects when it is first used. It must be made inside the runtime.
pub(super) fn channel(endpoint: &Endpoint) -> Result<Channel, String> {
    let failed = |error: tonic::transport::Error| error_chain(&error);
    let origin = endpoint.url.origin().ascii_serialization();
    let mut channel = tonic::transport::Endpoint::from_shared(origin).map_err(failed)?;
    #[cfg(feature = "tls")]
    if let Some(tls) = &endpoint.tls {
        let host = endpoint
            .url
            .host_str()
            .unwrap_or("")
            .trim_matches(['[', ']']);
        channel = channel
            .tls_config(tls.grpc.clone().domain_name(host))
            .map_err(failed)?;
    }
    if let Some(timeout) = endpoint.timeout {
        // The pings find a connection that died without a word, which would time out for ever.
        channel = channel.timeout(timeout).connect_timeout(timeout);
        channel = channel.http2_keep_alive_interval(Duration::from_secs(300));
    }
    Ok(channel
        .user_agent(USER_AGENT)
        .map_err(failed)?
        .connect_lazy())
}

pub(super) struct GrpcTransport {
    endpoint: Endpoint,
    resource: opentelemetry_sdk::Resource,
    /// `None` until it is needed, and again after a timeout.
    exporter: Mutex<Option<Arc<SpanExporter>>>,
}

impl GrpcTransport {
    pub fn new(endpoint: Endpoint, resource: &Resource) -> Self {
        Self {
            endpoint,
            resource: span_data::resource(resource),
            exporter: Mutex::default(),
        }
    }

    fn connect(&self) -> Result<SpanExporter, String> {
        // The exporter puts the environment's headers over any that it is given. An interceptor
        // runs after that.
        let headers = MetadataMap::from_headers(self.endpoint.headers.clone());
        let set_headers = move |mut request: tonic::Request<()>| {
            request.metadata_mut().clone_from(&headers);
            Ok(request)
        };
        let mut builder = SpanExporter::builder()
            .with_tonic()
            .with_channel(channel(&self.endpoint)?)
            .with_interceptor(set_headers)
            .with_retry_policy(RetryPolicy::disabled());
        if self.endpoint.gzip {
            builder = builder.with_compression(Compression::Gzip);
        }
        let mut exporter = builder.build().map_err(|error| error.to_string())?;
        exporter.set_resource(&self.resource);
        Ok(exporter)
    }

    fn exporter(&self) -> Result<Arc<SpanExporter>, String> {
        let mut exporter = lock(&self.exporter);
        match &*exporter {
            Some(exporter) => Ok(exporter.clone()),
            None => Ok(exporter.insert(Arc::new(self.connect()?)).clone()),
        }
    }

    async fn attempt(&self, spans: &[u8]) -> Outcome {
        let exporter = match self.exporter() {
            Ok(exporter) => exporter,
            Err(error) => return Outcome::Refused(error),
        };
        // The channel's own timeout ends with the response's headers.
        let export = listen(exporter.export(span_data::spans(spans)));
        let limit = self.endpoint.timeout.unwrap_or(Duration::MAX);
        let failure = match tokio::time::timeout(limit, export).await {
            Ok((Ok(()), heard)) => {
                return Outcome::Accepted {
                    rejected: heard.rejected,
                    warning: heard.message,
                };
            }
            Ok((Err(error), heard)) => Some((error.to_string(), heard)),
            Err(_) => None,
        };
        match failure.filter(|(error, _)| !error.ends_with("Timeout expired")) {
            Some((error, heard)) => judge(&error, &heard, spans.len()),
            None => {
                // The connection may have died without a word, so the next attempt makes a new one.
                lock(&self.exporter).take_if(|it| Arc::ptr_eq(it, &exporter));
                Outcome::Retry {
                    unreachable: false,
                    after: None,
                    error: "no answer within the timeout".into(),
                }
            }
        }
    }
}

impl Transport for GrpcTransport {
    /// The exporter builds three trees of small allocations from each request. These fit the cache.
    fn best_request_spans(&self) -> usize {
        256
    }

    fn send(&self, spans: Bytes) -> Attempt<'_> {
        Box::pin(async move {
            let outcome = self.attempt(&spans).await;
            outcome.map_text(|text| self.endpoint.describe(text))
        })
    }
}

/// What a failure means, by the OTLP specification.
///
/// The exporter gives only text: `… gRPC code: Unavailable`, followed by `: <cause>` when the
/// status was made on this side of the connection.
fn judge(failure: &str, heard: &Heard, request_bytes: usize) -> Outcome {
    let Some((_, status)) = failure.split_once("gRPC code: ") else {
        return Outcome::Refused(failure.to_owned());
    };
    if let Some((code, cause)) = status.split_once(": ") {
        return Outcome::Retry {
            unreachable: code != "Cancelled",
            after: None,
            error: cause.to_owned(),
        };
    }
    if let Some(code) = proxys_status(&heard.message) {
        let error = format!("HTTP {code}, and no gRPC status");
        return super::http::judge_failure(code, None, error);
    }
    let (error, after) = (
        format!("gRPC {status} {}", heard.message),
        retry_delay(&heard.details),
    );
    let about_size = match heard.status_known {
        true => ["too large", "larger than"]
            .iter()
            .any(|it| heard.message.contains(it)),
        false => request_bytes > USUAL_MESSAGE_BYTES,
    };
    let retry = match status {
        // Go's servers say the first of these about a message's size, and tonic's the second.
        "ResourceExhausted" | "OutOfRange" if about_size && after.is_none() => {
            return Outcome::TooLarge(error);
        }
        // With the details unheard, it is most likely a rate limit, and splitting would add to that.
        "ResourceExhausted" => after.is_some() || !heard.status_known,
        "Cancelled" | "DeadlineExceeded" | "Aborted" | "OutOfRange" => true,
        "Unavailable" | "DataLoss" => true,
        _ => false,
    };
    match retry {
        true => Outcome::Retry {
            unreachable: false,
            after,
            error,
        },
        false => Outcome::Refused(error),
    }
}

/// The HTTP status of an answer that is not gRPC, such as a proxy's error page. tonic has it only in
/// its message, and calls it `Internal` if there is a body, though it may be a passing 503.
fn proxys_status(message: &str) -> Option<u16> {
    let leads = ["response with status: ", "mapped from HTTP status code "];
    let (_, rest) = leads.iter().find_map(|it| message.split_once(it))?;
    rest.get(..3)?.parse().ok().filter(|code| *code != 200)
}

/// The delay of the `RetryInfo` among the details of a `google.rpc.Status`.
fn retry_delay(status: &[u8]) -> Option<Duration> {
    let (first, second) = (tag(1, BYTES), tag(2, BYTES));
    let details = Fields(status).filter(|it| it.tag == tag(3, BYTES));
    let mut details = details.map(|any| Fields(any.bytes));
    let is_retry_info = |url: &str| url.ends_with("google.rpc.RetryInfo");
    let info = details.find(|any| any.get(first).is_some_and(|url| is_retry_info(url.text())))?;
    let delay = info
        .get(second)
        .and_then(|info| Fields(info.bytes).get(first));
    let part = |field| {
        let part = delay.and_then(|it| Fields(it.bytes).get(tag(field, VARINT)));
        part.map_or(0, |it| (it.number as i64).max(0) as u64)
    };
    Some(Duration::from_secs(part(1)).saturating_add(Duration::from_nanos(part(2))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_debug_events_compiled_out_only_a_huge_request_is_split() {
        let failure = "export failed with gRPC code: ResourceExhausted";
        let judged = |bytes| judge(failure, &Heard::default(), bytes);
        assert!(matches!(judged(100_000), Outcome::Retry { .. }));
        assert!(matches!(judged(5 << 20), Outcome::TooLarge(_)));
    }
}
