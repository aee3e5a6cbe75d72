//! Sorts a batch's work into the intervals between its timestamps, and gives it their ticks.
//!
//! An interval usually holds one *step*, which is some work that may overlap. That becomes one scope.
//! An interval of several short steps is a group, whose time the engine divides among them.

use std::ops::Range;
use std::sync::Arc;

use super::super::abi::Answer;
use super::super::wire::{Batch, Event, Granularity, Kind, Untimed, Work};
use super::overlap::merge_overlapping;
use crate::frontend::labels::Role;
use crate::frontend::naming::{Claims, LabelStack, Name, Origin};
use crate::frontend::tree::{self, ScopeTree};
use crate::gpu::{self, Direction, Dispatches, Edges, Scope, Timing, Window};
use crate::record::SpanContext;

/// Why some work has no time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    Batch(Untimed),
    /// It lies between the same two timestamps as the work of another span, or as paused work.
    BesideOtherWork,
    /// It lies between the same two timestamps as work that the program times itself.
    BesideOwnTimestamps,
}

/// Some work that is sampled, and has no time.
#[derive(Debug)]
pub(super) struct UntimedWork {
    pub cause: Cause,
    pub parent: SpanContext,
    pub count: u64,
}

/// One of the layer's pieces of work that has a scope.
#[derive(Debug)]
struct Piece {
    ends_step: bool,
    expected_ns: u32,
}

#[derive(Debug)]
struct Interval {
    /// The index of the tick at its end. The one before is its start.
    end_tick: usize,
    estimated: Edges,
    /// With none, it only counts as busy time.
    pieces: Range<usize>,
}

/// One batch, before its ticks have arrived.
#[derive(Debug, Default)]
pub(super) struct Intervals {
    pub tree: ScopeTree,
    pieces: Vec<Piece>,
    intervals: Vec<Interval>,
    pub untimed: Vec<UntimedWork>,
    /// The batch has work that the program times itself.
    pub has_own: bool,
}

/// A batch's scopes with their ticks.
pub(super) struct Timed {
    pub scopes: Vec<Scope>,
    /// One for each stretch in which the device ran work that is in no trace.
    pub only_busy: Vec<Scope>,
}

/// What the events so far say about the work that follows.
#[derive(Clone, Copy, Default)]
struct Position {
    parent: Answer,
    thread_id: u32,
    /// How many scopes of the program's own are open.
    own_depth: u32,
}

impl Position {
    fn advance(&mut self, event: &Event) {
        match *event {
            Event::Parent { parent, thread_id } => {
                self.parent = parent;
                self.thread_id = thread_id;
            }
            Event::OwnTimestamp { is_start: true } => self.own_depth += 1,
            Event::OwnTimestamp { is_start: false } => {
                self.own_depth = self.own_depth.saturating_sub(1);
            }
            _ => {}
        }
    }
}

/// Whose work lies between two timestamps.
#[derive(Default)]
struct Owners {
    /// That of the first kernel, or of the first copy if there is no kernel.
    parent: Option<Answer>,
    has_kernel: bool,
    has_several_parents: bool,
    kernels_have_several_parents: bool,
    has_unsampled: bool,
    has_left_out: bool,
    has_own: bool,
}

impl Owners {
    fn of(events: &[Event], mut position: Position) -> Self {
        let mut owners = Self::default();
        for event in events {
            position.advance(event);
            match event {
                Event::Work { .. } if position.own_depth != 0 => owners.has_own = true,
                Event::Work { work } => owners.add(position.parent, work),
                Event::Unsampled => owners.has_unsampled = true,
                Event::LeftOut => owners.has_left_out = true,
                _ => {}
            }
        }
        owners
    }

    fn add(&mut self, parent: Answer, work: &Work) {
        let is_kernel = !matches!(work.kind, Kind::Copy { .. });
        if self.parent.is_some_and(|known| known != parent) {
            self.has_several_parents = true;
            self.kernels_have_several_parents |= is_kernel && self.has_kernel;
        }
        if self.parent.is_none() || (is_kernel && !self.has_kernel) {
            self.parent = Some(parent);
        }
        self.has_kernel |= is_kernel;
    }

    /// Why the interval's time is not that of its listed work.
    fn obstacle(&self, granularity: Granularity) -> Option<Cause> {
        let is_mixed = self.has_several_parents || self.has_unsampled || self.has_left_out;
        if self.has_own {
            Some(Cause::BesideOwnTimestamps)
        } else if is_mixed && granularity != Granularity::Submit {
            Some(Cause::BesideOtherWork)
        } else {
            None
        }
    }

    /// A batch that is timed as a whole has a parent only if its work agrees on one.
    fn common_parent(&self) -> Answer {
        let is_disputed = if self.has_kernel {
            self.kernels_have_several_parents
        } else {
            self.has_several_parents
        };
        self.parent.filter(|_| !is_disputed).unwrap_or_default()
    }
}

impl Intervals {
    /// `context` says what work with this parent hangs under, if it is sampled.
    pub fn of(
        batch: Batch,
        labels: &mut LabelStack,
        granularity: Granularity,
        mut context: impl FnMut(Answer) -> Option<SpanContext>,
    ) -> Self {
        let mut all = Self::default();
        let whole_submit = Name::new(Arc::from("submit"), Origin::Own);
        let mut position = Position::default();
        let mut latest: Option<(Answer, Option<SpanContext>)> = None;
        let mut is_start_exact = true;
        let is_stamp = |event: &Event| matches!(event, Event::Stamp { .. });
        for (end_tick, events) in batch.events.split_inclusive(is_stamp).enumerate() {
            let owners = Owners::of(events, position);
            let obstacle = batch.obstacle.map(Cause::Batch);
            let obstacle = obstacle.or(owners.obstacle(granularity));
            all.has_own |= owners.has_own;
            let first_piece = all.pieces.len();
            let mut is_end_exact = true;
            for event in events {
                position.advance(event);
                let work = match event {
                    Event::Work { work } if position.own_depth == 0 => work,
                    Event::BeginLabel { name } if granularity != Granularity::Submit => {
                        labels.begin(Arc::clone(name));
                        continue;
                    }
                    Event::EndLabel => {
                        labels.end();
                        all.tree.forget_ended_labels(labels);
                        continue;
                    }
                    Event::Stamp { is_exact } => {
                        is_end_exact = *is_exact;
                        continue;
                    }
                    _ => continue,
                };
                let is_whole = granularity == Granularity::Submit && obstacle.is_none();
                let parent = if is_whole {
                    owners.common_parent()
                } else {
                    position.parent
                };
                if latest.as_ref().is_none_or(|(known, _)| *known != parent) {
                    latest = Some((parent, context(parent)));
                }
                let Some((_, Some(context))) = &latest else {
                    continue;
                };
                if let Some(cause) = obstacle {
                    all.add_untimed(cause, context, work.kind.count().into());
                    continue;
                }
                let name = if is_whole { &whole_submit } else { &work.name };
                let at = tree::Position {
                    parent: context,
                    thread_id: position.thread_id.into(),
                    labels,
                    pass: None,
                };
                let is_render_pass = work.kind == Kind::RenderPass;
                let role = Role::of_work(name, is_render_pass, work.outer_label.as_ref());
                let described = gpu::Work {
                    repeats: work.repeats,
                    ..describe(work.kind)
                };
                all.tree.add(at, &name.text, described, role);
                all.pieces.push(Piece {
                    ends_step: work.ends_step,
                    expected_ns: work.expected_ns,
                });
            }
            let is_busy = owners.has_unsampled || owners.parent.is_some();
            if is_busy && !owners.has_own && batch.obstacle.is_none() {
                all.intervals.push(Interval {
                    end_tick,
                    estimated: Edges {
                        start: !is_start_exact,
                        end: !is_end_exact,
                    },
                    pieces: first_piece..all.pieces.len(),
                });
            }
            is_start_exact = is_end_exact;
        }
        all
    }

    fn add_untimed(&mut self, cause: Cause, parent: &SpanContext, count: u64) {
        match self.untimed.last_mut() {
            Some(last) if last.cause == cause && last.parent == *parent => last.count += count,
            _ => self.untimed.push(UntimedWork {
                cause,
                parent: parent.clone(),
                count,
            }),
        }
    }

    /// Whether ticks will arrive that are of any use.
    pub fn needs_ticks(&self) -> bool {
        !self.intervals.is_empty()
    }

    pub fn with_ticks(self, ticks: &[u64], window: Window, claims: &Claims) -> Timed {
        let mut scopes = Vec::new();
        self.tree
            .into_scopes(&mut scopes, claims, |_, role| match role {
                Role::Group => Timing::Untimed,
                _ => Timing::Lost,
            });
        let mut only_busy = Vec::new();
        let mut overlapping = Vec::new();
        let is_work = |&index: &usize| scopes[index].timing != Timing::Untimed;
        let scope_of_piece = Vec::from_iter((0..scopes.len()).filter(is_work));
        for interval in &self.intervals {
            let timing = match ticks.get(interval.end_tick.wrapping_sub(1)..=interval.end_tick) {
                Some(&[start, end]) => Timing::Ticks { start, end, window },
                _ => Timing::Lost,
            };
            let pieces = &self.pieces[interval.pieces.clone()];
            let indices = &scope_of_piece[interval.pieces.clone()];
            let Some(&first) = indices.first() else {
                only_busy.push(Scope {
                    timing,
                    ..Scope::default()
                });
                continue;
            };
            // With several steps of unknown length, there is nothing to divide the time by.
            let is_unknown = |piece: &&Piece| piece.ends_step && piece.expected_ns == 0;
            let is_divisible = pieces.iter().filter(is_unknown).count() <= 1;
            let mut start = 0;
            for step in pieces.split_inclusive(|piece| piece.ends_step && is_divisible) {
                if step.len() > 1 {
                    overlapping.push(&indices[start..start + step.len()]);
                }
                let scope = &mut scopes[indices[start]];
                scope.timing = Timing::Shared;
                scope.work.expected_ns = step[step.len() - 1].expected_ns;
                start += step.len();
            }
            scopes[first].timing = timing;
            scopes[first].work.estimated = interval.estimated;
        }
        merge_overlapping(&mut scopes, &overlapping);
        Timed { scopes, only_busy }
    }
}

fn describe(kind: Kind) -> gpu::Work {
    match kind {
        Kind::RenderPass | Kind::Other => gpu::Work::default(),
        Kind::Dispatches { count, workgroups } => gpu::Work::of(Dispatches {
            count,
            workgroups: workgroups.unwrap_or(0),
            indirect: workgroups.is_none(),
        }),
        Kind::Copy {
            from_host,
            to_host,
            size,
        } => {
            // On some devices the host can map all memory.
            let direction = Direction::of_copy(from_host && !to_host, to_host && !from_host);
            gpu::Work::transfer(direction, size)
        }
    }
}
