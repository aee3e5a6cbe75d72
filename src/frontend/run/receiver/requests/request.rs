//! What is known of one request, and its spans. It holds no body, no query and no credential.

use std::net::IpAddr;
use std::sync::Arc;

use http::uri::Authority;
use http::{HeaderMap, Method, Version, header};
use serde::{Deserialize, Serialize};

use super::super::clock::Offset;
use crate::pipeline::Handle;
use crate::record::keys::{self, http as http_keys};
use crate::record::{
    Carried, Class, SpanContext, SpanHead, SpanId, SpanKind, SpanRecord, StatusCode, TraceId, w3c,
};
use crate::sys::text::truncated;

/// The last parts of the paths that orchestrators and metrics scrapers usually ask for.
const PROBES: [&str; 14] = [
    "health",
    "health_check",
    "healthcheck",
    "healthy",
    "healthz",
    "live",
    "liveness",
    "livez",
    "metrics",
    "ping",
    "readiness",
    "ready",
    "readyz",
    "startupz",
];
/// The conventions have any other method reported as `_OTHER`, so that a client cannot make up span names.
const METHODS: [&str; 10] = [
    "CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE",
];
/// Of any text that a client chooses.
const MAX_CHARS: usize = 512;

/// Why a request has no whole answer from the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// Nothing listens at the program's address.
    UpstreamUnreachable,
    /// The program closed the connection too early, or sent what is not HTTP.
    UpstreamFailed,
    /// The client hung up. That is no fault of the server's.
    ClientLeft,
}

impl Failure {
    /// Its `error.type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::UpstreamUnreachable => "upstream_unreachable",
            Self::UpstreamFailed => "upstream_failed",
            Self::ClientLeft => "client_disconnected",
        }
    }
}

/// Its times are `CLOCK_MONOTONIC`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub trace_id: u128,
    /// Zero if the trace starts here.
    caller_id: u64,
    pub flags: u8,
    tracestate: String,
    /// The span of the work before the first byte. That work needs a parent before anything says whether
    /// the answer will be streamed. So this id goes to the prefill if it is, and else to the server span.
    pub first_id: u64,
    decode_id: u64,
    streamed_server_id: u64,
    pub method: String,
    pub path: String,
    version: String,
    host: Option<(String, Option<u16>)>,
    client: IpAddr,
    pub is_probe: bool,
    pub start_ns: u64,
    /// Of the body, if the answer is streamed.
    pub first_byte_ns: Option<u64>,
    pub end_ns: Option<u64>,
    pub status: Option<u16>,
    pub failure: Option<Failure>,
}

impl Request {
    /// Joins the caller's trace, or starts one, as the pipeline's sampler decides.
    pub fn new(
        handle: &Handle,
        head: &http::request::Parts,
        client: IpAddr,
        start_ns: u64,
    ) -> Self {
        let spans = handle.spans();
        let caller = caller(&head.headers).filter(|_| handle.settings().propagate_trace);
        let mut parent = spans.or_new_trace(caller.map(|caller| spans.adopt(caller)));
        if handle.is_suspended() {
            parent.flags &= !SpanContext::SAMPLED;
        }
        let in_header = || head.headers.get(header::HOST)?.to_str().ok()?.parse().ok();
        let authority: Option<Authority> = head.uri.authority().cloned().or_else(in_header);
        let cut = |text: &str| truncated(text, MAX_CHARS).to_owned();
        // Java's servers put a session's id after a semicolon.
        let path = head.uri.path().split(';').next().unwrap_or_default();
        Self {
            trace_id: parent.trace_id.0,
            caller_id: parent.span_id.0,
            flags: parent.flags,
            tracestate: parent.tracestate().to_owned(),
            first_id: SpanId::random().0,
            decode_id: SpanId::random().0,
            streamed_server_id: SpanId::random().0,
            method: cut(head.method.as_str()),
            path: cut(path),
            version: match head.version {
                Version::HTTP_10 => "1.0",
                Version::HTTP_2 => "2",
                _ => "1.1",
            }
            .to_owned(),
            host: authority.map(|authority| (cut(authority.host()), authority.port_u16())),
            client: client.to_canonical(),
            is_probe: is_probe(head),
            start_ns,
            first_byte_ns: None,
            end_ns: None,
            status: None,
            failure: None,
        }
    }

    pub fn is_sampled(&self) -> bool {
        self.flags & SpanContext::SAMPLED != 0
    }

    /// About the memory that it takes.
    pub fn size(&self) -> usize {
        let host = self.host.as_ref().map_or(0, |(name, _)| name.len());
        size_of::<Self>() + self.tracestate.len() + self.method.len() + self.path.len() + host
    }

    /// The parents of its work before the first byte, and after it.
    pub fn phases(&self) -> [SpanContext; 2] {
        [self.first_id, self.decode_id].map(|id| self.context(id))
    }

    fn context(&self, span_id: u64) -> SpanContext {
        let carried = (!self.tracestate.is_empty()).then(|| Carried {
            tracestate: self.tracestate.clone(),
            ..Carried::default()
        });
        SpanContext {
            trace_id: TraceId(self.trace_id),
            span_id: SpanId(span_id),
            flags: self.flags,
            carried: carried.map(Arc::new),
            ..SpanContext::NONE
        }
    }

    /// Emits its spans. If it has not ended, they are marked so, and last until `now_ns`.
    pub fn emit(&self, handle: &Handle, offset: Offset, now_ns: u64) {
        let end_ns = self.end_ns.unwrap_or(now_ns);
        let span = |parent_id, span_id, start_ns: u64, end_ns: u64| {
            let mut span = SpanRecord::default();
            span.restart(&self.context(parent_id), Class::Range);
            handle.spans().apply_limits(&mut span);
            span.head.span_id = SpanId(span_id);
            span.head.start_ns = offset.apply(start_ns);
            span.head.end_ns = offset.apply(end_ns.max(start_ns));
            span.head.is_async = true;
            span.head.marks = SpanHead::PROXIED;
            span
        };
        let mut server_id = self.first_id;
        if let Some(first_byte_ns) = self.first_byte_ns {
            server_id = self.streamed_server_id;
            for (name, id, start_ns, end_ns) in [
                ("prefill", self.first_id, self.start_ns, first_byte_ns),
                ("decode", self.decode_id, first_byte_ns, end_ns),
            ] {
                let mut phase = span(server_id, id, start_ns, end_ns);
                phase.name.push_str(name);
                handle.emit(&phase);
            }
        }
        let mut server = span(self.caller_id, server_id, self.start_ns, end_ns);
        server.head.parent_is_remote = self.caller_id != 0;
        self.describe(&mut server);
        handle.emit(&server);
    }

    /// The proxy knows no routes, so by the conventions the span is named for its method alone.
    fn describe(&self, span: &mut SpanRecord) {
        span.head.kind = SpanKind::Server;
        let attributes = &mut span.attributes;
        if METHODS.contains(&self.method.as_str()) {
            span.name.push_str(&self.method);
            attributes.set(http_keys::METHOD, &*self.method);
        } else {
            span.name.push_str("HTTP");
            attributes.set(http_keys::METHOD, "_OTHER");
            attributes.set(http_keys::ORIGINAL_METHOD, &*self.method);
        }
        attributes.set(http_keys::PATH, &*self.path);
        attributes.set(http_keys::SCHEME, "http");
        attributes.set(http_keys::PROTOCOL_VERSION, &*self.version);
        attributes.set(http_keys::CLIENT_ADDRESS, &*self.client.to_string());
        if let Some((name, port)) = &self.host {
            attributes.set(http_keys::SERVER_ADDRESS, name.trim_matches(['[', ']']));
            attributes.set(http_keys::SERVER_PORT, u32::from(port.unwrap_or(80)));
        }
        if self.end_ns.is_none() {
            attributes.set(keys::UNFINISHED, true);
        }
        if let Some(status) = self.status {
            attributes.set(http_keys::STATUS_CODE, u32::from(status));
        }
        if let Some(status @ 500..) = self.status {
            attributes.set(http_keys::ERROR_TYPE, &*status.to_string());
            span.head.status = StatusCode::Error;
        }
        if let Some(failure) = self.failure {
            attributes.set(http_keys::ERROR_TYPE, failure.name());
            if failure != Failure::ClientLeft {
                span.head.status = StatusCode::Error;
            }
        }
    }
}

/// By the specification, a header that is malformed or repeated starts a new trace.
fn caller(headers: &HeaderMap) -> Option<SpanContext> {
    let mut caller = w3c::parse_traceparent(&w3c::joined(headers, w3c::TRACEPARENT)?).ok()?;
    let state = w3c::joined(headers, w3c::TRACESTATE);
    let state = state.and_then(|header| w3c::parse_tracestate(&header).ok());
    caller.carried = state.map(|tracestate| {
        Arc::new(Carried {
            tracestate,
            ..Carried::default()
        })
    });
    Some(caller)
}

/// Whether it surely launches no work. `POST /v1/live` or a WebSocket there may well do so.
fn is_probe(head: &http::request::Parts) -> bool {
    let path = head.uri.path().trim_matches('/');
    let only_reads = [Method::GET, Method::HEAD].contains(&head.method);
    let last_part = path.rsplit('/').next().filter(|_| only_reads);
    let has_usual_path = PROBES.contains(&last_part.unwrap_or(path));
    // An offer of HTTP/2 does not change what is asked for.
    let is_upgrade = (head.headers.get(header::UPGRADE)).is_some_and(|to| to != "h2c");
    head.method == Method::OPTIONS || (has_usual_path && !is_upgrade)
}
