//! An app with no renderer. The plugin sets the global subscriber, so there is only one.

use std::sync::{Mutex, mpsc};

use bevy_app::{App, Last, NoopPluginGroup, Startup, TaskPoolPlugin, Update};
use bevy_ecs::prelude::*;
use bevy_ecs::schedule::Schedules;
use bevy_tasks::{AsyncComputeTaskPool, ComputeTaskPool, block_on};
use tenzr::{SpanExt, TenzrLayer, TraceId};
use tracing::{Instrument, Span, info_span};

use crate::TenzrPlugin;

static SEEN: Mutex<Vec<(&str, Option<TraceId>)>> = Mutex::new(Vec::new());

fn note(place: &'static str, span: Span) {
    // A span that is left out has no id, but answers with its ancestor's trace.
    let trace = span.span_id().and(span.trace_id());
    SEEN.lock().unwrap().push((place, trace));
}

fn scheduled(mut commands: Commands) {
    note("scheduled", info_span!("work"));
    commands.run_system_cached(|| note("one-shot", info_span!("work")));
}

fn add_a_system(mut schedules: ResMut<Schedules>) {
    schedules.add_systems(Last, || note("added late", info_span!("work")));
}

/// Exclusive, so that it leaves the pool's threads free for the tasks that it waits for.
fn spawn_tasks(_: &mut World) {
    fn task_span() -> Span {
        info_span!("task")
    }
    let (done, wait) = mpsc::channel();
    let bare = async move {
        note("bare task", task_span());
        done.send(()).unwrap();
    };
    ComputeTaskPool::get().spawn(bare).detach();
    wait.recv().unwrap();
    // This is how the task would look to a system that ran it while waiting for its own.
    note("stolen task", task_span());

    let instrumented = async { note("instrumented task", info_span!("work")) };
    block_on(ComputeTaskPool::get().spawn(instrumented.instrument(info_span!("task"))));
    let second_entry = async { note("second entry", info_span!("work")) };
    block_on(AsyncComputeTaskPool::get().spawn(second_entry.in_current_span()));
    note("after the tasks", info_span!("work"));
}

#[test]
fn work_is_in_its_own_frame_or_is_left_out() {
    let builder = TenzrLayer::builder().ignore_environment();
    let (layer, _guard) = builder.otlp(false).console(false).build().unwrap();
    let mut app = App::new();
    app.add_plugins(TenzrPlugin::new(layer).add_to(NoopPluginGroup))
        .add_plugins(TaskPoolPlugin::default())
        .add_systems(Startup, add_a_system)
        .add_systems(Update, (scheduled, spawn_tasks));
    app.finish();
    app.cleanup();
    app.update();

    let [first, second] = [(); 2].map(|()| {
        SEEN.lock().unwrap().clear();
        app.update();
        let seen = SEEN.lock().unwrap();
        let trace_of = |place| seen.iter().find(|(name, _)| *name == place).unwrap().1;
        let frame = trace_of("scheduled").expect("a scheduled system is in a trace");
        for place in [
            "one-shot",
            "added late",
            "instrumented task",
            "after the tasks",
        ] {
            assert_eq!(trace_of(place), Some(frame), "{place}");
        }
        for place in ["bare task", "stolen task", "second entry"] {
            assert_eq!(trace_of(place), None, "{place}");
        }
        frame
    });
    assert_ne!(first, second);
}
