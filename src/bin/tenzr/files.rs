//! `tenzr report` and `tenzr convert`.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tenzr::analysis::ProfileSummary;

use crate::Result;
use crate::input::{ReadOptions, Stdout, is_standard, say, say_warnings, title_of};

#[derive(clap::Args)]
pub struct Report {
    /// The trace, or - for standard input. Several files, or a folder, are the ranks of one job
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print every figure as JSON
    #[arg(long)]
    json: bool,
    /// Write a self-contained page with a timeline
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    #[command(flatten)]
    reading: ReadOptions,
}

impl Report {
    pub fn run(&self) -> Result {
        if let Some(page) = &self.html {
            self.files
                .iter()
                .try_for_each(|file| check_distinct(file, page))?;
            if is_standard(page) {
                return Err("--html needs the name of a file".into());
            }
        }
        let prints_text = !self.json && self.html.is_none();
        // The text holds the warnings too, and a terminal need not show them twice.
        let says_warnings = !(prints_text && io::stdout().is_terminal());
        let first = &self.files[0];
        let summary = if self.files.len() == 1 && !first.is_dir() {
            let trace = self.reading.read(first, self.html.is_some())?;
            if says_warnings {
                say_warnings(first, &trace);
            }
            if let Some(page) = &self.html {
                trace.export_html_report(page, &title_of(first))?;
            }
            (self.json || prints_text).then(|| trace.summary())
        } else {
            Some(self.ranks(says_warnings)?)
        };
        match summary {
            Some(summary) if self.json => Stdout::print(&summary.to_json())?,
            Some(summary) if prints_text => Stdout::print(&summary.format_report())?,
            _ => {}
        }
        Ok(ExitCode::SUCCESS)
    }

    fn ranks(&self, says_warnings: bool) -> Result<ProfileSummary> {
        if self.files.iter().any(|file| is_standard(file)) {
            return Err("standard input cannot be one of several files".into());
        }
        let reader = self.reading.reader();
        let summary = match &self.html {
            Some(page) => reader.export_ranks_html(&self.files, page, &title_of(&self.files[0]))?,
            None => reader.summarize_ranks(&self.files)?,
        };
        for warning in summary.warnings.iter().filter(|_| says_warnings) {
            say(&format!("warning: {warning}"));
        }
        Ok(summary)
    }
}

#[derive(clap::Args)]
pub struct Convert {
    /// The trace, or - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write, gzipped if it ends in .gz, or - for standard output
    #[arg(value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    reading: ReadOptions,
}

impl Convert {
    pub fn run(&self) -> Result {
        check_distinct(&self.input, &self.output)?;
        if self.input.is_dir() {
            let folder = self.input.display();
            return Err(format!("{folder} is a folder: convert its traces one at a time").into());
        }
        let trace = self.reading.read(&self.input, true)?;
        say_warnings(&self.input, &trace);
        if is_standard(&self.output) {
            trace.write_chrome_trace(Stdout)?;
        } else {
            trace.export_chrome_trace(&self.output)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// No output holds all that its input did, so it must not take the input's place.
fn check_distinct(input: &Path, output: &Path) -> Result<()> {
    match (fs::canonicalize(input), fs::canonicalize(output)) {
        (Ok(a), Ok(b)) if a == b && a.is_file() => Err(format!(
            "{} is the input as well: choose another name for the output",
            output.display()
        )
        .into()),
        _ => Ok(()),
    }
}
