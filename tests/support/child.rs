//! For tests that need a process of their own.

use std::ffi::OsStr;
use std::process::Command;

const CHILD: &str = "TENZR_TEST_CHILD";

/// Keeps this process's settings for tenzr and OpenTelemetry from a child.
pub fn clear_settings(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let is_tenzrs = text.starts_with("TENZR_") && !text.starts_with("TENZR_TEST_");
        if is_tenzrs || text.starts_with("OTEL_") {
            command.env_remove(&name);
        }
    }
}

/// A command that runs the calling test alone, with `launcher` ahead of the test's command line.
pub fn this_test(launcher: &[&str]) -> Command {
    let program = std::env::current_exe().unwrap();
    let mut words = launcher.iter().map(OsStr::new).chain([program.as_os_str()]);
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .arg(std::thread::current().name().unwrap())
        .args(["--exact", "--nocapture", "--include-ignored"]);
    clear_settings(&mut command);
    command
}

/// Runs a command from [`this_test`], which must pass, and returns its stderr.
#[track_caller]
pub fn assert_passes(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{}: {stderr}", output.status);
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
    stderr
}

/// Runs the calling test again in a child process, and returns its stderr. There it returns `None`.
pub fn rerun(variables: &[(&str, &str)]) -> Option<String> {
    rerun_under(&[], variables)
}

/// As [`rerun`], with `launcher` ahead of the child's own command line.
pub fn rerun_under(launcher: &[&str], variables: &[(&str, &str)]) -> Option<String> {
    if std::env::var_os(CHILD).is_some() {
        return None;
    }
    let mut command = this_test(launcher);
    command.env(CHILD, "1").envs(variables.iter().copied());
    Some(assert_passes(&mut command))
}

/// Runs `test` in a child process.
pub fn isolated(test: impl FnOnce()) {
    isolated_with(&[], test);
}

pub fn isolated_with(variables: &[(&str, &str)], test: impl FnOnce()) {
    match rerun(variables) {
        Some(stderr) => eprint!("{stderr}"),
        None => test(),
    }
}
