//! `tenzr capture`.

use std::path::PathBuf;
use std::time::Duration;

use crate::Result;
use crate::input::parse_time;

const AFTER_HELP: &str = "Examples:
  tenzr capture --last 30s --output slow.html    what just happened, as a page
  tenzr capture --next 5s --output trace.json    every kernel from now on, whatever the sampler says";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP, group = clap::ArgGroup::new("time").required(true))]
#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "elsewhere the arguments are parsed and refused")
)]
pub struct Args {
    /// The time up to now, such as 5s or 2m, in the detail in which it was timed
    #[arg(long, value_name = "TIME", group = "time", value_parser = parse_length)]
    last: Option<Duration>,
    /// The time from now on, in the detail of a trace file
    #[arg(long, value_name = "TIME", group = "time", value_parser = parse_length)]
    next: Option<Duration>,
    /// The trace file to write, gzipped if it ends in .gz, or a page if it ends in .html
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// The process id of `tenzr run` or of its program, if there are several runs
    pid: Option<u32>,
}

fn parse_length(text: &str) -> std::result::Result<Duration, String> {
    match parse_time(text)? {
        Duration::ZERO => Err("give a time above zero, such as 5s".into()),
        time => Ok(time),
    }
}

impl Args {
    #[cfg(target_os = "linux")]
    pub fn run(&self) -> Result {
        use std::process::ExitCode;

        use crate::input::{Stdout, is_page, is_standard, say};

        let run = crate::runs::Run::find(self.pid)?;
        let output = &self.output;
        let name = output.display();
        if !is_standard(output) {
            crate::input::check_writable(output)?;
        }
        let recording = run.ask(|connection| match self.next {
            Some(time) => connection.next(time),
            None => connection.last(self.last.unwrap_or_default()),
        })?;
        let covered = tenzr::__internal::duration(recording.duration().as_secs_f64() * 1e6);
        if recording.is_cut() {
            say(&format!("the run remembers only its last {covered}"));
        }
        let trace = recording.into_trace(true)?;
        for warning in trace.warnings() {
            say(&format!("warning: {warning}"));
        }
        let summary = trace.summary();
        let program = &run.program;
        if summary.total_events == 0 {
            let nothing =
                format!("{program} finished no GPU work and had no request in those {covered}");
            return Err(format!("{nothing}, so {name} was not written").into());
        }
        if is_standard(output) {
            trace.write_chrome_trace(Stdout)?;
            return Ok(ExitCode::SUCCESS);
        }
        if is_page(output) {
            trace.export_html_report(output, program)?;
        } else {
            trace.export_chrome_trace(output)?;
        }
        say(&format!("wrote {covered} of {program} to {name}"));
        Ok(ExitCode::SUCCESS)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn run(&self) -> Result {
        Err("`tenzr capture` looks into a `tenzr run`, which needs Linux".into())
    }
}
