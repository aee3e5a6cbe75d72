//! A set of attributes, kept encoded, in which each key appears once.

use std::borrow::Cow;

use tracing_core::Metadata;

use super::text::{self, LONG_TEXTS, MAX_TEXT_BYTES, SHORT_TEXT_BYTES, shortened};
use super::wire::{self, Fields, SHORT, value as tags};
use super::{ValueRef, keys};

/// The specification's default for every count limit.
const DEFAULT_LIMIT: u32 = 128;

/// Room for a short key, a short text and their framing.
const WINDOW: usize = 2 * SHORT + 8;

/// One of 64 bits, picked by a hash that costs almost nothing. A set remembers the bits of its
/// keys, and searches for a duplicate only when a new key's bit is taken.
#[inline(always)]
pub(crate) const fn key_bit(key: &str) -> u64 {
    let key = key.as_bytes();
    match key {
        [] => 1,
        [first, ..] => {
            let last = key[key.len() - 1] as usize;
            1 << ((key.len() * 11 + *first as usize * 5 + last) % 64)
        }
    }
}

/// Attributes under construction. Setting a key again replaces its value.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Attributes {
    bytes: Vec<u8>,
    key_bits: u64,
    count: u32,
    dropped: u32,
    limit: u32,
    /// The most characters that a text keeps, or `u32::MAX` if that was not set.
    max_len: u32,
    /// The field of the enclosing message that each attribute is written as.
    tag: u8,
}

/// The attributes of a span, a sample or a metric point.
impl Default for Attributes {
    fn default() -> Self {
        Self::tagged(wire::span::ATTRIBUTE, DEFAULT_LIMIT)
    }
}

impl Attributes {
    const fn tagged(tag: u8, limit: u32) -> Self {
        Self {
            bytes: Vec::new(),
            key_bits: 0,
            count: 0,
            dropped: 0,
            limit,
            max_len: u32::MAX,
            tag,
        }
    }

    pub const fn for_event(limit: u32) -> Self {
        Self::tagged(wire::event::ATTRIBUTE, limit)
    }

    pub const fn for_link(limit: u32) -> Self {
        Self::tagged(wire::link::ATTRIBUTE, limit)
    }

    /// Keys past this many are counted and left out.
    #[inline]
    pub fn set_limit(&mut self, limit: u32) {
        self.limit = limit;
    }

    /// Texts that are set from now on keep at most this many characters.
    #[inline]
    pub fn set_max_len(&mut self, max_chars: Option<u32>) {
        self.max_len = max_chars.unwrap_or(u32::MAX);
    }

    /// The longest text that it takes, in bytes.
    #[inline]
    pub fn max_text_bytes(&self) -> usize {
        text::max_text_bytes((self.max_len != u32::MAX).then_some(self.max_len))
    }

    /// The set in at most `max_bytes`. Its long values get equal shares of the room, and an
    /// attribute that still does not fit is counted as dropped.
    pub(super) fn shortened_to(&self, max_bytes: usize) -> Cow<'_, Self> {
        /// No value is made shorter than this.
        const LEAST_BYTES: usize = 64;
        if self.bytes.len() <= max_bytes {
            return Cow::Borrowed(self);
        }
        let sizes = self.view().iter().map(|(_, value)| value.encoded_len());
        let long_sizes = Vec::from_iter(sizes.filter(|size| *size > LEAST_BYTES));
        let other_bytes = self.bytes.len() - long_sizes.iter().sum::<usize>();
        let share = max_bytes.saturating_sub(other_bytes) / long_sizes.len().max(1);
        // A value's tag and length count towards its share.
        let share = share.saturating_sub(6).max(LEAST_BYTES);

        let mut short = Self {
            bytes: Vec::new(),
            ..*self
        };
        for (key, value) in self.view().iter() {
            let start = short.bytes.len();
            Self::encode_within(&mut short.bytes, self.tag, key, value, share);
            if short.bytes.len() > max_bytes {
                short.bytes.truncate(start);
                short.count -= 1;
                short.count_dropped(1);
            }
        }
        Cow::Owned(short)
    }

    /// The set with no text longer than `max_chars`, for one that was filled without that limit.
    #[inline]
    pub fn cut_to(&self, max_chars: Option<u32>) -> Cow<'_, Self> {
        match max_chars {
            Some(max) if max < self.max_len && self.bytes.len() > max as usize => self.cut(max),
            _ => Cow::Borrowed(self),
        }
    }

    #[cold]
    fn cut(&self, max_len: u32) -> Cow<'_, Self> {
        if !self
            .view()
            .iter()
            .any(|(_, value)| value.may_exceed(max_len))
        {
            return Cow::Borrowed(self);
        }
        let (mut bytes, mut list) = (Vec::new(), Vec::new());
        for (key, value) in self.view().iter() {
            Self::encode_long(&mut bytes, self.tag, key, value.cut(max_len, &mut list));
        }
        Cow::Owned(Self {
            bytes,
            max_len,
            ..*self
        })
    }

    /// As `clone_from`, in the memory that it has.
    pub fn copy_from(&mut self, other: &Self) {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clone_from(&other.bytes);
        *self = Self { bytes, ..*other };
    }

    /// Empties the set and keeps its memory.
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        (self.key_bits, self.count, self.dropped) = (0, 0, 0);
    }

    #[inline(always)]
    pub fn set<'a>(&mut self, key: &str, value: impl Into<ValueRef<'a>>) {
        let (bit, value) = (key_bit(key), value.into());
        // It leaves growing to `set_long`, so that the usual way makes no call and saves no register.
        let is_written = key.len() <= SHORT
            && value.is_short()
            && self.takes_as_new(bit, value)
            && Self::encode_short_if_room(&mut self.bytes, self.tag, key, value);
        if !is_written {
            return self.set_long(key, value);
        }
        self.key_bits |= bit;
        self.count += 1;
    }

    /// As [`set`](Self::set) for each of `other`'s, which are copied in one piece if they can be.
    pub fn set_all(&mut self, other: &Self) {
        let fits =
            self.count + other.count <= self.limit && other.bytes.len() <= self.max_len as usize;
        if fits && self.tag == other.tag && self.key_bits & other.key_bits == 0 {
            self.bytes.extend_from_slice(&other.bytes);
            self.key_bits |= other.key_bits;
            self.count += other.count;
            return;
        }
        for (key, value) in other.view().iter() {
            self.set(key, value);
        }
    }

    /// Whether a key is sure to be new, and neither limit that can be set applies.
    #[inline(always)]
    fn takes_as_new(&self, key_bit: u64, value: ValueRef<'_>) -> bool {
        self.key_bits & key_bit == 0 && self.count < self.limit && !value.may_exceed(self.max_len)
    }

    /// The next most usual case: a new key with a text such as a path.
    #[inline(never)]
    fn set_long(&mut self, key: &str, value: ValueRef<'_>) {
        let bit = key_bit(key);
        let is_modest =
            matches!(value, ValueRef::Text(text) if key.len() + text.len() <= SHORT_TEXT_BYTES);
        if !(is_modest && self.takes_as_new(bit, value)) {
            return self.set_carefully(key, value);
        }
        self.key_bits |= bit;
        self.count += 1;
        Self::encode_long(&mut self.bytes, self.tag, key, value);
    }

    #[inline(never)]
    fn set_carefully(&mut self, key: &str, value: ValueRef<'_>) {
        let key = &*shortened(key, SHORT_TEXT_BYTES);
        if self.key_bits & key_bit(key) != 0 {
            self.remove(key);
        }
        if self.count >= self.limit {
            return self.count_dropped(1);
        }
        self.key_bits |= key_bit(key);
        self.count += 1;
        if key.len() <= SHORT && value.is_short() && !value.may_exceed(self.max_len) {
            Self::encode_short(&mut self.bytes, self.tag, key, value);
        } else {
            let longest = self.max_text_bytes();
            let room = (longest.saturating_mul(LONG_TEXTS)).saturating_sub(self.bytes.len());
            let max_bytes = room.clamp(SHORT_TEXT_BYTES, longest);
            let list = &mut Vec::new();
            let value = value.cut(self.max_len, list);
            Self::encode_within(&mut self.bytes, self.tag, key, value, max_bytes);
        }
        self.bytes.reserve(WINDOW);
    }

    /// Appends one attribute to a message, with no check for a duplicate.
    #[inline(always)]
    pub fn encode(out: &mut Vec<u8>, tag: u8, key: &str, value: ValueRef<'_>) {
        if key.len() <= SHORT && value.is_short() {
            Self::encode_short(out, tag, key, value);
        } else {
            let key = shortened(key, SHORT_TEXT_BYTES);
            Self::encode_within(out, tag, &key, value, MAX_TEXT_BYTES);
        }
    }

    fn encode_within(out: &mut Vec<u8>, tag: u8, key: &str, value: ValueRef<'_>, max_bytes: usize) {
        if value.is_deliverable(max_bytes) {
            Self::encode_long(out, tag, key, value);
        } else {
            value.as_short_text(max_bytes, |text| Self::encode_long(out, tag, key, text));
        }
    }

    /// For a key and a value of at most [`SHORT`] bytes each.
    #[inline(always)]
    pub fn encode_short(out: &mut Vec<u8>, tag: u8, key: &str, value: ValueRef<'_>) {
        out.reserve(WINDOW);
        Self::encode_short_if_room(out, tag, key, value);
    }

    #[inline(always)]
    fn encode_short_if_room(out: &mut Vec<u8>, tag: u8, key: &str, value: ValueRef<'_>) -> bool {
        // Every length fits one byte, so each part has a known place.
        wire::put_window_if_room::<WINDOW>(
            out,
            #[inline(always)]
            |window| {
                wire::copy_short(&mut window[4..], key.as_bytes());
                let value_len = value.encode_short(&mut window[key.len() + 6..][..SHORT + 2]);
                let len = key.len() + value_len + 4;
                window[..4].copy_from_slice(&[tag, len as u8, tags::KEY, key.len() as u8]);
                window[key.len() + 4..][..2].copy_from_slice(&[tags::VALUE, value_len as u8]);
                len + 2
            },
        )
    }

    #[inline(never)]
    fn encode_long(out: &mut Vec<u8>, tag: u8, key: &str, value: ValueRef<'_>) {
        let value_len = value.encoded_len();
        let len = wire::field_len(key.len()) + wire::field_len(value_len);
        wire::put_header(out, tag, len);
        wire::put_bytes(out, tags::KEY, key.as_bytes());
        wire::put_header(out, tags::VALUE, value_len);
        value.encode(out);
    }

    fn remove(&mut self, key: &str) {
        let mut fields = Fields(&self.bytes);
        let mut start = 0;
        while let Some(attribute) = fields.next() {
            let end = self.bytes.len() - fields.0.len();
            if has_key(attribute.bytes, key) {
                self.bytes.drain(start..end);
                self.count -= 1;
                return;
            }
            start = end;
        }
    }

    /// Sets what is known of a place in the source.
    #[inline(always)]
    pub fn set_location(&mut self, place: &Metadata<'_>) {
        if let Some(file) = place.file() {
            self.set(keys::CODE_FILE, file);
        }
        if let Some(module) = place.module_path() {
            self.set(keys::CODE_MODULE, module);
        }
        if let Some(line) = place.line() {
            self.set(keys::CODE_LINE, line);
        }
    }

    #[inline]
    pub fn count_dropped(&mut self, count: u32) {
        self.dropped = self.dropped.saturating_add(count);
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    #[inline]
    pub fn view(&self) -> AttributesView<'_> {
        AttributesView {
            bytes: &self.bytes,
            key_bits: self.key_bits,
            count: self.count,
            dropped: self.dropped,
        }
    }
}

#[inline]
fn has_key(key_value: &[u8], key: &str) -> bool {
    Fields(key_value)
        .next()
        .is_some_and(|field| field.bytes == key.as_bytes())
}

/// Finished attributes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AttributesView<'a> {
    pub bytes: &'a [u8],
    pub key_bits: u64,
    pub count: u32,
    pub dropped: u32,
}

impl<'a> AttributesView<'a> {
    /// Reads one encoded `KeyValue`.
    #[inline]
    pub fn decode(key_value: &'a [u8]) -> Option<(&'a str, ValueRef<'a>)> {
        let mut fields = Fields(key_value);
        let key = fields.next()?.text();
        Some((key, ValueRef::decode(fields.next()?.bytes)?))
    }

    #[inline]
    pub fn keys(self) -> impl Iterator<Item = &'a [u8]> {
        Fields(self.bytes).filter_map(|field| Some(Fields(field.bytes).next()?.bytes))
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a str, ValueRef<'a>)> {
        Fields(self.bytes).filter_map(|field| Self::decode(field.bytes))
    }

    #[inline]
    pub fn get(self, key: &str) -> Option<ValueRef<'a>> {
        if self.key_bits & key_bit(key) == 0 {
            return None;
        }
        let found = Fields(self.bytes).find(|field| has_key(field.bytes, key))?;
        Self::decode(found.bytes).map(|(_, value)| value)
    }
}
