//! The scopes of one encoder: which are timed, under which span, and inside which others.

use std::cell::OnceCell;
use std::sync::Arc;

use super::batch::Batch;
use super::queries::{Pair, Site};
use super::timer::Collector;
use super::wgpu::custom::DispatchQuerySet;
use crate::frontend::engine::Chooser;
use crate::frontend::labels::Role;
use crate::frontend::naming::{LabelStack, Name};
use crate::frontend::tree::Position;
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
    /// Its timestamps are the pass's own, with nothing of the encoder's between them.
    is_timed_at_boundary: bool,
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

    /// Adds a scope for work that is about to be recorded, and gives the queries to write around it.
    pub fn open(&mut self, site: Site, label: &str, work: impl FnOnce() -> Work) -> Option<Pair> {
        let kind = match site {
            Site::Encoder => ScopeKind::Transfer,
            Site::PassBoundary | Site::InsidePass => ScopeKind::Kernel,
        };
        self.add(site, kind, label, Role::Other, work)?.1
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

    /// As [`open`](Self::open), for a compute pass.
    pub fn begin_pass(&mut self, site: Site, label: Option<&str>) -> Option<Pair> {
        let name = label.unwrap_or("compute pass");
        let role = label.map_or(Role::Other, |_| Role::Pass);
        let (scope, pair) = self
            .add(site, ScopeKind::Kernel, name, role, Work::default)
            .unzip();
        self.pass = Some(OpenPass {
            scope,
            outer_groups: self.groups.named().count(),
            inner_groups: 0,
            is_labelled: label.is_some(),
            is_timed_at_boundary: site == Site::PassBoundary,
            only_pipeline: None,
            dispatches: Dispatches::default(),
        });
        pair?
    }

    /// As [`open`](Self::open), for a dispatch in the open pass.
    pub fn dispatch(&mut self, pipeline: Option<&Name>, dispatches: Dispatches) -> Option<Pair> {
        let pass = self.pass.as_mut()?;
        if pass.dispatches.count == 0 {
            pass.only_pipeline = pass.scope.and(pipeline).cloned();
        } else if pass.only_pipeline.as_ref() != pipeline {
            pass.only_pipeline = None;
        }
        pass.dispatches.add(dispatches);
        if !self.collector.can_time(Site::InsidePass) {
            return None;
        }
        let name = pipeline?;
        let role = Role::of_work(name, false, self.encoder_label.as_ref());
        let work = || Work::of(dispatches);
        self.add(Site::InsidePass, ScopeKind::Kernel, &name.text, role, work)?
            .1
    }

    /// For a pass that ends with its one dispatch. True if that takes the times of the pass, so
    /// that its own queries must stay unwritten.
    pub fn share_pass_times(&mut self) -> bool {
        let pass = self.pass.as_ref().filter(|pass| pass.is_timed_at_boundary);
        (pass.and_then(|pass| pass.scope).zip(self.batch.as_mut()))
            .is_some_and(|(pass, batch)| batch.share_pair_of(pass))
    }

    pub fn end_pass(&mut self) {
        let Some(pass) = self.pass.take() else { return };
        (0..pass.inner_groups).for_each(|_| self.pop_group());
        let (Some(index), Some(batch)) = (pass.scope, &mut self.batch) else {
            return;
        };
        let scopes = &mut batch.scopes;
        scopes.entries[index].work.dispatches = pass.dispatches;
        let Some(pipeline) = pass.only_pipeline else {
            // Metal writes no timestamp for a pass that does nothing, and that is not a fault.
            if pass.dispatches.count == 0 && self.collector.skips_empty_passes() {
                batch.leave_untimed(index);
            }
            return;
        };
        let children = scopes.entries.len() - (index + 1);
        // A pass that says no more than its one dispatch does is one span, not two.
        let is_just_its_dispatch = children == 1
            && scopes.parent_of(index + 1).span_id == scopes.parent_of(index).span_id
            && pass.dispatches.count == 1
            && (!pass.is_labelled || *scopes.label(index) == *pipeline.text);
        if !pass.is_labelled && (is_just_its_dispatch || children == 0) {
            let role = Role::of_work(&pipeline, false, self.encoder_label.as_ref());
            scopes.rename(index, &pipeline.text, role);
        }
        if is_just_its_dispatch {
            batch.remove_last_scope();
        }
    }

    /// Ends the recording. A pass that the program has left open records nothing more.
    pub fn finish(&mut self) -> Option<Batch> {
        self.muted = u32::MAX;
        self.own_trace.take();
        let batch = self.batch.take();
        // With a pass still open, wgpu refuses the whole command buffer.
        batch.filter(|_| self.pass.take().is_none())
    }

    fn add(
        &mut self,
        site: Site,
        kind: ScopeKind,
        label: &str,
        role: Role,
        work: impl FnOnce() -> Work,
    ) -> Option<(usize, Option<Pair>)> {
        if self.muted != 0 {
            return None;
        }
        let handle = self.collector.engine.handle()?;
        if handle.is_suspended() {
            return None;
        }
        let pass = self
            .pass
            .as_ref()
            .and_then(|pass| Some((pass.scope?, pass.outer_groups)));
        let parent = match Chooser::of_this_thread() {
            Some(chooser) => chooser.parent(&handle, kind)?,
            None => self.parent(&handle, pass.map(|(scope, _)| scope))?,
        };
        let batch = (self.batch).get_or_insert_with(|| Batch::new(&self.collector, handle.clone()));
        if !batch.belongs_to(&handle) {
            return None;
        }
        let mut pair = None;
        if self.collector.can_time(site) {
            pair = batch.take_pair();
            if pair.is_none() {
                // A dispatch's pass has either timed it, or been counted in its place.
                if site != Site::InsidePass {
                    self.collector.engine.note_untimed(&handle, parent, 1);
                }
                return None;
            }
        } else {
            self.collector.explain_untimed(site);
        }

        let at = Position {
            parent: &parent,
            thread_id: thread::id(),
            labels: &self.groups,
            pass,
        };
        let scope = batch.scopes.add(at, label, work(), role);
        if pair.is_some() {
            batch.give_last_pair_to(scope);
        }
        Some((scope, pair))
    }

    /// What work that is recorded now hangs under, if it is to be timed. `pass` is the scope around it.
    #[inline(always)]
    fn parent(&mut self, handle: &Handle, pass: Option<usize>) -> Option<SpanContext> {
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
