//! A JSON scanner for trace files, which are huge, often cut short and not always valid.
//!
//! `serde_json` stops at the first raw backslash or stray byte in a name and cannot hand over the
//! events before a cut. This scanner repairs strings, keeps numbers as text so that times stay
//! exact, and holds one event in memory at a time.

mod cursor;
mod number;
mod stream;

pub(super) use cursor::{Cursor, Scan, Stop};
pub(super) use number::{MAX_NS, fixed_point, float};
pub(super) use stream::{Halt, Stream};

/// Appends `value` as JSON.
pub(crate) fn put<T: serde::Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    // Neither a `Vec` nor the plain values that are passed here can fail.
    let _ = serde_json::to_writer(out, value);
}

/// Appends `"key":` to the members of an object, after a comma unless it is the first.
pub(crate) fn put_key(members: &mut Vec<u8>, key: &str) {
    if !matches!(members.last(), None | Some(b'{')) {
        members.push(b',');
    }
    put(members, key);
    members.push(b':');
}

/// Appends `"key":value` to the members of an object.
pub(crate) fn put_member<T: serde::Serialize + ?Sized>(out: &mut Vec<u8>, key: &str, value: &T) {
    put_key(out, key);
    put(out, value);
}

/// Appends a float. JSON has no `NaN` or `inf`, so those become strings.
pub(crate) fn put_float(out: &mut Vec<u8>, value: f64) {
    if value.is_finite() {
        put(out, &value);
    } else {
        put(out, &value.to_string());
    }
}

pub(crate) type Object = serde_json::Map<String, serde_json::Value>;

/// Parses the members of an object that were written here.
pub(crate) fn object(members: &[u8]) -> Object {
    serde_json::from_slice(&[b"{", members, b"}"].concat()).unwrap_or_default()
}
