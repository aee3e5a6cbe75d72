//! Marks, ranges, pauses and names.

use tenzr::marker::{self, Parent, RangeId};
use tenzr::{ErrorKind, Sampler, profiler};
use tracing::info_span;

use crate::harness::{Events, assert_fails, offline, on_another_thread, run, us};
use crate::support::{Collector, Val, traced, traced_with};

const CALLER: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[test]
fn push_and_pop_give_each_threads_own_levels_with_or_without_a_layer() {
    let count = || {
        assert_eq!([marker::range_push("a"), marker::range_push("b")], [0, 1]);
        on_another_thread(|| {
            assert_eq!(marker::range_pop(), None);
            assert_eq!(marker::range_push("elsewhere"), 0);
            assert_eq!(marker::range_pop(), Some(0));
        });
        let pops = [(); 3].map(|()| marker::range_pop());
        assert_eq!(pops, [Some(1), Some(0), None]);
    };
    count();
    assert_eq!(traced(count).tree(), "a(b) elsewhere");
}

#[test]
fn ranges_spans_and_marks_nest_with_each_other() {
    let spans = traced(|| {
        let _request = info_span!("request").entered();
        for step in 0..2 {
            tenzr::range!("step {step}");
            info_span!("decode").in_scope(|| marker::mark("token"));
        }
        marker::range_push("reply");
        tracing::info!("sent");
        marker::range_pop();
    });
    let tree = "request(step 0(decode(token)) step 1(decode(token)) reply)";
    assert_eq!(spans.tree(), tree);
    assert_eq!(spans.named("token")[0].duration_ns(), 0);
    assert_eq!(spans.one("reply").events[0].name, "sent");
    let thread = marker::thread_id() as i64;
    assert_eq!(spans.one("reply").get("thread.id"), thread);
}

#[test]
fn an_empty_pop_is_reported_once_and_closes_no_span() {
    let collector = Collector::start();
    let said = run(collector.builder(), || {
        let _outer = info_span!("outer").entered();
        assert_eq!([marker::range_pop(), marker::range_pop()], [None, None]);
        assert_eq!(marker::range_push("inner"), 0);
        marker::range_pop();
    });
    assert_eq!(collector.spans().tree(), "outer(inner)");
    assert!(
        said.len() == 1 && said[0].contains("no open range"),
        "{said:?}"
    );
}

#[test]
fn a_guard_ends_its_own_range_and_no_other() {
    let spans = traced(|| {
        let outer = marker::range("outer");
        marker::range_push("outlasts");
        drop(outer);
        marker::mark("after outer");
        let popped = marker::range("popped");
        marker::range_pop();
        drop(popped);
        marker::mark("after popped");
        assert_eq!(marker::range_pop(), Some(1));
    });
    assert_eq!(
        spans.tree(),
        "outer(outlasts(after outer popped after popped))"
    );
    assert!(spans.one("outer").end_time_unix_nano <= spans.one("after outer").start_time_unix_nano);
}

#[test]
fn a_range_left_open_ends_with_its_thread_as_unfinished() {
    let spans = traced(|| {
        on_another_thread(|| marker::range_push("forgotten"));
        std::thread::sleep(us(1_000));
        marker::mark("joined");
    });
    let forgotten = spans.one("forgotten");
    assert_eq!(forgotten.get("tenzr.unfinished"), true);
    assert!(forgotten.end_time_unix_nano < spans.one("joined").start_time_unix_nano);
}

#[test]
fn started_ranges_overlap_and_stop_on_a_thread_with_no_subscriber() {
    let spans = traced(|| {
        let _request = info_span!("request").entered();
        let (first, second) = (marker::range_start("first"), marker::range_start("second"));
        let first = u64::from(first);
        let stop = std::thread::spawn(move || marker::range_stop(first.into()));
        assert!(stop.join().unwrap());
        std::thread::sleep(us(1_000));
        assert!(marker::range_stop(second));
    });
    assert_eq!(spans.tree(), "request(first second)");
    assert!(spans.one("first").end_time_unix_nano < spans.one("second").end_time_unix_nano);
}

#[test]
fn a_stale_or_made_up_id_is_reported_and_stops_nothing() {
    let collector = Collector::start();
    let said = run(collector.builder(), || {
        let span = info_span!("span").entered();
        let once = marker::range_start("once");
        assert!(marker::range_stop(once));
        for id in [once.into(), 0, u64::MAX, span.id().unwrap().into_u64()] {
            assert!(!marker::range_stop(RangeId::from(id)), "{id}");
        }
        marker::mark("still inside");
    });
    assert_eq!(collector.spans().tree(), "span(once still inside)");
    assert!(
        said.len() == 1 && said[0].contains("range_stop"),
        "{said:?}"
    );
}

#[test]
fn tasks_that_share_a_thread_keep_their_own_parents() {
    let spans = traced(|| {
        let tasks = ["a", "b"].map(marker::range_start);
        let [a, b] = tasks.map(|it| Parent::of(it).unwrap());
        let child = a.range_start("a1");
        b.in_scope(|| marker::mark("b1"));
        for id in [tasks[0], child, tasks[1]] {
            assert!(marker::range_stop(id));
        }
        assert!(Parent::of(tasks[0]).is_none());
        // Its range has ended, but a task that it spawned goes on.
        on_another_thread(|| a.in_scope(|| info_span!("a2").in_scope(|| {})));
        assert!(Parent::current().is_none());
    });
    assert_eq!(spans.tree(), "a(a1 a2) b(b1)");
}

#[test]
fn a_traceparent_joins_the_callers_trace_and_is_passed_on() {
    let mut outgoing = String::new();
    let spans = traced(|| {
        let caller = Parent::from_traceparent(CALLER).unwrap();
        marker::range_stop(caller.range_start("started"));
        let _pushed = caller.in_scope(|| marker::range("pushed"));
        outgoing = Parent::current().unwrap().traceparent();
    });
    let hex = |id: &[u8]| String::from_iter(id.iter().map(|byte| format!("{byte:02x}")));
    let header = |trace, span| format!("00-{}-{}-01", hex(trace), hex(span));
    let (started, pushed) = (spans.one("started"), spans.one("pushed"));
    assert_eq!(header(&started.trace_id, &started.parent_span_id), CALLER);
    assert_eq!(header(&pushed.trace_id, &pushed.parent_span_id), CALLER);
    assert_eq!(header(&pushed.trace_id, &pushed.span_id), outgoing);
    assert_eq!(pushed.flags, started.flags, "both parents are remote");
    let malformed = Parent::from_traceparent("00-nonsense");
    assert_fails(malformed, ErrorKind::InvalidInput, "nonsense");
}

#[test]
fn an_unsampled_caller_leaves_no_ranges_and_its_decision_is_passed_on() {
    let sampler = Sampler::ratio(1.0).parent_based();
    let spans = traced_with(
        |builder| builder.sampler(sampler),
        || {
            let caller = Parent::from_traceparent(&CALLER.replace("-01", "-00")).unwrap();
            let range = caller.range_start("unsampled");
            let parent = Parent::of(range).unwrap();
            assert!(parent.traceparent().ends_with("-00"));
            parent.in_scope(|| marker::mark("unsampled too"));
            assert!(marker::range_stop(range));
            marker::mark("sampled");
        },
    );
    assert_eq!(spans.tree(), "sampled");
}

#[test]
fn a_pause_leaves_out_what_begins_during_it_and_keeps_the_levels() {
    let spans = traced(|| {
        marker::range_push("before");
        marker::pause();
        marker::pause();
        assert_eq!(marker::range_push("paused"), 1);
        on_another_thread(|| marker::mark("paused elsewhere"));
        marker::resume();
        marker::mark("resumed");
        marker::pause();
        assert_eq!(
            [marker::range_pop(), marker::range_pop()],
            [Some(1), Some(0)]
        );
    });
    assert_eq!(spans.tree(), "before(resumed)");
}

#[test]
fn pausing_one_thread_leaves_the_others_recording() {
    let spans = traced(|| {
        let own = marker::thread_id();
        on_another_thread(|| {
            assert_ne!(marker::thread_id(), own);
            marker::pause_thread(own);
            marker::mark("other");
        });
        marker::mark("paused");
        marker::resume_thread(own);
        marker::mark("own");
        marker::pause_thread(0);
        marker::resume_thread(own);
        marker::mark("the process is paused");
    });
    assert_eq!(spans.tree(), "other own");
}

#[test]
fn a_threads_name_reaches_spans_and_tracks_even_if_given_before_the_capture() {
    let collector = Collector::start();
    let name = "loader \"0\"\n";
    run(collector.builder().service_name("infer"), || {
        on_another_thread(|| {
            marker::mark("unnamed");
            marker::name_thread(name);
            profiler::start().unwrap();
            marker::mark("moment");
            marker::range_stop(marker::range_start("stays"));
            let leaves = marker::range_start("leaves");
            on_another_thread(|| marker::range_stop(leaves));
        });
        let events = Events::captured();
        assert_eq!(events.one("moment")["ph"], "i");
        assert_eq!(events.track_of("moment"), format!("infer/{name}"));
        assert_eq!(events.track_of("stays"), format!("infer/{name}"));
        assert_eq!(events.track_of("leaves"), "infer/async");
    });
    let spans = collector.spans();
    assert_eq!(spans.one("unnamed").get("thread.name"), Val::Absent);
    assert_eq!(spans.one("stays").get("thread.name"), name);
}

#[test]
fn marks_are_not_held_to_the_limit_on_a_spans_events() {
    run(offline(), || {
        profiler::start().unwrap();
        let _open = info_span!("still open").entered();
        (0..1000).for_each(|_| marker::mark("tick"));
        let summary = profiler::analyze_trace().unwrap();
        assert_eq!((summary.total_events, summary.host_spans.len()), (1000, 0));
    });
}

#[test]
fn a_started_range_takes_attributes_until_it_stops() {
    let spans = traced(|| {
        let upload = marker::range_start("upload");
        upload.set_attribute("bytes", 4096);
        marker::range_stop(upload);
        upload.set_attribute("bytes", "too late");
    });
    assert_eq!(spans.one("upload").get("bytes"), 4096);
}

#[test]
fn ranges_that_are_never_stopped_do_not_pile_up() {
    let said = run(offline(), || {
        let ids = Vec::from_iter((0..100_000).map(|_| marker::range_start("leaked")));
        let still_open = ids.iter().filter(|id| marker::range_stop(**id)).count();
        assert!((60_000..75_000).contains(&still_open), "{still_open}");
    });
    assert!(!said.is_empty());
}

#[test]
fn pushes_that_are_never_popped_are_only_counted_beyond_a_depth() {
    let said = run(offline(), || {
        (0..70_000).for_each(|level| assert_eq!(marker::range_push("leaked"), level));
        drop(marker::range("guarded"));
        (0..70_000)
            .rev()
            .for_each(|level| assert_eq!(marker::range_pop(), Some(level)));
        assert_eq!(tenzr::Handle::current().unwrap().stats().made(), 65_536);
    });
    assert!(
        said[0].contains("each range_push needs a range_pop"),
        "{said:?}"
    );
}

#[test]
fn an_error_keeps_its_auto_traits_and_has_the_systems_error_as_its_source() {
    use std::panic::{RefUnwindSafe, UnwindSafe};
    fn copy<T: Clone + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>(value: &T) -> T {
        value.clone()
    }
    run(offline(), || {
        let folder = tempfile::tempdir().unwrap();
        profiler::start().unwrap();
        let error = profiler::export_chrome_trace(folder.path().join("absent/run.json"));
        let error = copy(&error.unwrap_err());
        let source = std::error::Error::source(&error).unwrap();
        let source: &std::io::Error = source.downcast_ref().unwrap();
        assert_eq!(source.kind(), std::io::ErrorKind::NotFound);
        assert!(source.raw_os_error().is_some());
    });
}
