//! Resolves timestamps after the work that wrote them has been submitted.
//!
//! On Metal a resolve that is queued before that work is complete reads zeros, or the ticks of the
//! query set's last use. Elsewhere this makes up for a `resolve_queries` that was forgotten.

use std::sync::atomic::Ordering;

use super::super::recording::Recording;
use super::Collector;

impl Collector {
    /// Adds the resolves that are due to an encoder of the program's, which costs no submit.
    #[inline]
    pub fn resolve_late_on(&self, encoder: &mut wgpu::CommandEncoder) {
        self.each_due(|recording| recording.resolve_late(encoder));
    }

    /// Submits the resolves that are due. That runs the program's callbacks, as a poll does.
    pub fn submit_late(&self) {
        if !self.has_unresolved.load(Ordering::Relaxed) {
            return;
        }
        let Some(queue) = self.link.queue() else {
            return;
        };
        let commands = self.link.contain(|| {
            let mut encoder = None;
            self.each_due(|recording| {
                recording.current.resolves_here = true;
                recording.resolve_late(encoder.get_or_insert_with(|| self.link.encoder()));
            });
            encoder.map(wgpu::CommandEncoder::finish)
        });
        if let Some(Some(commands)) = commands {
            self.link.contain(|| queue.submit([commands]));
            self.request_late_results();
        }
    }

    /// Asks for the results of resolves that have been submitted, so that the next poll brings them.
    pub fn request_late_results(&self) {
        self.visit_pending(|recording| recording.request_results());
    }

    #[inline]
    fn each_due(&self, mut resolve: impl FnMut(&mut Recording)) {
        if !self.has_unresolved.load(Ordering::Relaxed) {
            return;
        }
        // Cleared first, so that it is not lost for work that is handed in meanwhile.
        self.has_unresolved.store(false, Ordering::SeqCst);
        let mut any_left = false;
        let visited = self.visit_pending(|recording| {
            if recording.is_due_to_resolve() {
                resolve(recording);
            }
            any_left |= recording.current.unresolved;
        });
        if any_left || !visited {
            self.has_unresolved.store(true, Ordering::SeqCst);
        }
    }
}
