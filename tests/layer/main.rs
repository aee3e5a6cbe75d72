//! The layer, its configuration and its delivery, as a collector sees them.

#[path = "../support/mod.rs"]
mod support;

mod allocations;
mod composition;
mod config;
mod delivery;
mod differential;
mod events;
mod hidden;
mod keep;
mod levels;
mod limits;
mod logs;
mod loops;
#[cfg(feature = "otel-0_33")]
mod otel;
mod panics;
mod process;
mod propagation;
mod spans;
#[cfg(any(feature = "tls", feature = "tls-aws-lc", feature = "tls-ring"))]
mod tls;
mod wire;

/// The example of the W3C specification.
const TRACEPARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn now_ns() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

/// A property test that is the same on every run.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
