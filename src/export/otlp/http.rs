//! What an HTTP response means, by the OTLP specification.

use std::time::{Duration, SystemTime};

use prost::Message;

use super::reply::{self, Status, header};
use crate::export::delivery::Outcome;
use crate::export::net::{End, Response};

pub(super) fn judge(response: &Response) -> Outcome {
    if !response.head.status.is_success() {
        return judge_failure(response);
    }
    if is_web_page(response) {
        // Jaeger's UI port answers 200 to anything.
        return Outcome::Refused("answered with a web page, so it is not an OTLP port".into());
    }
    let is_packed = header(&response.head.headers, "content-encoding") == "gzip";
    match &response.end {
        End::Cut(why) => reply::cut_short(why),
        End::TooLong => reply::too_long(),
        End::Whole(_) if is_packed && !response.body.is_empty() => {
            reply::gunzip(&response.body).map_or_else(|bad| bad, |body| judge_success(&body))
        }
        End::Whole(_) => judge_success(&response.body),
    }
}

fn is_web_page(response: &Response) -> bool {
    header(&response.head.headers, "content-type").starts_with("text/html")
        && response.body.trim_ascii_start().starts_with(b"<")
}

/// Goes by the body and not its declared type: some servers answer `{}` or `OK` to protobuf.
fn judge_success(body: &[u8]) -> Outcome {
    /// The tag of `partial_success`, the only field that a response has. It is also a newline.
    const PARTIAL_SUCCESS: u8 = b'\n';
    match (body, body.trim_ascii()) {
        ([PARTIAL_SUCCESS, ..], [_, ..]) => reply::from_protobuf(body),
        (_, [b'{', ..]) => reply::from_json(body),
        _ => reply::from_protobuf(&[]),
    }
}

/// Also serves an answer to gRPC that is not gRPC, such as a proxy's error page.
pub(super) fn judge_failure(response: &Response) -> Outcome {
    let (status, headers) = (response.head.status, &response.head.headers);
    let decoded = header(headers, "content-type")
        .contains("protobuf")
        .then(|| Status::decode(&response.body[..]).ok());
    let detail = match decoded.flatten() {
        Some(status) => status.message.into(),
        None => String::from_utf8_lossy(&response.body),
    };
    let error = format!("HTTP {status} {detail}");
    match status.as_u16() {
        413 => Outcome::TooLarge(error),
        // The OpenTelemetry Collector's way to say 413.
        400 if detail.contains("too large") => Outcome::TooLarge(error),
        429 | 502 | 503 | 504 => Outcome::Retry {
            unreachable: false,
            after: retry_after(header(headers, "retry-after")),
            error,
        },
        _ => Outcome::Refused(error),
    }
}

/// Seconds, or a date.
fn retry_after(header: &str) -> Option<Duration> {
    if let Ok(seconds) = header.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(header).ok()?;
    date.duration_since(SystemTime::now()).ok()
}
