//! The scopes of one encoder: which are timed, under which span, and inside which others.

use std::sync::Arc;

use super::batch::{Batch, key_of};
use super::parents::Parents;
use super::queries::{Pair, Query, Site};
use super::timer::Collector;
use super::wgpu::custom::DispatchQuerySet;
use crate::frontend::labels::Role;
use crate::frontend::naming::{LabelStack, Name, Origin};
use crate::frontend::tree::Position;
use crate::gpu::sharing::KernelKey;
use crate::gpu::{Dispatches, ScopeKind, Work};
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
    parents: Parents,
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
            parents: Parents::default(),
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
        if let Some(batch) = &mut self.batch {
            batch.timeline.end_siblings();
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
            batch.timeline.end_siblings();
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
        let Some((at, batch, collector)) = self.position(ScopeKind::Transfer) else {
            self.end_chain();
            return false;
        };
        let work = work(collector);
        if !collector.can_time(Site::Encoder) {
            collector.explain_untimed(Site::Encoder);
            batch.scopes.add(at, label, work, Role::Other);
            return false;
        }
        let bytes = work.transfer.and_then(|(_, bytes)| bytes);
        let key = bytes.map(|bytes| key_of(label, bytes));
        batch.timeline.leave_pass();
        let is_timed = batch.add_work(at, label, key, work, Role::default);
        if !is_timed {
            batch.note_untimed(at);
        }
        is_timed
    }

    /// Returns the queries for the pass's own timestamps.
    pub fn begin_render_pass(&mut self, label: &str, work: Work) -> Option<Pair> {
        self.end_chain();
        let (at, batch, collector) = self.position(ScopeKind::Kernel)?;
        if !collector.can_time(Site::PassBoundary) {
            collector.explain_untimed(Site::PassBoundary);
            batch.scopes.add(at, label, work, Role::Other);
            return None;
        }
        let (scope, pair) = batch.add_pass(at, label, work, Role::Other)?;
        batch.timeline.time_pass(scope, &pair);
        Some(pair)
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
        if let Some((at, batch, collector)) = self.position(ScopeKind::Kernel) {
            pass.is_in_chain = batch.timeline.begin_compute_pass();
            if pass.is_in_chain {
                batch.timeline.leave_pass();
                pass.scope = Some(batch.scopes.add(at, name, Work::default(), role));
            } else if !collector.can_time(site) {
                collector.explain_untimed(site);
                pass.scope = Some(batch.scopes.add(at, name, Work::default(), role));
            } else if let Some((scope, pair)) = batch.add_pass(at, name, Work::default(), role) {
                batch
                    .timeline
                    .time_compute_pass(scope, &pair, site == Site::Encoder);
                pass.scope = Some(scope);
                own_pair = Some(pair);
            }
        }
        if pass.scope.is_none() {
            self.end_chain();
        }
        self.pass = Some(pass);
        own_pair.filter(|_| site == Site::PassBoundary)
    }

    // Left to itself, the compiler inlines this in some builds only, and a call costs 40 instructions.
    #[inline(always)]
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
        let is_in_chain = pass.is_in_chain;
        let invented = pipeline.filter(|name| name.origin == Origin::Invented);
        let encoder_label = invented.and_then(|_| self.encoder_label.clone());
        if let Some(name) = pipeline
            && let Some((at, batch, _)) = self.position(ScopeKind::Kernel)
        {
            let size = if dispatches.indirect {
                u64::MAX
            } else {
                dispatches.workgroups
            };
            let key = KernelKey::new(name.identity.into(), size);
            let role = || Role::of_work(name, false, encoder_label.as_ref());
            let is_timed = batch.add_work(at, &name.text, Some(key), Work::of(dispatches), role);
            // Otherwise its pass has either timed it, or been counted in its place.
            if !is_timed && is_in_chain {
                batch.note_untimed(at);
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
            // Metal writes no timestamp for a pass that does nothing, and that is not a fault.
            if self.collector.skips_empty_passes() {
                batch.timeline.leave_untimed(index);
            } else if batch.timeline.shares_stamps() {
                batch.time_empty_pass(index);
            }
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
        self.parents = Parents::default();
        let batch = self.batch.take();
        // With a pass still open, wgpu refuses the whole command buffer.
        batch.filter(|_| self.pass.take().is_none())
    }

    /// Where work that is recorded now goes, if it is to be timed.
    #[inline]
    fn position(&mut self, kind: ScopeKind) -> Option<(Position<'_>, &mut Batch, &Collector)> {
        if self.muted != 0 {
            return None;
        }
        let pass = self
            .pass
            .as_ref()
            .and_then(|pass| Some((pass.scope?, pass.outer_groups)));
        let of_pass = || Some(self.batch.as_ref()?.scopes.parent_of(pass?.0).clone());
        let (handle, parent) = self.parents.find(&self.collector.engine, kind, of_pass)?;
        let batch = (self.batch).get_or_insert_with(|| Batch::new(&self.collector, handle.clone()));
        let at = Position {
            parent,
            thread_id: thread::id(),
            labels: &self.groups,
            pass,
        };
        (batch.handle.id() == handle.id()).then_some((at, batch, &self.collector))
    }
}
