//! The layer that turns Bevy's spans into a trace for each frame.
//!
//! It stands between the subscriber and tenzr's layer, so other layers see Bevy's spans unchanged.
//! For frames, apps, schedules and systems, it tells tenzr that a span begins at each entry and
//! ends at the exit, under a parent that it chooses.

use std::any::TypeId;
use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, ThreadId};

use bevy_ecs::world::World;
use tenzr::TenzrLayer;
use tracing_core::callsite::{DefaultCallsite, Identifier};
use tracing_core::field::{Field, FieldSet, Value};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Interest, Kind, Level, Metadata, identify_callsite};
use tracing_subscriber::{Layer, Registry};

use crate::role::Role;
use crate::schedules::{Place, Run, ScheduleIndex, ScheduleReader};
use crate::stack::{self, Entry, Inside, Pool};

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
    FieldSet::new(&["otel.name", "bevy.frame"], identify_callsite!(&CALLSITE)),
    Kind::SPAN,
);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A frame's root. The main thread and the render thread share it, and the last to leave ends it.
pub(crate) struct Frame {
    id: Id,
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
            lock(&self.schedules).add(&label, &system);
        }
    }

    /// Leaves this thread's frame for the render thread, which is idle during an extraction.
    pub fn hand_over_frame(&self) {
        // Dropping a frame calls the layer, so the lock is released first.
        let never_taken = std::mem::replace(&mut *lock(&self.extracted), stack::frame());
        drop(never_taken);
    }
}

/// Kept in the registry for each span that this layer begins by itself.
pub(crate) struct Named {
    /// Bevy's `name` field.
    name: Arc<str>,
    span_name: String,
    /// A task can hold a system's span and enter it too. tenzr has room for one entry at a time.
    is_entered: AtomicBool,
    usual_driver: OnceLock<ThreadId>,
}

impl Named {
    fn new(span: &Attributes<'_>, role: Role) -> Self {
        let mut name = String::new();
        span.record(&mut NameField(&mut name));
        let kind = span.metadata().name();
        Self {
            span_name: match role {
                Role::Frame => "frame".to_owned(),
                _ if name.is_empty() => kind.to_owned(),
                _ => format!("{kind}: {name}"),
            },
            name: name.into(),
            is_entered: AtomicBool::new(false),
            usual_driver: OnceLock::new(),
        }
    }
}

struct NameField<'a>(&'a mut String);

impl tracing_core::field::Visit for NameField<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "name" {
            let _ = fmt::write(self.0, format_args!("{value:?}"));
        }
    }
}

/// Marks an ordinary span that tenzr was not told of.
struct LeftOut;

/// What tenzr is to be told when the thread leaves a span.
pub(crate) enum Exit {
    Nothing,
    Leave,
    End(Role, Arc<Named>),
}

enum Parent {
    Current,
    Span(Id),
    None,
}

pub(crate) struct FrameLayer {
    tenzr: TenzrLayer,
    shared: Arc<Shared>,
    frames_begun: AtomicU64,
    /// Callsites that have been seen to begin a task of the compute pool.
    task_callsites: Mutex<HashSet<Identifier>>,
}

impl FrameLayer {
    pub fn new(tenzr: TenzrLayer, shared: Arc<Shared>) -> Self {
        Self {
            tenzr,
            shared,
            frames_begun: AtomicU64::new(0),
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

    /// Chooses the parent for one entry of a span, and fills in its `driver` and `frame`. `None`
    /// leaves the entry out.
    fn place(&self, role: Role, named: &Named, entry: &mut Entry) -> Option<Parent> {
        let is_in_own_work = stack::inside() == Some(Inside::Own);
        match role {
            Role::Frame => {
                entry.driver = Some(thread::current().id());
                entry.frame = Some(Arc::new(Frame {
                    id: entry.id.clone(),
                    _span: tracing::Span::current(),
                }));
                Some(Parent::None)
            }
            Role::App if entry.driver.is_none() && &*named.name == "RenderApp" => {
                let frame = lock(&self.shared.extracted).take()?;
                entry.driver = Some(thread::current().id());
                Some(Parent::Span(entry.frame.insert(frame).id.clone()))
            }
            Role::App if &*named.name == "TenzrWatcher" => None,
            Role::App | Role::Schedule => entry.driver.map(|_| Parent::Current),
            Role::System => {
                let place = lock(&self.shared.schedules).place(&named.name, &named.usual_driver);
                match place {
                    Place::In(run) => {
                        entry.driver = Some(run.driver);
                        Some(Parent::Span(run.id))
                    }
                    Place::Unscheduled => is_in_own_work.then_some(Parent::Current),
                    // If it were only hidden, its GPU passes would go to this thread's frame.
                    Place::Unknown => entry.driver.take().map(|_| Parent::None),
                }
            }
            _ => is_in_own_work.then_some(Parent::Current),
        }
    }

    fn begin(&self, id: &Id, name: &str, parent: Parent, frame: Option<u64>, context: Context<'_>) {
        let mut fields = METADATA.fields().iter();
        let (Some(name_field), Some(frame_field)) = (fields.next(), fields.next()) else {
            return;
        };
        let values = [
            (&name_field, Some(&name as &dyn Value)),
            (&frame_field, Some(&frame as &dyn Value)),
        ];
        let values = METADATA.fields().value_set(&values);
        let span = match parent {
            Parent::Current => Attributes::new(&METADATA, &values),
            Parent::Span(parent) => Attributes::child_of(parent, &METADATA, &values),
            Parent::None => Attributes::new_root(&METADATA, &values),
        };
        self.tenzr.on_new_span(&span, id, context.clone());
        self.tenzr.on_enter(id, context);
    }

    /// Begins a span for this entry, unless the entry is to stay hidden.
    fn enter_named(&self, role: Role, named: Arc<Named>, entry: &mut Entry, context: Context<'_>) {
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
        let number =
            (role == Role::Frame).then(|| self.frames_begun.fetch_add(1, Ordering::Relaxed));
        self.begin(&entry.id, &named.span_name, parent, number, context);
        if let (Role::Schedule, Some(driver)) = (role, entry.driver) {
            let id = entry.id.clone();
            lock(&self.shared.schedules).begin(Arc::clone(&named.name), Run { id, driver });
        }
        entry.inside = match (role, &*named.name) {
            (Role::App, "RenderExtractApp") => Inside::AnyTask,
            _ => Inside::Own,
        };
        entry.exit = Exit::End(role, named);
    }

    fn exit_named(&self, role: Role, named: &Named, id: &Id, context: Context<'_>) {
        if role == Role::Schedule {
            lock(&self.shared.schedules).end(id);
        }
        if role != Role::Frame {
            self.tenzr.on_exit(id, context.clone());
            self.tenzr.on_close(id.clone(), context);
            named.is_entered.store(false, Ordering::Release);
        }
    }

    /// The registry's close would come too late: Bevy's executors and queries each keep a span for
    /// good, and with it the frame in which they were made.
    fn leave_frame(&self, frame: Arc<Frame>, context: Context<'_>) {
        self.tenzr.on_exit(&frame.id, context.clone());
        if let Some(frame) = Arc::into_inner(frame) {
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
            role => {
                let named = Arc::new(Named::new(span, role));
                if let Some(stored) = context.span(id) {
                    stored.extensions_mut().replace(named);
                }
            }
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
        let mut entry = Entry {
            id: id.clone(),
            inside: Inside::Hidden,
            driver: stack::driver(),
            frame: None,
            exit: Exit::Nothing,
        };
        match Role::of(span.metadata()) {
            Role::Ignored => return,
            Role::Hidden => {}
            Role::Ordinary if span.extensions().get::<LeftOut>().is_some() => {}
            Role::Ordinary => {
                self.tenzr.on_enter(id, context.clone());
                (entry.inside, entry.exit) = (Inside::Own, Exit::Leave);
            }
            role => {
                let named = span.extensions().get::<Arc<Named>>().cloned();
                if let Some(named) = named {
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
            Exit::End(role, named) => self.exit_named(role, &named, id, context.clone()),
        }
        if let Some(frame) = entry.frame {
            self.leave_frame(frame, context);
        }
    }

    /// tenzr passes over a span that it was not told of, or that has ended already.
    fn on_close(&self, id: Id, context: Context<'_>) {
        self.tenzr.on_close(id, context);
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: tenzr's layer keeps this method's contract, and lives as long as `self`.
        unsafe { Layer::<Registry>::downcast_raw(&self.tenzr, id) }
    }
}
