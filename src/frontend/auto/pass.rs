//! The compute pass, which writes the timestamps that its recording asks for.

use std::sync::Arc;

use super::recording::Recording;
use super::wgpu::custom::*;
use super::wgpu::{self, wgt};
use crate::frontend::naming::{self, Name};
use crate::gpu::Dispatches;
use crate::sys::sync::QuickLock;

/// A compute pipeline, wrapped to carry its name.
#[derive(Debug)]
pub(super) struct Pipeline {
    pub real: DispatchComputePipeline,
    pub naming: naming::Pipeline,
}

impl ComputePipelineInterface for Pipeline {
    forward! { fn get_bind_group_layout(&self, index: u32) -> DispatchBindGroupLayout; }

    versioned! {
        30 => {}
        31 => { forward! { fn get_subgroup_size(&self) -> Option<u32>; } }
    }
}

#[derive(Debug)]
pub(super) struct ComputePass {
    real: DispatchComputePass,
    recording: Arc<QuickLock<Recording>>,
    pipeline: Option<Name>,
    /// The recording was muted for the length of this pass.
    is_muted: bool,
}

impl ComputePass {
    #[inline(always)]
    pub fn new(
        real: DispatchComputePass,
        recording: Arc<QuickLock<Recording>>,
        is_muted: bool,
    ) -> Self {
        Self {
            real,
            recording,
            pipeline: None,
            is_muted,
        }
    }

    /// Tells the recording of the next command, and writes the timestamps that must come before that.
    #[inline]
    fn before_command(&mut self, tell: impl FnOnce(&mut Recording, Option<&Name>)) {
        let mut recording = self.recording.lock();
        tell(&mut recording, self.pipeline.as_ref());
        let due = recording.take_due();
        drop(recording);
        for query in due {
            self.real.write_timestamp(&query.set.real, query.index);
        }
    }

    /// `size` is `None` for a dispatch that takes it from a buffer.
    fn before_dispatch(&mut self, size: Option<[u32; 3]>) {
        self.before_command(|recording, name| recording.dispatch(name, Dispatches::one(size)));
    }
}

impl Drop for ComputePass {
    fn drop(&mut self) {
        let is_muted = self.is_muted;
        self.before_command(|recording, _| {
            recording.end_pass();
            if is_muted {
                recording.unmute();
            }
        });
    }
}

impl ComputePassInterface for ComputePass {
    fn set_pipeline(&mut self, pipeline: &DispatchComputePipeline) {
        let wrapped = pipeline.as_custom::<Pipeline>();
        self.pipeline = wrapped.map(|wrapped| wrapped.naming.name().clone());
        self.real
            .set_pipeline(wrapped.map_or(pipeline, |wrapped| &wrapped.real));
    }

    fn dispatch_workgroups(&mut self, x: u32, y: u32, z: u32) {
        self.before_dispatch(Some([x, y, z]));
        self.real.dispatch_workgroups(x, y, z);
    }

    fn dispatch_workgroups_indirect(
        &mut self,
        buffer: &DispatchBuffer,
        offset: wgpu::BufferAddress,
    ) {
        self.before_dispatch(None);
        self.real.dispatch_workgroups_indirect(buffer, offset);
    }

    fn push_debug_group(&mut self, label: &str) {
        self.recording.lock().push_group(label);
        self.real.push_debug_group(label);
    }

    fn pop_debug_group(&mut self) {
        self.recording.lock().pop_group();
        self.real.pop_debug_group();
    }

    fn write_timestamp(&mut self, set: &DispatchQuerySet, query: u32) {
        self.recording.lock().saw_timestamp(set, query);
        self.real.write_timestamp(set, query);
    }

    forward! {
        fn set_bind_group(&mut self, index: u32, group: Option<&DispatchBindGroup>, offsets: &[u32]);
        fn set_immediates(&mut self, offset: u32, data: &[u8]);
        fn insert_debug_marker(&mut self, label: &str);
        fn begin_pipeline_statistics_query(&mut self, set: &DispatchQuerySet, query: u32);
        fn end_pipeline_statistics_query(&mut self);
    }

    fn transition_resources<'a>(
        &mut self,
        buffers: &mut dyn Iterator<Item = wgt::BufferTransition<&'a DispatchBuffer>>,
        textures: &mut dyn Iterator<Item = wgt::TextureTransition<&'a DispatchTextureView>>,
    ) {
        self.real.transition_resources(buffers, textures);
    }
}
