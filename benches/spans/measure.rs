//! The measurements, each in a process of its own.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use crate::subject::Subject;
use crate::workload::{self, SPANS};

/// Always has `made`, the number of spans that must arrive.
pub type Figures = BTreeMap<String, f64>;

/// Traces between flushes: three of the SDK's batches, which is what its queue holds without loss.
const BURST: u64 = 150;

fn cpu_ns(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

/// The CPU time that this thread spends in `work`.
fn on_thread(work: impl FnOnce()) -> f64 {
    let before = cpu_ns(libc::CLOCK_THREAD_CPUTIME_ID);
    work();
    cpu_ns(libc::CLOCK_THREAD_CPUTIME_ID) - before
}

fn usage() -> libc::rusage {
    let mut usage = std::mem::MaybeUninit::zeroed();
    // SAFETY: `usage` is valid for the write, and all zeros is a valid `rusage`.
    unsafe {
        libc::getrusage(libc::RUSAGE_SELF, usage.as_mut_ptr());
        usage.assume_init()
    }
}

/// Peak resident memory. `getrusage` would include what the parent had before the `exec`.
fn peak_kib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.and_then(|it| it.trim_end_matches("kB").trim().parse().ok());
    kib.unwrap_or_else(|| usage().ru_maxrss as f64 / 1024.0)
}

impl Subject {
    fn burst(&self, traces: u64) {
        (0..traces as i64).for_each(self.trace);
    }

    /// Returns the application's CPU time, which leaves out the waits for the exporter.
    fn bursts(&self, spans: u64) -> f64 {
        let one = |_| {
            let spent = on_thread(|| self.burst(BURST));
            if self.exports {
                (self.flush)();
            }
            spent
        };
        (0..spans / SPANS / BURST).map(one).sum()
    }
}

pub fn run(subject: &Subject, measure: &str, size: u64) -> Figures {
    const WARM_UP: u64 = 6_000;
    subject.bursts(WARM_UP);
    let (made, figures) = match measure {
        "cpu" => (size, cpu(subject, size)),
        "paced" => (size, paced(subject, size)),
        "threads" => threads(subject, size),
        "open" => open(subject, size),
        "close" => (size, close(subject, size)),
        "rate" => rate(subject, size),
        "short-threads" => (size * SPANS, short_threads(subject, size)),
        "idle" => (0, idle(size)),
        other => panic!("no measure named {other}"),
    };
    (subject.flush)();
    let common = [("made", (made + WARM_UP) as f64), ("peak_kib", peak_kib())];
    figures
        .into_iter()
        .chain(common)
        .map(|(name, it)| (name.to_owned(), it))
        .collect()
}

type Measured = Vec<(&'static str, f64)>;

fn cpu(subject: &Subject, spans: u64) -> Measured {
    let before = cpu_ns(libc::CLOCK_PROCESS_CPUTIME_ID);
    let app = subject.bursts(spans);
    let process = cpu_ns(libc::CLOCK_PROCESS_CPUTIME_ID) - before;
    vec![
        ("app_ns", app / spans as f64),
        ("process_ns", process / spans as f64),
    ]
}

/// Makes 1,000 spans and then sleeps, as a service does, so each burst finds its caches cold.
fn paced(subject: &Subject, spans: u64) -> Measured {
    const BURST_SPANS: u64 = 1_000;
    let burst = |_| {
        std::thread::sleep(Duration::from_millis(10));
        on_thread(|| subject.burst(BURST_SPANS / SPANS))
    };
    let spent: f64 = (0..spans / BURST_SPANS).map(burst).sum();
    vec![("app_ns", spent / spans as f64)]
}

/// Every thread makes a long burst at the same moment.
fn threads(subject: &Subject, threads: u64) -> (u64, Measured) {
    const TRACES: u64 = 2 * BURST;
    let (rounds, barrier) = (200 / threads, Barrier::new(threads as usize));
    let round = |_| {
        barrier.wait();
        let spent = on_thread(|| subject.burst(TRACES));
        if barrier.wait().is_leader() {
            (subject.flush)();
        }
        spent
    };
    let spent: f64 = std::thread::scope(|scope| {
        // A thread's first round sets up its buffers.
        let spawn = |_| scope.spawn(|| (0..=rounds).map(&round).skip(1).sum::<f64>());
        let running: Vec<_> = (0..threads).map(spawn).collect();
        running.into_iter().map(|it| it.join().unwrap()).sum()
    });
    let per_round = threads * TRACES * SPANS;
    (
        (rounds + 1) * per_round,
        vec![("app_ns", spent / (rounds * per_round) as f64)],
    )
}

/// The usual workload while many other spans are open.
fn open(subject: &Subject, open: u64) -> (u64, Measured) {
    const MEASURED: u64 = 300_000;
    let held: Vec<_> = (0..open as i64).map(workload::root).collect();
    let figures = cpu(subject, MEASURED);
    std::mem::forget(held);
    (MEASURED, figures)
}

/// The wall time of dropping an exited span. It includes one reading of the clock.
fn close(subject: &Subject, spans: u64) -> Measured {
    let mut times = Vec::with_capacity(spans as usize);
    for index in 1..=spans {
        let span = workload::child(index as i64);
        span.in_scope(|| {});
        let before = Instant::now();
        drop(span);
        times.push(before.elapsed());
        if index % (BURST * SPANS) == 0 {
            (subject.flush)();
        }
    }
    times.sort();
    let at = |share: f64| times[(spans as f64 * share) as usize].as_nanos() as f64;
    vec![("p50_ns", at(0.5)), ("p999_ns", at(0.999))]
}

/// Offers a steady rate for two seconds with no flush. A queue could hide an exporter that is
/// falling behind, so the time to make the spans and the time to drain them are both reported.
fn rate(subject: &Subject, spans_per_second: u64) -> (u64, Measured) {
    let (started, traces, mut done) = (Instant::now(), 2 * spans_per_second / SPANS, 0);
    while done < traces && started.elapsed().as_secs() < 3 {
        let due = (started.elapsed().as_secs_f64() * (spans_per_second / SPANS) as f64) as u64;
        // After a stall it catches up in small steps, and not in one burst.
        let now = (due.min(traces) - done).min(spans_per_second / SPANS / 500 + 1);
        subject.burst(now);
        done += now;
        if done == due {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
    (subject.flush)();
    (
        traces * SPANS,
        vec![("seconds", started.elapsed().as_secs_f64())],
    )
}

fn short_threads(subject: &Subject, threads: u64) -> Measured {
    for _ in 0..threads {
        let trace = subject.trace;
        std::thread::spawn(move || trace(0)).join().unwrap();
    }
    (subject.flush)();
    Vec::new()
}

fn idle(seconds: u64) -> Measured {
    std::thread::sleep(Duration::from_secs(1));
    let before = usage().ru_nvcsw;
    std::thread::sleep(Duration::from_secs(seconds));
    // One of the switches is this thread's own sleep.
    vec![("wakeups", (usage().ru_nvcsw - before - 1) as f64)]
}
