//! What `tenzr run --cuda` adds to a launch on the program's thread, against a target of 1 µs.
//!
//! ```sh
//! cargo bench --features cli --bench launches
//! ```
//!
//! It runs on the tests' mocks, and counts the mock CUPTI's own work as tenzr's. What the real CUPTI costs is for
//! `scripts/gpu-check` to measure.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[path = "../tests/vendor/cupti/driver.rs"]
#[allow(dead_code, reason = "the rest is for the tests")]
mod driver;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[path = "../tests/vendor/cupti/mock/mod.rs"]
mod mock;
#[path = "../tests/support/mod.rs"]
mod support;

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn main() {}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn main() {
    use std::process::Command;

    use tracing_subscriber::prelude::*;

    const ROUNDS: usize = 9;
    const REQUESTS: u32 = 40;
    /// With a pause of 10 ms after each request, this is about 40,000 kernels a second.
    const LAUNCHES: u32 = 500;

    if std::env::args().any(|argument| argument == "program") {
        tracing_subscriber::registry()
            .with(tenzr::TenzrLayer)
            .init();
        let cuda = driver::Cuda::open();
        let (kernel, launch) = (cuda.kernel("norm"), cuda.launcher());
        let request = |_| {
            let _request = tracing::info_span!("request").entered();
            let before = driver::thread_time();
            (0..LAUNCHES).for_each(|_| _ = launch(kernel, 5));
            let took = driver::thread_time() - before;
            std::thread::sleep(std::time::Duration::from_millis(10));
            took
        };
        let total: std::time::Duration = (0..REQUESTS).map(request).sum();
        return println!("{}", (total / (REQUESTS * LAUNCHES)).as_nanos());
    }
    let launch_ns = |is_traced: bool| -> f64 {
        let collector = support::Collector::start();
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenzr"));
        support::clear_settings(&mut command);
        command
            .args(["run", "--cuda"])
            .arg(std::env::current_exe().unwrap())
            .arg("program");
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
        command.env("LD_LIBRARY_PATH", mock::search_path());
        let output = command
            .env("TENZR_GPU_CAPTURE", is_traced.to_string())
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let whole = format!("traced {} kernels", REQUESTS * LAUNCHES);
        assert_eq!(said.contains(&whole), is_traced, "{said}");
        String::from_utf8_lossy(&output.stdout)
            .trim()
            .parse()
            .unwrap()
    };
    let mut rounds = Vec::from_iter((0..ROUNDS).map(|_| (launch_ns(false), launch_ns(true))));
    rounds.sort_by(|a, b| (a.1 - a.0).total_cmp(&(b.1 - b.0)));
    let (bare_ns, traced_ns) = rounds[ROUNDS / 2];
    println!(
        "A launch takes {traced_ns} ns, over {bare_ns} on the bare mock: {:.1} times, and {} ns more",
        traced_ns / bare_ns,
        traced_ns - bare_ns
    );
}
