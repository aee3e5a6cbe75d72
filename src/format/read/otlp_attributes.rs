//! The attributes of an OTLP span, event or resource.

use crate::format::json::{self, Cursor, Scan, put_key};
use crate::record::keys;

pub(super) const INSTANCE: &str = "service.instance.id";
const KNOWN: [&str; 25] = [
    keys::SERVICE_NAME,
    keys::HOST_NAME,
    INSTANCE,
    keys::PROCESS_ID,
    keys::THREAD_ID,
    keys::THREAD_NAME,
    keys::gpu::BACKEND,
    keys::gpu::DEVICE_ID,
    keys::gpu::DEVICE_NAME,
    keys::gpu::DEVICE_UUID,
    keys::gpu::SIGNATURE,
    keys::gpu::BUSY_US,
    keys::device::STREAM_ID,
    keys::device::STREAM_NAME,
    keys::gpu::TIMING,
    keys::gpu::ESTIMATED,
    keys::gpu::DISPATCH_COUNT,
    keys::gpu::OMITTED_COUNT,
    keys::gpu::TRANSFER_BYTES,
    keys::gpu::COLLECTIVE_BYTES,
    keys::gpu::QUEUE_WAIT_US,
    keys::gpu::BATCH_ID,
    keys::BUSY_NS,
    keys::CODE_FILE,
    keys::CODE_LINE,
];

/// Attributes as the members of a JSON object, and the few that the reader acts on.
#[derive(Default)]
pub(super) struct Attributes {
    pub members: Vec<u8>,
    known: Vec<(&'static str, String)>,
}

impl Attributes {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.known
            .iter()
            .rfind(|(known, _)| *known == key)
            .map(|(_, text)| text.as_str())
    }

    /// Scans one `KeyValue`.
    pub fn scan(&mut self, cursor: &mut Cursor) -> Scan<()> {
        let (mut key, mut value) = (String::new(), b"null".to_vec());
        cursor.object(|cursor, field| match field {
            b"key" => cursor.text().map(|text| key = text.into()),
            b"value" => any_value(cursor).map(|json| value = json),
            _ => cursor.skip(),
        })?;
        self.add(&key, &value);
        Ok(())
    }

    /// `value` is JSON.
    pub fn add(&mut self, key: &str, value: &[u8]) {
        if let Some(known) = KNOWN.into_iter().find(|known| *known == key) {
            let text = serde_json::from_slice(value);
            self.known.push((
                known,
                text.unwrap_or_else(|_| String::from_utf8_lossy(value).into()),
            ));
        }
        put_key(&mut self.members, key);
        self.members.extend(value);
    }
}

/// An `AnyValue` as plain JSON.
fn any_value(cursor: &mut Cursor) -> Scan<Vec<u8>> {
    let mut out = b"null".to_vec();
    let values = |cursor: &mut Cursor, item: &mut dyn FnMut(&mut Cursor) -> Scan<()>| {
        cursor.object(|cursor, _| cursor.array(|cursor| item(cursor)))
    };
    cursor.object(|cursor, field| {
        // Some writers spell out the unused variants.
        if cursor.peek()? == b'n' {
            return cursor.skip();
        }
        out.clear();
        match field {
            b"intValue" | b"int_value" => {
                let text = cursor.text()?;
                match text
                    .parse()
                    .ok()
                    .or_else(|| json::fixed_point(text.as_bytes(), 0))
                {
                    Some(integer) => json::put(&mut out, &integer),
                    None => json::put(&mut out, &text),
                }
            }
            b"doubleValue" | b"double_value" => {
                json::put_float(&mut out, cursor.text()?.parse().unwrap_or(f64::NAN));
            }
            b"arrayValue" | b"array_value" => {
                let mut items = Vec::new();
                values(cursor, &mut |cursor| {
                    any_value(cursor).map(|item| items.push(item))
                })?;
                out = [b"[", &items.join(&b',')[..], b"]"].concat();
            }
            b"kvlistValue" | b"kvlist_value" => {
                let mut list = Attributes::default();
                values(cursor, &mut |cursor| list.scan(cursor))?;
                out = [b"{", &list.members[..], b"}"].concat();
            }
            _ => cursor.copy(&mut out)?,
        }
        Ok(())
    })?;
    Ok(out)
}
