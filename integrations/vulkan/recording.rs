//! What a command buffer holds: a list of its work, labels and timestamps, and the queries for those.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use crate::abi::Answer;
use crate::results::Results;
use crate::sharing::{MERGE_REACH, Step};
use crate::storage::Queries;
use crate::wire::{Kind, Untimed, Work};

pub enum Item {
    /// The span and the thread that recorded the work which follows.
    Parent {
        parent: Answer,
        thread_id: u32,
    },
    /// `step` is set on the last work of each step, where short kernels share timestamps.
    Work {
        work: Work,
        step: Option<Step>,
    },
    /// Work of a trace that is not sampled.
    Unsampled,
    /// Work that was recorded in a pause, or that belongs to a tenzr front end in the program.
    LeftOut,
    /// It uses the recording's next query. `is_exact` is as in [`crate::wire::Event::Stamp`].
    Stamp {
        is_exact: bool,
    },
    /// The first query of a recording that is to [time itself](Recording::own_results). It goes unused
    /// if the batch turns out to have other work too.
    OpeningStamp,
    BeginLabel(Arc<str>),
    EndLabel,
    /// A timestamp of a tenzr front end in the program.
    OwnTimestamp {
        is_start: bool,
    },
    Secondary(Arc<Recording>),
}

/// What a submit needs to know about a recording without going through its items. It covers the
/// secondary command buffers too, unless it says otherwise.
#[derive(Clone, Copy, Default)]
pub struct Contents {
    pub has_listed_work: bool,
    /// Some of the listed work was recorded under a span.
    pub has_parent: bool,
    /// Some of the listed work is neither a copy nor a fill.
    pub has_kernels: bool,
    pub has_unsampled_work: bool,
    pub has_left_out_work: bool,
    pub has_secondaries: bool,
    /// Whether its last render pass is left suspended. `None` if it has no render pass.
    pub ends_suspended: Option<bool>,
    /// Nothing at its start keeps its first work from overlapping the command buffer before it.
    pub starts_unordered: bool,
    pub ends_with_barrier: bool,
    /// It has timestamps of its own that are false after a render pass. See [`crate::lavapipe`].
    pub has_spoilable_stamps: bool,
}

impl Contents {
    pub fn add_secondary(&mut self, secondary: &Self) {
        self.has_listed_work |= secondary.has_listed_work;
        self.has_parent |= secondary.has_parent;
        self.has_kernels |= secondary.has_kernels;
        self.has_unsampled_work |= secondary.has_unsampled_work;
        self.has_left_out_work |= secondary.has_left_out_work;
        self.has_secondaries = true;
        self.ends_suspended = secondary.ends_suspended.or(self.ends_suspended);
    }
}

/// What a command buffer holds, from one `vkBeginCommandBuffer` to the next.
#[derive(Default)]
pub struct Recording {
    pub items: Vec<Item>,
    pub queries: Queries,
    /// Set if it times itself: it has a timestamp at each end, and then copies all its ticks. A batch
    /// with no other work then needs no command buffers of the layer's, which cost more than timestamps.
    pub own_results: Option<Arc<Results>>,
    pub contents: Contents,
    pub is_one_time: bool,
    /// Why no batch that it is in can be timed.
    pub obstacle: Option<Untimed>,
    pub has_run: AtomicBool,
}

impl Recording {
    /// A shared recording that says the same, if this one has at most barriers. Most of wgpu's command
    /// buffers are like that, and a submit of thousands then has less memory to visit.
    pub fn as_blank(&self) -> Option<Arc<Self>> {
        static BLANKS: LazyLock<[Arc<Recording>; 2]> = LazyLock::new(|| {
            [false, true].map(|ends_with_barrier| {
                let mut blank = Recording::default();
                blank.contents.ends_with_barrier = ends_with_barrier;
                Arc::new(blank)
            })
        });
        let is_blank = self.items.is_empty()
            && self.contents.ends_suspended.is_none()
            && self.obstacle.is_none();
        let blank = BLANKS.get(usize::from(self.contents.ends_with_barrier));
        blank.filter(|_| is_blank).cloned()
    }

    /// Folds the last item, which ends a step, into an earlier run of the same dispatch in its group.
    #[inline]
    pub fn merge_last_step(&mut self) {
        let [
            earlier @ ..,
            Item::Work {
                work: last,
                step: Some(last_step),
            },
        ] = &mut self.items[..]
        else {
            return;
        };
        for item in earlier.iter_mut().rev().take(MERGE_REACH) {
            let Item::Work { work, step } = item else {
                return;
            };
            if let Some(step) = step
                && let Some(both) = join_dispatches(work.kind, last.kind)
                && step.absorb(last_step)
            {
                work.kind = both;
                work.expected_ns = step.expected_ns;
                work.repeats += 1;
                self.items.pop();
                return;
            }
        }
    }

    /// Gives its queries back, and keeps about as much memory as it used.
    pub fn clear(&mut self) {
        let room = 2 * self.items.len().max(2);
        self.items.clear();
        self.items.shrink_to(room);
        self.queries.clear();
        self.own_results = None;
        self.contents = Contents::default();
        *self.has_run.get_mut() = false;
    }
}

/// In workgroups, or in bytes for a copy.
pub fn size_of_work(kind: Kind) -> Option<u64> {
    match kind {
        Kind::Dispatches { workgroups, .. } => workgroups,
        Kind::Copy { size, .. } => size,
        Kind::RenderPass | Kind::Other => None,
    }
}

/// Two runs of dispatches as one.
pub fn join_dispatches(first: Kind, second: Kind) -> Option<Kind> {
    let (Kind::Dispatches { count, .. }, Kind::Dispatches { count: more, .. }) = (first, second)
    else {
        return None;
    };
    let sizes = size_of_work(first).zip(size_of_work(second));
    Some(Kind::Dispatches {
        count: count.saturating_add(more),
        workgroups: sizes.map(|(first, second)| first.saturating_add(second)),
    })
}
