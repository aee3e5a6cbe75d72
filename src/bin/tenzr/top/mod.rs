//! `tenzr top`.

#[cfg(target_os = "linux")]
mod screen;
#[cfg(target_os = "linux")]
mod table;
#[cfg(target_os = "linux")]
mod view;

use crate::Result;

const AFTER_HELP: &str = "It covers the last minute of a `tenzr run`. The keys t, c, a, m and n sort \
    the kernels by time, count, average, maximum and name, and q quits.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "elsewhere the arguments are parsed and refused")
)]
pub struct Args {
    /// Print once and exit, as it does when it has no terminal
    #[arg(long)]
    once: bool,
    /// The process id of `tenzr run` or of its program, if there are several runs
    pid: Option<u32>,
}

impl Args {
    #[cfg(target_os = "linux")]
    pub fn run(&self) -> Result {
        screen::show(crate::runs::Run::find(self.pid)?, self.once)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn run(&self) -> Result {
        Err("`tenzr top` looks into a `tenzr run`, which needs Linux".into())
    }
}
