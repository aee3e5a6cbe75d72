//! The scopes of one encoder: which are timed, under which span, and inside which others.

use std::cell::OnceCell;
use std::sync::Arc;

use super::batch::Batch;
use super::queries::{Pair, Query, Site};
use super::timer::Collector;
use super::wgpu::custom::DispatchQuerySet;
use crate::frontend::engine::Chooser;
use crate::frontend::labels::Role;
use crate::frontend::naming::{LabelStack, Name, StableHash};
use crate::frontend::tree::Position;
use crate::gpu::sharing::KernelKey;
use crate::gpu::{Dispatches, ScopeKind, Work};
use crate::pipeline::Handle;
use crate::record::SpanContext;
use crate::sys::thread;

#[derive(Debug)]
struct OpenPass {
    /// `None` if the pass itself is not timed.
    scope: Option<usize>,
    /// How many debug groups are open outside it, and inside it.
    outer_groups: usize,
    inner_groups: usize,
    is_labelled: bool,
    /// It has no pair of its own, so all its time is that of the work inside it.
    is_in_chain: bool,
    /// The name of its pipeline, while all its dispatches have had the same one.
    only_pipeline: Option<Name>,
    dispatches: Dispatches,
}

#[derive(Debug)]
pub(super) struct Recording {
    pub collector: Arc<Collector>,
    encoder_label: Option<Arc<str>>,
    /// `None` until something is timed.
    batch: Option<Batch>,
    groups: LabelStack,
    pass: Option<OpenPass>,
    /// The trace, or the decision against one, for work that is recorded in no span.
    own_trace: OnceCell<Option<SpanContext>>,
    /// The last work was not sampled, and the engine knows that there has been such work.
    was_unsampled: bool,
    /// Nothing is timed while this is above zero: the program is timing it by hand.
    muted: u32,
}

impl Recording {
    pub fn new(collector: Arc<Collector>, encoder_label: Option<&str>) -> Self {
        Self {
            collector,
            encoder_label: encoder_label.map(Arc::from),
            batch: None,
            groups: LabelStack::default(),
            pass: None,
            own_trace: OnceCell::new(),
            was_unsampled: false,
            muted: 0,
        }
    }

    pub fn mute(&mut self) {
        self.muted = self.muted.saturating_add(1);
    }

    pub fn unmute(&mut self) {
        self.muted = self.muted.saturating_sub(1);
    }

    /// A `GpuTracer` opens a scope with an even query, and closes it with the odd one after that.
    pub fn saw_timestamp(&mut self, set: &DispatchQuerySet, query: u32) {
        if !self.collector.is_tracers(set) {
            return;
        }
        if query.is_multiple_of(2) {
            self.mute();
        } else {
            self.unmute();
        }
    }

    pub fn push_group(&mut self, label: &str) {
        self.groups.begin(label.into());
        if let Some(pass) = &mut self.pass {
            pass.inner_groups += 1;
        }
    }

    pub fn pop_group(&mut self) {
        match &mut self.pass {
            Some(pass) if pass.inner_groups == 0 => return,
            Some(pass) => pass.inner_groups -= 1,
            None => {}
        }
        self.groups.end();
        if let Some(batch) = &mut self.batch {
            batch.scopes.forget_ended_labels(&self.groups);
        }
    }

    /// The timestamps to write before the next command.
    #[inline]
    pub fn take_due(&mut self) -> Vec<Query> {
        let batch = self.batch.as_mut();
        batch.map_or_else(Vec::new, |batch| std::mem::take(&mut batch.timeline.due))
    }

    /// Call it before a command of the encoder's that is not timed.
    #[inline]
    pub fn end_chain(&mut self) {
        if let Some(batch) = &mut self.batch {
            batch.timeline.end_chain();
        }
    }

    /// Adds a copy, or other work that the encoder times. Returns whether it will be timed.
    pub fn add_command(&mut self, label: &str, work: impl FnOnce(&Collector) -> Work) -> bool {
        let Some(parent) = self.parent_if_timed(ScopeKind::Transfer) else {
            self.end_chain();
            return false;
        };
        let work = work(&self.collector);
        if !self.collector.can_time(Site::Encoder) {
            self.collector.explain_untimed(Site::Encoder);
            self.add_scope(&parent, label, work, Role::Other);
            return false;
        }
        let bytes = work.transfer.and_then(|(_, bytes)| bytes);
        let key = bytes.map(|bytes| key_of(label, bytes));
        self.leave_pass();
        let is_timed = self.add_timed(&parent, label, key, work, Role::Other);
        if !is_timed {
            self.note_untimed(parent);
        }
        is_timed
    }

    /// Returns the queries for the pass's own timestamps.
    pub fn begin_render_pass(&mut self, label: &str, work: Work) -> Option<Pair> {
        self.end_chain();
        let parent = self.parent_if_timed(ScopeKind::Kernel)?;
        let (scope, pair) = self.add_pass(parent, Site::PassBoundary, label, work, Role::Other)?;
        self.batch
            .as_mut()?
            .timeline
            .time_pass(scope, pair.as_ref()?);
        pair
    }

    /// The index of the scope that was added last.
    pub fn last_scope(&self) -> Option<usize> {
        self.batch.as_ref()?.scopes.entries.len().checked_sub(1)
    }

    /// For an unlabelled pass that has ended. It may have outlived the recording.
    pub fn name_render_pass(&mut self, scope: usize, name: &Name) {
        if let Some(batch) =
            (self.batch.as_mut()).filter(|batch| scope < batch.scopes.entries.len())
        {
            let role = Role::of_work(name, true, self.encoder_label.as_ref());
            batch.scopes.rename(scope, &name.text, role);
        }
    }

    /// Returns the queries for the pass's own timestamps, if it is to have any. `site` is the encoder
    /// for a pass that has the program's.
    pub fn begin_compute_pass(&mut self, site: Site, label: Option<&str>) -> Option<Pair> {
        let name = label.unwrap_or("compute pass");
        let role = label.map_or(Role::Other, |_| Role::Pass);
        let mut pass = OpenPass {
            scope: None,
            outer_groups: self.groups.named().count(),
            inner_groups: 0,
            is_labelled: label.is_some(),
            is_in_chain: false,
            only_pipeline: None,
            dispatches: Dispatches::default(),
        };
        let mut own_pair = None;
        match (self.parent_if_timed(ScopeKind::Kernel), &mut self.batch) {
            (Some(parent), Some(batch)) => {
                pass.is_in_chain = batch.timeline.begin_compute_pass();
                if pass.is_in_chain {
                    batch.timeline.leave_pass();
                    pass.scope = self.add_scope(&parent, name, Work::default(), role);
                } else {
                    batch.timeline.end_chain();
                    let added = self.add_pass(parent, site, name, Work::default(), role);
                    if let (Some((scope, Some(pair))), Some(batch)) = (&added, &mut self.batch) {
                        batch
                            .timeline
                            .time_compute_pass(*scope, pair, site == Site::Encoder);
                    }
                    (pass.scope, own_pair) = added.unzip();
                }
            }
            _ => self.end_chain(),
        }
        self.pass = Some(pass);
        own_pair?.filter(|_| site == Site::PassBoundary)
    }

    pub fn dispatch(&mut self, pipeline: Option<&Name>, dispatches: Dispatches) {
        let Some(pass) = &mut self.pass else { return };
        if pass.dispatches.count == 0 {
            pass.only_pipeline = pass.scope.and(pipeline).cloned();
        } else if pass.only_pipeline.is_some() && pass.only_pipeline.as_ref() != pipeline {
            pass.only_pipeline = None;
        }
        pass.dispatches.add(dispatches);
        if !self.collector.can_time(Site::InsidePass) {
            return;
        }
        if let Some(name) = pipeline
            && let Some(parent) = self.parent_if_timed(ScopeKind::Kernel)
        {
            let size = if dispatches.indirect {
                u64::MAX
            } else {
                dispatches.workgroups
            };
            let key = KernelKey::new(name.identity.into(), size);
            let role = Role::of_work(name, false, self.encoder_label.as_ref());
            let is_timed =
                self.add_timed(&parent, &name.text, Some(key), Work::of(dispatches), role);
            // Otherwise its pass has either timed it, or been counted in its place.
            if !is_timed && self.pass.as_ref().is_some_and(|pass| pass.is_in_chain) {
                self.note_untimed(parent);
            }
        } else if let Some(batch) = &mut self.batch {
            batch.add_untimed();
        }
    }

    pub fn end_pass(&mut self) {
        let Some(pass) = self.pass.take() else { return };
        (0..pass.inner_groups).for_each(|_| self.pop_group());
        let (Some(index), Some(batch)) = (pass.scope, &mut self.batch) else {
            return;
        };
        batch.scopes.entries[index].work.dispatches = pass.dispatches;
        let children = batch.scopes.entries.len() - (index + 1);
        if pass.dispatches.count == 0 {
            end_empty_pass(batch, index, self.collector.skips_empty_passes());
        } else if children == 0 && pass.is_in_chain {
            // None of its work was timed.
            batch.scopes.entries.pop();
        } else if let Some(pipeline) = &pass.only_pipeline {
            let scopes = &mut batch.scopes;
            // A pass that says no more than its one dispatch does is one span, not two.
            let is_just_its_dispatch = children == 1
                && pass.dispatches.count == 1
                && scopes.parent_of(index + 1).span_id == scopes.parent_of(index).span_id
                && (!pass.is_labelled || *scopes.label(index) == *pipeline.text);
            if !pass.is_labelled && (is_just_its_dispatch || children == 0) {
                let role = Role::of_work(pipeline, false, self.encoder_label.as_ref());
                scopes.rename(index, &pipeline.text, role);
            }
            if let Some(dispatch) = scopes.entries.pop_if(|_| is_just_its_dispatch) {
                scopes.entries[index].work = dispatch.work;
                batch.timeline.give_last_to(index);
            }
        }
        batch.timeline.end_compute_pass();
    }

    /// Ends the recording. A pass that the program has left open records nothing more.
    pub fn finish(&mut self) -> Option<Batch> {
        self.muted = u32::MAX;
        self.own_trace.take();
        let batch = self.batch.take();
        // With a pass still open, wgpu refuses the whole command buffer.
        batch.filter(|_| self.pass.take().is_none())
    }

    fn leave_pass(&mut self) {
        if let Some(batch) = &mut self.batch {
            batch.timeline.leave_pass();
        }
    }

    /// The scope of the open pass, and how many debug groups are outside it.
    fn timed_pass(&self) -> Option<(usize, usize)> {
        let pass = self.pass.as_ref()?;
        Some((pass.scope?, pass.outer_groups))
    }

    /// The parent of work that is recorded now, if that is to be timed. There is then a batch.
    #[inline]
    fn parent_if_timed(&mut self, kind: ScopeKind) -> Option<SpanContext> {
        if self.muted != 0 {
            return None;
        }
        let handle = self.collector.engine.handle()?;
        if handle.is_suspended() {
            return None;
        }
        let parent = match Chooser::of_this_thread() {
            Some(chooser) => chooser.parent(&handle, kind)?,
            None => self.current_parent(&handle, self.timed_pass().map(|(scope, _)| scope))?,
        };
        let batch = (self.batch).get_or_insert_with(|| Batch::new(&self.collector, handle.clone()));
        (batch.handle.id() == handle.id()).then_some(parent)
    }

    #[inline]
    fn add_scope(
        &mut self,
        parent: &SpanContext,
        label: &str,
        work: Work,
        role: Role,
    ) -> Option<usize> {
        let at = Position {
            parent,
            thread_id: thread::id(),
            labels: &self.groups,
            pass: self.timed_pass(),
        };
        Some(self.batch.as_mut()?.scopes.add(at, label, work, role))
    }

    /// Returns false if there was no query for the work, which then has no scope.
    #[inline]
    fn add_timed(
        &mut self,
        parent: &SpanContext,
        label: &str,
        key: Option<KernelKey>,
        mut work: Work,
        role: Role,
    ) -> bool {
        let Some(expected_ns) = self
            .batch
            .as_mut()
            .and_then(|batch| batch.time(parent, key))
        else {
            return false;
        };
        work.expected_ns = expected_ns;
        if let (Some(scope), Some(batch)) =
            (self.add_scope(parent, label, work, role), &mut self.batch)
        {
            batch.timeline.give_last_to(scope);
        }
        true
    }

    /// A scope for a pass, and a pair if the device can time it. `None` if there was no pair to be had.
    fn add_pass(
        &mut self,
        parent: SpanContext,
        site: Site,
        label: &str,
        work: Work,
        role: Role,
    ) -> Option<(usize, Option<Pair>)> {
        let mut pair = None;
        if self.collector.can_time(site) {
            pair = self.batch.as_mut()?.take_pair();
            if pair.is_none() {
                self.note_untimed(parent);
                return None;
            }
        } else {
            self.collector.explain_untimed(site);
        }
        Some((self.add_scope(&parent, label, work, role)?, pair))
    }

    fn note_untimed(&self, parent: SpanContext) {
        if let Some(batch) = &self.batch {
            self.collector.engine.note_untimed(&batch.handle, parent, 1);
        }
    }

    /// What work that is recorded now hangs under, if it is to be timed. `pass` is the scope around it.
    #[inline(always)]
    fn current_parent(&mut self, handle: &Handle, pass: Option<usize>) -> Option<SpanContext> {
        let is_unsampled = |parent: &SpanContext| parent.is_span() && !parent.is_sampled();
        if self.was_unsampled
            && (handle.spans().current_parent().as_ref()).is_some_and(is_unsampled)
        {
            return None;
        }
        let sampled = self.collector.engine.sampled_parent(handle);
        self.was_unsampled = sampled.is_none();
        let is_in_span = match &sampled {
            Some(context) => context.is_span(),
            None => (handle.spans().current_parent()).is_some_and(|parent| parent.is_span()),
        };
        match pass {
            _ if is_in_span => sampled,
            Some(pass) => Some(self.batch.as_ref()?.scopes.parent_of(pass).clone()),
            None => self.own_trace.get_or_init(|| sampled).clone(),
        }
    }
}

fn key_of(label: &str, size: u64) -> KernelKey {
    KernelKey::new(StableHash::of(label).finish().into(), size)
}

fn end_empty_pass(batch: &mut Batch, scope: usize, has_no_timestamps: bool) {
    if has_no_timestamps {
        // That is so on Metal, and is not a fault.
        batch.timeline.leave_untimed(scope);
    } else if batch.timeline.shares_stamps() {
        let parent = batch.scopes.parent_of(scope).clone();
        let key = key_of(batch.scopes.label(scope), 0);
        if let Some(expected_ns) = batch.time(&parent, Some(key)) {
            batch.scopes.entries[scope].work.expected_ns = expected_ns;
            batch.timeline.give_last_to(scope);
        }
    }
}
