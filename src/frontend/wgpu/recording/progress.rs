//! A recording's way from its last encoder to its results: close, submit, resolve, map.

use super::super::waits::Waits;
use super::super::watch::{Progress, Watch};
use super::{Purpose, Recording};
use crate::gpu::loss;

impl Recording {
    pub fn has_unclosed_scopes(&self) -> bool {
        self.scopes() != self.current.closed
    }

    /// Makes `encoder` the last of its work, and resolves there unless that has to wait.
    pub fn close_with(&mut self, encoder: &mut wgpu::CommandEncoder) {
        let mut index = self.watch(encoder);
        if self.current.purpose == Purpose::Frame {
            // The watch that was found may be that of a finished encoder with the same address.
            index = self.add_watch(Watch::new(encoder, self.unmappable.as_ref()));
        }
        self.current.closed = self.scopes();
        self.current.unresolved = self.is_metal;
        let resolves = !self.is_metal;
        if resolves {
            self.profiler.resolve_queries(encoder);
        }
        let watch = &mut self.log().watches[index];
        watch.closes = true;
        watch.resolves = resolves;
    }

    /// Makes what has been submitted so far the last of its work, to be resolved later.
    pub fn close_behind(&mut self, queue: &wgpu::Queue) {
        let index = self.add_watch(Watch::behind(queue));
        self.log().watches[index].closes = true;
        self.current.unresolved = true;
    }

    pub fn is_due_to_resolve(&mut self) -> bool {
        self.current.unresolved
            && !self.awaits_submit()
            && !(self.is_metal && self.is_on_the_device())
    }

    pub fn resolve_late(&mut self, encoder: &mut wgpu::CommandEncoder) {
        self.profiler.resolve_queries(encoder);
        let index = self.add_watch(Watch::new(encoder, self.unmappable.as_ref()));
        self.log().watches[index].resolves = true;
        self.current.unresolved = false;
    }

    fn add_watch(&mut self, watch: Watch) -> usize {
        let watches = &mut self.log().watches;
        watches.push(watch);
        watches.len() - 1
    }

    /// Notes that the closing encoder is finished, and whether tenzr is about to submit it.
    pub fn stamp_unsubmitted(&mut self, now_ns: u64, submitting: bool) {
        if let Some(watch) = self.log().watches.iter_mut().rfind(|watch| watch.closes) {
            watch.unsubmitted_ns = now_ns;
            watch.submitted_here = submitting;
        }
    }

    /// Whether the program has yet to submit an encoder that closes or resolves it.
    pub fn awaits_submit(&mut self) -> bool {
        let is_awaited = |watch: &Watch| {
            (watch.closes || watch.resolves) && watch.progress() == Progress::Recording
        };
        self.log().watches.iter().any(is_awaited)
    }

    /// Whether any of its encoders has been submitted, and not yet seen to be done.
    pub fn is_on_the_device(&mut self) -> bool {
        let is_running = |watch: &Watch| watch.progress() == Progress::Submitted;
        self.log().watches.iter().any(is_running)
    }

    /// Bounds its encoders' work by the program's waits.
    pub fn note_waits(&mut self, waits: &Waits) {
        let submission = self.current.submission;
        for watch in &mut self.log().watches {
            let index = submission.filter(|_| watch.submitted_here);
            let returned_ns = watch.returned_ns();
            watch.waited_ns = returned_ns.and_then(|ns| waits.first_for(index, ns));
        }
    }

    /// Asks for the results, but only after the resolve's submit: mapping sooner would make that
    /// fail.
    pub fn request_results(&mut self) {
        if self.current.mapping || self.current.unresolved || self.awaits_submit() {
            return;
        }
        self.current.mapping = true;
        self.current.error = self.profiler.end_frame().err();
        self.current.cause_of_loss = match self.current.error {
            Some(_) => "a query was still open at the end of their frame",
            None => loss::NO_RESULTS,
        };
    }
}
