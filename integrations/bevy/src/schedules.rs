//! Which running schedule a system belongs to.
//!
//! The thread does not say. Both worlds share one pool, and a thread that waits inside one frame
//! runs the other frame's systems meanwhile. So a system is looked up by its name.

use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;

use bevy_ecs::schedule::{InternedScheduleLabel, Schedules};
use bevy_ecs::world::World;
use bevy_platform::collections::HashMap;
use smallvec::SmallVec;
use tracing_core::span::Id;

use crate::named::NameKey;
use crate::summary::FrameLog;

/// One run of a schedule, which has begun and not ended.
#[derive(Clone)]
pub(crate) struct Run {
    pub id: Id,
    pub driver: ThreadId,
    pub log: Option<Arc<FrameLog>>,
}

pub(crate) enum Place {
    In(Run),
    /// No schedule has it, so its caller runs it directly: an observer, a one-shot or a condition.
    Unscheduled,
    /// None of its schedules is running, or one is running in each of two frames.
    Unknown,
}

#[derive(Default)]
pub(crate) struct ScheduleIndex {
    labels_by_system: HashMap<NameKey, SmallVec<[NameKey; 2]>>,
    /// Each run with its label, in the order in which they began.
    running: Vec<(NameKey, Run)>,
}

impl ScheduleIndex {
    pub fn add(&mut self, label: NameKey, system: &str) {
        for part in piped_parts(system) {
            let labels = self.labels_by_system.entry(part.into()).or_default();
            if !labels.contains(&label) {
                labels.push(label);
            }
        }
    }

    pub fn begin(&mut self, label: NameKey, run: Run) {
        self.running.push((label, run));
    }

    pub fn end(&mut self, id: &Id) {
        self.running.retain(|(_, run)| run.id != *id);
    }

    /// `usual_driver` belongs to one instance of the system. It is set once there is no doubt, and
    /// decides when both worlds are running a system of that name.
    pub fn place(&self, system: NameKey, usual_driver: &OnceLock<ThreadId>) -> Place {
        let Some(labels) = self.labels_by_system.get(&system) else {
            return Place::Unscheduled;
        };
        let innermost_first = self.running.iter().rev();
        let mut runs =
            innermost_first.filter_map(|(label, run)| labels.contains(label).then_some(run));
        let run = match runs.clone().next() {
            Some(first) if runs.clone().all(|run| run.driver == first.driver) => {
                usual_driver.get_or_init(|| first.driver);
                Some(first)
            }
            _ => runs.find(|run| usual_driver.get() == Some(&run.driver)),
        };
        run.cloned().map_or(Place::Unknown, Place::In)
    }
}

/// The systems in `Pipe(a, Pipe(b, c))`, each of which has a span of its own.
fn piped_parts(name: &str) -> Vec<&str> {
    let pair = name
        .strip_prefix("Pipe(")
        .and_then(|rest| rest.strip_suffix(')'));
    let halves = pair.and_then(|pair| {
        let mut depth = 0;
        let mut previous = ' ';
        let comma = pair.find(|character| {
            match character {
                '(' | '<' | '[' => depth += 1,
                '>' if previous == '-' => {}
                ')' | '>' | ']' => depth -= 1,
                _ => {}
            }
            previous = character;
            character == ',' && depth == 0
        })?;
        Some([&pair[..comma], pair[comma + 1..].trim_start()])
    });
    match halves {
        Some(halves) => halves.into_iter().flat_map(piped_parts).collect(),
        None => vec![name],
    }
}

/// Reads one world's schedules, and reads each again only when its number of systems changes.
#[derive(Default)]
pub(crate) struct ScheduleReader {
    sizes: HashMap<InternedScheduleLabel, (usize, usize)>,
}

impl ScheduleReader {
    /// The label and the name of each system in the schedules that have changed.
    pub fn read_changes(&mut self, world: &World) -> Vec<(NameKey, String)> {
        let mut found = Vec::new();
        let schedules = world.get_resource::<Schedules>();
        for (label, schedule) in schedules.into_iter().flat_map(Schedules::iter) {
            // A system is in the graph until the schedule next runs, and in `systems` from then on.
            let graph = &schedule.graph().systems;
            let size = (graph.len(), schedule.systems_len());
            if self.sizes.insert(schedule.label(), size) == Some(size) {
                continue;
            }
            let label = NameKey::from(format!("{label:?}").as_str());
            let waiting = graph.iter().map(|(_, system, _)| system);
            let ready = schedule.systems().into_iter().flatten();
            let systems = waiting.chain(ready.map(|(_, system)| system));
            found.extend(systems.map(|system| (label, system.name().to_string())));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn run_on_a_new_thread(id: u64) -> Run {
        Run {
            id: Id::from_u64(id),
            driver: thread::spawn(|| thread::current().id()).join().unwrap(),
            log: None,
        }
    }

    #[test]
    fn a_pipe_is_split_only_between_its_systems() {
        assert_eq!(
            piped_parts("Pipe(a<fn(u8, u8) -> u8, [u8; 2]>, Pipe(b::{{closure}}, c<(D, E)>))"),
            [
                "a<fn(u8, u8) -> u8, [u8; 2]>",
                "b::{{closure}}",
                "c<(D, E)>"
            ]
        );
        assert_eq!(piped_parts("Pipe(one name)"), ["Pipe(one name)"]);
    }

    #[test]
    fn a_system_that_both_frames_run_has_no_place_until_it_has_run_in_one_alone() {
        let (main, render) = (run_on_a_new_thread(1), run_on_a_new_thread(2));
        let mut index = ScheduleIndex::default();
        index.add("Update".into(), "shared");
        index.add("Render".into(), "shared");
        let usual = OnceLock::new();
        assert!(matches!(
            index.place("observer".into(), &usual),
            Place::Unscheduled
        ));
        assert!(matches!(
            index.place("shared".into(), &usual),
            Place::Unknown
        ));

        index.begin("Update".into(), main.clone());
        index.begin("Render".into(), render.clone());
        assert!(matches!(
            index.place("shared".into(), &usual),
            Place::Unknown
        ));

        index.end(&render.id);
        assert!(
            matches!(index.place("shared".into(), &usual), Place::In(run) if run.id == main.id)
        );
        index.begin("Render".into(), render);
        assert!(
            matches!(index.place("shared".into(), &usual), Place::In(run) if run.id == main.id)
        );
    }
}
