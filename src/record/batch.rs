//! Many records in two flat buffers: the unit that moves from a thread to the worker.

use super::wire::{self, Fields};
use super::{AttributesView, Note, SpanHead, SpanView};
use crate::sys::memory;

/// Room beyond one batch's records, so that the next batch of much the same spans fits too.
const SLACK_ENTRIES: usize = 4;
const SLACK_BYTES: usize = 512;

#[derive(Clone, Copy, Debug)]
struct Entry {
    head: SpanHead,
    key_bits: u64,
    attribute_count: u32,
    dropped_attributes: u32,
    /// The lengths of its runs in `Batch::bytes`: attributes, the thread's name, extras, and the
    /// other three texts.
    lens: [u32; 6],
}

/// Finished spans and notes, each in the order in which they were pushed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    notes: Vec<Note>,
    note_bytes: usize,
    exported: u64,
}

impl Batch {
    /// Larger spans do not fit the entry's lengths, nor any protobuf message.
    pub const MAX_SPAN_BYTES: usize = i32::MAX as usize;

    /// Copies a span in. It must be within [`Self::MAX_SPAN_BYTES`].
    #[inline(always)]
    pub fn push(&mut self, span: SpanView<'_>) {
        let [name, thread_name, status, tracestate] = span.texts;
        let rare = [span.extras, name, status, tracestate];
        let runs = [
            span.attributes.bytes,
            thread_name,
            span.extras,
            name,
            status,
            tracestate,
        ];

        memory::prefetch_past::<3, _>(&self.entries, 2 * size_of::<Entry>());
        memory::prefetch_past::<2, _>(&self.bytes, 256);
        self.bytes.extend_from_slice(span.attributes.bytes);
        wire::put_run(&mut self.bytes, thread_name);
        if rare.iter().any(|run| !run.is_empty()) {
            self.push_runs(rare);
        }
        self.entries.push(Entry {
            head: *span.head,
            key_bits: span.attributes.key_bits,
            attribute_count: span.attributes.count,
            dropped_attributes: span.attributes.dropped,
            lens: runs.map(|run| run.len() as u32),
        });
        self.exported += u64::from(span.head.export);
    }

    #[inline(never)]
    fn push_runs(&mut self, runs: [&[u8]; 4]) {
        runs.iter()
            .for_each(|run| self.bytes.extend_from_slice(run));
    }

    pub fn push_note(&mut self, note: Note) {
        self.note_bytes += note.size();
        self.notes.push(note);
    }

    /// Moves everything out of `other`, which keeps its memory.
    pub fn append(&mut self, other: &mut Self) {
        self.entries.append(&mut other.entries);
        self.bytes.append(&mut other.bytes);
        self.notes.append(&mut other.notes);
        self.note_bytes += other.note_bytes;
        self.exported += other.exported;
        other.clear();
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.bytes.clear();
        self.notes.clear();
        (self.note_bytes, self.exported) = (0, 0);
    }

    pub fn spans(&self) -> impl Iterator<Item = SpanView<'_>> {
        self.spans_where(|_| true)
    }

    /// Quicker than a filter on [`spans`](Self::spans), which moves each view once more.
    pub fn spans_where(
        &self,
        is_wanted: impl Fn(&SpanHead) -> bool,
    ) -> impl Iterator<Item = SpanView<'_>> {
        let (mut entries, mut rest) = (self.entries.iter(), self.bytes.as_slice());
        std::iter::from_fn(
            #[inline(always)]
            move || loop {
                let entry = entries.next()?;
                let mut next = |index: usize| {
                    let run;
                    (run, rest) = rest.split_at(entry.lens[index] as usize);
                    run
                };
                let (attributes, thread_name, extras) = (next(0), next(1), next(2));
                let (name, status, tracestate) = (next(3), next(4), next(5));
                if is_wanted(&entry.head) {
                    return Some(SpanView {
                        head: &entry.head,
                        attributes: AttributesView {
                            bytes: attributes,
                            key_bits: entry.key_bits,
                            count: entry.attribute_count,
                            dropped: entry.dropped_attributes,
                        },
                        extras,
                        texts: [name, thread_name, status, tracestate],
                    });
                }
            },
        )
    }

    pub fn heads(&self) -> impl Iterator<Item = &SpanHead> {
        self.entries.iter().map(|entry| &entry.head)
    }

    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// Spans and notes together.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len() + self.notes.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many of the spans are for the exporters.
    pub fn exported(&self) -> u64 {
        self.exported
    }

    /// The memory that its content takes.
    #[inline]
    pub fn size(&self) -> usize {
        self.entries.len() * size_of::<Entry>() + self.bytes.len() + self.note_bytes
    }

    /// The memory that it holds on to.
    pub fn footprint(&self) -> usize {
        size_of::<Self>()
            + self.entries.capacity() * size_of::<Entry>()
            + self.bytes.capacity()
            + (self.notes.capacity() - self.notes.len()) * size_of::<Note>()
            + self.note_bytes
    }

    /// Gives up room that is far beyond its records.
    pub fn tightened(mut self) -> Self {
        fn tighten<T>(buffer: &mut Vec<T>, slack: usize) {
            if !fits(buffer.capacity(), buffer.len(), slack) {
                buffer.shrink_to(buffer.len() + slack);
            }
        }
        tighten(&mut self.entries, SLACK_ENTRIES);
        tighten(&mut self.bytes, SLACK_BYTES);
        tighten(&mut self.notes, 0);
        self
    }

    /// Gives an empty batch the room for records like those of `model`, and little more.
    pub fn sized_like(mut self, model: &Self) -> Self {
        fn resize<T>(buffer: &mut Vec<T>, len: usize, slack: usize) {
            if !fits(buffer.capacity(), len, slack) {
                *buffer = Vec::with_capacity(len + slack);
            }
        }
        resize(&mut self.entries, model.entries.len(), SLACK_ENTRIES);
        resize(&mut self.bytes, model.bytes.len(), SLACK_BYTES);
        self
    }

    /// Drops it, and returns its pages to the system.
    pub fn discard(self) {
        memory::discard(self.entries);
        memory::discard(self.bytes);
    }

    /// Moves each span and its events in time.
    pub fn shift_spans(&mut self, offset_ns: impl Fn(&SpanHead) -> i64) {
        let mut start = 0;
        for Entry { head, lens, .. } in &mut self.entries {
            let (lens, offset_ns) = (lens.map(|len| len as usize), offset_ns(head));
            let extras = &mut self.bytes[start + lens[0] + lens[1]..][..lens[2]];
            shift_events(extras, offset_ns);
            start += lens.iter().sum::<usize>();
            head.start_ns = head.start_ns.saturating_add_signed(offset_ns);
            head.end_ns = head.end_ns.saturating_add_signed(offset_ns);
            if head.launch_ns != 0 {
                head.launch_ns = head.launch_ns.saturating_add_signed(offset_ns);
            }
        }
    }

    pub fn shift_notes(&mut self, offset_ns: impl Fn(u64) -> i64) {
        for time_ns in self.notes.iter_mut().filter_map(Note::time_ns_mut) {
            *time_ns = time_ns.saturating_add_signed(offset_ns(*time_ns));
        }
    }
}

/// Whether a buffer holds `len` items with little room to spare.
fn fits(capacity: usize, len: usize, slack: usize) -> bool {
    (len..=len + len / 4 + 2 * slack).contains(&capacity)
}

/// An event begins with its time, which has a fixed size and so can be changed in place.
fn shift_events(mut extras: &mut [u8], offset_ns: i64) {
    loop {
        let mut fields = Fields(extras);
        let Some(field) = fields.next() else { return };
        let end = extras.len() - fields.0.len();
        let (tag, start) = (field.tag, end - field.bytes.len());
        if tag == wire::span::EVENT
            && let Some([wire::event::TIME, time @ ..]) = extras[start..end].first_chunk_mut::<9>()
        {
            let shifted = u64::from_le_bytes(*time).saturating_add_signed(offset_ns);
            *time = shifted.to_le_bytes();
        }
        extras = &mut extras[end..];
    }
}
