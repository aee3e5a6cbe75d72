//! CPU time, with and without the driver's threads, where a software GPU does its work.

pub const WHOSE: &str = match (cfg!(target_os = "linux"), cfg!(unix)) {
    (true, _) => "the application's thread and tenzr's own",
    (false, true) => "the application's thread only",
    (false, false) => "the application's thread, by the wall clock",
};

/// The CPU time of some work.
#[derive(Clone, Copy, serde::Deserialize, serde::Serialize)]
pub struct Cost {
    pub application_ns: u64,
    /// Zero where there is no `/proc`.
    pub tenzr_threads_ns: u64,
    /// Of all threads. The parent adds those of `tenzr run`.
    pub process_ns: u64,
}

impl Cost {
    pub fn of(work: impl FnOnce()) -> Self {
        // Reading `/proc` is slow, so it stays outside the time of this thread.
        let theirs_before_ns = threads_ns("self", "tenzr");
        let (process_before_ns, own_before_ns) = (process_ns(), this_thread_ns());
        work();
        Self {
            application_ns: this_thread_ns() - own_before_ns,
            process_ns: process_ns() - process_before_ns,
            tenzr_threads_ns: threads_ns("self", "tenzr").saturating_sub(theirs_before_ns),
        }
    }
}

/// Of those threads of a process whose names begin with `prefix`.
pub fn threads_ns(process: impl std::fmt::Display, prefix: &str) -> u64 {
    let run_time_ns = |task: std::io::Result<std::fs::DirEntry>| {
        let task = task.ok()?.path();
        let read = |file| std::fs::read_to_string(task.join(file)).ok();
        read("comm").filter(|name| name.starts_with(prefix))?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    };
    let tasks = std::fs::read_dir(format!("/proc/{process}/task"));
    tasks.map_or(0, |tasks| tasks.filter_map(run_time_ns).sum())
}

#[cfg(unix)]
fn process_ns() -> u64 {
    read_ns(libc::CLOCK_PROCESS_CPUTIME_ID)
}

#[cfg(not(unix))]
use this_thread_ns as process_ns;

#[cfg(unix)]
fn this_thread_ns() -> u64 {
    read_ns(libc::CLOCK_THREAD_CPUTIME_ID)
}

#[cfg(unix)]
fn read_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(not(unix))]
fn this_thread_ns() -> u64 {
    static START: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();
    START
        .get_or_init(std::time::Instant::now)
        .elapsed()
        .as_nanos() as u64
}
