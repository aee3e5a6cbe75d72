//! The `tenzr` command: traces a Vulkan or CUDA program, and reports on, compares, converts and sends trace files.

mod capture;
mod diff;
mod files;
mod hardware;
mod input;
mod run;
#[cfg(target_os = "linux")]
mod runs;
mod send;
mod top;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

type Result<T = ExitCode> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Finds out why GPU work is slow.
///
/// Reads tenzr's traces, Chrome traces, PyTorch and JAX profiles, XPlane protobuf and OTLP JSON,
/// gzipped or not. The file name `-` stands for standard input.
#[derive(Parser)]
#[command(name = "tenzr", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const FAILURE: u8 = 2;
const EXIT_CODES: &str = "Exit codes: 0 for success, 1 if diff finds a regression, 2 for bad input or any other failure.";

#[derive(Subcommand)]
enum Command {
    /// Run a Vulkan or CUDA program, and time its kernels, render passes and copies
    Run(run::Args),
    /// Watch a program that is under `tenzr run`: its devices, kernels and slowest requests
    Top(top::Args),
    /// Write the last or the next seconds of a `tenzr run` to a trace file or a page
    Capture(capture::Args),
    /// Show where the time went, and what to do about it
    Report(files::Report),
    /// Compare runs with a baseline, overall and kernel by kernel
    #[command(after_help = EXIT_CODES)]
    Diff(diff::Diff),
    /// Write a trace as Chrome trace JSON, which Perfetto opens
    Convert(files::Convert),
    /// Send a trace to Jaeger, Tempo or any other OTLP backend
    Send(send::Args),
    Hardware(hardware::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => args.run(),
        Command::Top(args) => args.run(),
        Command::Capture(args) => args.run(),
        Command::Report(args) => args.run(),
        Command::Diff(args) => args.run(),
        Command::Convert(args) => args.run(),
        Command::Send(args) => args.run(),
        Command::Hardware(args) => hardware::run(&args).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        input::say(&error.to_string());
        ExitCode::from(FAILURE)
    })
}
