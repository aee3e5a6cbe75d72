//! A wall clock that steps. This binary has its own `clock_gettime`, so the machine's is left alone.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use tracing::{info, info_span};

use crate::program::{PROTOCOLS, install, program, variable};
use crate::support::Collector;

const SECOND_NS: i64 = 1_000_000_000;

static STEP_SECONDS: AtomicI64 = AtomicI64::new(0);

/// # Safety
///
/// `time` must be valid for a write.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> i32 {
    type Real = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32;
    static REAL: OnceLock<Real> = OnceLock::new();
    // SAFETY: the next symbol of this name is libc's, and the caller's guarantee is passed on to it.
    unsafe {
        let find = || libc::dlsym(libc::RTLD_NEXT, c"clock_gettime".as_ptr());
        let real = REAL.get_or_init(|| std::mem::transmute::<*mut libc::c_void, Real>(find()));
        let result = real(clock, time);
        if result == 0 && clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += STEP_SECONDS.load(SeqCst);
        }
        result
    }
}

/// The start of each span in a trace file, by its name.
fn start_in_file(file: &serde_json::Value, name: &str) -> i64 {
    let events = file["traceEvents"].as_array().unwrap();
    let event = events.iter().find(|event| event["name"] == name).unwrap();
    let base_ns = file["baseTimeNanoseconds"].as_i64().unwrap();
    base_ns + (event["ts"].as_f64().unwrap() * 1000.0) as i64
}

#[test]
fn a_trace_keeps_one_offset_across_a_step_and_later_traces_follow_the_clock() {
    let program = program(|| {
        install();
        let flush = || tenzr::Handle::current().unwrap().flush().unwrap();
        let root = info_span!("root").entered();
        info_span!("exported").in_scope(|| ());
        flush();
        info_span!("queued").in_scope(|| info!("event"));
        info_span!(parent: None, "earlier").in_scope(|| ());

        STEP_SECONDS.store(variable("STEP").parse().unwrap(), SeqCst);
        // A reading that is interrupted is not trusted, so there are several.
        for _ in 0..10 {
            std::thread::sleep(Duration::from_millis(3));
            info_span!("after").in_scope(|| info!("event"));
        }
        info_span!(parent: None, "later").in_scope(|| info!("event"));
        flush();
        info_span!("last").in_scope(|| ());
        drop(root);
    });
    for protocol in PROTOCOLS {
        // A threshold of zero sends every trace through the tail.
        for (step_seconds, threshold) in [(3600, ""), (-3600, ""), (3600, "0")] {
            let (collector, folder) = (Collector::start(), tempfile::tempdir().unwrap());
            let path = folder.path().join("trace.json");
            let began_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
            program
                .sending_to(&collector, protocol)
                .with("TENZR_TRACE_FILE", path.display())
                .with("STEP", step_seconds)
                .with("TENZR_KEEP_SLOWER_THAN_MS", threshold)
                .succeeds();

            let spans = collector.spans();
            let file = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
            assert_eq!(spans.len(), 16);
            for span in spans.iter() {
                let (start_ns, end_ns) = (span.start_time_unix_nano, span.end_time_unix_nano);
                let moved_seconds = if span.name == "later" {
                    step_seconds
                } else {
                    0
                };
                let since_ns = start_ns as i64 - began_ns - moved_seconds * SECOND_NS;
                assert!((0..300 * SECOND_NS).contains(&since_ns), "{}", span.name);
                if let Some(parent) = spans.parent_of(span) {
                    assert!(parent.start_time_unix_nano <= start_ns);
                    assert!(end_ns <= parent.end_time_unix_nano);
                }
                for event in &span.events {
                    assert!((start_ns..=end_ns).contains(&event.time_unix_nano));
                }
                if span.name != "after" {
                    let apart_ns = start_in_file(&file, &span.name) - start_ns as i64;
                    assert!(apart_ns.abs() < 1000, "{}: {apart_ns}", span.name);
                }
            }
        }
    }
}

#[test]
fn a_step_makes_no_trace_slow() {
    let program = program(|| {
        install();
        let parent = info_span!("root").in_scope(|| tenzr::marker::Parent::current().unwrap());
        STEP_SECONDS.store(7200, SeqCst);
        for _ in 0..10 {
            std::thread::sleep(Duration::from_millis(3));
            parent.in_scope(|| info_span!("after").in_scope(|| ()));
        }
        info_span!("failed").in_scope(|| tracing::error!("no"));
    });
    let collector = Collector::start();
    let program = program.sending_to(&collector, PROTOCOLS[0]);
    program.with("TENZR_KEEP_SLOWER_THAN_MS", "1h").succeeds();
    let spans = collector.spans();
    assert!(matches!(&spans[..], [span] if span.name == "failed"));
}
