//! The layer that turns Bevy's spans into a trace for each frame.
//!
//! It stands between the subscriber and tenzr's layer, so other layers see Bevy's spans unchanged.
//! For frames, apps, schedules and systems, it tells tenzr that a span begins at each entry and
//! ends at the exit, under a parent that it chooses.

use std::any::TypeId;
use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bevy_ecs::world::World;
use tenzr::__internal::{OpenRun, RunParent as Parent, Runs, lock};
use tenzr::TenzrLayer;
use tracing_core::callsite::{DefaultCallsite, Identifier};
use tracing_core::field::FieldSet;
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Interest, Kind, Level, Metadata, identify_callsite};
use tracing_subscriber::{Layer, Registry};

use crate::named::{Named, NamedSpans};
use crate::role::Role;
use crate::schedules::{Place, Run, ScheduleIndex, ScheduleReader};
use crate::stack::{self, Entry, Inside, Pool};
use crate::summary::{self, FrameLog, History, Short};

type Context<'a> = tracing_subscriber::layer::Context<'a, Registry>;

/// The callsite of every span that this layer begins.
static CALLSITE: DefaultCallsite = DefaultCallsite::new(&METADATA);
static METADATA: Metadata<'static> = Metadata::new(
    "bevy",
    "bevy",
    Level::INFO,
    None,
    None,
    None,
    FieldSet::new(&[], identify_callsite!(&CALLSITE)),
    Kind::SPAN,
);

/// A frame's root. The main thread and the render thread share it, and the last to leave ends it.
pub(crate) struct Frame {
    id: Id,
    log: Arc<FrameLog>,
    /// Keeps the registry from giving `id` to another span after Bevy has dropped its `update`.
    _span: tracing::Span,
}

/// What the layer shares with the plugin's hooks in the worlds.
#[derive(Default)]
pub(crate) struct Shared {
    schedules: Mutex<ScheduleIndex>,
    /// The frame that has been extracted, until the render thread takes it.
    extracted: Mutex<Option<Arc<Frame>>>,
}

impl Shared {
    pub fn read_schedules(&self, reader: &mut ScheduleReader, world: &World) {
        for (label, system) in reader.read_changes(world) {
            lock(&self.schedules).add(label, &system);
        }
    }

    /// Leaves this thread's frame for the render thread, which is idle during an extraction.
    pub fn hand_over_frame(&self) {
        // Dropping a frame calls the layer, so the lock is released first.
        let never_taken = std::mem::replace(&mut *lock(&self.extracted), stack::frame());
        drop(never_taken);
    }
}

/// Marks an ordinary span that tenzr was not told of.
struct LeftOut;

/// What tenzr is to be told when the thread leaves a span.
pub(crate) enum Exit {
    Nothing,
    Leave,
    End(Role, Arc<Named>, OpenRun),
}

pub(crate) struct FrameLayer {
    tenzr: TenzrLayer,
    shared: Arc<Shared>,
    named: NamedSpans,
    history: History,
    system_threshold: Duration,
    /// Callsites that have been seen to begin a task of the compute pool.
    task_callsites: Mutex<HashSet<Identifier>>,
}

impl FrameLayer {
    pub fn new(tenzr: TenzrLayer, shared: Arc<Shared>, system_threshold: Duration) -> Self {
        Self {
            tenzr,
            shared,
            named: NamedSpans::default(),
            history: History::default(),
            system_threshold,
            task_callsites: Mutex::default(),
        }
    }

    fn has_known_parent(&self, span: &Attributes<'_>, context: &Context<'_>) -> bool {
        match span.parent().and_then(|parent| context.span(parent)) {
            Some(parent) => parent.extensions().get::<LeftOut>().is_none(),
            None => span.is_root() || self.is_own_work(span.metadata().callsite()),
        }
    }

    /// Whether an ordinary span is the work of whatever this thread is in. A system that waits for
    /// its tasks runs others' tasks too, and only their callsites tell them from its own work.
    fn is_own_work(&self, callsite: Identifier) -> bool {
        let on_compute_pool = stack::pool() == Some(Pool::Compute);
        match stack::inside().or(on_compute_pool.then_some(Inside::AnyTask)) {
            None => true,
            Some(Inside::Own) => !lock(&self.task_callsites).contains(&callsite),
            Some(Inside::Hidden) => false,
            Some(Inside::AnyTask) => {
                lock(&self.task_callsites).insert(callsite);
                false
            }
        }
    }

    /// Chooses the parent for one entry of a span, and fills in its `driver`, `frame` and `log`.
    /// `None` leaves the entry out.
    fn place(&self, role: Role, named: &Named, entry: &mut Entry) -> Option<Parent> {
        let is_in_own_work = stack::inside() == Some(Inside::Own);
        match role {
            Role::Frame => {
                entry.driver = Some(thread::current().id());
                entry.frame = Some(Arc::new(Frame {
                    id: entry.id.clone(),
                    log: Arc::clone(entry.log.insert(self.history.begin_frame())),
                    _span: tracing::Span::current(),
                }));
                Some(Parent::None)
            }
            Role::App if entry.driver.is_none() && named.name == "RenderApp" => {
                let frame = lock(&self.shared.extracted).take()?;
                entry.driver = Some(thread::current().id());
                entry.log = Some(Arc::clone(&frame.log));
                Some(Parent::Span(entry.frame.insert(frame).id.clone()))
            }
            Role::App if named.name == "TenzrWatcher" => None,
            Role::App | Role::Schedule => entry.driver.map(|_| Parent::Current),
            Role::System => {
                let place = lock(&self.shared.schedules).place(named.key, &named.usual_driver);
                match place {
                    Place::In(run) => {
                        entry.driver = Some(run.driver);
                        entry.log = run.log;
                        Some(Parent::Span(run.id))
                    }
                    Place::Unscheduled => is_in_own_work.then_some(Parent::Current),
                    // If it were only hidden, its GPU passes would go to this thread's frame.
                    Place::Unknown => {
                        entry.log = None;
                        entry.driver.take().map(|_| Parent::None)
                    }
                }
            }
            _ => is_in_own_work.then_some(Parent::Current),
        }
    }

    /// Begins a span for this entry, unless the entry is to stay hidden.
    fn enter_named(&self, role: Role, named: Arc<Named>, entry: &mut Entry, context: Context<'_>) {
        let Some(runs) = Runs::of(&self.tenzr) else {
            return;
        };
        let is_held_by_task = role == Role::System && stack::pool() == Some(Pool::Background);
        if is_held_by_task || named.is_entered.swap(true, Ordering::Acquire) {
            return;
        }
        let Some(parent) = self.place(role, &named, entry) else {
            return named.is_entered.store(false, Ordering::Release);
        };
        if let (Role::App, Some(frame)) = (role, &entry.frame) {
            // A span ends at its last exit, so this makes the frame last until its rendering ends.
            self.tenzr.on_enter(&frame.id, context.clone());
        }
        let run = runs.begin(&entry.id, &named.span_name, &METADATA, parent);
        self.tenzr.on_enter(&entry.id, context);
        if let (Role::Frame, Some(log)) = (role, &entry.log) {
            runs.set_attribute(&entry.id, "bevy.frame", log.number);
        }
        if let (Role::Schedule, Some(driver)) = (role, entry.driver) {
            let (id, log) = (entry.id.clone(), entry.log.clone());
            let run = Run { id, driver, log };
            lock(&self.shared.schedules).begin(named.key, run);
        }
        entry.inside = match (role, &*named.name) {
            (Role::App, "RenderExtractApp") => Inside::AnyTask,
            _ => Inside::Own,
        };
        entry.exit = Exit::End(role, named, run);
    }

    fn exit_named(&self, entry: &Entry, context: Context<'_>) {
        let (Exit::End(role, named, run), Some(runs)) = (&entry.exit, Runs::of(&self.tenzr)) else {
            return;
        };
        match role {
            Role::Frame => return,
            Role::Schedule => lock(&self.shared.schedules).end(&entry.id),
            _ => {}
        }
        self.tenzr.on_exit(&entry.id, context);
        let threshold = match (role, &entry.log) {
            (Role::App, _) | (_, None) => Duration::ZERO,
            _ => self.system_threshold,
        };
        let ended = runs.end(run, threshold);
        named.is_entered.store(false, Ordering::Release);
        let (Some((length, held)), Some(log)) = (ended, &entry.log) else {
            return;
        };
        let is_work = matches!(role, Role::System | Role::Commands);
        let own_time = length.saturating_sub(entry.inner_time);
        // A system that runs a schedule only waits for that schedule's systems.
        if is_work && !entry.has_schedule {
            log.note_growth(named, named.note_run(own_time));
        }
        stack::change_outer_run(|outer| {
            outer.inner_time += if is_work { length } else { entry.inner_time };
            outer.has_schedule |= *role == Role::Schedule || entry.has_schedule;
        });
        if let Some(run) = held {
            log.add_short(Short {
                named: Arc::clone(named),
                run,
                own_time: is_work.then_some(own_time),
            });
        }
    }

    /// The registry's close would come too late: Bevy's executors and queries each keep a span for
    /// good, and with it the frame in which they were made.
    fn leave_frame(&self, frame: Arc<Frame>, context: Context<'_>) {
        self.tenzr.on_exit(&frame.id, context.clone());
        if let Some(frame) = Arc::into_inner(frame) {
            if let Some(runs) = Runs::of(&self.tenzr) {
                summary::finish_frame(runs, &frame.id, &frame.log, &self.history);
            }
            self.tenzr.on_close(frame.id.clone(), context);
        }
    }
}

impl Layer<Registry> for FrameLayer {
    fn on_layer(&mut self, subscriber: &mut Registry) {
        self.tenzr.on_layer(subscriber);
    }

    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        Layer::<Registry>::on_register_dispatch(&self.tenzr, dispatch);
    }

    fn register_callsite(&self, callsite: &'static Metadata<'static>) -> Interest {
        Layer::<Registry>::register_callsite(&self.tenzr, callsite)
    }

    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_>) {
        match Role::of(span.metadata()) {
            Role::Hidden | Role::Ignored => {}
            Role::Ordinary if self.has_known_parent(span, &context) => {
                self.tenzr.on_new_span(span, id, context);
            }
            Role::Ordinary => {
                if let Some(stored) = context.span(id) {
                    stored.extensions_mut().replace(LeftOut);
                }
            }
            role => self.named.add(id, Named::new(span, role)),
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_>) {
        self.tenzr.on_record(id, values, context);
    }

    fn on_follows_from(&self, id: &Id, follows: &Id, context: Context<'_>) {
        self.tenzr.on_follows_from(id, follows, context);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_>) {
        if !event.is_contextual() || stack::inside().is_none_or(|inside| inside == Inside::Own) {
            self.tenzr.on_event(event, context);
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_>) {
        let Some(span) = context.span(id) else { return };
        let mut entry = stack::entry_for(id.clone());
        match Role::of(span.metadata()) {
            Role::Ignored => return,
            Role::Hidden => {}
            Role::Ordinary if span.extensions().get::<LeftOut>().is_some() => {}
            Role::Ordinary => {
                self.tenzr.on_enter(id, context.clone());
                (entry.inside, entry.exit) = (Inside::Own, Exit::Leave);
            }
            role => {
                if let Some(named) = self.named.get(id) {
                    self.enter_named(role, named, &mut entry, context.clone());
                }
            }
        }
        stack::push(entry);
    }

    fn on_exit(&self, id: &Id, context: Context<'_>) {
        let Some(entry) = stack::remove(id) else {
            return;
        };
        match entry.exit {
            Exit::Nothing => {}
            Exit::Leave => self.tenzr.on_exit(id, context.clone()),
            Exit::End(..) => self.exit_named(&entry, context.clone()),
        }
        if let Some(frame) = entry.frame {
            self.leave_frame(frame, context);
        }
    }

    /// tenzr passes over a span that it was not told of, or that has ended already.
    fn on_close(&self, id: Id, context: Context<'_>) {
        if context
            .metadata(&id)
            .map(Role::of)
            .is_some_and(Role::is_named)
        {
            self.named.remove(&id);
        }
        self.tenzr.on_close(id, context);
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: tenzr's layer keeps this method's contract, and lives as long as `self`.
        unsafe { Layer::<Registry>::downcast_raw(&self.tenzr, id) }
    }
}
