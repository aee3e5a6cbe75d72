//! A forked child exports its own spans, through the layer that it has inherited.

use std::collections::HashSet;

use tracing::info_span;

use crate::program::{PROTOCOLS, install, install_with, program, spans, variable};
use crate::support::{Collector, attributes, eventually};

/// Runs `child` in a forked process, which then exits, and waits for that.
fn in_child(child: impl FnOnce()) {
    let mut status = 0;
    // SAFETY: the child's use of tenzr is what is being tested, and `status` is valid for the write.
    unsafe {
        if libc::fork() == 0 {
            child();
            std::process::exit(0);
        }
        libc::wait(&mut status);
    }
    assert_eq!(status, 0);
}

#[test]
fn children_and_grandchildren_export_under_the_span_that_forked_them_with_ids_of_their_own() {
    let program = program(|| {
        install();
        let _parent = info_span!("parent").entered();
        spans(1);
        for _ in 0..2 {
            in_child(|| {
                let _child = info_span!("child").entered();
                spans(10);
                in_child(|| tenzr::marker::mark("grandchild"));
            });
        }
    });
    for protocol in PROTOCOLS {
        let collector = Collector::start();
        let ended = program.sending_to(&collector, protocol).succeeds();
        assert_eq!(ended.stderr, "");
        let spans = collector.spans();
        let child = format!("child({}grandchild)", "work ".repeat(10));
        assert_eq!(spans.tree(), format!("parent(work {child} {child})"));
        assert_eq!(
            HashSet::<_>::from_iter(spans.iter().map(|span| &span.span_id)).len(),
            26
        );
        let sent = collector.requests().into_iter();
        let resources = sent.flat_map(|request| request.traces().resource_spans);
        let mut pids = HashSet::new();
        for sent in resources {
            let resource = attributes(&sent.resource.unwrap().attributes);
            let pid = resource["process.pid"].int();
            let host = gethostname::gethostname();
            let instance = format!("{}:{pid}", host.display());
            assert_eq!(resource["service.instance.id"], instance.as_str());
            pids.insert(pid);
        }
        assert_eq!(pids.len(), 5);
    }
}

#[test]
fn a_child_that_closes_its_descriptors_exports_and_keeps_the_data_on_its_new_ones() {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    let program = program(|| {
        let guard = install_with(|builder| builder);
        spans(3);
        guard.flush().unwrap();
        in_child(|| {
            // SAFETY: the child has only this thread, and uses none of them again.
            (3..256).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
            let pairs = Vec::from_iter((0..8).map(|_| UnixStream::pair().unwrap()));
            let ends = || pairs.iter().flat_map(|(left, right)| [left, right]);
            ends().for_each(|mut end| end.write_all(b"hello").unwrap());
            spans(10);
            guard.flush().unwrap();
            for mut end in ends() {
                end.set_nonblocking(true).unwrap();
                assert_eq!(end.read(&mut [0; 8]).unwrap(), 5);
            }
        });
    });
    let collector = Collector::start();
    let ended = program.sending_to(&collector, PROTOCOLS[0]).succeeds();
    assert_eq!((collector.spans().len(), &*ended.stderr), (13, ""));
}

#[cfg(feature = "otel-0_33")]
#[test]
fn beside_a_span_exporter_each_worker_gets_the_sigterm_that_it_awaits_with_tokio() {
    use tenzr::otel_0_33::BuilderExt;

    let program = program(|| {
        let exporter = opentelemetry_sdk::trace::InMemorySpanExporter::default();
        let guard = install_with(|builder| builder.span_exporter(exporter));
        guard.flush().unwrap();
        await_sigterm_in_ten_children(&guard);
    });
    let collector = Collector::start();
    program.sending_to(&collector, PROTOCOLS[0]).succeeds();
}

#[test]
fn each_child_gets_the_sigterm_that_it_awaits_with_tokio() {
    let program = program(|| {
        let guard = install_with(|builder| builder);
        spans(1);
        guard.flush().unwrap();
        await_sigterm_in_ten_children(&guard);
    });
    let collector = Collector::start();
    program.sending_to(&collector, PROTOCOLS[0]).succeeds();
    assert_eq!(collector.spans().len(), 11);
}

fn await_sigterm_in_ten_children(guard: &tenzr::Guard) {
    use tokio::signal::unix::{SignalKind, signal};

    let await_signal = async || {
        let mut terminate = signal(SignalKind::terminate()).unwrap();
        // SAFETY: it has no preconditions.
        unsafe { libc::raise(libc::SIGTERM) };
        // Meanwhile, any other reader of tokio's pipe would take the wake-up.
        spans(1);
        guard.flush().unwrap();
        let limit = std::time::Duration::from_secs(20);
        tokio::time::timeout(limit, terminate.recv()).await.unwrap();
    };
    for _ in 0..10 {
        in_child(|| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().build().unwrap();
            runtime.block_on(await_signal());
        });
    }
}

#[test]
fn what_a_program_did_before_it_became_a_daemon_is_delivered() {
    let program = program(|| {
        install();
        let _main = info_span!("main").entered();
        spans(3);
        // SAFETY: the daemon's use of tenzr is what is being tested.
        assert_eq!(unsafe { libc::daemon(1, 1) }, 0);
        drop(info_span!("in the daemon"));
    });
    let collector = Collector::start();
    // This also waits for the daemon, which has the same standard error.
    let ended = program.sending_to(&collector, PROTOCOLS[0]).succeeds();
    assert_eq!(ended.stderr, "");
    assert_eq!(
        collector.spans().tree(),
        "main(work work work in the daemon)"
    );
}

#[test]
fn the_inherited_guard_flushes_counts_and_shuts_down_the_childs_own_spans() {
    let program = program(|| {
        let mut guard = Some(install_with(|builder| builder.service_name("set in code")));
        spans(3);
        in_child(|| {
            let guard = guard.take().unwrap();
            guard.flush().unwrap();
            spans(10);
            guard.flush().unwrap();
            assert_eq!(guard.stats().delivered(), 10);
            guard.shutdown().unwrap();
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(0) };
        });
    });
    let collector = Collector::start();
    program.sending_to(&collector, PROTOCOLS[0]).succeeds();
    assert_eq!(collector.spans().len(), 13);
}

#[test]
fn a_daemon_that_changes_its_folder_and_environment_writes_a_file_beside_its_parents() {
    let program = program(|| {
        std::env::set_current_dir(variable("FOLDER")).unwrap();
        install();
        spans(1);
        in_child(|| {
            std::env::set_current_dir("/").unwrap();
            // SAFETY: the child has only this thread.
            unsafe { libc::clearenv() };
            spans(10);
        });
    });
    let folder = tempfile::tempdir().unwrap();
    let program = program.with("FOLDER", folder.path().display());
    program.with("TENZR_TRACE_FILE", "run.json").succeeds();
    let mut files = Vec::from_iter(folder.path().read_dir().unwrap().map(|entry| {
        let path = entry.unwrap().path();
        let spans = tenzr::format::Trace::open(&path)
            .unwrap()
            .summary()
            .host_spans[0]
            .count;
        (spans, path.ends_with("run.json"))
    }));
    files.sort_unstable();
    assert_eq!(files, [(1, true), (10, false)]);
}

#[test]
fn a_daemon_that_starts_after_its_parent_has_gone_leaves_the_parents_file() {
    let program = program(|| {
        install();
        spans(3);
        let parent = format!("/proc/{}", std::process::id());
        // SAFETY: the daemon's use of tenzr is what is being tested.
        assert_eq!(unsafe { libc::daemon(1, 1) }, 0);
        eventually("the parent has gone", || !std::fs::exists(&parent).unwrap());
        spans(10);
    });
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.json");
    program.with("TENZR_TRACE_FILE", path.display()).succeeds();
    let summary = tenzr::format::Trace::open(&path).unwrap().summary();
    assert_eq!(summary.host_spans[0].count, 3);
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
fn a_child_exits_when_the_thread_that_forked_it_ends() {
    let program = program(|| {
        install();
        let fork = || {
            // SAFETY: the child's use of tenzr is what is being tested.
            let is_child = unsafe { libc::fork() } == 0;
            spans(if is_child { 10 } else { 1 });
        };
        std::thread::spawn(fork).join().unwrap();
        let mut status = -1;
        // SAFETY: `status` is valid for the write.
        unsafe { libc::wait(&mut status) };
        assert_eq!(status, 0);
    });
    let collector = Collector::start();
    program.sending_to(&collector, PROTOCOLS[0]).succeeds();
    assert_eq!(collector.spans().len(), 11);
}
