//! The compute pass, which writes timestamps around each dispatch.

use std::sync::{Arc, Mutex};

use super::device::Pipeline;
use super::recording::Recording;
use super::wgpu::custom::*;
use super::wgpu::{self, wgt};
use crate::gpu::Dispatches;
use crate::sys::sync::lock;

#[derive(Debug)]
pub(super) struct ComputePass {
    real: DispatchComputePass,
    recording: Arc<Mutex<Recording>>,
    pipeline: Option<Arc<str>>,
    /// The recording was muted for the length of this pass.
    is_muted: bool,
}

impl ComputePass {
    pub fn new(
        real: DispatchComputePass,
        recording: Arc<Mutex<Recording>>,
        is_muted: bool,
    ) -> Self {
        Self {
            real,
            recording,
            pipeline: None,
            is_muted,
        }
    }

    /// `workgroups` is `None` for a dispatch that takes its size from a buffer.
    fn time(&mut self, workgroups: Option<u64>, dispatch: impl FnOnce(&mut DispatchComputePass)) {
        let dispatches = Dispatches {
            count: 1,
            workgroups: workgroups.unwrap_or(0),
            indirect: workgroups.is_none(),
        };
        let pair = lock(&self.recording).dispatch(self.pipeline.as_ref(), dispatches);
        let Some(pair) = pair else {
            return dispatch(&mut self.real);
        };
        self.real.write_timestamp(&pair.set.real, pair.start);
        dispatch(&mut self.real);
        self.real.write_timestamp(&pair.set.real, pair.end());
    }
}

impl Drop for ComputePass {
    fn drop(&mut self) {
        let mut recording = lock(&self.recording);
        recording.end_pass();
        if self.is_muted {
            recording.unmute();
        }
    }
}

impl ComputePassInterface for ComputePass {
    fn set_pipeline(&mut self, pipeline: &DispatchComputePipeline) {
        let wrapped = pipeline.as_custom::<Pipeline>();
        self.pipeline = wrapped.map(|wrapped| Arc::clone(&wrapped.name));
        (self.real).set_pipeline(wrapped.map_or(pipeline, |wrapped| &wrapped.real));
    }

    fn dispatch_workgroups(&mut self, x: u32, y: u32, z: u32) {
        let workgroups = (u64::from(x) * u64::from(y)).saturating_mul(z.into());
        self.time(Some(workgroups), |pass| pass.dispatch_workgroups(x, y, z));
    }

    fn dispatch_workgroups_indirect(
        &mut self,
        buffer: &DispatchBuffer,
        offset: wgpu::BufferAddress,
    ) {
        self.time(None, |pass| {
            pass.dispatch_workgroups_indirect(buffer, offset)
        });
    }

    fn push_debug_group(&mut self, label: &str) {
        lock(&self.recording).push_group(label);
        self.real.push_debug_group(label);
    }

    fn pop_debug_group(&mut self) {
        lock(&self.recording).pop_group();
        self.real.pop_debug_group();
    }

    fn write_timestamp(&mut self, set: &DispatchQuerySet, query: u32) {
        lock(&self.recording).saw_timestamp(query);
        self.real.write_timestamp(set, query);
    }

    fn set_bind_group(&mut self, index: u32, group: Option<&DispatchBindGroup>, offsets: &[u32]) {
        self.real.set_bind_group(index, group, offsets);
    }

    fn set_immediates(&mut self, offset: u32, data: &[u8]) {
        self.real.set_immediates(offset, data);
    }

    fn insert_debug_marker(&mut self, label: &str) {
        self.real.insert_debug_marker(label);
    }

    fn begin_pipeline_statistics_query(&mut self, set: &DispatchQuerySet, query: u32) {
        self.real.begin_pipeline_statistics_query(set, query);
    }

    fn end_pipeline_statistics_query(&mut self) {
        self.real.end_pipeline_statistics_query();
    }

    fn transition_resources<'a>(
        &mut self,
        buffers: &mut dyn Iterator<Item = wgt::BufferTransition<&'a DispatchBuffer>>,
        textures: &mut dyn Iterator<Item = wgt::TextureTransition<&'a DispatchTextureView>>,
    ) {
        self.real.transition_resources(buffers, textures);
    }
}
