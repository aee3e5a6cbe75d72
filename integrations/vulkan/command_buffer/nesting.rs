//! What encloses work in a command buffer: render passes, secondary buffers and labels.

use std::sync::Arc;

use super::{CommandBuffer, Owner};
use crate::abi::Answer;
use crate::barriers::Order;
use crate::lavapipe::Rendered;
use crate::objects::RenderPass;
use crate::recording::{Contents, Item, Recording};
use crate::timer::Timer;
use crate::wire::Kind;

impl CommandBuffer {
    /// The pass gets its name at its end.
    pub unsafe fn begin_pass(&mut self, timer: &Timer, parent: Answer, pass: RenderPass) {
        timer.note_render_pass();
        if !pass.is_resumed {
            self.rendered = self.rendered.max(Rendered::OneView);
            let owner = self.owner_under(timer, parent);
            // SAFETY: as the caller has promised.
            unsafe { self.add_work(timer, owner, Kind::RenderPass, |_| RenderPass::unnamed()) };
        } else if self.owner.is_none() {
            // No command may come between the parts of a pass, which began in an earlier buffer.
            self.owner = Some(Owner::OtherBuffer);
        }
        self.rendered = if pass.is_multiview {
            Rendered::SeveralViews
        } else {
            Rendered::OneView
        };
        self.bound.begin_pass();
        self.open_pass = Some(pass);
    }

    pub fn end_pass(&mut self) {
        let Some(pass) = self.open_pass.take() else {
            return;
        };
        self.barriers.add_boundary();
        self.recording.contents.ends_suspended = Some(pass.is_suspended);
        if !pass.is_resumed
            && let Some(index) = self.step_end
            && let Some(Item::Work { work, .. }) = self.recording.items.get_mut(index)
        {
            work.name = pass.name(&self.bound.drawn);
        }
    }

    /// For all the buffers of one `vkCmdExecuteCommands`, since no timestamp can come between them.
    pub unsafe fn execute(
        &mut self,
        timer: &Timer,
        secondaries: Vec<Arc<Recording>>,
        rendered: Rendered,
    ) {
        let mut contents = Contents::default();
        for secondary in &secondaries {
            contents.add_secondary(&secondary.contents);
        }
        let owner = if contents.has_listed_work || contents.ends_suspended.is_some() {
            Some(Owner::OtherBuffer)
        } else if contents.has_unsampled_work {
            Some(Owner::Unsampled)
        } else {
            contents.has_left_out_work.then_some(Owner::LeftOut)
        };
        // A timestamp before a render pass is forced, and one after a multiview pass is left out.
        self.rendered = self.rendered.max(rendered.min(Rendered::OneView));
        if let Some(owner) = owner {
            // SAFETY: as the caller has promised.
            unsafe { self.change_owner(timer, owner, Order::After) };
            self.barriers.add_boundary();
        }
        self.rendered = self.rendered.max(rendered);
        self.recording.contents.add_secondary(&contents);
        let items = secondaries.into_iter().map(Item::Secondary);
        self.recording.items.extend(items);
    }

    pub fn begin_label(&mut self, name: Arc<str>) {
        self.is_in_compute_pass = false;
        self.recording.items.push(Item::BeginLabel(name));
    }

    pub fn end_label(&mut self) {
        self.is_in_compute_pass = false;
        let items = &mut self.recording.items;
        // A label with no listed work in it, as in a trace that is not sampled, need not be sent.
        if let Some(Item::BeginLabel(_)) = items.last() {
            items.pop();
        } else {
            items.push(Item::EndLabel);
        }
    }

    /// The command leaves out the work between a start and its end, so that needs timestamps around it.
    pub fn add_own_timestamp(&mut self, is_start: bool) {
        self.has_own_timestamp = true;
        self.recording.items.push(Item::OwnTimestamp { is_start });
    }
}
