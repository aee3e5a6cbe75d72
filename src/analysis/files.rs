//! One summary for the files of several ranks, which are read in parallel and let go one by one.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::lineage::Lineage;
use super::ranks::{self, Member};
use super::units::natural_order;
use super::{ProfileSummary, html};
use crate::format::{TraceReader, split_number};
use crate::sys::sync::lock;
use crate::{Error, ErrorKind, Result};

/// More readers than this add more memory than speed.
const MAX_READERS: usize = 4;
const TRACE_ENDINGS: [&str; 4] = [".json", ".jsonl", ".xplane.pb", ".sqlite"];

impl TraceReader {
    /// Summarises the files of a job, one for each rank. A folder stands for the traces in it.
    ///
    /// The report and the JSON gain a row for each rank, the straggler, and each collective's
    /// waiting and transfer. The other figures are the straggler's, or else the first rank's. A
    /// file's rank is the one that it declares, or the last number in its name, or its position.
    ///
    /// # Errors
    /// As [`open`](Self::open). [`ErrorKind::InvalidInput`] if there is no file.
    pub fn summarize_ranks(&self, paths: &[impl AsRef<Path>]) -> Result<ProfileSummary> {
        self.summarize_files(paths).map(|(summary, _)| summary)
    }

    /// As [`summarize_ranks`](Self::summarize_ranks), and writes the report as a page, with the
    /// timeline of the rank that its other figures are about.
    ///
    /// # Errors
    /// As that, and as [`Trace::export_html_report`](crate::format::Trace::export_html_report).
    pub fn export_ranks_html(
        &self,
        paths: &[impl AsRef<Path>],
        page: impl AsRef<Path>,
        title: &str,
    ) -> Result<ProfileSummary> {
        let (summary, shown) = self.summarize_files(paths)?;
        html::export(
            &Lineage::new(&self.open(shown)?),
            &summary,
            page.as_ref(),
            title,
        )?;
        Ok(summary)
    }

    /// Also returns the file that most of the figures are about.
    fn summarize_files(&self, paths: &[impl AsRef<Path>]) -> Result<(ProfileSummary, PathBuf)> {
        let mut files = Vec::new();
        for path in paths {
            files.extend(traces_at(path.as_ref())?);
        }
        let mut summaries = self.clone().attributes(false).summarize_each(&files)?;
        if summaries.len() < 2 {
            let none = || Error::new(ErrorKind::InvalidInput, "no trace file was given");
            return summaries.pop().zip(files.pop()).ok_or_else(none);
        }
        let mut warnings = Vec::new();
        for (file, summary) in files.iter().zip(&summaries) {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            warnings.extend(
                summary
                    .warnings
                    .iter()
                    .map(|warning| format!("{name}: {warning}")),
            );
            if summary.devices.is_empty() {
                warnings.push(format!("{name}: it has no GPU work, so it has no row"));
            }
        }
        let numbers = rank_numbers(&files, &summaries);
        let member = |(&rank, file)| {
            Some(Member {
                rank,
                file,
                device: file.busiest()?,
            })
        };
        let mut members: Vec<_> = numbers.iter().zip(&summaries).filter_map(member).collect();
        members.sort_by_key(|member| member.rank);
        let mut ranks = ranks::compare(&members, &mut warnings);
        let straggler = ranks.straggler.as_ref().map(|straggler| straggler.rank);
        let shown = straggler
            .or(members.first().map(|first| first.rank))
            .unwrap_or(numbers[0]);
        ranks.shown = Some(shown);
        let position = numbers
            .iter()
            .position(|number| *number == shown)
            .unwrap_or(0);
        let summary = ProfileSummary {
            ranks,
            warnings,
            ..summaries.swap_remove(position)
        };
        Ok((summary, files.swap_remove(position)))
    }

    fn summarize_each(&self, files: &[PathBuf]) -> Result<Vec<ProfileSummary>> {
        let (queue, done) = (Mutex::new(files.iter().enumerate()), Mutex::new(Vec::new()));
        let next = || lock(&queue).next();
        let read = || {
            while let Some((position, file)) = next() {
                let summary = self.open(file).map(|trace| trace.summary());
                lock(&done).push((position, summary));
            }
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        std::thread::scope(|scope| {
            for _ in 1..cores.min(MAX_READERS).min(files.len()) {
                // Without another thread, this one reads more.
                let _ = std::thread::Builder::new().spawn_scoped(scope, read);
            }
            read();
        });
        let mut done = std::mem::take(&mut *lock(&done));
        done.sort_by_key(|(position, _)| *position);
        done.into_iter().map(|(_, summary)| summary).collect()
    }
}

fn without_packing(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".gz")
        .trim_end_matches(".zst")
        .to_owned()
}

fn traces_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = path
        .read_dir()
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error| Error::io(path.display(), &error))?;
    files.retain(|file| {
        let name = without_packing(file);
        !name.starts_with('.')
            && file.is_file()
            && TRACE_ENDINGS.iter().any(|ending| name.ends_with(ending))
    });
    files.sort_by_cached_key(|file| natural_order(&without_packing(file)));
    if files.is_empty() {
        let cause = format!(
            "no file in this folder ends in {}",
            TRACE_ENDINGS.join(", ")
        );
        return Err(Error::new(ErrorKind::InvalidInput, cause).context(path.display()));
    }
    Ok(files)
}

/// The first way of numbering the files that gives each a number of its own.
fn rank_numbers(files: &[PathBuf], summaries: &[ProfileSummary]) -> Vec<u64> {
    let in_name = |file: &PathBuf| {
        let name = without_packing(file);
        split_number(name.trim_end_matches(|c: char| !c.is_ascii_digit())).1
    };
    let declared: Option<Vec<u64>> = summaries.iter().map(|summary| summary.rank).collect();
    let named: Option<Vec<u64>> = files.iter().map(in_name).collect();
    let are_distinct =
        |numbers: &Vec<u64>| foldhash::HashSet::<&u64>::from_iter(numbers).len() == numbers.len();
    let found = [declared, named].into_iter().flatten().find(are_distinct);
    found.unwrap_or_else(|| (0..files.len() as u64).collect())
}
