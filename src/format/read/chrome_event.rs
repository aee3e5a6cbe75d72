//! The fields of one Chrome trace event.

use std::borrow::Cow;

use crate::format::json::{self, Cursor, Scan};
use crate::format::{Facts, Ids, Kind, classify};
use crate::record::keys;

type Bytes<'a> = Cow<'a, [u8]>;

#[derive(Default)]
pub(super) struct ChromeEvent<'a> {
    pub is_empty: bool,
    /// Zero if there is none.
    pub phase: u8,
    pub name: Cow<'a, str>,
    pub category: Cow<'a, str>,
    pub pid: Bytes<'a>,
    pub tid: Bytes<'a>,
    pub id: Bytes<'a>,
    /// The id means something only within its process.
    pub id_is_local: bool,
    pub time_ns: Option<i64>,
    pub duration_ns: Option<i64>,
    pub binds_to_enclosing: bool,
    pub correlation: u64,
    pub facts: Facts,
    pub file: Cow<'a, str>,
    pub signature: Cow<'a, str>,
    /// It names the stream that ran it, as only device work and its launches do.
    pub has_stream: bool,
    /// The device, in rocprofv3's events, whose `pid` is the program's.
    pub agent: Bytes<'a>,
    /// Its keys are those that wgpu-profiler writes, in that order.
    pub is_like_wgpu_profilers: bool,
    bytes_argument: Option<u64>,
    /// PyTorch's counts of the elements that enter and leave a collective, and the size of each.
    elements: (u64, Option<u64>),
    pub own: OwnFields<'a>,
}

/// What tenzr writes under the key `tenzr`, and what stands for it in other files.
#[derive(Default)]
pub(super) struct OwnFields<'a> {
    pub kind: Option<Kind>,
    pub ids: Option<Ids>,
    pub bytes: Option<u64>,
    /// A correlation that was made unique to one of several merged profiles.
    pub launch: Option<u64>,
    /// On a slice: it is there only for an arrow to start from.
    pub is_anchor: bool,
    /// On a process name: the process is a GPU.
    pub is_device: bool,
    /// On a thread name: the thread is one more lane of the thread with this `tid`.
    pub lane_of: Option<Bytes<'a>>,
}

impl<'a> ChromeEvent<'a> {
    /// Scans an event. Its arguments go to `attributes` if `keep` is set or they are its content.
    pub fn scan(cursor: &mut Cursor<'a>, attributes: &mut Vec<u8>, keep: bool) -> Scan<Self> {
        let mut event = Self {
            is_empty: true,
            ..Self::default()
        };
        let mut arguments = None;
        let mut wgpu_keys = [&b"pid"[..], b"tid", b"ts", b"dur", b"ph", b"name"].into_iter();
        let mut has_other_key = false;
        cursor.object(|cursor, key| {
            event.is_empty = false;
            has_other_key = has_other_key || wgpu_keys.next() != Some(key);
            match key {
                b"ph" => event.phase = bytes(cursor)?.first().copied().unwrap_or(0),
                b"name" => event.name = cursor.text()?,
                b"cat" => event.category = cursor.text()?,
                b"pid" => event.pid = id(cursor)?,
                b"tid" => event.tid = id(cursor)?,
                b"id" => event.id = id(cursor)?,
                b"id2" => cursor.object(|cursor, scope| {
                    (event.id, event.id_is_local) = (id(cursor)?, scope == b"local");
                    Ok(())
                })?,
                b"ts" => event.time_ns = cursor.fixed_point("ts", 3)?,
                b"dur" => event.duration_ns = cursor.fixed_point("dur", 3)?,
                b"bp" => event.binds_to_enclosing = *bytes(cursor)? == *b"e",
                b"tenzr" => event.own.scan(cursor)?,
                b"args" => {
                    arguments = Some(cursor.clone());
                    cursor.object(|cursor, key| event.argument(cursor, key))?;
                }
                _ => cursor.skip()?,
            }
            Ok(())
        })?;
        event.is_like_wgpu_profilers = !has_other_key && wgpu_keys.next().is_none();
        // In tenzr's own events, `args` are the user's and mean nothing to the analysis.
        if event.own.kind.is_none() {
            let (count, size) = event.elements;
            let moved = size
                .and_then(|size| count.checked_mul(size))
                .filter(|_| count > 0);
            event.own.bytes = event.bytes_argument.or(moved);
        }
        attributes.clear();
        // The phase may come after the arguments, so they are copied last.
        let are_content = b"MC".contains(&event.phase) || event.own.kind == Some(Kind::Summary);
        if let Some(mut arguments) = arguments.filter(|_| keep || are_content) {
            arguments.copy_members(attributes)?;
        }
        Ok(event)
    }

    fn argument(&mut self, cursor: &mut Cursor<'a>, key: &[u8]) -> Scan<()> {
        let size = match key {
            b"bytes" | b"copy_bytes" => count(cursor)?,
            b"grid" => {
                let mut workgroups = None;
                cursor.array(|cursor| {
                    let side = count(cursor)?.unwrap_or(1);
                    workgroups = Some(side.saturating_mul(workgroups.unwrap_or(1)));
                    Ok(())
                })?;
                self.facts.set_size(workgroups);
                None
            }
            b"kernel_details" => {
                (self.facts).set_size(classify::xla_workgroups(&cursor.text()?));
                None
            }
            b"agent" => return id(cursor).map(|agent| self.agent = agent),
            b"memcpy_details" => classify::xla_copy_bytes(&cursor.text()?),
            b"correlation" | b"correlation_id" | b"corr_id" => {
                self.correlation = count(cursor)?.unwrap_or(0);
                None
            }
            b"In msg nelems" | b"Out msg nelems" => {
                self.elements.0 = self.elements.0.max(count(cursor)?.unwrap_or(0));
                None
            }
            b"dtype" => {
                self.elements.1 = classify::element_bytes(&bytes(cursor)?);
                None
            }
            b"stream" => {
                self.has_stream = true;
                return cursor.skip();
            }
            _ if key == keys::CODE_FILE.as_bytes() => {
                return cursor.text().map(|text| self.file = text);
            }
            _ if key == keys::gpu::SIGNATURE.as_bytes() => {
                return cursor.text().map(|text| self.signature = text);
            }
            _ => {
                let position = Facts::KEYS.iter().position(|known| known.as_bytes() == key);
                return match position {
                    Some(position) => bytes(cursor).map(|text| self.facts.set(position, &text)),
                    None => cursor.skip(),
                };
            }
        };
        self.bytes_argument = self.bytes_argument.or(size);
        Ok(())
    }
}

impl<'a> OwnFields<'a> {
    fn scan(&mut self, cursor: &mut Cursor<'a>) -> Scan<()> {
        let (mut span, mut parent) = (None, 0);
        let hex = |text: &[u8]| u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok();
        cursor.object(|cursor, key| {
            let value = id(cursor)?;
            match key {
                b"kind" => self.kind = Kind::from_name(&value),
                b"span" => span = hex(&value),
                b"parent" => parent = hex(&value).unwrap_or(0),
                b"bytes" => self.bytes = parse_count(&value),
                b"launch" => self.launch = hex(&value),
                b"anchor" => self.is_anchor = *value == *b"true",
                b"device" => self.is_device = *value == *b"true",
                b"lane_of" => self.lane_of = Some(value),
                _ => {}
            }
            Ok(())
        })?;
        self.ids = span.map(|span| Ids { span, parent });
        Ok(())
    }
}

fn bytes<'a>(cursor: &mut Cursor<'a>) -> Scan<Bytes<'a>> {
    Ok(cursor.scalar()?.unwrap_or_default())
}

/// An identifier as text. A data frame saves the thread 7 as `7.0`.
pub(super) fn id<'a>(cursor: &mut Cursor<'a>) -> Scan<Bytes<'a>> {
    Ok(match bytes(cursor)? {
        Cow::Borrowed(text) => text.strip_suffix(b".0").unwrap_or(text).into(),
        owned => owned,
    })
}

fn count(cursor: &mut Cursor) -> Scan<Option<u64>> {
    Ok(parse_count(&bytes(cursor)?))
}

pub(super) fn parse_count(text: &[u8]) -> Option<u64> {
    let plain = str::from_utf8(text).ok()?.parse().ok();
    plain.or_else(|| u64::try_from(json::fixed_point(text, 0)?).ok())
}
