//! Lists the events of a batch's command buffers in the order of their execution, gives each piece
//! of work its parent, and finds where the layer has to add timestamps between the buffers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::Answer;
use crate::lookup::HandleMap;
use crate::naming::Origin;
use crate::readback::{Lessons, Tick};
use crate::recording::{Item, Recording};
use crate::results::Results;
use crate::sys;
use crate::wire::{Event, Granularity, Policy};

/// What is the same for all the command buffers of a batch.
pub struct Submit<'a> {
    pub policy: Policy,
    /// The span that submits.
    pub parent: Answer,
    /// The thread that submits is paused.
    pub is_paused: bool,
    /// The innermost label of the queue itself.
    pub label: Option<&'a Arc<str>>,
    /// A render pass makes the queue's later timestamps false. See [`crate::lavapipe`].
    pub is_spoiled_by_rendering: bool,
}

/// What becomes of the work of a command buffer in one submit.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Treatment {
    Listed,
    /// It counts only towards the device's busy time.
    Unsampled,
    LeftOut,
}

#[derive(Default)]
pub struct Listing {
    pub events: Vec<Event>,
    /// Where each [`Event::Stamp`] has its ticks. It is empty if nothing in the batch is to be timed.
    pub ticks: Vec<Tick>,
    /// The recordings whose timestamps are used.
    pub timed: Vec<Arc<Recording>>,
    /// The positions among the batch's command buffers before which the layer adds a timestamp. One
    /// past the last buffer stands for the end.
    pub added_stamps: Vec<usize>,
    /// Those of its only buffer with work, if that times itself. Nothing is added then.
    pub own_results: Option<Arc<Results>>,
    pub buffers_with_work: usize,
    pub lessons: Lessons,
    /// A render pass has run on the queue, in this batch or an earlier one.
    pub has_rendered: bool,
    /// The queries of all the recordings in `timed`.
    queries: u32,
    /// Of the latest work, if no timestamp has followed it.
    unstamped: Option<Treatment>,
    /// For each recording that may be submitted again, how many of its runs in this batch are to come.
    runs_left: HandleMap<*const Recording, u32>,
}

impl Listing {
    /// `buffers` has each recording with its position among the batch's command buffers, which number
    /// `buffer_count`. Call it on the thread that submits.
    pub fn of(
        submit: &Submit<'_>,
        buffers: &[(usize, Arc<Recording>)],
        buffer_count: usize,
        has_rendered: bool,
    ) -> Self {
        let mut listing = Self {
            has_rendered,
            ..Self::default()
        };
        let mut is_timed = false;
        for (_, recording) in buffers {
            listing.count_runs(recording);
            if let Some(treatment) = submit.treatment(recording) {
                is_timed |= treatment != Treatment::LeftOut;
                listing.buffers_with_work += 1;
                let is_alone = listing.buffers_with_work == 1;
                let is_usable = is_timed && is_alone && !listing.is_spoiled(submit, recording);
                listing.own_results = recording.own_results.clone().filter(|_| is_usable);
            }
        }
        if is_timed && listing.own_results.is_none() {
            listing.add_stamp_at(0);
        }
        let mut is_suspended = false;
        let mut may_be_running = false;
        for (position, recording) in buffers {
            let treatment = submit.treatment(recording);
            if let (Some(earlier), Some(next)) = (listing.unstamped, treatment)
                && (earlier != next || next == Treatment::Listed)
                && submit.policy.granularity != Granularity::Submit
                && !is_suspended
            {
                listing.add_stamp_at(*position);
            }
            let contents = &recording.contents;
            if may_be_running && contents.starts_unordered && treatment == Some(Treatment::Listed) {
                listing.doubt_latest_stamp();
            }
            listing.add_recording(submit, recording, treatment);
            may_be_running = (may_be_running || treatment.is_some()) && !contents.ends_with_barrier;
            is_suspended = contents.ends_suspended.unwrap_or(is_suspended);
        }
        if is_timed && listing.unstamped.is_some() {
            listing.add_stamp_at(buffer_count);
        }
        listing
    }

    fn is_spoiled(&self, submit: &Submit<'_>, recording: &Recording) -> bool {
        submit.is_spoiled_by_rendering
            && self.has_rendered
            && recording.contents.has_spoilable_stamps
    }

    fn count_runs(&mut self, recording: &Arc<Recording>) {
        if !recording.is_one_time && recording.queries.count() != 0 {
            *self.runs_left.entry(Arc::as_ptr(recording)).or_default() += 1;
        }
        if recording.contents.has_secondaries {
            for item in &recording.items {
                if let Item::Secondary(secondary) = item {
                    self.count_runs(secondary);
                }
            }
        }
    }

    /// Where a command buffer runs twice, its queries hold the times of the last run.
    fn is_last_run(&mut self, recording: &Arc<Recording>) -> bool {
        let Some(runs_left) = self.runs_left.get_mut(&Arc::as_ptr(recording)) else {
            return true;
        };
        *runs_left = runs_left.saturating_sub(1);
        *runs_left == 0
    }

    fn add_stamp_at(&mut self, position: usize) {
        self.add_stamp(Tick::Added(self.added_stamps.len() as u32), true);
        self.added_stamps.push(position);
    }

    fn add_stamp(&mut self, tick: Tick, is_exact: bool) {
        self.lessons.add_stamp(is_exact);
        self.ticks.push(tick);
        self.events.push(Event::Stamp { is_exact });
        self.unstamped = None;
    }

    /// For when the next work may overlap the work before the timestamp that has just been listed.
    fn doubt_latest_stamp(&mut self) {
        let is_stamp = |event: &&mut Event| matches!(event, Event::Stamp { .. });
        if self.unstamped.is_none()
            && let Some(stamp) = self.events.iter_mut().rfind(is_stamp)
        {
            *stamp = Event::Stamp { is_exact: false };
            self.lessons.add_unplanned_work();
        }
    }

    fn add_unlisted_work(&mut self, treatment: Treatment) {
        self.lessons.add_unplanned_work();
        if self.unstamped.replace(treatment) != Some(treatment) {
            self.events.push(match treatment {
                Treatment::Unsampled => Event::Unsampled,
                Treatment::Listed | Treatment::LeftOut => Event::LeftOut,
            });
        }
    }

    fn add_recording(
        &mut self,
        submit: &Submit<'_>,
        recording: &Arc<Recording>,
        treatment: Option<Treatment>,
    ) {
        let is_last_run = self.is_last_run(recording);
        let has_run = recording.has_run.swap(true, Relaxed);
        let is_listed = treatment == Some(Treatment::Listed);
        let is_spoiled = self.is_spoiled(submit, recording);
        let times_itself = self.own_results.is_some() && treatment.is_some();
        self.has_rendered |= recording.contents.ends_suspended.is_some();
        let uses_stamps = is_listed && is_last_run && !is_spoiled;
        let mut next_query = self.queries;
        if uses_stamps && recording.queries.count() != 0 {
            self.timed.push(Arc::clone(recording));
            self.queries += recording.queries.count();
        }
        match treatment {
            Some(Treatment::Listed) => self.events.reserve(recording.items.len()),
            Some(unlisted) if times_itself => {
                self.add_stamp(Tick::Recorded(0), true);
                self.add_unlisted_work(unlisted);
                self.add_stamp(
                    Tick::Recorded(recording.queries.count().saturating_sub(1)),
                    true,
                );
            }
            Some(unlisted) => self.add_unlisted_work(unlisted),
            None => {}
        }
        for item in &recording.items {
            match item {
                Item::BeginLabel(name) => {
                    let name = Arc::clone(name);
                    self.events.push(Event::BeginLabel { name });
                }
                Item::EndLabel => self.events.push(Event::EndLabel),
                &Item::OwnTimestamp { is_start } => {
                    self.events.push(Event::OwnTimestamp { is_start });
                }
                Item::Secondary(secondary) => {
                    let inner = submit.treatment(secondary).filter(|_| is_listed);
                    self.add_recording(submit, secondary, inner);
                }
                _ if !is_listed => {}
                &Item::Parent { parent, thread_id } => {
                    let parent = submit.parent_of(recording, has_run, parent, thread_id);
                    self.events.push(Event::Parent { parent, thread_id });
                }
                Item::Work { work, step } => {
                    match step {
                        Some(step) => self.lessons.add_step(*step),
                        None if work.ends_step => self.lessons.add_unplanned_work(),
                        None => {}
                    }
                    let mut work = work.clone();
                    if work.name.origin == Origin::Invented && work.outer_label.is_none() {
                        work.outer_label = submit.label.cloned();
                    }
                    self.events.push(Event::Work { work });
                    self.unstamped = Some(Treatment::Listed);
                }
                Item::Unsampled => self.add_unlisted_work(Treatment::Unsampled),
                Item::LeftOut => self.add_unlisted_work(Treatment::LeftOut),
                Item::OpeningStamp => {
                    if times_itself {
                        self.add_stamp(Tick::Recorded(next_query), true);
                    }
                    next_query += 1;
                }
                &Item::Stamp { is_exact } => {
                    if uses_stamps {
                        self.add_stamp(Tick::Recorded(next_query), is_exact);
                    }
                    next_query += 1;
                }
            }
        }
    }
}

impl Submit<'_> {
    /// `None` for a command buffer with no work.
    fn treatment(&self, recording: &Recording) -> Option<Treatment> {
        let contents = &recording.contents;
        if !contents.has_listed_work {
            if contents.has_unsampled_work {
                return Some(Treatment::Unsampled);
            }
            return contents.has_left_out_work.then_some(Treatment::LeftOut);
        }
        if self.is_paused && !recording.is_one_time {
            return Some(Treatment::LeftOut);
        }
        let is_submit_sampled = if self.parent.span_id != 0 {
            self.parent.flags & 1 != 0
        } else {
            self.policy.samples_parentless_work
        };
        let has_run = recording.has_run.load(Relaxed);
        if is_submit_sampled
            || self.policy.wants_all_work
            || (contents.has_parent && self.keeps_parents(recording, has_run))
        {
            Some(Treatment::Listed)
        } else {
            Some(Treatment::Unsampled)
        }
    }

    /// A buffer for one use belongs to the span that recorded it, and any other to the span that
    /// submits it. Where that is no span, the other one serves.
    fn keeps_parents(&self, recording: &Recording, has_run: bool) -> bool {
        recording.is_one_time || (self.parent.span_id == 0 && !has_run)
    }

    fn parent_of(
        &self,
        recording: &Recording,
        has_run: bool,
        recorded_under: Answer,
        thread_id: u32,
    ) -> Answer {
        // Engines gather the uploads of all threads, and send them with whichever submit is next.
        let is_foreign_upload = !recording.contents.has_kernels && thread_id != sys::thread_id();
        let has_own_parent = recorded_under.span_id != 0 || is_foreign_upload;
        if has_own_parent && self.keeps_parents(recording, has_run) {
            recorded_under
        } else {
            self.parent
        }
    }
}
