//! One encoder's or one frame's worth of scopes, in a wgpu-profiler of its own.
//!
//! A profiler that is shared needs a lock from the first scope to the submit, drops frames in
//! silence when the GPU lags, and never recovers from a leaked query. One that holds a single frame
//! has none of these faults, and goes back to a pool afterwards.

mod progress;
mod sets;

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use wgpu_profiler::{EndFrameError, GpuProfiler, GpuProfilerSettings};

use self::sets::{History, sets_for};
use super::link::Link;
use super::watch::{Progress, Recorder, Watch, identity};
use crate::frontend::query_sets::SetLimit;
use crate::frontend::rendering::FirstRenderPass;
use crate::gpu::{Dispatches, Engine, Loss, Storage, Work, loss, own_queries};
use crate::pipeline::Handle;
use crate::record::SpanContext;
use crate::sys::clock::now_ns;
use crate::sys::sync::QuickLock;

/// Results carry no user data, but they do return a query's `pid`. Ours hold this bit, which no
/// process id has, then seven bits that tell frames apart, then the index of a [`Note`].
pub(super) const OURS: u32 = 1 << 31;
const INDEX_MASK: u32 = (1 << 24) - 1;
/// It bounds the memory of a frame that is never ended.
const MAX_SCOPES: u32 = 1 << 17;
const FRAME_TAGS: u32 = 127;
/// The `pid` of a query that times nothing. No frame has its tag.
pub(super) const MUTED: u32 = u32::MAX;

/// What tenzr knows about a scope and wgpu-profiler does not. It is moved several times, so what
/// most scopes lack is in a box.
#[derive(Debug, Default)]
pub(super) struct Note {
    pub thread_id: u64,
    pub inside_pass: bool,
    pub dispatches: Dispatches,
    pub details: Option<Box<Details>>,
}

#[derive(Debug, Default)]
pub(super) struct Details {
    pub context: Option<SpanContext>,
    /// For a root, the index of its encoder's watch.
    pub watch: Option<usize>,
    /// All but its dispatches.
    pub work: Work,
}

impl Details {
    pub fn under(context: SpanContext, watch: Option<usize>) -> Box<Self> {
        Box::new(Self {
            context: Some(context),
            watch,
            work: Work::default(),
        })
    }
}

#[derive(Debug, Default)]
pub(super) struct Log {
    pub notes: Vec<Note>,
    pub watches: Vec<Watch>,
}

/// Scopes that a frame opened on the bare profiler, unseen by tenzr.
#[derive(Debug)]
pub(super) struct Bare {
    pub since_ns: u64,
    pub context: Option<SpanContext>,
    /// The program may have ended frames on it, too.
    pub lent_mutably: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Encoder,
    Frame,
    Calibration,
}

/// The state of a recording from when it leaves the pool until its results have been read.
#[derive(Debug)]
pub(super) struct Cycle {
    pub purpose: Purpose,
    pub tag: u32,
    pub handle: OnceLock<Handle>,
    pub bare: Option<Bare>,
    pub started_ns: u64,
    /// The number of its submission, if tenzr made that.
    pub submission: Option<u64>,
    /// Its resolve has been put off until after the submit.
    pub unresolved: bool,
    /// Its resolve is on an encoder of tenzr's own, which is certain to be submitted.
    pub resolves_here: bool,
    pub mapping: bool,
    /// A query was still open at its end, so it will have no results.
    pub error: Option<EndFrameError>,
    /// Since when its work has been known to be over, with the results still to come.
    pub overdue_since_ns: Option<u64>,
    /// It got no query set, so scopes on the bare profiler went untimed.
    pub refused: bool,
    /// What to report if it is dropped with scopes in it.
    pub cause_of_loss: Loss,
    scopes: AtomicU32,
    /// How many of its scopes came before the latest closing encoder.
    closed: u32,
}

impl Cycle {
    fn new(purpose: Purpose, serial: u32) -> Self {
        Self {
            purpose,
            tag: OURS | (serial % FRAME_TAGS) << 24,
            handle: OnceLock::new(),
            bare: None,
            started_ns: now_ns(),
            submission: None,
            unresolved: false,
            resolves_here: false,
            mapping: false,
            error: None,
            overdue_since_ns: None,
            refused: false,
            cause_of_loss: loss::NEVER_SUBMITTED,
            scopes: AtomicU32::new(0),
            closed: 0,
        }
    }
}

/// The collector, as the recordings that it lends out see it.
pub(super) trait QuerySetSource: Send + Sync {
    fn link(&self) -> &Link;
    /// Takes query sets from the limit, and frees idle or finished recordings if it has to.
    fn take_sets(&self, sets: u32) -> bool;
}

pub(super) struct Recording {
    pub profiler: GpuProfiler,
    pub engine: Arc<Engine>,
    pub first_render_pass: Arc<FirstRenderPass>,
    pub storage: Storage,
    pub current: Cycle,
    log: QuickLock<Log>,
    source: Weak<dyn QuerySetSource>,
    unmappable: Option<wgpu::Buffer>,
    limit: Arc<SetLimit>,
    is_metal: bool,
    /// How many scopes the sets that it has taken from `limit` have room for.
    room: AtomicU32,
    history: History,
}

impl Recording {
    pub fn new(
        source: &Arc<impl QuerySetSource + 'static>,
        engine: &Arc<Engine>,
        limit: &Arc<SetLimit>,
    ) -> Option<Box<Recording>> {
        let link = source.link();
        let settings = GpuProfilerSettings::default();
        Some(Box::new(Self {
            profiler: GpuProfiler::new(&link.device, settings).ok()?,
            engine: Arc::clone(engine),
            first_render_pass: Arc::clone(&link.first_render_pass),
            storage: Storage::default(),
            current: Cycle::new(Purpose::Encoder, 0),
            log: QuickLock::default(),
            source: Arc::downgrade(source) as _,
            unmappable: link.unmappable().cloned(),
            limit: Arc::clone(limit),
            is_metal: link.is_metal(),
            room: AtomicU32::new(0),
            history: History::default(),
        }))
    }

    /// Forgets its scopes, which are then not counted as lost.
    pub fn restart(&mut self, purpose: Purpose, serial: u32) {
        self.current = Cycle::new(purpose, serial);
        let log = self.log();
        log.notes.clear();
        log.watches.clear();
    }

    pub fn configure(&mut self, timers: bool, debug_groups: bool) {
        // It fails only for a limit of no pending frames.
        let _ = self.profiler.change_settings(GpuProfilerSettings {
            enable_timer_queries: timers,
            enable_debug_groups: debug_groups,
            // More than one is pending only if the program ends frames on the bare profiler.
            // Each holds query sets that tenzr cannot count, and Metal has few.
            max_num_pending_frames: if self.is_metal { 3 } else { 64 },
        });
    }

    pub fn log(&mut self) -> &mut Log {
        self.log.get_mut()
    }

    pub fn parts(&mut self) -> (&Cycle, &mut Log) {
        let log = self.log.get_mut();
        (&self.current, log)
    }

    pub fn scopes(&self) -> u32 {
        self.current.scopes.load(Ordering::Relaxed)
    }

    /// Makes room for one more scope, or counts it as lost.
    #[inline]
    pub fn admit(&self) -> bool {
        let scopes = self.current.scopes.fetch_add(1, Ordering::Relaxed) + 1;
        let admitted = self.profiler.settings().enable_timer_queries
            && self.make_room(scopes)
            && (!self.history.may_need_a_set(scopes) || self.device_is_alive());
        if !admitted {
            self.current.scopes.fetch_sub(1, Ordering::Relaxed);
            self.count_refused();
        }
        admitted
    }

    /// A query set made on a lost device would turn the program's encoder into an error.
    #[cold]
    fn device_is_alive(&self) -> bool {
        self.source
            .upgrade()
            .is_some_and(|source| source.link().check_alive())
    }

    #[cold]
    pub fn count_refused(&self) {
        if self.current.purpose != Purpose::Calibration {
            let lost = self
                .source
                .upgrade()
                .is_some_and(|source| source.link().known_lost());
            self.engine.refuse_scope(if lost {
                loss::DEVICE_LOST
            } else {
                loss::NO_QUERY_SET
            });
        }
    }

    #[inline]
    pub fn make_room(&self, scopes: u32) -> bool {
        scopes <= self.room.load(Ordering::Relaxed) || self.grow(scopes)
    }

    #[cold]
    fn grow(&self, scopes: u32) -> bool {
        let Some(source) = self.source.upgrade().filter(|_| scopes <= MAX_SCOPES) else {
            return false;
        };
        let (sets, room) = sets_for(scopes);
        let taken = sets.saturating_sub(self.sets());
        if !self.device_is_alive() || !source.take_sets(taken) {
            return false;
        }
        // Another thread of the same frame may have made some of this room meanwhile.
        let needed = sets.saturating_sub(sets_of(self.room.fetch_max(room, Ordering::Relaxed)));
        self.limit.give_back(taken.saturating_sub(needed));
        true
    }

    /// Accounts for the sets of `scopes`, now that the results show how many there were.
    pub fn settle(&mut self, scopes: u32) {
        let timers = self.profiler.settings().enable_timer_queries;
        self.history.add_frame(scopes, timers);
        if timers {
            self.charge(scopes);
        }
    }

    /// Counts the sets that scopes on the bare profiler have made, before any result shows them.
    ///
    /// wgpu-profiler makes each set as large as all before it. So the size of the one that a
    /// further query gets is a bound on the frame's scopes.
    pub fn charge_bare_scopes(&mut self, encoder: &mut wgpu::CommandEncoder) {
        if !self.is_metal || !self.profiler.settings().enable_timer_queries {
            return;
        }
        let mut query = own_queries::make(|| self.profiler.begin_pass_query("", encoder));
        let writes = query.compute_pass_timestamp_writes();
        let queries = writes.map_or(0, |writes| writes.query_set.count());
        query.pid = MUTED;
        self.profiler.end_query(encoder, query);
        self.charge(queries);
    }

    /// Takes the sets of `scopes` from the limit, whether or not it has them.
    pub fn charge(&mut self, scopes: u32) {
        if scopes > *self.room.get_mut() {
            let (sets, room) = sets_for(scopes);
            self.limit.take_anyway(sets.saturating_sub(self.sets()));
            *self.room.get_mut() = room;
        }
    }

    pub fn has_sets(&self) -> bool {
        self.sets() != 0
    }

    fn sets(&self) -> u32 {
        sets_of(self.room.load(Ordering::Relaxed))
    }

    /// Returns the `pid` that finds the note again.
    #[inline]
    pub fn add_note(&self, note: Note) -> u32 {
        let notes = &mut self.log.lock().notes;
        notes.push(note);
        self.current.tag | (notes.len() - 1) as u32
    }

    /// Follows `recorder` to the queue, and returns the index of its watch.
    pub fn watch<R: Recorder>(&self, recorder: &R) -> usize {
        // A second watch on one encoder does no harm, and a long search would.
        const SEARCH: usize = 8;
        let id = identity(recorder);
        let watches = &mut self.log.lock().watches;
        let mut latest = (0..watches.len()).rev().take(SEARCH);
        // A custom backend knows an encoder by its address, which a later one may have again.
        let index = latest
            .find(|&at| watches[at].recorder == id && watches[at].progress() == Progress::Recording)
            .unwrap_or_else(|| {
                watches.push(Watch::new(recorder, self.unmappable.as_ref()));
                watches.len() - 1
            });
        watches[index].unsubmitted_ns = now_ns();
        index
    }
}

impl Cycle {
    /// The index of the note that `pid` names, if it is a `pid` of this frame.
    pub fn note_index(&self, pid: u32) -> Option<usize> {
        (pid & !INDEX_MASK == self.tag).then_some((pid & INDEX_MASK) as usize)
    }
}

fn sets_of(room: u32) -> u32 {
    if room == 0 { 0 } else { sets_for(room).0 }
}

/// Every way in which scopes go missing ends here, so none goes uncounted.
impl Drop for Recording {
    fn drop(&mut self) {
        self.limit.give_back(self.sets());
        if self.scopes() != 0 && self.current.purpose != Purpose::Calibration {
            self.engine
                .count_lost(self.scopes().into(), self.current.cause_of_loss);
            if loss::may_have_run(self.current.cause_of_loss)
                && let Some(handle) = self.current.handle.get()
            {
                let notes = self.log.get_mut().notes.drain(..);
                for parent in notes.filter_map(|note| note.details?.context) {
                    self.engine.note_untimed(handle, parent, 1);
                }
            }
        }
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("scopes", &self.scopes())
            .finish_non_exhaustive()
    }
}
