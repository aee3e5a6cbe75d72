//! The rank, the step or the request that is slower than its like.

use super::common::{Advice, Place, at, plain};
use crate::analysis::ProfileSummary;
use crate::analysis::requests::Request;
use crate::analysis::steps::typical;
use crate::analysis::summary::StepCause;
use crate::analysis::units::{counted, duration, quoted};

/// A request is worth a sentence if it takes this many times as long as a typical one.
const SLOW_REQUEST: f64 = 2.0;

fn listed(ranks: &[u64]) -> String {
    let first = Vec::from_iter(ranks.iter().take(8).map(u64::to_string)).join(", ");
    if ranks.len() > 8 {
        first + " and more"
    } else {
        first
    }
}

impl ProfileSummary {
    pub(super) fn straggler_advice(&self) -> Option<Advice> {
        let slow = self.ranks.straggler.as_ref()?;
        let (rank, wait) = (slow.rank, duration(slow.others_wait_us));
        let others = if slow.peers.len() + 1 == self.ranks.rows.len() {
            String::new()
        } else {
            format!(" of its groups ({})", listed(&slow.peers))
        };
        let mut text = format!(
            "Rank {rank} is the straggler: the others{others} wait {wait} for it in collectives."
        );
        if !slow.as_late.is_empty() {
            text += &format!(" About as late: {}.", listed(&slow.as_late));
        }
        let Some(cause) = &slow.cause else {
            return Some(plain(
                text + " No one kernel or host span accounts for that.",
            ));
        };
        let (name, excess) = (quoted(cause), duration(slow.excess_us));
        if !slow.cause_is_on_host {
            text += &format!(
                " It spends {excess} longer than they do in {name}: check its share of the work, and its clocks."
            );
            return Some(at(Place::Work(cause.clone(), None), text));
        }
        text += &if self.devices.is_empty() {
            format!(" It spends {excess} longer than they do in {name}.")
        } else {
            format!(" Its GPU waits {excess} longer than theirs for {name} on the host.")
        };
        Some(at(Place::Host(cause.clone()), text))
    }

    pub(super) fn late_once_advice(&self) -> Option<Advice> {
        let late = self.ranks.late_once.as_ref()?;
        let text = format!(
            "Rank {} came {} late to run {} of {}. Such rare waits are left out of the ranks' waiting.",
            late.rank,
            duration(late.wait_us),
            late.run,
            quoted(&late.collective),
        );
        Some(at(Place::Work(late.collective.clone(), None), text))
    }

    pub(super) fn step_advice(&self) -> Option<Advice> {
        let slow = self.slow_step.as_ref()?;
        let (step, usual) = (&self.steps[slow.position], typical(&self.steps)?);
        let mut text = format!(
            "{} took {}{}, and a typical step {}. ",
            quoted(&step.numbered(slow.position)),
            duration(step.elapsed_us),
            if slow.is_start_up { " at start-up" } else { "" },
            duration(usual.elapsed_us),
        );
        text += &match &slow.cause {
            StepCause::Host(Some(name)) => format!("Most of that is {} on the host.", quoted(name)),
            StepCause::Host(None) if self.devices.is_empty() => {
                "No one span accounts for that.".into()
            }
            StepCause::Host(None) => "For most of that, the GPU had no work.".into(),
            StepCause::MuchWork => "It has that much more GPU work.".into(),
            StepCause::Work {
                name,
                is_collective,
                one_run_us,
            } => {
                let run = one_run_us.map(|us| format!("one run of {} of ", duration(us)));
                let waits = if *is_collective {
                    ", which includes waiting for other ranks"
                } else {
                    ""
                };
                format!(
                    "Most of that is {}{}{waits}.",
                    run.unwrap_or_default(),
                    quoted(name)
                )
            }
        };
        if slow.others > 0 {
            text += &format!(" Also slow: {}.", counted(slow.others as u64, "other step"));
        }
        Some(at(Place::Step(slow.position), text))
    }

    pub(super) fn request_advice(&self) -> Option<Advice> {
        let is_slow = |(_, request): &(usize, &Request)| {
            request.split.total_us >= SLOW_REQUEST * request.typical.total_us
                && request.typical.total_us > 0.0
        };
        let (position, slow) = self.requests.iter().enumerate().find(is_slow)?;
        let told_step = self.slow_step.as_ref().map(|it| &self.steps[it.position]);
        if told_step.is_some_and(|step| step.event == slow.root) {
            return None;
        }
        let (own, typical) = (&slow.split, &slow.typical);
        let mut queue = match &slow.blocked_in {
            Some(call) => format!("waiting for the GPU in {}", quoted(call)),
            None => "waiting in the GPU's queue".to_owned(),
        };
        if let Some(ahead) = &slow.behind {
            queue += &format!(", behind {}", ahead.describe());
        }
        let kernels = if slow.is_batched {
            "in the kernels of its batch"
        } else {
            "in its own kernels"
        };
        let host = match &slow.host_span {
            Some(span) => format!("on the host, most of it in {}", quoted(span)),
            None => "on the host".into(),
        };
        let extras = [
            (own.device_us - typical.device_us, kernels),
            (own.transfer_us - typical.transfer_us, "in transfers"),
            (own.queue_wait_us - typical.queue_wait_us, &queue),
            (own.host_us - typical.host_us, &host),
        ];
        let (extra_us, part) = extras.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        let text = format!(
            "The slowest {} (trace {}) took {}, and a typical one {}. It spent {} more {part}.",
            quoted(&slow.name),
            slow.trace_id,
            duration(own.total_us),
            duration(typical.total_us),
            duration(extra_us),
        );
        Some(at(Place::Request(position), text))
    }
}
