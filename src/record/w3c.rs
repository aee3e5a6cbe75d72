//! The `traceparent`, `tracestate` and `baggage` headers, by the W3C specifications.

use http::HeaderMap;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::record::{BaggageItem, SpanContext, SpanId, TraceId};
use crate::sys::text::truncated;
use crate::{Error, ErrorKind, Result};

pub(crate) const TRACEPARENT: &str = "traceparent";
pub(crate) const TRACESTATE: &str = "tracestate";
pub(crate) const BAGGAGE: &str = "baggage";

/// The other flags have no meaning yet and are cleared.
const KNOWN_FLAGS: u8 = SpanContext::SAMPLED | SpanContext::RANDOM;
const MAX_TRACESTATE_MEMBERS: usize = 32;
const MAX_BAGGAGE_MEMBERS: usize = 64;
const MAX_BAGGAGE_BYTES: usize = 8192;
const ESCAPED_IN_BAGGAGE: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b',')
    .add(b';')
    .add(b'\\')
    .add(b'%');

pub(crate) fn malformed(header: &str, value: &str, problem: &str) -> Error {
    let message = format!("malformed {header} {:?}: {problem}", truncated(value, 80));
    Error::new(ErrorKind::InvalidInput, message)
}

/// All the lines of a header, joined as HTTP says. Bytes that are not text then fail to parse.
pub(crate) fn joined(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(name).iter();
    let lines: Vec<_> = lines
        .map(|value| String::from_utf8_lossy(value.as_bytes()))
        .collect();
    (!lines.is_empty()).then(|| lines.join(","))
}

fn trim(text: &str) -> &str {
    text.trim_matches([' ', '\t'])
}

fn members(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(trim)
        .filter(|member| !member.is_empty())
}

/// Reads a `traceparent` as the context of a remote span.
pub(crate) fn parse_traceparent(header: &str) -> Result<SpanContext> {
    let bad = |problem: &str| malformed(TRACEPARENT, header, problem);
    let mut parts = trim(header).splitn(5, '-');
    let mut hex = |what: &str, digits: usize| {
        let is_digit = |b| matches!(b, b'0'..=b'9' | b'a'..=b'f');
        let part = parts
            .next()
            .filter(|hex| hex.len() == digits && hex.bytes().all(is_digit));
        part.and_then(|hex| u128::from_str_radix(hex, 16).ok())
            .ok_or_else(|| {
                bad(&format!(
                    "the {what} must be {digits} lower-case hex digits"
                ))
            })
    };
    let version = hex("version", 2)?;
    let (trace_id, span_id) = (hex("trace id", 32)?, hex("parent id", 16)?);
    let flags = hex("flags", 2)? as u8;
    match version {
        0xff => Err(bad("version ff is not allowed")),
        // A later version may add parts.
        0 if parts.next().is_some() => Err(bad("version 00 has only four parts")),
        _ if trace_id == 0 || span_id == 0 => Err(bad("an id is all zeros")),
        _ => Ok(SpanContext {
            trace_id: TraceId(trace_id),
            span_id: SpanId(span_id as u64),
            flags: flags & KNOWN_FLAGS,
            remote: true,
            ..SpanContext::NONE
        }),
    }
}

pub(crate) fn format_traceparent(context: &SpanContext) -> Option<String> {
    let SpanContext {
        trace_id,
        span_id,
        flags,
        ..
    } = context;
    context
        .is_span()
        .then(|| format!("00-{trace_id}-{span_id}-{flags:02x}"))
}

/// Checks a `tracestate`, and returns it without spaces or empty members.
pub(crate) fn parse_tracestate(header: &str) -> Result<String> {
    let bad = |problem: &str| Err(malformed(TRACESTATE, header, problem));
    let (mut keys, mut kept) = (Vec::new(), Vec::new());
    for (index, member) in members(header).enumerate() {
        let (key, value) = member.split_once('=').unwrap_or((member, ""));
        let plain = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit();
        if index == MAX_TRACESTATE_MEMBERS {
            return bad("it has more than 32 members");
        }
        if key.len() > 256
            || !key.bytes().next().is_some_and(plain)
            || !key.bytes().all(|b| plain(b) || b"_-*/@".contains(&b))
        {
            return bad("a key is empty, too long or has a character that is not allowed");
        }
        if !(1..=256).contains(&value.len())
            || !value.bytes().all(|b| matches!(b, b' '..=b'~') && b != b'=')
        {
            return bad("a value is empty, too long or has a character that is not allowed");
        }
        // The leftmost entry for a key is the most recent.
        if !keys.contains(&key) {
            keys.push(key);
            kept.push(member);
        }
    }
    Ok(kept.join(","))
}

pub(crate) fn is_token(key: &str) -> bool {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&b);
    !key.is_empty() && key.bytes().all(allowed)
}

fn are_octets(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_graphic() && !b"\"\\,".contains(&byte))
}

/// Whether `text` may follow the value of a baggage item.
pub(crate) fn are_properties(text: &str) -> bool {
    text.split([' ', '\t']).all(are_octets)
}

/// Reads `baggage` into `items`. Malformed members, and those past the limits, are left out.
/// The error names the first of them by its position, since baggage can be private.
pub(crate) fn parse_baggage(header: &str, items: &mut Vec<BaggageItem>) -> Result<()> {
    let (mut answer, mut bytes) = (Ok(()), items.iter().map(member_len).sum());
    for (index, member) in members(header).enumerate() {
        // The header comes from anyone, and one key can repeat without end.
        if index == 4 * MAX_BAGGAGE_MEMBERS {
            let message = "baggage is past the limit of 64 items";
            return answer.and(Err(Error::new(ErrorKind::InvalidInput, message)));
        }
        let (pair, properties) = member.split_at(member.find(';').unwrap_or(member.len()));
        let added = match pair
            .split_once('=')
            .map(|(key, value)| (trim(key), trim(value)))
        {
            Some((key, value))
                if is_token(key) && are_octets(value) && are_properties(properties) =>
            {
                let item = BaggageItem {
                    key: key.to_owned(),
                    value: percent_decode_str(value).decode_utf8_lossy().into_owned(),
                    properties: properties.to_owned(),
                };
                add_counted(items, &mut bytes, item)
            }
            _ => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("malformed baggage: member {} is not key=value", index + 1),
            )),
        };
        answer = answer.and(added);
    }
    answer
}

/// Adds or replaces an item, unless the header would then be over the limits.
pub(crate) fn add_baggage(items: &mut Vec<BaggageItem>, item: BaggageItem) -> Result<()> {
    let mut bytes = items.iter().map(member_len).sum();
    add_counted(items, &mut bytes, item)
}

/// Adds those of `more` that are within the limits.
#[cfg(any(feature = "otel-0_32", feature = "otel-0_33"))]
pub(crate) fn extend_baggage(
    items: &mut Vec<BaggageItem>,
    more: impl Iterator<Item = BaggageItem>,
) {
    let mut bytes = items.iter().map(member_len).sum();
    more.for_each(|item| drop(add_counted(items, &mut bytes, item)));
}

/// `bytes` is the sum of the items' lengths, and is kept so.
fn add_counted(items: &mut Vec<BaggageItem>, bytes: &mut usize, item: BaggageItem) -> Result<()> {
    let old = items.iter().position(|other| other.key == item.key);
    let count = items.len() + usize::from(old.is_none());
    let total = *bytes - old.map_or(0, |at| member_len(&items[at])) + member_len(&item);
    if count > MAX_BAGGAGE_MEMBERS || total + count - 1 > MAX_BAGGAGE_BYTES {
        let key = truncated(&item.key, 80);
        let message = format!("baggage item {key:?} is past the limit of 64 items or 8192 bytes");
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    *bytes = total;
    match old {
        Some(at) => items[at] = item,
        None => items.push(item),
    }
    Ok(())
}

fn member_len(item: &BaggageItem) -> usize {
    let value = utf8_percent_encode(&item.value, ESCAPED_IN_BAGGAGE);
    item.key.len() + 1 + value.map(str::len).sum::<usize>() + item.properties.len()
}

fn format_member(item: &BaggageItem) -> String {
    let value = utf8_percent_encode(&item.value, ESCAPED_IN_BAGGAGE);
    format!("{}={value}{}", item.key, item.properties)
}

pub(crate) fn format_baggage(items: &[BaggageItem]) -> String {
    items
        .iter()
        .map(format_member)
        .collect::<Vec<_>>()
        .join(",")
}
