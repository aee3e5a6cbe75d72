//! wgpu-profiler's interface, with each frame in a recording of its own.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, OnceLock};
use std::thread::ThreadId;

use wgpu_profiler::{
    EndFrameError, GpuProfiler, GpuProfilerQuery, GpuProfilerSettings, GpuTimerQueryResult,
    SettingsError,
};

use super::GpuTracer;
use super::open::{Label, Open, root_note};
use super::recording::{Bare, MUTED, OURS, Purpose, Recording};
use super::scope::{Held, Scope};
use super::watch::Recorder;
use crate::gpu::own_queries::{self, LentProfiler};
use crate::record::SpanContext;
use crate::sys::clock::now_ns;
use crate::sys::sync::lock;
use crate::{Error, ErrorKind, Result};

/// With more frames than this outstanding, `end_frame` collects without being asked to.
const MAX_BACKLOG: usize = 8;
/// On Metal, frames that the program ended on the bare profiler count as one of this many scopes.
const UNSEEN_FRAMES_SCOPES: u32 = 2_048;

/// Stands in for wgpu-profiler's [`GpuProfiler`], and notes the current `tracing` span whenever a
/// scope is opened.
///
/// It dereferences to the bare profiler of the current frame, for code that needs that type. A
/// scope opened there goes under the span that is current at `end_frame`, and issues its queries
/// even in an unsampled trace.
pub struct Profiler {
    frame: Box<Recording>,
    /// Whether `frame` was set up to be timed.
    live: bool,
    /// `frame` got no query set when it began. By its first scope, one may be free.
    retry: bool,
    /// When the bare profiler was first handed out in this frame.
    bare_since_ns: OnceLock<u64>,
    /// Set from then until the next resolve.
    bare_unresolved: OnceLock<LentProfiler>,
    lent_mutably: bool,
    /// Calls of `export_frame` that found new scopes, since the program last ended a frame.
    exports_without_end: u32,
    scopes_at_export: u32,
    /// Makes the queries that must exist and time nothing.
    muted: OnceLock<Option<GpuProfiler>>,
    /// The thread of each of its queries that is open.
    muted_open: Mutex<Vec<ThreadId>>,
    settings: GpuProfilerSettings,
    // Last, so that it is still there to count what the fields above lose.
    pub(super) tracer: GpuTracer,
}

impl Profiler {
    pub(super) fn new(tracer: GpuTracer) -> Result<Self> {
        let frame = tracer.collector().begin(Purpose::Frame);
        let mut profiler = Self {
            frame: frame
                .ok_or_else(|| Error::new(ErrorKind::Device, "cannot start wgpu-profiler"))?,
            live: false,
            retry: false,
            bare_since_ns: OnceLock::new(),
            bare_unresolved: OnceLock::new(),
            lent_mutably: false,
            exports_without_end: 0,
            scopes_at_export: 0,
            muted: OnceLock::new(),
            muted_open: Mutex::default(),
            settings: GpuProfilerSettings::default(),
            tracer,
        };
        profiler.arm();
        Ok(profiler)
    }

    /// Follows a change of capture, or a layer that has been installed since the frame began.
    #[inline]
    pub(super) fn refresh(&mut self) {
        let capture = self.tracer.collector().engine.capture();
        let changed = self.live != capture && (self.live || self.wants_timers());
        if changed || self.retry && self.is_blank() {
            self.arm();
            self.retry = false;
        }
    }

    fn wants_timers(&self) -> bool {
        self.settings.enable_timer_queries && self.tracer.handle().is_some()
    }

    fn arm(&mut self) {
        self.live = self.wants_timers();
        // The bare profiler cannot ask for room, so it gets its first set in advance or no timers.
        let is_overdrawn = || self.tracer.collector().limit.is_overdrawn();
        let timers = self.live && self.frame.make_room(1) && !is_overdrawn();
        self.retry = self.live && !timers;
        self.frame
            .configure(timers, self.settings.enable_debug_groups);
    }

    #[inline]
    fn context(&self) -> Option<SpanContext> {
        if !self.live {
            return None;
        }
        let known = &self.frame.current.handle;
        if known.get().is_none() {
            let _ = known.set(self.tracer.handle()?);
        }
        self.tracer.collector().engine.sampled_parent(known.get()?)
    }

    #[inline]
    fn root<'a, R: Recorder>(&'a self, label: impl Label, mut held: Held<'a, R>) -> Scope<'a, R> {
        match self.context() {
            None => Scope::new(None, Open::Off, held),
            Some(context) => {
                let open = Open::root(&self.frame, context, label, held.get());
                Scope::new(Some(&self.frame), open, held)
            }
        }
    }

    /// Opens a scope under the current `tracing` span. In an unsampled trace, neither it nor any
    /// scope in it issues a query.
    #[inline]
    pub fn scope<'a, R: Recorder>(
        &'a self,
        label: impl Label,
        recorder: &'a mut R,
    ) -> Scope<'a, R> {
        self.root(label, Held::Borrowed(recorder))
    }

    /// As [`scope`](Self::scope), for a pass that is to end with the scope.
    pub fn owning_scope<'a, R: Recorder + 'a>(
        &'a self,
        label: impl Label,
        recorder: R,
    ) -> Scope<'a, R> {
        self.root(label, Held::Owned(recorder))
    }

    /// As [`GpuProfiler::begin_query`], under the current `tracing` span.
    #[must_use]
    pub fn begin_query<R: Recorder>(
        &self,
        label: impl Label,
        recorder: &mut R,
    ) -> GpuProfilerQuery {
        self.query(recorder, |profiler, recorder| {
            profiler.begin_query(label, recorder)
        })
    }

    /// As [`GpuProfiler::begin_pass_query`], under the current `tracing` span.
    #[must_use]
    pub fn begin_pass_query(
        &self,
        label: impl Label,
        encoder: &mut wgpu::CommandEncoder,
    ) -> GpuProfilerQuery {
        self.query(encoder, |profiler, encoder| {
            profiler.begin_pass_query(label, encoder)
        })
    }

    fn query<R: Recorder>(
        &self,
        recorder: &mut R,
        begin: impl FnOnce(&GpuProfiler, &mut R) -> GpuProfilerQuery,
    ) -> GpuProfilerQuery {
        let (profiler, pid) = match self.context().filter(|_| self.frame.admit()) {
            Some(context) => {
                let note = root_note(&self.frame, context, recorder);
                (&self.frame.profiler, self.frame.add_note(note))
            }
            None => (self.muted(), MUTED),
        };
        let mut query = own_queries::make(|| begin(profiler, recorder));
        query.pid = pid;
        if pid == MUTED {
            lock(&self.muted_open).push(query.tid);
        }
        query
    }

    /// As [`GpuProfiler::end_query`]. A query of an earlier frame is closed and not timed.
    pub fn end_query<R: Recorder>(&self, recorder: &mut R, mut query: GpuProfilerQuery) {
        let mut muted_open = lock(&self.muted_open);
        let muted_here = muted_open.iter().rposition(|&tid| tid == query.tid);
        if let Some(at) = muted_here.filter(|_| query.pid == MUTED) {
            muted_open.swap_remove(at);
        }
        drop(muted_open);

        if query.pid & OURS != 0 && self.frame.current.note_index(query.pid).is_none() {
            return self.muted().end_query(recorder, query);
        }
        // A muted parent's handle would name nothing in this frame, or some other scope.
        if muted_here.is_some() {
            query = query.with_parent(None);
        }
        self.frame.profiler.end_query(recorder, query);
    }

    fn muted(&self) -> &GpuProfiler {
        let settings = GpuProfilerSettings {
            enable_timer_queries: false,
            enable_debug_groups: false,
            ..GpuProfilerSettings::default()
        };
        let make = || GpuProfiler::new(&self.tracer.collector().link.device, settings).ok();
        self.muted
            .get_or_init(make)
            .as_ref()
            .unwrap_or(&self.frame.profiler)
    }

    fn is_blank(&self) -> bool {
        self.frame.scopes() == 0 && self.bare_since_ns.get().is_none()
    }

    /// As [`GpuProfiler::resolve_queries`]: call it on the frame's last encoder.
    pub fn resolve_queries(&mut self, encoder: &mut wgpu::CommandEncoder) {
        self.tracer.collector().resolve_late_on(encoder);
        if self.is_blank() {
            return;
        }
        if self.bare_unresolved.take().is_some() {
            self.frame.charge_bare_scopes(encoder);
        }
        self.frame.close_with(encoder);
    }

    /// Ends the frame. Unlike the bare profiler's, it may come before the submit, makes up for a
    /// forgotten resolve, and never drops a frame in silence.
    ///
    /// # Errors
    ///
    /// If a query from `begin_query` is still open. That frame's scopes are counted as lost, and
    /// the next frame is not affected.
    pub fn end_frame(&mut self) -> Result<(), EndFrameError> {
        self.exports_without_end = 0;
        self.end_this_frame()
    }

    fn end_this_frame(&mut self) -> Result<(), EndFrameError> {
        self.scopes_at_export = 0;
        if self.tracer.collector().is_inherited() {
            return Ok(());
        }
        self.muted.take();
        lock(&self.muted_open).clear();
        if self.is_blank() {
            self.frame.current.handle.take();
            self.arm();
            return Ok(());
        }
        let collector = self.tracer.collector();
        if collector.outstanding() > MAX_BACKLOG {
            collector.try_collect();
        }
        let Some(next) = collector.begin(Purpose::Frame) else {
            return Ok(());
        };
        let ended = self.hand_in(next);
        self.arm();
        ended
    }

    fn hand_in(&mut self, next: Box<Recording>) -> Result<(), EndFrameError> {
        let lent_mutably = std::mem::take(&mut self.lent_mutably);
        let bare = self.bare_since_ns.take().map(|since_ns| Bare {
            since_ns,
            context: self.context(),
            lent_mutably,
        });
        let bare_unresolved = self.bare_unresolved.take().is_some();
        let mut frame = std::mem::replace(&mut self.frame, next);
        let timers = frame.profiler.settings().enable_timer_queries;
        if !timers && !self.live && frame.scopes() == 0 && !frame.has_sets() {
            return Ok(());
        }
        frame.current.bare = bare;
        frame.current.refused = self.live && !timers;

        let collector = self.tracer.collector();
        let link = &collector.link;
        let requested = link.contain(|| {
            if lent_mutably && timers && link.is_metal() {
                frame.charge(UNSEEN_FRAMES_SCOPES);
            } else if bare_unresolved && link.is_metal() {
                frame.charge_bare_scopes(&mut link.encoder());
            }
            if frame.has_unclosed_scopes() || bare_unresolved && frame.has_sets() {
                frame.close_behind(self.tracer.queue());
            }
            frame.request_results();
        });
        if let Some(error) = frame.current.error.take() {
            return Err(error);
        }
        if requested.is_some() {
            collector.stand_by();
            collector.hand_in_recording(frame);
        }
        Ok(())
    }

    /// A program that holds `&mut GpuProfiler` ends its frames unseen. They are taken over here.
    pub(super) fn end_lent_frame(&mut self) {
        if self.lent_mutably {
            let _ = self.end_frame();
        }
        let scopes = self.frame.scopes();
        let has_bare_scopes = self.bare_since_ns.get().is_some();
        if scopes != self.scopes_at_export || has_bare_scopes || self.muted.get().is_some() {
            self.scopes_at_export = scopes;
            self.exports_without_end = self.exports_without_end.saturating_add(1);
        }
        if self.exports_without_end >= 16 {
            self.tracer.collector().engine.say_once("no end_frame", || {
                "the render loop calls export_frame but not end_frame, so export_frame ends each \
                 frame; call end_frame after the frame's submit"
                    .into()
            });
            let _ = self.end_this_frame();
        }
    }

    /// The results of the oldest finished frame, for a program that also shows them itself.
    ///
    /// From the first call on, the last four frames with timed scopes are kept for it. The
    /// argument is not needed: tenzr reads the period from the queue.
    pub fn process_finished_frame(
        &mut self,
        _timestamp_period: f32,
    ) -> Option<Vec<GpuTimerQueryResult>> {
        let collector = self.tracer.collector();
        lock(&collector.kept_frames).get_or_insert_default();
        collector.try_collect();
        lock(&collector.kept_frames).as_mut()?.pop_front()
    }

    /// As [`GpuProfiler::settings`].
    pub fn settings(&self) -> &GpuProfilerSettings {
        &self.settings
    }

    /// As [`GpuProfiler::change_settings`]. `max_num_pending_frames` has no effect: the limit is
    /// [`max_query_sets`](super::GpuTracerConfig::max_query_sets).
    pub fn change_settings(&mut self, settings: GpuProfilerSettings) -> Result<(), SettingsError> {
        settings.validate()?;
        self.settings = settings;
        self.arm();
        Ok(())
    }

    fn note_bare_use(&self) {
        self.bare_since_ns.get_or_init(now_ns);
        self.bare_unresolved.get_or_init(LentProfiler::new);
    }
}

impl Deref for Profiler {
    type Target = GpuProfiler;

    fn deref(&self) -> &GpuProfiler {
        self.note_bare_use();
        &self.frame.profiler
    }
}

impl DerefMut for Profiler {
    fn deref_mut(&mut self) -> &mut GpuProfiler {
        self.note_bare_use();
        self.lent_mutably = true;
        &mut self.frame.profiler
    }
}

/// A last frame that was submitted and never ended is still collected.
impl Drop for Profiler {
    fn drop(&mut self) {
        let _ = self.end_frame();
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler")
            .field("frame", &self.frame)
            .finish_non_exhaustive()
    }
}
