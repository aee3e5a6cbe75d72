//! One summary for the files of several ranks, which are read in parallel and let go one by one.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::file_names::{are_ranks, rank_numbers, traces_at};
use super::lineage::Lineage;
use super::ranks::{self, Member};
use super::summarize::summarize;
use super::{ProfileSummary, html};
use crate::format::{TraceReader, split_number};
use crate::sys::sync::lock;
use crate::{Error, ErrorKind, Result};

/// More readers than this add more memory than speed.
const MAX_READERS: usize = 4;

/// The files that could be read, with their summaries.
struct Files {
    paths: Vec<PathBuf>,
    summaries: Vec<ProfileSummary>,
    /// What was left out.
    warnings: Vec<String>,
}

struct Job {
    summary: ProfileSummary,
    /// What reads the part of a file that was compared.
    reader: TraceReader,
    /// The file that most of the figures are about.
    shown: PathBuf,
    /// The rank that waits longest for a straggler, and its file.
    waiting: Option<(u64, PathBuf)>,
}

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
        Ok(self.job(paths)?.summary)
    }

    /// As [`summarize_ranks`](Self::summarize_ranks), and writes the report as a page, with the
    /// timeline of the rank that its other figures are about, and of one that waits for it.
    ///
    /// # Errors
    /// As that, and as [`Trace::export_html_report`](crate::format::Trace::export_html_report).
    pub fn export_ranks_html(
        &self,
        paths: &[impl AsRef<Path>],
        page: impl AsRef<Path>,
        title: &str,
    ) -> Result<ProfileSummary> {
        let job = self.job(paths)?;
        let waiting = match &job.waiting {
            Some((rank, file)) => Some((*rank, job.reader.open(file)?)),
            None => None,
        };
        let shown = job.reader.open(&job.shown)?;
        let waiting = waiting.as_ref().map(|(rank, trace)| (*rank, trace));
        html::export(
            &Lineage::new(&shown),
            &job.summary,
            waiting,
            page.as_ref(),
            title,
        )?;
        Ok(job.summary)
    }

    /// One summary for each trace in a folder, or one in all if they are a job's ranks.
    pub(crate) fn summarize_runs(&self, folder: &Path) -> Result<Vec<ProfileSummary>> {
        let mut files = self.read_all(&[folder])?;
        if are_ranks(&files.paths, &files.summaries) {
            return Ok(vec![match self.window {
                Some(_) => self.summarize_ranks(&[folder])?,
                None => self.clone().compare_ranks(files)?.summary,
            }]);
        }
        for (path, summary) in files.paths.iter().zip(&mut files.summaries) {
            summary.warnings = named_warnings(path, summary).collect();
        }
        files.summaries[0].warnings.append(&mut files.warnings);
        Ok(files.summaries)
    }

    fn job(&self, paths: &[impl AsRef<Path>]) -> Result<Job> {
        let reader = self.for_job(paths)?;
        let files = reader.read_all(paths)?;
        reader.compare_ranks(files)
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

    fn read_all(&self, paths: &[impl AsRef<Path>]) -> Result<Files> {
        let mut files = Vec::new();
        for path in paths {
            files.extend(traces_at(path.as_ref())?);
        }
        let read = self.clone().attributes(false).summarize_each(&files);
        usable(files, read, paths)
    }

    fn compare_ranks(mut self, mut files: Files) -> Result<Job> {
        if let Some(common) = common_steps(&files.summaries) {
            let mut warnings = files.warnings;
            warnings.push(format!(
                "the ranks cover different steps, so only steps {} to {} are compared",
                common.start(),
                common.end()
            ));
            self = self.steps(common);
            files = Files {
                warnings,
                ..self.read_all(&files.paths)?
            };
        }
        let Files {
            paths,
            mut summaries,
            mut warnings,
        } = files;
        if let [summary] = &mut summaries[..] {
            summary.warnings.append(&mut warnings);
            return Ok(Job {
                summary: summaries.remove(0),
                reader: self,
                shown: paths[0].clone(),
                waiting: None,
            });
        }
        let numbers = rank_numbers(&paths, &summaries)?;
        let mut members = Vec::new();
        for ((path, file), &rank) in paths.iter().zip(&summaries).zip(&numbers) {
            warnings.extend(named_warnings(path, file));
            let device = file.busiest();
            if device.is_some() || !file.host_collectives.is_empty() {
                members.push(Member { rank, file, device });
            } else {
                warnings.push(format!(
                    "{}: it has no GPU work, so it has no row",
                    file_name(path)
                ));
            }
        }
        members.sort_by_key(|member| member.rank);
        let mut ranks = ranks::compare(&members, &mut warnings);
        let straggler = ranks.straggler.as_ref().map(|straggler| straggler.rank);
        let first = members.first().map_or(numbers[0], |first| first.rank);
        let shown = straggler.unwrap_or(first);
        ranks.shown = Some(shown);
        let position = |rank: u64| numbers.iter().position(|it| *it == rank).unwrap_or(0);

        let shown_path = paths[position(shown)].clone();
        let own_row = ranks.rows.iter().find(|row| row.rank == shown);
        let summary = match own_row.filter(|row| !row.left_out_ns.is_empty()) {
            Some(row) => {
                let trace = self.clone().attributes(false).open(&shown_path)?;
                summarize(&Lineage::new(&trace), &row.left_out_ns)
            }
            None => summaries.swap_remove(position(shown)),
        };
        Ok(Job {
            waiting: ranks
                .longest_waiting()
                .map(|rank| (rank, paths[position(rank)].clone())),
            summary: ProfileSummary {
                ranks,
                warnings,
                ..summary
            },
            reader: self,
            shown: shown_path,
        })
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

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn named_warnings(path: &Path, summary: &ProfileSummary) -> impl Iterator<Item = String> {
    let name = file_name(path);
    (summary.warnings.iter()).map(move |warning| format!("{name}: {warning}"))
}

/// The numbers of the steps that all files have, if some file has others as well.
fn common_steps(summaries: &[ProfileSummary]) -> Option<RangeInclusive<u64>> {
    let mut ranges = Vec::new();
    for summary in summaries {
        let numbers = summary.steps.iter().map(|step| split_number(&step.name).1);
        let numbers: Vec<u64> = numbers.collect::<Option<_>>()?;
        ranges.push(*numbers.iter().min()?..=*numbers.iter().max()?);
    }
    let first = ranges.iter().map(|range| *range.start()).max()?;
    let common = first..=ranges.iter().map(|range| *range.end()).min()?;
    (!common.is_empty() && ranges.iter().any(|range| *range != common)).then_some(common)
}

/// A folder may hold other things than traces, so only a file that was `named` has to be one.
fn usable(
    files: Vec<PathBuf>,
    read: Vec<Result<ProfileSummary>>,
    named: &[impl AsRef<Path>],
) -> Result<Files> {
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
    Ok(Files {
        paths: kept,
        summaries,
        warnings: warnings.collect(),
    })
}
