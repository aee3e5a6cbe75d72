//! `tenzr diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use tenzr::__internal::summarize_runs;
use tenzr::analysis::{Comparison, DEFAULT_THRESHOLD_PCT, ProfileSummary};

use crate::Result;
use crate::input::{ReadOptions, Stdout, is_standard, say, say_warnings};

#[derive(clap::Args)]
pub struct Diff {
    /// The trace of the baseline. A folder holds repeated runs, or the ranks of one job
    #[arg(value_name = "BASE", required_unless_present = "base")]
    one_base: Option<PathBuf>,
    /// The trace or the folder to judge
    #[arg(value_name = "NEW", required_unless_present = "new")]
    one_new: Option<PathBuf>,
    /// Several runs of the baseline, in place of BASE
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "new", conflicts_with = "one_base")]
    base: Vec<PathBuf>,
    /// Several runs to judge, in place of NEW
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "base", conflicts_with = "one_base")]
    new: Vec<PathBuf>,
    /// How much slower the run or a kernel may be
    #[arg(long, value_name = "N", default_value_t = DEFAULT_THRESHOLD_PCT, allow_negative_numbers = true)]
    threshold_pct: f64,
    /// Print every figure as JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown, for a comment on a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    reading: ReadOptions,
}

impl Diff {
    pub fn run(&self) -> Result {
        let base = Vec::from_iter(self.one_base.iter().chain(&self.base));
        let new = Vec::from_iter(self.one_new.iter().chain(&self.new));
        if base
            .iter()
            .chain(&new)
            .filter(|path| is_standard(path))
            .count()
            > 1
        {
            return Err("only one of the traces can come from standard input".into());
        }
        let (base, new) = (self.runs(&base)?, self.runs(&new)?);
        let comparison = Comparison::of_runs(&base, &new, self.threshold_pct)?;
        Stdout::print(&if self.json {
            comparison.to_json()
        } else if self.markdown {
            comparison.to_markdown()
        } else {
            comparison.to_string()
        })?;
        Ok(ExitCode::from(u8::from(comparison.regressed)))
    }

    fn runs(&self, paths: &[&PathBuf]) -> Result<Vec<ProfileSummary>> {
        let mut runs = Vec::new();
        for path in paths {
            if path.is_dir() {
                let found = summarize_runs(&self.reading.reader(), path)?;
                for warning in found.iter().flat_map(|run| &run.warnings) {
                    say(&format!("warning: {}: {warning}", path.display()));
                }
                runs.extend(found);
            } else {
                let trace = self.reading.read(path, false)?;
                say_warnings(path, &trace);
                runs.push(trace.summary());
            }
        }
        Ok(runs)
    }
}
