//! The worst case for a tracer: requests whose kernels do next to nothing, at the default settings.

use std::time::{Duration, Instant};

use crate::program::{self, Program, Tracing};

const DISPATCHES: u32 = 10;
const PAIRS: usize = 5;
const WARM_UP: Duration = Duration::from_millis(200);
const MEASURED: Duration = Duration::from_millis(600);

pub fn measure(tracing: Tracing) {
    if program::serve(1, |program| {
        [WARM_UP, MEASURED].map(|time| request_us(program, time))[1]
    }) {
        return;
    }
    // In turn, so that a change in the machine's load or the card's clocks falls on both.
    let (mut bare_us, mut traced_us) = ([0.0; PAIRS], [0.0; PAIRS]);
    for pair in 0..PAIRS {
        let (bare, none) = Tracing::Off.run(|_| {});
        let (traced, spans) = tracing.run(|_| {});
        assert!(none.0.is_empty(), "the bare program was traced");
        assert!(
            spans.0.iter().any(|span| span.name.starts_with("gpu_")),
            "no GPU work was traced"
        );
        (bare_us[pair], traced_us[pair]) = (bare, traced);
    }
    let [bare_us, traced_us] = [bare_us, traced_us].map(|mut runs: [f64; PAIRS]| {
        runs.sort_by(f64::total_cmp);
        runs[PAIRS / 2]
    });
    let build = if cfg!(debug_assertions) {
        ", unoptimised"
    } else {
        ""
    };
    let ratio = traced_us / bare_us;
    println!("\nresult: overhead: {ratio:.2} times: {traced_us:.0} µs against {bare_us:.0}{build}");
}

/// The mean time from a request's start until the device has finished it.
fn request_us(program: &Program, time: Duration) -> f64 {
    let (started, mut requests) = (Instant::now(), 0_u32);
    while started.elapsed() < time {
        program.wait_for(Some(program.request(DISPATCHES, 1, |_, _| {})));
        requests += 1;
    }
    started.elapsed().as_secs_f64() * 1e6 / f64::from(requests)
}
