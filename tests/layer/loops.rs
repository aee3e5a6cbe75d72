//! Endless loops: `TENZR_TRACE_ROOTS` and `TENZR_SPAN_PER_ENTRY`.

use std::collections::HashSet;
use std::sync::Barrier;

use tenzr::{Builder, Sampler, SpanExt, marker};
use tracing::field::Empty;
use tracing::{Span, info, info_span};

use crate::support::{Spans, Val, traced, traced_with};
use crate::{TRACEPARENT, hex};

fn game(builder: Builder) -> Builder {
    builder.trace_roots(["update"]).span_per_entry(["system"])
}

fn three_frames() {
    let _app = info_span!("app").entered();
    let physics = info_span!(parent: None, "system", name = "physics");
    for _ in 0..3 {
        let _update = info_span!("update").entered();
        physics.in_scope(|| info_span!("solve").in_scope(|| {}));
    }
}

fn traces(spans: &Spans) -> usize {
    HashSet::<_>::from_iter(spans.0.iter().map(|span| &span.trace_id)).len()
}

#[test]
fn each_frame_is_a_trace_with_its_systems_and_a_link_to_the_loop() {
    let spans = traced_with(game, three_frames);
    assert_eq!((spans.0.len(), traces(&spans)), (10, 4));
    let app = spans.one("app");
    for update in spans.named("update") {
        assert!(update.parent_span_id.is_empty());
        let [link] = &update.links[..] else {
            panic!("{:?}", update.links)
        };
        assert_eq!(
            (&link.trace_id, &link.span_id),
            (&app.trace_id, &app.span_id)
        );
    }
    for solve in spans.named("solve") {
        let system = spans.parent_of(solve).unwrap();
        let update = spans.parent_of(system).unwrap();
        assert_eq!((&*system.name, &*update.name), ("system", "update"));
        assert_eq!(system.get("name"), "physics");
        assert!(update.start_time_unix_nano <= system.start_time_unix_nano);
        assert!(system.end_time_unix_nano <= update.end_time_unix_nano);
    }
}

#[test]
fn without_the_settings_the_loop_stays_one_trace_and_the_system_one_span() {
    let spans = traced(three_frames);
    assert_eq!((spans.named("system").len(), traces(&spans)), (1, 2));
}

#[test]
fn the_variables_are_lists_of_names() {
    let configure = |builder: Builder| {
        builder
            .variable("TENZR_TRACE_ROOTS", "job, update")
            .variable("TENZR_SPAN_PER_ENTRY", "'system',")
    };
    assert_eq!(traces(&traced_with(configure, three_frames)), 4);
}

#[test]
fn a_name_given_in_code_may_hold_a_comma() {
    let spans = traced_with(
        |builder| builder.trace_roots(["load, then run"]),
        || {
            let _app = info_span!("app").entered();
            info_span!("load, then run").in_scope(|| info_span!("load").in_scope(|| {}));
        },
    );
    assert_eq!(spans.tree(), "app load, then run(load)");
}

#[test]
fn a_root_is_sampled_for_itself_and_keeps_only_the_baggage() {
    let spans = traced_with(game, || {
        let app = info_span!("app");
        let unsampled = TRACEPARENT.replace("-01", "-00");
        let headers = [
            ("traceparent", &*unsampled),
            ("tracestate", "vendor=1"),
            ("baggage", "tenant=blue"),
        ];
        let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        app.extract_headers(&http::HeaderMap::from_iter(headers))
            .unwrap();
        let update = info_span!(parent: &app, "update");
        let mut sent = http::HeaderMap::new();
        update.inject_headers(&mut sent);
        assert_eq!(sent["baggage"], "tenant=blue");
        assert!(!sent.contains_key("tracestate"));
    });
    assert_eq!(spans.tree(), "update");
}

#[test]
fn a_range_can_be_a_root() {
    let spans = traced_with(game, || {
        marker::range_push("train");
        for _ in 0..2 {
            marker::range_push("update");
            marker::mark("loss");
            marker::range_pop();
        }
        marker::range_pop();
    });
    assert_eq!(spans.tree(), "train update(loss) update(loss)");
    assert!(spans.named("update").iter().all(|it| it.links.len() == 1));
}

#[test]
fn a_span_in_both_lists_starts_a_trace_at_each_entry_and_is_sampled_each_time() {
    let configure = |builder: Builder| {
        let builder = builder.trace_roots(["tick"]).span_per_entry(["tick"]);
        builder.sampler(Sampler::ratio(0.5))
    };
    let spans = traced_with(configure, || {
        let tick = info_span!("tick", shape = ?[1, 2]);
        (0..400).for_each(|_| tick.in_scope(|| info_span!("work").in_scope(|| {})));
    });
    let ticks = spans.named("tick");
    assert!((100..300).contains(&ticks.len()), "{}", ticks.len());
    assert_eq!(
        (traces(&spans), spans.0.len()),
        (ticks.len(), 2 * ticks.len())
    );
    assert!(ticks.iter().all(|tick| tick.get("shape") == "[1, 2]"));
}

#[test]
fn fields_last_while_events_and_errors_belong_to_one_entry() {
    let spans = traced_with(game, || {
        let system = info_span!("system", level = Empty, otel.status_code = Empty);
        system.record("level", 1);
        system.in_scope(|| {
            info!("contextual");
            info!(parent: &system, "explicit");
            Span::current().record("otel.status_code", "error");
            Span::current().set_attribute("own", true);
        });
        system.in_scope(|| system.record("level", 2));
        system.in_scope(|| {});
    });
    let entries = spans.named("system");
    let levels = Vec::from_iter(entries.iter().map(|entry| entry.get("level")));
    assert_eq!(levels, [1, 2, 2].map(Val::Int));
    let own = Vec::from_iter(entries.iter().map(|it| (it.events.len(), it.outcome().0)));
    assert_eq!(own, [(2, 2), (0, 0), (0, 0)]);
    assert_eq!(entries[0].get("own"), true);
}

#[test]
fn an_entry_with_nothing_around_it_goes_under_the_spans_own_parent() {
    let spans = traced_with(game, || {
        let request = info_span!("request");
        let system = info_span!(parent: &request, "system");
        (0..2).for_each(|_| system.in_scope(|| {}));
        drop(info_span!(parent: &system, "between"));
        drop(info_span!("system", never_entered = true));
    });
    assert_eq!(spans.tree(), "request(system system between)");
}

#[test]
fn a_remote_parent_holds_for_every_entry() {
    let spans = traced_with(game, || {
        let system = info_span!("system");
        system.set_traceparent(TRACEPARENT).unwrap();
        let _other = info_span!("other").entered();
        (0..2).for_each(|_| system.in_scope(|| {}));
    });
    let parents = spans.named("system").into_iter();
    let parents = Vec::from_iter(parents.map(|entry| hex(&entry.parent_span_id)));
    assert_eq!(parents, [&TRACEPARENT[36..52]; 2]);
}

#[test]
fn entries_that_overlap_keep_their_own_parents_and_children() {
    let spans = traced_with(game, || {
        let (system, barrier) = (info_span!("system"), Barrier::new(4));
        let dispatch = tracing::dispatcher::get_default(Clone::clone);
        let frame = |number: i64| {
            let _default = tracing::dispatcher::set_default(&dispatch);
            let _update = info_span!("update", number).entered();
            let _outer = system.enter();
            barrier.wait();
            system.in_scope(|| drop(info_span!(parent: &system, "child", number)));
            barrier.wait();
        };
        std::thread::scope(|scope| (0..4).for_each(|n| drop(scope.spawn(move || frame(n)))));
    });
    assert_eq!(spans.tree(), ["update(system(system(child)))"; 4].join(" "));
    for child in spans.named("child") {
        let update = std::iter::successors(Some(child), |span| spans.parent_of(span)).last();
        assert_eq!(update.unwrap().get("number"), child.get("number"));
    }
}

#[test]
fn another_thread_can_hang_work_under_the_entry_that_is_running() {
    let spans = traced_with(game, || {
        let system = info_span!("system");
        let dispatch = tracing::dispatcher::get_default(Clone::clone);
        let job =
            || tracing::dispatcher::with_default(&dispatch, || info_span!(parent: &system, "job"));
        for _ in 0..2 {
            system.in_scope(|| std::thread::scope(|scope| drop(scope.spawn(job).join())));
        }
    });
    assert_eq!(spans.tree(), "system(job) system(job)");
}
