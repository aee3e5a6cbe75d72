//! Which files of a folder are traces, and which rank each is.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::ProfileSummary;
use super::units::natural_order;
use crate::{Error, ErrorKind, Result};

const TRACE_ENDINGS: [&str; 5] = [".json", ".jsonl", ".xplane.pb", ".sqlite", ".db"];

/// Whether the files are the ranks of one job, and not runs of one program after another.
pub(super) fn are_ranks(files: &[PathBuf], summaries: &[ProfileSummary]) -> bool {
    let declared = HashSet::from_iter(summaries.iter().map(|summary| summary.rank));
    if !declared.contains(&None) {
        return declared.len() > 1;
    }
    let is_named = |file: &PathBuf| without_packing(file).to_ascii_lowercase().contains("rank");
    // A file whose own devices share collectives holds a whole job.
    let has_peer = |it: &ProfileSummary| {
        let has_collectives = it.devices.iter().any(|device| device.collective_us > 0.0);
        it.ranks.rows.is_empty() && (has_collectives || !it.host_collectives.is_empty())
    };
    files.iter().all(is_named) || summaries.iter().all(has_peer)
}

fn without_packing(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".gz")
        .trim_end_matches(".zst")
        .to_owned()
}

/// The traces in a folder, in order, or else the path itself.
pub fn traces_at(path: &Path) -> Result<Vec<PathBuf>> {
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
pub(super) fn rank_numbers(files: &[PathBuf], summaries: &[ProfileSummary]) -> Result<Vec<u64>> {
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
