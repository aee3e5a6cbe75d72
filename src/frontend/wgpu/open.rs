//! A scope between its opening and its end, apart from whatever holds the encoder or pass.

use wgpu_profiler::GpuProfilerQuery;

use super::recording::{Details, Note, Recording};
use super::watch::Recorder;
use crate::gpu::nesting::Nesting;
use crate::gpu::{Dispatches, Work, own_queries};
use crate::record::{SpanContext, SpanId};
use crate::sys::thread;

/// The name of a scope: a `&str`, a `String` or the like. Text that is not owned is copied only if
/// the scope is timed.
pub trait Label: AsRef<str> + Into<String> {}

impl<T: AsRef<str> + Into<String>> Label for T {}

#[derive(Default)]
pub(super) enum Open {
    /// It is not to be recorded, nor is anything inside it.
    #[default]
    Off,
    /// It is counted as lost, as is all inside it.
    Refused,
    On(Timed),
}

pub(super) struct Timed {
    query: GpuProfilerQuery,
    note: Note,
    /// The `tracing` span that it is under.
    span_id: SpanId,
}

/// A scope that has been let in, and has no query yet.
struct Admitted(Note, SpanId);

impl Admitted {
    #[inline]
    fn with(self, query: GpuProfilerQuery) -> Open {
        Open::On(Timed {
            query,
            note: self.0,
            span_id: self.1,
        })
    }
}

pub(super) fn root_note<R: Recorder>(at: &Recording, context: SpanContext, recorder: &R) -> Note {
    Note {
        details: Some(Details::under(context, Some(at.watch(recorder)))),
        thread_id: thread::id(),
        ..Note::default()
    }
}

impl Open {
    pub fn root<R: Recorder>(
        at: &Recording,
        context: SpanContext,
        label: impl Label,
        recorder: &mut R,
    ) -> Self {
        if !at.admit() {
            return Self::Refused;
        }
        let span_id = context.span_id;
        Admitted(root_note(at, context, recorder), span_id).with(own_queries::make(|| {
            at.profiler.begin_query(label, recorder)
        }))
    }

    /// `Err` holds the child, if it is not to be timed.
    #[inline]
    fn admit_child(&self, at: &Recording, inside_pass: bool) -> Result<Admitted, Self> {
        let outer = match self {
            Self::Off => return Err(Self::Off),
            Self::Refused => {
                at.count_refused();
                return Err(Self::Refused);
            }
            Self::On(outer) => outer,
        };
        let nesting = match at.current.handle.get() {
            Some(handle) => Nesting::of_new_scope(handle.spans(), outer.span_id),
            None => Nesting::UnderOuterScope,
        };
        let (span_id, details) = match nesting {
            Nesting::Skipped => return Err(Self::Off),
            Nesting::UnderOuterScope => (outer.span_id, None),
            Nesting::UnderSpan(span) => (span.span_id, Some(Details::under(span, None))),
        };
        if !at.admit() {
            return Err(Self::Refused);
        }
        let note = Note {
            details,
            thread_id: thread::id(),
            inside_pass,
            ..Note::default()
        };
        Ok(Admitted(note, span_id))
    }

    pub fn query(&self) -> Option<&GpuProfilerQuery> {
        match self {
            Self::On(timed) => Some(&timed.query),
            _ => None,
        }
    }

    pub fn child<R: Recorder>(&self, at: &Recording, label: impl Label, recorder: &mut R) -> Self {
        match self.admit_child(at, recorder.is_pass()) {
            Ok(child) => child.with(
                own_queries::make(|| at.profiler.begin_query(label, recorder))
                    .with_parent(self.query()),
            ),
            Err(untimed) => untimed,
        }
    }

    /// Opens a child that is a pass. If it is not timed, the label comes back.
    #[inline]
    pub fn pass<L: Label>(
        &self,
        at: Option<&Recording>,
        label: L,
        encoder: &mut wgpu::CommandEncoder,
    ) -> (Self, Option<L>) {
        match at.map(|at| (at, self.admit_child(at, false))) {
            None => (Self::Off, Some(label)),
            Some((_, Err(untimed))) => (untimed, Some(label)),
            Some((at, Ok(child))) => {
                let query = own_queries::make(|| at.profiler.begin_pass_query(label, encoder));
                (child.with(query.with_parent(self.query())), None)
            }
        }
    }

    /// The label of a pass, given what [`pass`](Self::pass) gave back.
    #[inline]
    pub fn label<'a>(&'a self, returned: &'a Option<impl Label>) -> Option<&'a str> {
        (returned.as_ref().map(AsRef::as_ref)).or(self.query().map(|query| &*query.label))
    }

    #[inline]
    pub fn compute_pass_descriptor<'a>(
        &'a self,
        returned: &'a Option<impl Label>,
    ) -> wgpu::ComputePassDescriptor<'a> {
        wgpu::ComputePassDescriptor {
            label: self.label(returned),
            timestamp_writes: (self.query())
                .and_then(GpuProfilerQuery::compute_pass_timestamp_writes),
        }
    }

    /// What the scope does, apart from its dispatches.
    pub fn work(&mut self) -> Option<&mut Work> {
        match self {
            Self::On(timed) => Some(&mut timed.note.details.get_or_insert_default().work),
            _ => None,
        }
    }

    #[inline]
    pub fn count(&mut self, dispatches: Dispatches) {
        if let Self::On(timed) = self {
            timed.note.dispatches.add(dispatches);
        }
    }

    #[inline]
    pub fn close<R: Recorder>(&mut self, at: &Recording, recorder: &mut R) {
        if let Self::On(Timed {
            mut query, note, ..
        }) = std::mem::take(self)
        {
            query.pid = at.add_note(note);
            at.profiler.end_query(recorder, query);
        }
    }
}
