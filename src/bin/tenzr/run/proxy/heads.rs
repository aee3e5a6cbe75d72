//! Reads the heads of HTTP/1 with hyper's parser. It is as lenient as can be, since the program and its client
//! are the judges of what is valid.

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Version};
use httparse::{EMPTY_HEADER, Header, ParserConfig};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::framing::Unreadable;

/// What servers accept in a path, and a `Uri` does not.
const UNESCAPED: &AsciiSet = &CONTROLS.add(b'<').add(b'>').add(b'`');
/// A span has less of the path than this, and a `Uri` has a limit.
const MAX_TARGET_BYTES: usize = 4 << 10;

/// Its target has no query.
pub fn request(head: &[u8]) -> Result<Parts, Unreadable> {
    let mut headers = room_for_headers(head);
    let mut parsed = httparse::Request::new(&mut headers);
    ParserConfig::default()
        .allow_multiple_spaces_in_request_line_delimiters(true)
        .ignore_invalid_headers_in_requests(true)
        .parse_request(&mut parsed, head)?;
    let target = parsed.path.unwrap_or_default();
    let target = target.split('?').next().unwrap_or_default();
    let target = &target[..target.floor_char_boundary(MAX_TARGET_BYTES)];
    let (mut parts, ()) = Request::builder()
        .method(parsed.method.unwrap_or_default())
        .uri(utf8_percent_encode(target, UNESCAPED).to_string())
        .body(())?
        .into_parts();
    if parsed.version == Some(0) {
        parts.version = Version::HTTP_10;
    }
    parts.headers = to_map(parsed.headers)?;
    Ok(parts)
}

pub fn answer(head: &[u8]) -> Result<(StatusCode, HeaderMap), Unreadable> {
    let mut headers = room_for_headers(head);
    let mut parsed = httparse::Response::new(&mut headers);
    ParserConfig::default()
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .allow_spaces_after_header_name_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .parse_response(&mut parsed, head)?;
    let status = StatusCode::from_u16(parsed.code.unwrap_or_default())?;
    Ok((status, to_map(parsed.headers)?))
}

fn room_for_headers<'a>(head: &[u8]) -> Vec<Header<'a>> {
    vec![EMPTY_HEADER; memchr::memchr_iter(b'\n', head).count()]
}

fn to_map(headers: &[Header<'_>]) -> Result<HeaderMap, Unreadable> {
    let mut map = HeaderMap::try_with_capacity(headers.len())?;
    for header in headers {
        let name = HeaderName::from_bytes(header.name.as_bytes())?;
        map.try_append(name, HeaderValue::from_bytes(header.value)?)?;
    }
    Ok(map)
}
