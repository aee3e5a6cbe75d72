//! The scope that a program holds while it encodes.

use std::fmt;
use std::ops::{Deref, DerefMut};

use wgpu::{Buffer, BufferAddress, BufferUsages, CommandEncoder, ComputePass, RenderPass};

use super::open::{Label, Open};
use super::recording::Recording;
use super::watch::Recorder;
use crate::Value;
use crate::gpu::{Direction, Dispatches};
use crate::record::keys::gpu as keys;

pub(super) enum Held<'a, R> {
    Borrowed(&'a mut R),
    Owned(R),
}

impl<R> Held<'_, R> {
    #[inline]
    pub fn get(&mut self) -> &mut R {
        match self {
            Self::Borrowed(recorder) => recorder,
            Self::Owned(recorder) => recorder,
        }
    }
}

/// A timed stretch of an encoder or a pass, which it dereferences to. It ends when it is dropped.
#[must_use = "a scope ends when it is dropped"]
pub struct Scope<'a, R: Recorder> {
    /// `None` if nothing in this scope is recorded.
    recording: Option<&'a Recording>,
    open: Open,
    recorder: Held<'a, R>,
}

/// What the methods that [`Scope`] and [`Encoder`](super::Encoder) share work on.
pub(super) struct Parts<'a, R> {
    pub recording: Option<&'a Recording>,
    pub open: &'a mut Open,
    pub recorder: &'a mut R,
}

impl<'a, R: Recorder> Scope<'a, R> {
    #[inline]
    pub(super) fn new(recording: Option<&'a Recording>, open: Open, recorder: Held<'a, R>) -> Self {
        Self {
            recording,
            open,
            recorder,
        }
    }

    #[inline]
    fn parts(&mut self) -> Parts<'_, R> {
        Parts {
            recording: self.recording,
            open: &mut self.open,
            recorder: self.recorder.get(),
        }
    }
}

impl<'a, R: Recorder> Parts<'a, R> {
    #[inline]
    pub fn scope(self, label: impl Label) -> Scope<'a, R> {
        let child = |at| self.open.child(at, label, self.recorder);
        let open = self.recording.map_or(Open::Off, child);
        Scope::new(self.recording, open, Held::Borrowed(self.recorder))
    }

    pub fn set_attribute<'v>(self, key: &str, value: impl FnOnce() -> Value<'v>) {
        if let Some(work) = self.open.work() {
            work.attributes
                .get_or_insert_default()
                .set(key, value().borrowed());
        }
    }

    pub fn set_workgroup_size(self, [x, y, z]: [u32; 3]) {
        self.set_attribute(keys::WORKGROUP_SIZE, || format!("{x}x{y}x{z}").into());
    }

    pub fn set_transfer(self, direction: Direction, bytes: u64) {
        if let Some(work) = self.open.work() {
            work.set_transfer(direction, bytes);
        }
    }
}

impl<'a> Parts<'a, CommandEncoder> {
    #[inline]
    pub fn compute_pass(self, label: impl Label) -> Scope<'a, ComputePass<'a>> {
        let (open, label) = self.open.pass(self.recording, label, self.recorder);
        let descriptor = open.compute_pass_descriptor(&label);
        // A pass is large. One call, straight into its place, spares it several copies.
        Scope {
            recording: self.recording,
            recorder: Held::Owned(self.recorder.begin_compute_pass(&descriptor)),
            open,
        }
    }

    pub fn render_pass(
        self,
        label: impl Label,
        descriptor: wgpu::RenderPassDescriptor<'_>,
    ) -> Scope<'a, RenderPass<'a>> {
        // Timestamps that the program asked for stay its own, and the pass goes untimed.
        let recording = self
            .recording
            .filter(|_| descriptor.timestamp_writes.is_none());
        let (mut open, label) = self.open.pass(recording, label, self.recorder);
        if let Some(recording) = self.recording {
            recording.first_render_pass.note();
        }
        if let Some(work) = open.work() {
            work.is_render_pass = true;
        }
        let ours = (open.query()).and_then(|query| query.render_pass_timestamp_writes());
        let pass = self
            .recorder
            .begin_render_pass(&wgpu::RenderPassDescriptor {
                label: descriptor.label.or(open.label(&label)),
                timestamp_writes: ours.or(descriptor.timestamp_writes),
                ..descriptor
            });
        Scope::new(recording, open, Held::Owned(pass))
    }
}

pub(super) fn copy_direction(source: &Buffer, destination: &Buffer) -> Direction {
    let from_host = source.usage().contains(BufferUsages::MAP_WRITE);
    Direction::of_copy(
        from_host,
        destination.usage().contains(BufferUsages::MAP_READ),
    )
}

/// The methods of every scope, for a type with `parts()`.
macro_rules! scope_methods {
    ($recorder:ty) => {
        /// Opens a scope inside this one.
        ///
        /// Its span is a child of this one's, unless another `tracing` span has become current
        /// since this one was opened. Then it is a child of that span.
        #[inline]
        pub fn scope(&mut self, label: impl Label) -> Scope<'_, $recorder> {
            self.parts().scope(label)
        }

        /// Puts an attribute on this scope's span. It cannot replace one that tenzr sets.
        pub fn set_attribute<'v>(&mut self, key: &str, value: impl Into<crate::Value<'v>>) {
            self.parts().set_attribute(key, || value.into());
        }

        /// Sets `gpu.workgroup_size`, which wgpu cannot read from a pipeline.
        pub fn set_workgroup_size(&mut self, size: [u32; 3]) {
            self.parts().set_workgroup_size(size);
        }

        /// Sets `gpu.elements`: how many items the scope works on.
        pub fn set_elements(&mut self, elements: u64) {
            self.set_attribute(crate::record::keys::gpu::ELEMENTS, elements);
        }

        /// Makes this scope a `gpu_transfer:` span, as for a copy to or from a texture.
        pub fn set_transfer(&mut self, direction: crate::gpu::Direction, bytes: u64) {
            self.parts().set_transfer(direction, bytes);
        }
    };
}

/// The methods of every scope on a command encoder.
macro_rules! encoder_methods {
    () => {
        /// Begins a compute pass as a scope inside this one.
        #[inline]
        pub fn scoped_compute_pass(
            &mut self,
            label: impl Label,
        ) -> Scope<'_, wgpu::ComputePass<'_>> {
            self.parts().compute_pass(label)
        }

        /// Begins a render pass as a scope inside this one. If `descriptor` has `timestamp_writes`,
        /// they are kept and the pass is not traced.
        pub fn scoped_render_pass(
            &mut self,
            label: impl Label,
            descriptor: wgpu::RenderPassDescriptor<'_>,
        ) -> Scope<'_, wgpu::RenderPass<'_>> {
            self.parts().render_pass(label, descriptor)
        }

        /// `copy_buffer_to_buffer` as a `gpu_transfer:` span, timed on the device. A copy into a
        /// `MAP_READ` buffer is `gpu_to_cpu`, and one out of a `MAP_WRITE` buffer is `cpu_to_gpu`.
        pub fn scoped_copy(
            &mut self,
            label: impl Label,
            source: &wgpu::Buffer,
            source_offset: wgpu::BufferAddress,
            destination: &wgpu::Buffer,
            destination_offset: wgpu::BufferAddress,
            bytes: wgpu::BufferAddress,
        ) {
            let mut copy = self.scope(label);
            copy.set_transfer(super::scope::copy_direction(source, destination), bytes);
            copy.copy_buffer_to_buffer(
                source,
                source_offset,
                destination,
                destination_offset,
                bytes,
            );
        }
    };
}
pub(super) use {encoder_methods, scope_methods};

impl<R: Recorder> Scope<'_, R> {
    scope_methods!(R);

    /// This scope's query, if it is timed: the parent for one from
    /// [`Profiler::begin_query`](super::Profiler::begin_query).
    pub fn query(&self) -> Option<&wgpu_profiler::GpuProfilerQuery> {
        self.open.query()
    }
}

impl Scope<'_, CommandEncoder> {
    encoder_methods!();
}

impl Scope<'_, ComputePass<'_>> {
    /// As wgpu's, and counted in `gpu.dispatch_count` and `gpu.workgroup_count`.
    #[inline]
    pub fn dispatch_workgroups(&mut self, x: u32, y: u32, z: u32) {
        self.open.count(Dispatches::one(Some([x, y, z])));
        self.recorder.get().dispatch_workgroups(x, y, z);
    }

    /// As wgpu's, and counted in `gpu.dispatch_count`. `gpu.workgroup_count` is then not known.
    pub fn dispatch_workgroups_indirect(&mut self, buffer: &Buffer, offset: BufferAddress) {
        self.open.count(Dispatches::one(None));
        self.recorder
            .get()
            .dispatch_workgroups_indirect(buffer, offset);
    }
}

impl<R: Recorder> Drop for Scope<'_, R> {
    #[inline]
    fn drop(&mut self) {
        if let Some(recording) = self.recording {
            self.open.close(recording, self.recorder.get());
        }
    }
}

impl<R: Recorder> Deref for Scope<'_, R> {
    type Target = R;

    #[inline]
    fn deref(&self) -> &R {
        match &self.recorder {
            Held::Borrowed(recorder) => recorder,
            Held::Owned(recorder) => recorder,
        }
    }
}

impl<R: Recorder> DerefMut for Scope<'_, R> {
    #[inline]
    fn deref_mut(&mut self) -> &mut R {
        self.recorder.get()
    }
}

impl<R: Recorder> fmt::Debug for Scope<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timed = matches!(self.open, Open::On(_));
        f.debug_struct("Scope")
            .field("timed", &timed)
            .finish_non_exhaustive()
    }
}
