//! One of the program's command buffers while it is recorded: where its timestamps go.
//!
//! Work is timed by the timestamps before and after it, so one timestamp ends some work and begins
//! the next. A timestamp is written just before the first work that follows a barrier or the edge of
//! a render pass, unless [`crate::sharing`] finds that the work on both sides is short. Another ends
//! the command buffer. The one before its first work comes from the submit ([`crate::listing`]), unless
//! the buffer [times itself](Recording::own_results).
//!
//! Where a timestamp is impossible, the work simply lies between two that are further apart.
//! That is so inside a suspended render pass, in a `SIMULTANEOUS_USE` buffer whose family has several queues,
//! and in all but the last run of a buffer in one batch. Unsampled work gets only two timestamps a submit,
//! but a buffer that may be submitted again is stamped as if it were sampled.
//!
//! Queries are only reset and written outside render passes. That keeps clear of multiview, where
//! one timestamp takes several queries, and of passes that may only execute secondary buffers.

mod nesting;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::Answer;
use crate::barriers::{Barriers, Order};
use crate::bound::Bound;
use crate::hardware::QueryReset;
use crate::lavapipe::{Lavapipe, Rendered};
use crate::naming::{Name, Origin};
use crate::objects::RenderPass;
use crate::recording::{Item, Recording, join_dispatches, size_of_work};
use crate::results::Results;
use crate::sharing::{KernelKey, Planner};
use crate::timer::{FULL_DETAIL, Timer};
use crate::vk::{self, Handle};
use crate::wire::{Granularity, Kind, Policy, Untimed, Work};
use crate::{parent, pause, sys};

#[derive(Clone, Copy)]
pub struct CommandPool {
    pub family: u32,
    pub is_protected: bool,
}

/// Whose work it is. Work with different owners never shares timestamps, if that can be helped.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    /// Work that the command is told about.
    Listed {
        parent: Answer,
        thread_id: u32,
    },
    Unsampled,
    LeftOut,
    /// It is listed in another command buffer: a secondary one, or the one that began this pass.
    OtherBuffer,
}

impl Owner {
    #[inline]
    fn is_listed(&self) -> bool {
        matches!(self, Self::Listed { .. })
    }
}

pub struct CommandBuffer {
    handle: Handle,
    pool: CommandPool,
    is_secondary: bool,
    policy: Policy,
    /// Whether the current recording may have timestamps at all.
    takes_stamps: bool,
    has_opening_stamp: bool,
    /// The render pass that is open. It says whether it will be left suspended.
    open_pass: Option<RenderPass>,
    pub rendered: Rendered,
    recording: Recording,
    /// Of the latest work, if there has been any.
    owner: Option<Owner>,
    /// The next work has to be divided from the latest, even if it has the same owner.
    has_own_timestamp: bool,
    /// The index of the latest work among the items, while more work can join its step.
    step_end: Option<usize>,
    /// What `--granularity pass` goes by: the kind of the latest work, and the labels since.
    is_in_compute_pass: bool,
    pub barriers: Barriers,
    /// `None` before the first work, and where short kernels do not share timestamps.
    planner: Option<Planner>,
    /// The planner has been given the open step.
    is_step_planned: bool,
    pub bound: Bound,
    pub debug_name: Option<Arc<str>>,
    /// Set between `vkEndCommandBuffer` and the next `vkBeginCommandBuffer`.
    pub finished: Option<Arc<Recording>>,
    /// An empty one that nothing else holds, to be the next `finished`.
    spare: Option<Arc<Recording>>,
}

/// The unsafe methods need this thread to be in the Vulkan command that they stand for, before the
/// driver has been given that command.
impl CommandBuffer {
    pub fn new(handle: Handle, pool: CommandPool, is_secondary: bool) -> Self {
        Self {
            handle,
            pool,
            is_secondary,
            policy: FULL_DETAIL,
            takes_stamps: false,
            has_opening_stamp: false,
            open_pass: None,
            rendered: Rendered::Nothing,
            recording: Recording::default(),
            owner: None,
            has_own_timestamp: false,
            step_end: None,
            is_in_compute_pass: false,
            barriers: Barriers::default(),
            planner: None,
            is_step_planned: false,
            bound: Bound::default(),
            debug_name: None,
            finished: None,
            spare: None,
        }
    }

    pub fn begin(&mut self, timer: &Timer, usage: u32) {
        // Memory that is allocated between the driver's commands, and outlives them, breaks up the
        // program's heap. So the last recording's is used again.
        if let Some(mut last) = self.finished.take()
            && let Some(unshared) = Arc::get_mut(&mut last)
        {
            std::mem::swap(&mut self.recording, unshared);
            self.spare = Some(last);
        }
        self.recording.clear();
        self.owner = None;
        self.has_opening_stamp = false;
        self.step_end = None;
        self.is_in_compute_pass = false;
        self.barriers = Barriers::default();
        self.rendered = Rendered::Nothing;
        self.bound.clear();
        let is_inside_pass = self.is_secondary && usage & vk::RENDER_PASS_CONTINUE != 0;
        self.open_pass = is_inside_pass.then(RenderPass::default);
        self.policy = timer.policy();
        self.planner = None;

        let family = timer.driver.hardware.family(self.pool.family);
        let is_one_time = usage & vk::ONE_TIME_SUBMIT != 0;
        self.recording.is_one_time = is_one_time;
        self.recording.obstacle = timer.driver.obstacle(self.pool.family);
        if self.pool.is_protected {
            self.recording.obstacle = Some(Untimed::Protected);
        }
        // Two queues could run it at once, and each would reset the other's queries.
        let is_shared = usage & vk::SIMULTANEOUS_USE != 0 && family.queues > 1;
        // The host resets queries while they are recorded, which serves for only one run.
        let can_reset_queries = family.query_reset == QueryReset::OnDevice || is_one_time;
        self.takes_stamps = self.recording.obstacle.is_none()
            && self.policy.granularity != Granularity::Submit
            && can_reset_queries
            && !is_shared;
    }

    pub unsafe fn end(&mut self, timer: &Timer) {
        self.end_step(timer);
        // The queries of secondary buffers are not among its own.
        let times_itself = self.has_opening_stamp && !self.recording.contents.has_secondaries;
        // SAFETY: as the caller has promised. With a timestamp written, no pass is open. The recording
        // keeps the results until the program begins or frees the buffer, which has run by then.
        unsafe {
            let needs_stamp = times_itself || self.owner.is_some_and(|owner| owner.is_listed());
            if needs_stamp && self.stamp(timer, true) && times_itself {
                let (driver, chunks) = (&timer.driver, self.recording.queries.chunks());
                let results = Results::record_copy(
                    driver,
                    &timer.storage,
                    self.handle,
                    self.pool.family,
                    chunks,
                );
                self.recording.own_results = results.map(Arc::new);
            }
        }
        self.recording.contents.ends_with_barrier = self.barriers.has_barrier();
        if let Some(blank) = self.recording.as_blank() {
            self.finished = Some(blank);
            return;
        }
        let mut finished = self.spare.take().unwrap_or_default();
        if let Some(empty) = Arc::get_mut(&mut finished) {
            std::mem::swap(&mut self.recording, empty);
            self.finished = Some(finished);
        }
    }

    /// The owner of work that this thread records now, under `parent`.
    #[inline]
    pub fn owner_under(&self, timer: &Timer, parent: Answer) -> Owner {
        if !timer.reporter.is_open() {
            return Owner::LeftOut;
        }
        // For a buffer that may be submitted again, these are decided at each submit.
        if self.recording.is_one_time {
            if pause::covers_this_thread() {
                return Owner::LeftOut;
            }
            // A request may have come in since the buffer was begun.
            let policy = timer.policy();
            let may_be_sampled = if parent.span_id != 0 {
                parent.flags & 1 != 0
            } else {
                policy.samples_parentless_work || parent::may_be_given()
            };
            if !may_be_sampled && !policy.wants_all_work {
                return Owner::Unsampled;
            }
        }
        Owner::Listed {
            parent,
            thread_id: sys::thread_id(),
        }
    }

    /// Notes a dispatch, a copy or the like. `name` is only asked for if the work is listed.
    #[inline]
    pub unsafe fn add_work(
        &mut self,
        timer: &Timer,
        owner: Owner,
        kind: Kind,
        name: impl FnOnce(&Bound) -> Name,
    ) {
        // Generated commands can be part of a render pass.
        if self.open_pass.is_some() {
            return;
        }
        if self.owner.is_none() {
            self.recording.contents.starts_unordered =
                kind != Kind::RenderPass && !self.barriers.has_barrier();
        }
        let order = self.barriers.add_work(kind);
        if owner.is_listed() {
            let name = name(&self.bound);
            // SAFETY: as the caller has promised.
            unsafe { self.add_listed_work(timer, owner, kind, name, order) };
        } else if self.owner != Some(owner) {
            // SAFETY: as the caller has promised.
            unsafe { self.change_owner(timer, owner, order) };
        }
    }

    unsafe fn add_listed_work(
        &mut self,
        timer: &Timer,
        owner: Owner,
        kind: Kind,
        name: Name,
        mut order: Order,
    ) {
        let is_dispatch = matches!(kind, Kind::Dispatches { .. });
        let continues_pass = std::mem::replace(&mut self.is_in_compute_pass, is_dispatch);
        let key = KernelKey::new(name.identity.into(), size_of_work(kind).unwrap_or(u64::MAX));
        // SAFETY: as the caller has promised.
        unsafe {
            if self.policy.granularity == Granularity::Dispatch && self.can_stamp(timer) {
                let all = vk::STAGE_ALL_COMMANDS;
                timer.add_barrier(self.handle, all, all);
                order = Order::After;
                self.recording.contents.starts_unordered = false;
            }
            let is_same_pass =
                self.policy.granularity == Granularity::Pass && continues_pass && is_dispatch;
            if self.owner != Some(owner) || self.has_own_timestamp {
                self.change_owner(timer, owner, order);
                self.begin_step(timer, kind, key);
            } else if order == Order::Overlapping || is_same_pass {
                if self.join_step(&name, kind, key) {
                    return;
                }
            } else {
                self.end_step(timer);
                if order != Order::After
                    && let Some(planner) = &mut self.planner
                {
                    planner.end_group();
                }
                if self.begin_step(timer, kind, key) {
                    self.stamp(timer, order == Order::After);
                }
            }
        }
        let outer_label = match name.origin {
            Origin::Invented => self.debug_name.clone(),
            Origin::Own | Origin::Borrowed => None,
        };
        let work = Work {
            name,
            outer_label,
            kind,
            ends_step: false,
            expected_ns: 0,
            repeats: 0,
        };
        self.recording.contents.has_kernels |= !matches!(kind, Kind::Copy { .. });
        self.step_end = Some(self.recording.items.len());
        self.recording.items.push(Item::Work { work, step: None });
    }

    /// Returns whether a timestamp has to come before the step.
    #[inline]
    fn begin_step(&mut self, timer: &Timer, kind: Kind, key: KernelKey) -> bool {
        self.is_step_planned = false;
        let Some(planner) = &mut self.planner else {
            return true;
        };
        // Nothing that is known before its draws says how long a render pass will take.
        if kind == Kind::RenderPass {
            planner.end_group();
            return true;
        }
        self.is_step_planned = true;
        planner.begin_step(&timer.kernel_times, key)
    }

    /// Adds work to the open step. Returns true if it is the same as the latest work, and has been
    /// counted with that.
    fn join_step(&mut self, name: &Name, kind: Kind, key: KernelKey) -> bool {
        if let Some(planner) = &mut self.planner {
            planner.add_kernel(key);
        }
        if let Some(Item::Work { work, .. }) = self.recording.items.last_mut()
            && work.name == *name
            && let Some(both) = join_dispatches(work.kind, kind)
        {
            work.kind = both;
            return true;
        }
        false
    }

    #[inline]
    fn end_step(&mut self, timer: &Timer) {
        let Some(index) = self.step_end.take() else {
            return;
        };
        let Some(Item::Work { work, step }) = self.recording.items.get_mut(index) else {
            return;
        };
        work.ends_step = true;
        if self.is_step_planned
            && let Some(planner) = &mut self.planner
        {
            let ended = planner.end_step(&timer.kernel_times);
            work.expected_ns = ended.expected_ns;
            *step = Some(ended);
            if index + 1 == self.recording.items.len() {
                self.recording.merge_last_step();
            }
        }
    }

    /// Divides the work of one owner from that of the next, even where no barrier does.
    unsafe fn change_owner(&mut self, timer: &Timer, owner: Owner, order: Order) {
        self.end_step(timer);
        if self.policy.shares_stamps {
            let new = || Planner::new(&timer.kernel_times);
            self.planner.get_or_insert_with(new).end_group();
        }
        self.has_own_timestamp = false;
        let is_first_work = self.owner.is_none();
        let needs_times = |owner: Owner| owner.is_listed() || owner == Owner::OtherBuffer;
        // SAFETY: as the caller has promised.
        unsafe {
            match self.owner.replace(owner) {
                Some(earlier) if needs_times(earlier) || needs_times(owner) => {
                    self.stamp(timer, order == Order::After);
                }
                // On Mesa's drivers a reset waits for earlier work. At the start of the buffer, that
                // keeps the work of the buffer before it out of this one's times.
                None if owner.is_listed() && self.can_stamp(timer) => {
                    let family = timer.driver.hardware.family(self.pool.family);
                    self.recording.contents.starts_unordered &=
                        family.query_reset == QueryReset::OnHost;
                    let queries = &mut self.recording.queries;
                    queries.reserve(&timer.driver, &timer.storage, self.handle, self.pool.family);
                }
                _ => {}
            }
            if is_first_work && (owner.is_listed() || owner == Owner::Unsampled) {
                self.open_if_alone(timer);
            }
        }
        let Recording {
            items, contents, ..
        } = &mut self.recording;
        match owner {
            Owner::Listed { parent, thread_id } => {
                contents.has_listed_work = true;
                contents.has_parent |= parent.span_id != 0;
                items.push(Item::Parent { parent, thread_id });
            }
            Owner::Unsampled => {
                contents.has_unsampled_work = true;
                items.push(Item::Unsampled);
            }
            Owner::LeftOut => {
                contents.has_left_out_work = true;
                items.push(Item::LeftOut);
            }
            Owner::OtherBuffer => {}
        }
    }

    /// Begins to time itself if it will probably be alone in its batch. Only one buffer tries that after
    /// each submit, so a wrong guess costs little.
    unsafe fn open_if_alone(&mut self, timer: &Timer) {
        let family = timer.driver.hardware.family(self.pool.family);
        let can_copy = self.recording.is_one_time
            && !self.is_secondary
            && family.query_reset == QueryReset::OnDevice;
        let expected = &timer.expects_lone_buffer;
        if can_copy && expected.load(Relaxed) && expected.swap(false, Relaxed) {
            // SAFETY: as the caller has promised.
            self.has_opening_stamp = unsafe { self.write_stamp(timer, Item::OpeningStamp) };
        }
    }

    fn can_stamp(&self, timer: &Timer) -> bool {
        let lavapipe = timer.driver.hardware.lavapipe;
        let could_crash = self.rendered == Rendered::SeveralViews
            && lavapipe.is_some_and(Lavapipe::keeps_views_after_pass);
        self.takes_stamps
            && self.open_pass.is_none()
            && self.recording.contents.ends_suspended != Some(true)
            && !could_crash
    }

    /// Writes a timestamp if one is possible here, and returns whether it was.
    unsafe fn stamp(&mut self, timer: &Timer, is_exact: bool) -> bool {
        // SAFETY: as the caller has promised.
        unsafe { self.write_stamp(timer, Item::Stamp { is_exact }) }
    }

    unsafe fn write_stamp(&mut self, timer: &Timer, item: Item) -> bool {
        if !self.can_stamp(timer) {
            return false;
        }
        let is_near_pass = self.is_secondary || self.rendered != Rendered::Nothing;
        let is_forced = timer.must_force_stamp(is_near_pass);
        let queries = &mut self.recording.queries;
        // SAFETY: as the caller has promised, and no render pass is open or suspended.
        let written =
            unsafe { timer.write_stamp(self.handle, self.pool.family, queries, is_forced) };
        if written.is_some() {
            self.recording.contents.has_spoilable_stamps |= !is_forced;
            self.recording.items.push(item);
        }
        written.is_some()
    }
}
