//! Pairs the kernels and copies of the two sides: by name, by shape, and across a change of name.

use std::collections::BTreeMap;

use super::change::Change;
use super::overall::{Sides, Unit};
use super::spread::{Estimate, Series, block_means, estimate, jitter_pct};
use crate::analysis::samples::Runs;
use crate::analysis::units::{counted, percent, short, size, sum, us};
use crate::analysis::{KernelSummary, ProfileSummary, WorkKind};
use crate::format::split_number;
use crate::record::short_name;

/// A kernel is split by shape if more than this share of its runs has moved to other shapes.
const MOVED_SHARE: f64 = 0.02;
/// The shapes of one kernel that get a row each.
const MAX_SHAPES: usize = 8;

pub(super) struct Row {
    pub change: Change,
    pub kind: WorkKind,
    /// Whether both sides measure the same work in it, so that it can be a regression.
    pub can_regress: bool,
    pub jitter_pct: Option<f64>,
}

/// A kernel in one run.
#[derive(Clone, Copy)]
struct Entry<'s> {
    run: &'s ProfileSummary,
    work: &'s KernelSummary,
}

impl<'s> Entry<'s> {
    /// Its single runs, if the trace has them all.
    fn runs(self) -> Option<&'s Runs> {
        let runs = self.run.samples.of(&self.work.name, self.work.kind.name());
        runs.filter(|_| self.run.has_whole_timeline || !self.work.is_summed)
    }
}

/// A kernel on both sides.
#[derive(Default)]
struct Pair<'s> {
    name: String,
    sides: [Vec<Entry<'s>>; 2],
}

pub(super) fn rows(sides: Sides, unit: Unit) -> Vec<Row> {
    let mut pairs = by_name(sides);
    let mut rows = take_renumbered(&mut pairs, sides, unit);
    for pair in join_renamed(pairs) {
        match pair.shapes_to_split() {
            Some(shapes) => rows.extend(pair.rows_by_shape(&shapes, unit)),
            None => rows.push(pair.row(unit)),
        }
    }
    rows
}

fn by_name(sides: Sides<'_>) -> Vec<Pair<'_>> {
    // A profile has a kernel's whole name, and a backend its short one.
    let mut pairs = BTreeMap::<_, Pair>::new();
    for (side, runs) in sides.into_iter().enumerate() {
        for (run, work) in runs
            .iter()
            .flat_map(|run| run.work().map(move |it| (run, it)))
        {
            let pair = pairs
                .entry((short_name(&work.name), work.kind))
                .or_default();
            if pair.name.is_empty() {
                pair.name.clone_from(&work.name);
            }
            pair.sides[side].push(Entry { run, work });
        }
    }
    let is_measured = |pair: &Pair| pair.entries().all(|entry| !entry.work.is_estimated);
    pairs.into_values().filter(is_measured).collect()
}

/// Compilers number their kernels, as in `fusion_7`. Once the numbers have changed, equal names may be
/// different kernels, so each such family gets one row.
fn take_renumbered(pairs: &mut Vec<Pair>, sides: Sides, unit: Unit) -> Vec<Row> {
    let family = |pair: &Pair| {
        let (stem, number) = split_number(&pair.name);
        let is_numbered = number.is_some() && pair.kind() == WorkKind::Kernel;
        is_numbered.then(|| stem.to_owned())
    };
    // For each family, whether it has a kernel that went, one that came, and one on both sides.
    let mut families = BTreeMap::<String, [bool; 3]>::new();
    for pair in pairs.iter() {
        if let Some(family) = family(pair) {
            let only_side = pair.sides.iter().rposition(Vec::is_empty).map(|it| 1 - it);
            families.entry(family).or_default()[only_side.unwrap_or(2)] = true;
        }
    }
    families.retain(|_, has| *has == [true; 3]);
    let units = sides.map(|runs| runs.iter().map(|run| unit.count(run)).sum::<usize>() as f64);
    let row = |name: String| {
        let is_member = |pair: &mut Pair| family(pair).as_ref() == Some(&name);
        let members = Vec::from_iter(pairs.extract_if(.., is_member));
        let totals = [0, 1].map(|side| {
            let entries = || members.iter().flat_map(|pair| &pair.sides[side]);
            let count = entries()
                .map(|it| it.work.count)
                .fold(0, u64::saturating_add);
            (sum(entries().map(|it| it.work.total_us)), count)
        });
        let expected_us = totals[0].0 * units[1] / units[0];
        let estimate = Estimate::exact(percent(totals[1].0 - expected_us, expected_us));
        let name = format!("{} (renumbered)", short(&name));
        Row {
            change: Change::of_totals(&name, totals).with(Some(estimate)),
            kind: WorkKind::Kernel,
            can_regress: members.iter().all(Pair::can_regress),
            jitter_pct: None,
        }
    };
    families.into_keys().map(row).collect()
}

/// Makes one pair of a kernel that went and one that came, if only a number or a hash tells them apart.
fn join_renamed(pairs: Vec<Pair>) -> Vec<Pair> {
    let is_on_both = |pair: &Pair| pair.sides.iter().all(|side| !side.is_empty());
    let (mut joined, alone): (Vec<_>, Vec<_>) = pairs.into_iter().partition(is_on_both);
    let mut by_stem = BTreeMap::<_, [Vec<Pair>; 2]>::new();
    for pair in alone {
        let side = usize::from(pair.sides[0].is_empty());
        by_stem.entry((stem(&pair.name), pair.kind())).or_default()[side].push(pair);
    }
    for [mut gone, mut new] in by_stem.into_values() {
        if let ([gone], [new]) = (&mut gone[..], &mut new[..]) {
            joined.push(Pair {
                name: format!("{} → {}", short(&gone.name), short(&new.name)),
                sides: [gone.sides[0].split_off(0), new.sides[1].split_off(0)],
            });
        } else {
            joined.extend(gone.into_iter().chain(new));
        }
    }
    joined
}

/// The words of a name that are neither a number nor likely to be a hash.
fn stem(name: &str) -> Vec<String> {
    let name = short_name(name);
    let is_hash = |word: &&str| {
        let is_hex = word.chars().all(|c| c.is_ascii_hexdigit());
        word.contains(|c: char| c.is_ascii_digit()) && (is_hex || word.len() >= 8)
    };
    let mut words = name.split(|c: char| !c.is_alphanumeric());
    let first = words.next().into_iter();
    first
        .chain(words.filter(|it| !is_hash(it)))
        .map(String::from)
        .collect()
}

impl<'s> Pair<'s> {
    fn entries(&self) -> impl Iterator<Item = &Entry<'s>> {
        self.sides.iter().flatten()
    }

    fn kind(&self) -> WorkKind {
        self.entries()
            .next()
            .map_or(WorkKind::Kernel, |it| it.work.kind)
    }

    fn can_regress(&self) -> bool {
        // Which kernels the row `(other)` stands for can differ between the runs.
        (self.entries()).all(|it| it.work.is_named() && !it.run.overruns.contains(&it.work.name))
    }

    fn row(&self, unit: Unit) -> Row {
        let totals = self.sides.each_ref().map(|entries| {
            let counts = entries.iter().map(|it| it.work.count);
            let total_us = sum(entries.iter().map(|it| it.work.total_us));
            (total_us, counts.fold(0, u64::saturating_add))
        });
        let has_single_runs = self.entries().all(|entry| entry.runs().is_some());
        let [base, new] = if has_single_runs {
            self.series(unit, |_| true)
        } else {
            (self.sides.each_ref())
                .map(|entries| entries.iter().map(|it| vec![it.work.mean_us]).collect())
        };
        Row {
            change: Change::of_totals(&self.name, totals).with(estimate(&base, &new)),
            kind: self.kind(),
            can_regress: self.can_regress(),
            jitter_pct: jitter_pct(&base, &new).filter(|_| has_single_runs),
        }
    }

    fn durations_us(entry: &Entry, has_shape: impl Fn(u32) -> bool) -> Series {
        let runs = entry.runs().into_iter();
        let runs = runs.flat_map(|runs| runs.durations_ns.iter().zip(&runs.shapes));
        let chosen = runs.filter(|(_, shape)| has_shape(**shape));
        chosen.map(|(&duration_ns, _)| us(duration_ns)).collect()
    }

    /// One series for each run. Where every step runs the kernel equally often, it has each step's
    /// mean, so that no block is cut in the middle of a step.
    fn series(&self, unit: Unit, has_shape: impl Fn(u32) -> bool + Copy) -> [Vec<Series>; 2] {
        let steps = |entry: &Entry| {
            if unit == Unit::Step {
                unit.count(entry.run)
            } else {
                1
            }
        };
        let durations_us = |entry: &Entry| Self::durations_us(entry, has_shape);
        let is_regular = |entry: &Entry| {
            let count = durations_us(entry).len();
            count > 0 && count % steps(entry) == 0
        };
        let by_step = unit == Unit::Step && self.entries().all(is_regular);
        let series = |entry: &Entry| {
            if by_step {
                block_means(&durations_us(entry), steps(entry)).collect()
            } else {
                durations_us(entry)
            }
        };
        (self.sides.each_ref()).map(|entries| entries.iter().map(series).collect())
    }

    /// The shapes that both sides have, the longest first, if their mix differs. If most of the time
    /// is in shapes that only one side has, the kernel was retuned, and it is compared whole.
    fn shapes_to_split(&self) -> Option<Vec<u32>> {
        // For each shape, its time and its count on each side.
        let mut shapes = BTreeMap::<u32, [(f64, f64); 2]>::new();
        for (side, entries) in self.sides.iter().enumerate() {
            for entry in entries {
                let runs = entry.runs().filter(|_| !entry.work.is_summed)?;
                for (&duration_ns, &shape) in runs.durations_ns.iter().zip(&runs.shapes) {
                    let (time_us, count) = &mut shapes.entry(shape).or_default()[side];
                    *time_us += us(duration_ns);
                    *count += 1.0;
                }
            }
        }
        let counts = [0, 1].map(|side| sum(shapes.values().map(|it| it[side].1)));
        let moved = shapes
            .values()
            .map(|[base, new]| base.1 / counts[0] - new.1 / counts[1]);
        let moved_share = sum(moved.map(f64::abs)) / 2.0;
        let is_common = |sides: &[(f64, f64); 2]| sides.iter().all(|(_, count)| *count > 0.0);
        let common_share = |side: usize| {
            let common = shapes.values().filter(|it| is_common(it));
            sum(common.map(|it| it[side].0)) / sum(shapes.values().map(|it| it[side].0))
        };
        let differs = moved_share > MOVED_SHARE && common_share(0).max(common_share(1)) >= 0.5;
        let mut common = Vec::from_iter(shapes.iter().filter(|it| *it.0 != 0 && is_common(it.1)));
        common.sort_by(|a, b| b.1[1].0.total_cmp(&a.1[1].0));
        let largest = common.into_iter().take(MAX_SHAPES).map(|(shape, _)| *shape);
        Some(Vec::from_iter(largest)).filter(|it| differs && !it.is_empty())
    }

    fn rows_by_shape(&self, shapes: &[u32], unit: Unit) -> Vec<Row> {
        let change = |label: &str, has_shape: &dyn Fn(u32) -> bool| {
            let totals = self.sides.each_ref().map(|entries| {
                let all = entries
                    .iter()
                    .flat_map(|it| Self::durations_us(it, has_shape));
                all.fold((0.0, 0), |(total_us, count), it| (total_us + it, count + 1))
            });
            Change::of_totals(&format!("{} [{label}]", short(&self.name)), totals)
        };
        let row = |change, can_regress| Row {
            change,
            kind: self.kind(),
            can_regress,
            jitter_pct: None,
        };
        let mut rows = Vec::new();
        for &shape in shapes {
            let label = match self.kind() {
                WorkKind::Kernel => counted(shape.into(), "workgroup"),
                _ => size(shape.into()),
            };
            let [base, new] = self.series(unit, |it| it == shape);
            let change = change(&label, &|it| it == shape).with(estimate(&base, &new));
            rows.push(row(change, self.can_regress()));
        }
        let others = change("other shapes", &|shape| !shapes.contains(&shape));
        if others.base_count + others.new_count > 0 {
            rows.push(row(others.with(None), false));
        }
        rows
    }
}
