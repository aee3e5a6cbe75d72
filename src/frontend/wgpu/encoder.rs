//! A command encoder that is also a root scope.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::open::{Label, Open};
use super::recording::{Purpose, Recording};
use super::scope::{Parts, Scope, encoder_methods, scope_methods};
use super::{GpuTracer, waits};
use crate::sys::clock::now_ns;

/// A [`wgpu::CommandEncoder`], which it dereferences to, and the root scope of all that is encoded
/// on it. Give it to [`GpuTracer::submit`], or [`finish`](Self::finish) it and submit it yourself.
///
/// If it is dropped instead, its scopes are counted as lost.
#[must_use = "nothing runs until the encoder is submitted"]
pub struct Encoder {
    encoder: wgpu::CommandEncoder,
    open: Open,
    traced: Option<(Box<Recording>, GpuTracer)>,
}

impl GpuTracer {
    /// Creates a command encoder, which is also a scope. Its span is a child of the current
    /// `tracing` span. In an unsampled trace, neither it nor any scope in it issues a query.
    pub fn encoder(&self, label: impl Label) -> Encoder {
        let descriptor = wgpu::CommandEncoderDescriptor {
            label: Some(label.as_ref()),
        };
        let encoder = self
            .collector()
            .link
            .device
            .create_command_encoder(&descriptor);
        self.wrap_encoder(label, encoder)
    }

    /// As [`encoder`](Self::encoder), for one that was made elsewhere on the same device. The scope
    /// covers what is encoded from now on.
    pub fn wrap_encoder(&self, label: impl Label, encoder: wgpu::CommandEncoder) -> Encoder {
        Encoder::new(self, label, encoder)
    }

    /// Finishes the encoders and submits them in order, as `queue.submit` does. It does not wait
    /// for them, and it does not poll.
    pub fn submit(&self, encoders: impl IntoIterator<Item = Encoder>) -> wgpu::SubmissionIndex {
        let mut traced = Vec::new();
        let close = |encoder: Encoder| {
            let (commands, recording) = encoder.close();
            traced.extend(recording);
            commands
        };
        let commands: Vec<_> = encoders.into_iter().map(close).collect();
        let submitted_ns = now_ns();
        for (recording, _) in &mut traced {
            recording.stamp_unsubmitted(submitted_ns, true);
        }
        let index = self.queue().submit(commands);
        if traced.is_empty() {
            self.collector().submit_late();
        }
        for (mut recording, tracer) in traced {
            recording.current.submission = waits::number(&index);
            tracer.collector().hand_in_submitted(recording);
        }
        index
    }
}

impl Encoder {
    fn new(tracer: &GpuTracer, label: impl Label, mut encoder: wgpu::CommandEncoder) -> Self {
        let begin = || {
            let (handle, context) = tracer.origin()?;
            let recording = tracer.collector().begin(Purpose::Encoder)?;
            recording.current.handle.get_or_init(|| handle);
            let root = Open::root(&recording, context, label, &mut encoder);
            Some((root, Some((recording, tracer.clone()))))
        };
        let (open, traced) = begin().unwrap_or_default();
        Self {
            encoder,
            open,
            traced,
        }
    }

    #[inline]
    fn parts(&mut self) -> Parts<'_, wgpu::CommandEncoder> {
        Parts {
            recording: self.traced.as_ref().map(|(recording, _)| &**recording),
            open: &mut self.open,
            recorder: &mut self.encoder,
        }
    }

    scope_methods!(wgpu::CommandEncoder);
    encoder_methods!();

    /// Ends the root scope, for an engine that calls `queue.submit` itself. There is nothing more
    /// to call: the tracer sees the command buffer being submitted, or dropped.
    pub fn finish(self) -> wgpu::CommandBuffer {
        let (commands, traced) = self.close();
        if let Some((mut recording, tracer)) = traced {
            recording.stamp_unsubmitted(now_ns(), false);
            tracer.collector().hand_in_on_submit(recording, &commands);
        }
        commands
    }

    fn close(self) -> (wgpu::CommandBuffer, Option<(Box<Recording>, GpuTracer)>) {
        let Self {
            mut encoder,
            mut open,
            traced,
        } = self;
        let Some((mut recording, tracer)) = traced.filter(|(it, _)| it.scopes() != 0) else {
            return (encoder.finish(), None);
        };
        open.close(&recording, &mut encoder);
        recording.close_with(&mut encoder);
        tracer.collector().resolve_late_on(&mut encoder);
        (encoder.finish(), Some((recording, tracer)))
    }
}

impl Deref for Encoder {
    type Target = wgpu::CommandEncoder;

    fn deref(&self) -> &Self::Target {
        &self.encoder
    }
}

impl DerefMut for Encoder {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.encoder
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timed = self.traced.is_some();
        f.debug_struct("Encoder")
            .field("timed", &timed)
            .finish_non_exhaustive()
    }
}
