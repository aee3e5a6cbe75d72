//! The layer lives as long as it is installed, and delivers however the process ends.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use libc::{SIGABRT, SIGINT, SIGTERM};
use tenzr::{Handle, TenzrLayer};
use tracing::info_span;
use tracing_subscriber::prelude::*;

use crate::program::{PROTOCOLS, Program, install, install_with, program, spans, variable};
use crate::signals::send_to_self;
use crate::support::{Answer, Collector, subscriber};

/// Nothing is sent unless the end of the process sends it.
fn holding_back(program: &Program, collector: &Collector) -> Program {
    (program.sending_to(collector, PROTOCOLS[0])).with("OTEL_BSP_SCHEDULE_DELAY", 3_600_000)
}

#[test]
fn delivery_at_exit_comes_before_the_teardown_of_a_library_that_was_loaded_later() {
    static HANDLE: std::sync::OnceLock<Handle> = std::sync::OnceLock::new();
    extern "C" fn tear_down() {
        eprintln!(
            "delivered at teardown: {}",
            HANDLE.get().unwrap().stats().delivered()
        );
    }
    let program = program(|| {
        install();
        HANDLE.set(Handle::current().unwrap()).unwrap();
        spans(5);
        let load_and_exit = || {
            // SAFETY: the handler takes no arguments.
            unsafe { libc::atexit(tear_down) };
            std::process::exit(0);
        };
        if variable("THREAD") == "same" {
            load_and_exit();
        }
        let _ = std::thread::spawn(load_and_exit).join();
    });
    for thread in ["same", "one that has never traced"] {
        let collector = Collector::start();
        let ended = holding_back(&program, &collector)
            .with("THREAD", thread)
            .succeeds();
        assert_eq!(ended.stderr, "delivered at teardown: 5\n");
    }
}

#[test]
fn sigterm_delivers_everything_by_default_and_the_program_does_not_wake_from_its_sleep() {
    let program = program(|| {
        install();
        std::mem::forget(info_span!("open").entered());
        spans(100);
        // SAFETY: zeroes are a valid `sigevent` and `itimerspec`, and each pointer is to a local.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, SIGTERM);
            let (mut timer, mut when) =
                (std::ptr::null_mut(), std::mem::zeroed::<libc::itimerspec>());
            libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer);
            when.it_value.tv_nsec = 200_000_000;
            libc::timer_settime(timer, 0, &when, std::ptr::null_mut());
            libc::poll(std::ptr::null_mut(), 0, -1);
        }
        eprintln!("the program saw EINTR");
    });
    let collector = Collector::start();
    collector.delay(Duration::from_millis(200));
    let ended = holding_back(&program, &collector).run();
    assert_eq!((ended.status.signal(), &*ended.stderr), (Some(SIGTERM), ""));
    let spans = collector.spans();
    assert_eq!(spans.named("work").len(), 100);
    assert_eq!(spans.one("open").get("tenzr.unfinished"), true);
}

#[test]
fn sigterm_counts_what_a_hanging_collector_has_not_taken() {
    let program = program(|| {
        install();
        spans(3);
        send_to_self(SIGTERM);
        std::thread::sleep(Duration::MAX);
    });
    let collector = Collector::start();
    collector.answer(|_| Answer::Hang);
    let ended = holding_back(&program, &collector).run();
    assert_eq!(ended.status.signal(), Some(SIGTERM));
    assert!(ended.stderr.contains("3 spans lost"), "{ended:?}");
}

#[test]
fn a_library_finds_the_default_handlers_during_the_set_up_and_sigint_stays_the_default() {
    /// As a shared library would find it. This file's own `sigaction` is not shown tenzr's handler.
    fn is_default(signal: libc::c_int) -> bool {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let mut fields = status.lines();
        let caught = fields.find_map(|line| line.strip_prefix("SigCgt:\t"));
        u64::from_str_radix(caught.unwrap(), 16).unwrap() & (1 << (signal - 1)) == 0
    }
    let program = program(|| {
        install();
        Handle::current().unwrap().flush().unwrap();
        assert!(is_default(SIGTERM));
        spans(1);
        let is_off = std::env::var_os("TENZR_FLUSH_ON_SIGNAL").is_some();
        assert_eq!((is_default(SIGTERM), is_default(SIGINT)), (is_off, true));
    });
    let collector = Collector::start();
    let program = program.sending_to(&collector, PROTOCOLS[0]);
    program.succeeds();
    program.with("TENZR_FLUSH_ON_SIGNAL", false).succeeds();
}

#[test]
fn a_program_that_borrows_sigterm_finds_the_default_and_its_spans_survive_when_it_restores_that() {
    extern "C" fn ignore(_: libc::c_int) {}
    let program = program(|| {
        install();
        spans(5);
        // SAFETY: zeroes are a valid `sigaction`, each pointer is to a local, and the handler is empty.
        unsafe {
            let (mut own, mut earlier): (libc::sigaction, _) = std::mem::zeroed();
            own.sa_sigaction = ignore as extern "C" fn(_) as libc::sighandler_t;
            assert_eq!(libc::signal(SIGTERM, own.sa_sigaction), libc::SIG_DFL);
            assert_eq!(libc::signal(SIGTERM, libc::SIG_DFL), own.sa_sigaction);
            libc::sigaction(SIGTERM, &own, &mut earlier);
            assert_eq!(earlier.sa_sigaction, libc::SIG_DFL);
            libc::raise(SIGTERM);
            spans(5);
            libc::sigaction(SIGTERM, &earlier, std::ptr::null_mut());
            libc::raise(SIGTERM);
        }
        eprintln!("the program outlived the signal");
    });
    let collector = Collector::start();
    let ended = holding_back(&program, &collector).run();
    assert_eq!((ended.status.signal(), &*ended.stderr), (Some(SIGTERM), ""));
    assert_eq!(collector.spans().len(), 10);
}

#[test]
fn a_panic_that_aborts_delivers_after_the_programs_own_hook_and_fails_its_spans() {
    extern "C" fn cannot_unwind() {
        let _request = info_span!("request").entered();
        std::mem::forget(info_span!("open").entered());
        panic!("on purpose");
    }
    let program = program(|| {
        install();
        std::panic::set_hook(Box::new(|_| eprintln!("the program's hook")));
        spans(100);
        cannot_unwind();
    });
    let collector = Collector::start();
    let ended = holding_back(&program, &collector).run();
    assert_eq!(ended.status.signal(), Some(SIGABRT));
    assert!(ended.stderr.starts_with("the program's hook"), "{ended:?}");
    let spans = collector.spans();
    assert_eq!(spans.named("work").len(), 100);
    assert_eq!(spans.one("request").outcome(), (2, "on purpose"));
    assert_eq!(spans.one("open").outcome(), (2, "on purpose"));
}

#[test]
fn a_panic_whose_hook_exits_fails_its_spans() {
    let program = program(|| {
        install();
        std::panic::set_hook(Box::new(|_| std::process::exit(3)));
        let _request = info_span!("request").entered();
        panic!("on purpose");
    });
    let collector = Collector::start();
    let ended = holding_back(&program, &collector).run();
    assert_eq!(ended.status.code(), Some(3), "{ended:?}");
    assert_eq!(
        collector.spans().one("request").outcome(),
        (2, "on purpose")
    );
}

#[test]
fn a_dropped_guard_delivers_what_has_ended_and_the_layer_goes_on() {
    let program = program(|| {
        let guard = install_with(|builder| builder);
        let handle = guard.handle();
        let open = info_span!("open").entered();
        spans(3);
        drop(guard);
        assert_eq!(handle.stats().delivered(), 3);
        spans(7);
        drop(open);
    });
    let collector = Collector::start();
    assert_eq!(holding_back(&program, &collector).succeeds().stderr, "");
    let spans = collector.spans();
    assert_eq!(spans.named("work").len(), 10);
    assert!(spans.one("open").get("tenzr.unfinished") != true);
}

#[test]
fn a_guard_that_was_never_kept_costs_no_span() {
    let program = program(|| {
        let (layer, _) = TenzrLayer::builder().build().unwrap();
        tracing_subscriber::registry().with(layer).init();
        spans(10);
    });
    let collector = Collector::start();
    holding_back(&program, &collector).succeeds();
    assert_eq!(collector.spans().len(), 10);
}

#[test]
fn the_pipeline_stops_once_both_layer_and_guard_are_gone_in_either_order() {
    for guard_first in [true, false] {
        let collector = Collector::start();
        let (dispatch, guard) = subscriber(collector.builder());
        let handle = guard.handle();
        tracing::dispatcher::with_default(&dispatch, || {
            let _ = tenzr::marker::range_start("open");
        });
        let mut guard = Some(guard);
        drop(guard.take_if(|_| guard_first));
        assert_eq!(collector.spans().len(), 0);
        drop((dispatch, guard));
        handle.flush().unwrap();
        assert_eq!(collector.spans().one("open").get("tenzr.unfinished"), true);
    }
}
