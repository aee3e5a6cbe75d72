//! What an engine tells the user: its losses, and why it measured nothing.

use std::sync::atomic::Ordering::Relaxed;

use super::{Engine, Siblings};
use crate::gpu::Loss;
use crate::pipeline::Handle;
use crate::sys::sync::lock;
use crate::sys::text::counted;

impl Engine {
    pub(super) fn report_lost(&self, scopes: u64, why: Loss) {
        let message = || format!("{} lost because {why}", counted(scopes, "GPU scope"));
        if scopes != 0 && self.say_once(why, message) {
            lock(&self.pipelines).reported_lost += scopes;
        }
    }

    /// Gives the total of lost scopes, if there are more than have been reported. For the end of
    /// the front end's life.
    pub fn report_total(&self) {
        let lost = lock(&self.state).selector.counts.lost;
        let mut pipelines = lock(&self.pipelines);
        if std::mem::replace(&mut pipelines.reported_lost, lost) < lost
            && let Some(handle) = pipelines.latest.clone()
        {
            drop(pipelines);
            handle.say(format!(
                "{} lost in all on {}",
                counted(lost, "GPU scope"),
                self.device.name
            ));
        }
    }

    /// Ends the front end's life. If it measured nothing, and neither has any other beside this
    /// layer, it says why. It is silent where the program asked for nothing to be measured.
    pub fn retire(&self, advice_when_unused: Option<&str>) {
        self.leave_metrics();
        self.device.end_life();
        let counts = lock(&self.state).selector.counts.clone();
        let pipelines = lock(&self.pipelines);
        let (handle, has_spoken) = (pipelines.latest.clone(), !pipelines.topics.is_empty());
        drop(pipelines);
        let is_wanted = |handle: &Handle| {
            self.capture() && !handle.is_suspended() && handle.settings().sampler.ratio > 0.0
        };
        let Some(handle) = handle.filter(is_wanted) else {
            return;
        };
        let why = if counts.measured != 0 || has_spoken {
            None
        } else if counts.untimed != 0 {
            Some("the device cannot time the scopes that were opened; put them around passes")
        } else if self.met_unsampled.load(Relaxed) {
            Some("all of it was in traces that were not sampled; see OTEL_TRACES_SAMPLER")
        } else {
            advice_when_unused
        };
        let siblings = handle.extension::<Siblings>();
        if let Some(why) = why.filter(|_| !siblings.accounted_for.swap(true, Relaxed)) {
            let device = &self.device.name;
            handle.say(format!("no GPU work was measured on {device}: {why}"));
        }
    }

    /// True if it was said now. With no pipeline there is no one to tell yet.
    pub fn say_once(&self, topic: &'static str, message: impl FnOnce() -> String) -> bool {
        if self.fork_count.is_inherited() {
            return false;
        }
        let mut pipelines = lock(&self.pipelines);
        if pipelines.topics.contains(&topic) {
            return false;
        }
        let Some(handle) = pipelines.latest.clone() else {
            return false;
        };
        pipelines.topics.push(topic);
        drop(pipelines);
        handle.say(message());
        true
    }
}
