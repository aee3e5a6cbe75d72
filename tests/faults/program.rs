//! Running an ignored test as a program of its own, with its own environment and subscriber.

use std::process::Command;

use tenzr::TenzrLayer;
use tracing_subscriber::prelude::*;

const MARK: &str = "TENZR_TEST_PROGRAM";

/// Runs the test `name` with only `variables` set, and returns the lines of its stderr.
#[track_caller]
pub fn run(name: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", name, "--ignored", "--nocapture"])
        .env_clear()
        .env(MARK, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {stderr}", output.status);
    stderr.lines().map(str::to_owned).collect()
}

/// False if the ignored tests were started in some other way, with no collector to send to.
pub fn is_running() -> bool {
    std::env::var_os(MARK).is_some()
}

pub const ONE_SPAN: &str = "program::one_span";

#[test]
#[ignore = "a subprocess of the other tests"]
fn one_span() {
    if is_running() {
        tracing_subscriber::registry().with(TenzrLayer).init();
        drop(tracing::info_span!("s"));
    }
}
