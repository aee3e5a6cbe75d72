//! One summary for the files of several ranks, which are read in parallel and let go one by one.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use foldhash::{HashMap, HashSet};

use super::lineage::Lineage;
use super::ranks::{self, Member};
use super::units::natural_order;
use super::{ProfileSummary, html};
use crate::format::TraceReader;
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
    /// file's rank is the one that it declares, or the number in its name, or its position.
    ///
    /// # Errors
    /// As [`open`](Self::open). [`ErrorKind::InvalidInput`] if there is no file, or two files declare one rank.
    pub fn summarize_ranks(&self, paths: &[impl AsRef<Path>]) -> Result<ProfileSummary> {
        let (summary, _) = self.for_job(paths)?.summarize_files(paths)?;
        Ok(summary)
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
        let reader = self.for_job(paths)?;
        let (summary, shown) = reader.summarize_files(paths)?;
        html::export(
            &Lineage::new(&reader.open(shown)?),
            &summary,
            page.as_ref(),
            title,
        )?;
        Ok(summary)
    }

    /// This reader, with its window counted from the first event of any rank. That takes one more reading
    /// of each. Ranks whose times are further apart than they last have unrelated clocks, and keep their own.
    fn for_job(&self, paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut reader = self.clone();
        let Some(mut window) = reader.window.take() else {
            return Ok(reader);
        };
        let whole = reader.clone().attributes(false);
        let mut times_ns = Vec::new();
        for path in paths {
            for trace in traces_at(path.as_ref())?
                .iter()
                .filter_map(|file| whole.open(file).ok())
            {
                let own_ns = Some(trace.window_ns()).filter(|_| !trace.events.is_empty());
                times_ns.extend(own_ns.map(|it| trace.base_ns + it.start..trace.base_ns + it.end));
            }
        }
        let last_start_ns = times_ns.iter().map(|it| it.start).max().unwrap_or(0);
        let longest_ns = times_ns
            .iter()
            .map(|it| it.end - it.start)
            .max()
            .unwrap_or(0);
        let first_start_ns = times_ns.iter().map(|it| it.start).min();
        window.start_ns =
            first_start_ns.filter(|&ns| last_start_ns.abs_diff(ns) <= longest_ns as u64);
        reader.window = Some(window);
        Ok(reader)
    }

    /// Also returns the file that most of the figures are about.
    fn summarize_files(&self, paths: &[impl AsRef<Path>]) -> Result<(ProfileSummary, PathBuf)> {
        let mut files = Vec::new();
        for path in paths {
            files.extend(traces_at(path.as_ref())?);
        }
        let read = self.clone().attributes(false).summarize_each(&files);
        let (mut files, mut summaries, mut warnings) = usable(files, read, paths)?;
        if let ([file], [summary]) = (&files[..], &mut summaries[..]) {
            summary.warnings.append(&mut warnings);
            return Ok((summaries.remove(0), file.clone()));
        }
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
        let numbers = rank_numbers(&files, &summaries)?;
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

    fn summarize_each(&self, files: &[PathBuf]) -> Vec<Result<ProfileSummary>> {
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

/// The files that could be read, their summaries, and a warning for each other. A folder may hold
/// other things than traces, so only a file that was `named` has to be one.
fn usable(
    files: Vec<PathBuf>,
    read: Vec<Result<ProfileSummary>>,
    named: &[impl AsRef<Path>],
) -> Result<(Vec<PathBuf>, Vec<ProfileSummary>, Vec<String>)> {
    let (mut kept, mut summaries, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for (file, summary) in files.into_iter().zip(read) {
        match summary {
            Ok(summary) => {
                kept.push(file);
                summaries.push(summary);
            }
            Err(error) if named.iter().any(|path| path.as_ref() == file) => return Err(error),
            Err(error) => errors.push(error),
        }
    }
    if kept.is_empty() {
        let none = || Error::new(ErrorKind::InvalidInput, "no trace file was given");
        return Err(errors.into_iter().next().unwrap_or_else(none));
    }
    let warnings = errors.iter().map(|error| format!("left out: {error}"));
    Ok((kept, summaries, warnings.collect()))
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
fn rank_numbers(files: &[PathBuf], summaries: &[ProfileSummary]) -> Result<Vec<u64>> {
    let mut declaring = HashMap::default();
    for (file, summary) in files.iter().zip(summaries) {
        if let Some(rank) = summary.rank
            && let Some(other) = declaring.insert(rank, file)
        {
            let (first, second) = (other.display(), file.display());
            let message =
                format!("{first} and {second} are both rank {rank}: give one file for each rank");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
    }
    let declared: Option<Vec<u64>> = summaries.iter().map(|summary| summary.rank).collect();
    let named: Option<Vec<u64>> = files.iter().map(|file| number_in_name(file)).collect();
    let are_distinct =
        |numbers: &Vec<u64>| HashSet::<&u64>::from_iter(numbers).len() == numbers.len();
    let found = [declared, named].into_iter().flatten().find(are_distinct);
    Ok(found.unwrap_or_else(|| (0..files.len() as u64).collect()))
}

/// The number after the word "rank", or else the last that is too short for a time or a process id.
fn number_in_name(file: &Path) -> Option<u64> {
    let numbers = |text: &str| -> Vec<u64> {
        let runs = text.split(|c: char| !c.is_ascii_digit());
        runs.filter(|run| run.len() <= 4)
            .filter_map(|run| run.parse().ok())
            .collect()
    };
    let name = without_packing(file).to_ascii_lowercase();
    let after_word = name
        .rsplit_once("rank")
        .and_then(|(_, rest)| numbers(rest).first().copied());
    after_word.or_else(|| numbers(&name).pop())
}
