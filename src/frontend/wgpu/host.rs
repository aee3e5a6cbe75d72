//! Uploads, readbacks and waits, which only the host can time.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use super::{GpuTracer, Label, waits};
use crate::frontend::blocked;
use crate::gpu::{Direction, Work, loss};
use crate::sys::clock::now_ns;
use crate::{Error, ErrorKind, Result};

impl GpuTracer {
    /// `queue.write_buffer` as a `gpu_transfer:` span.
    ///
    /// It is timed on the host, and covers the copy into staging memory. The copy from there runs
    /// ahead of the next submit, where wgpu cannot time it. If wgpu blocks the call, as it can
    /// while another thread waits for the device, that part is a `gpu_sync:` span instead.
    pub fn write_buffer(
        &self,
        label: impl Label,
        buffer: &wgpu::Buffer,
        offset: wgpu::BufferAddress,
        data: &[u8],
    ) {
        let write = || self.queue().write_buffer(buffer, offset, data);
        let engine = &self.collector().engine;
        let Some(origin) = engine.origin() else {
            return write();
        };
        let ((), watched) = blocked::watch(data.len(), write);
        let mut copy = watched.start_ns..watched.end_ns;
        // On GL, even the memory to copy into needs the context.
        let copies_first = self.collector().link.api != wgpu::Backend::Gl;
        if let Some(wait) = watched.wait(copies_first) {
            if copies_first {
                copy.end = wait.start;
            } else {
                copy.start = wait.end;
            }
            engine.export_host(origin.clone(), label.as_ref(), Work::sync(), wait);
        }
        let work = Work::transfer(Direction::CpuToGpu, data.len() as u64);
        engine.export_host(origin, label, work, copy);
    }

    /// Blocks until a submission is done, as a `gpu_sync:` span.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Device`] if wgpu rejected the submission, or the driver reports a lost device.
    pub fn wait(&self, label: impl Label, submission: wgpu::SubmissionIndex) -> Result<()> {
        self.on_host(label, Work::sync(), || self.block_on(Some(submission)))
    }

    /// Maps a `MAP_READ` buffer, returns its bytes and unmaps it.
    ///
    /// The copy out of the mapping is a `gpu_transfer:` span, timed on the host. If the device is
    /// still using the buffer, this blocks first, as a `gpu_sync:` span.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] without `MAP_READ` or with a size that is no multiple of four,
    /// and [`ErrorKind::Device`] if the buffer is mapped already or the device is lost. A
    /// destroyed buffer also raises wgpu's validation error, as it does in `map_async`.
    /// [`ErrorKind::InvalidState`] in a browser, where nothing can block.
    pub fn read_buffer(&self, label: impl Label, buffer: &wgpu::Buffer) -> Result<Vec<u8>> {
        let name = label.as_ref();
        let failure = |kind, cause: &dyn std::fmt::Display| {
            Error::new(kind, format!("cannot read back {name:?}: {cause}"))
        };
        if cfg!(browser) {
            let cause = "a browser cannot block, so await `map_async` instead";
            return Err(failure(ErrorKind::InvalidState, &cause));
        }
        if !buffer.usage().contains(wgpu::BufferUsages::MAP_READ) {
            let cause = format!("the buffer has {:?}, without MAP_READ", buffer.usage());
            return Err(failure(ErrorKind::InvalidInput, &cause));
        }
        if !buffer.size().is_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT) {
            let cause = format!("its size, {}, is not a multiple of 4", buffer.size());
            return Err(failure(ErrorKind::InvalidInput, &cause));
        }
        if buffer.size() == 0 {
            return Ok(Vec::new());
        }
        let (sender, mapping) = mpsc::channel();
        let answer = move |result| drop(sender.send(result));
        let ((), watched) = blocked::watch(0, || buffer.map_async(wgpu::MapMode::Read, .., answer));
        let engine = &self.collector().engine;
        if let Some(wait) = watched.wait(false)
            && let Some(origin) = engine.origin()
        {
            engine.export_host(origin, name, Work::sync(), wait);
        }
        let called_ns = now_ns();
        if self.collector().link.poll() {
            self.note_wait(None, Some(called_ns));
        }
        let mapped = match mapping.try_recv() {
            Err(TryRecvError::Empty) => self.on_host(name, Work::sync(), || {
                loop {
                    self.block_on(None)?;
                    // Another thread's poll may have taken the callback, and be about to run it.
                    match mapping.recv_timeout(Duration::from_millis(10)) {
                        Err(mpsc::RecvTimeoutError::Timeout) => {}
                        answer => break Ok(answer.ok()),
                    }
                }
            })?,
            answer => answer.ok(),
        };
        if !matches!(mapped, Some(Ok(()))) {
            let cause = "the buffer is mapped already or destroyed, or the device is lost";
            return Err(failure(ErrorKind::Device, &cause));
        }
        let work = Work::transfer(Direction::GpuToCpu, buffer.size());
        let copy = || buffer.get_mapped_range(..).map(|view| view.to_vec());
        let bytes = self.on_host(name, work, copy);
        let bytes = bytes.map_err(|error| failure(ErrorKind::Device, &error))?;
        buffer.unmap();
        Ok(bytes)
    }

    fn block_on(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let (index, called_ns) = (submission_index.as_ref().map(waits::number), now_ns());
        let wait = wgpu::PollType::Wait {
            submission_index,
            timeout: None,
        };
        let link = &self.collector().link;
        let cause = loop {
            let polled = catch_unwind(AssertUnwindSafe(|| link.device.poll(wait.clone())));
            match polled {
                Ok(Ok(status)) => {
                    let covers_all = index.is_none() || status.is_queue_empty();
                    self.note_wait(index.flatten(), covers_all.then_some(called_ns));
                    return Ok(());
                }
                // GL gives up after two seconds even with no timeout.
                Ok(Err(wgpu::PollError::Timeout)) => {}
                Ok(Err(error)) => break error.to_string(),
                // The panic is from a callback of the program's.
                Err(panic) if link.check_alive() => resume_unwind(panic),
                Err(_) => break loss::DEVICE_LOST.into(),
            }
        };
        let message = format!("cannot wait for the GPU: {cause}");
        Err(Error::new(ErrorKind::Device, message))
    }

    fn note_wait(&self, index: Option<u64>, all_before_ns: Option<u64>) {
        let collector = self.collector();
        if collector.outstanding() == 0 || collector.is_inherited() {
            return;
        }
        if let Some(index) = index {
            collector.waits.by_index.note(index);
        }
        if let Some(before_ns) = all_before_ns {
            collector.waits.by_time.note(before_ns);
        }
    }

    fn on_host<T>(&self, label: impl Label, work: Work, call: impl FnOnce() -> T) -> T {
        let engine = &self.collector().engine;
        let Some(origin) = engine.origin() else {
            return call();
        };
        let start_ns = now_ns();
        let output = call();
        engine.export_host(origin, label, work, start_ns..now_ns());
        output
    }
}
