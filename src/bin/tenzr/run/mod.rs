//! `tenzr run`.

#[cfg(target_os = "linux")]
mod child;
#[cfg(target_os = "linux")]
mod ending;
#[cfg(target_os = "linux")]
mod folder;
#[cfg(target_os = "linux")]
mod group;
#[cfg(target_os = "linux")]
mod proxy;
#[cfg(target_os = "linux")]
mod scratch;
#[cfg(target_os = "linux")]
mod session;

use std::ffi::OsString;
use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub use {
    folder::{CONTROL_SOCKET, PROGRAM_FILE},
    scratch::PREFIX as FOLDER_PREFIX,
};

use crate::Result;

#[cfg(target_os = "linux")]
type Route = proxy::Route;
#[cfg(not(target_os = "linux"))]
type Route = String;

const AFTER_HELP: &str = "Examples:
  tenzr run -- llama-bench -m model.gguf        prints a report when the program ends
  tenzr run -o report.html -- python train.py   writes a page with a timeline
  tenzr run --cuda -- uvicorn service:app       traces CUDA's kernels too
  OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 \\
    tenzr run --proxy 127.0.0.1:8080=127.0.0.1:8081 -- llama-server -m model.gguf --port 8081

Variables:
  OTEL_EXPORTER_OTLP_ENDPOINT  where to send spans, such as Jaeger; with none, a report is printed
  OTEL_SERVICE_NAME            the service's name [default: the program's]
  OTEL_TRACES_SAMPLER          parentbased_traceidratio, to trace only a share of the requests
  OTEL_TRACES_SAMPLER_ARG      that share, such as 0.1
  TENZR_KEEP_SLOWER_THAN_MS    send only the traces that are slow, have failed or have an outlier
  TENZR_GPU_THRESHOLD_US       shorter kernels are only summed up [default: 100]

`tenzr top` and `tenzr capture` look into a run while it goes on.

The exit code is the program's. If it could not be started, it is 127 (not found), 126 (not executable) or 2.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "elsewhere the arguments are parsed and refused")
)]
pub struct Args {
    /// Write a trace file, gzipped if it ends in .gz, or a page if it ends in .html
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Forward HTTP from the first host:port to the program's, and put its GPU work under each request
    #[arg(long, value_name = "LISTEN=UPSTREAM")]
    proxy: Option<Route>,
    /// Trace CUDA too, through the program's CUPTI. This has never run on a real card
    #[arg(long)]
    cuda: bool,
    /// Where timestamps may go: at each `barrier` of the program's, only around each `pass` or `submit`,
    /// or around each `dispatch`, which adds barriers and so serialises the work. With --cuda, `submit` times
    /// each graph as a whole, which is cheaper, but hides its kernels from the program's own profiler too
    #[arg(long, default_value = "barrier", value_parser = ["dispatch", "barrier", "pass", "submit"])]
    granularity: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Args {
    #[cfg(target_os = "linux")]
    pub fn run(&self) -> Result {
        session::run(self)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn run(&self) -> Result {
        Err("`tenzr run` needs Linux; a wgpu program can use `traced_instance` here".into())
    }
}
