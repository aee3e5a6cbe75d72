//! Decides which events of a trace become spans, under which parents, and which summaries they get.
//!
//! A span goes under the parent that the file names, or else its launch, or else the span around it. What
//! other threads do during a step, such as a backward pass, goes under that step.
//!
//! All device work is in exactly one summary, whether or not it is sent itself. A summary of the
//! file's is sent as it is if its parent is. Everything else is summed up under the nearest span on the
//! host that is sent.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::format::{Accounts, Event, Kind, Trace, parents_first};

/// A span to send. The first is the root, which stands for the whole trace.
#[derive(Default)]
pub(super) struct Planned {
    /// `None` for the root.
    pub event: Option<usize>,
    /// A position in the plan.
    pub parent: usize,
    /// The events that become this span's events.
    pub instants: Vec<usize>,
    /// The spans under it that are over the budget, and are in no summary.
    pub omitted_others: u64,
    /// It is a `gpu_batch:` span whose batch is summed up elsewhere, so it must go without its sums.
    pub loses_sums: bool,
}

pub(super) struct Plan {
    pub spans: Vec<Planned>,
    /// The new summaries, by their parent's position and their device's group. Each has the indices of
    /// the work and of the file's summaries that it adds up.
    pub summaries: BTreeMap<(usize, u32), Vec<u32>>,
    /// How many of the file's spans are over the budget.
    pub omitted: u64,
}

impl Plan {
    pub fn span_count(&self) -> usize {
        self.spans.len() + self.summaries.len()
    }
}

pub(super) struct Planner<'t> {
    trace: &'t Trace,
    pub parents: Vec<Option<u32>>,
    order: Vec<u32>,
    accounts: Accounts,
}

impl<'t> Planner<'t> {
    pub fn new(trace: &'t Trace) -> Self {
        let mut parents = trace.parents();
        trace.adopt_other_threads(&mut parents);
        let order = parents_first(&mut parents);
        Self {
            trace,
            accounts: Accounts::new(trace, &parents, &order),
            parents,
            order,
        }
    }

    /// One tree of at most `max_spans` spans, or else the root alone with its summaries.
    pub fn plan(&self, max_spans: usize) -> Plan {
        let most = self.trace.events.len().min(max_spans - 1);
        let largest = self.plan_longest(most);
        if largest.span_count() <= max_spans {
            return largest;
        }
        // How many summaries there are depends on which spans are sent.
        let mut fitting = self.plan_longest(0);
        let mut fits = 0;
        let mut exceeds = most;
        while exceeds - fits > 1 {
            let count = fits.midpoint(exceeds);
            let plan = self.plan_longest(count);
            if plan.span_count() <= max_spans {
                fits = count;
                fitting = plan;
            } else {
                exceeds = count;
            }
        }
        fitting
    }

    fn event(&self, index: u32) -> &'t Event {
        &self.trace.events[index as usize]
    }

    /// Whether it is a `gpu_summary` span of the file's.
    fn is_summary(&self, event: &Event) -> bool {
        event.kind == Kind::Summary && self.trace.shared_batch(event).is_none()
    }

    /// Whether summaries can go under it. Those of the work in a scope go under the scope's launcher.
    fn is_on_host(&self, event: &Event) -> bool {
        let group = &self.trace.groups[self.trace.group_of(event) as usize];
        !group.is_device && self.trace.shared_batch(event).is_none()
    }

    /// The batches that a reader of the sent spans will count once: by their own span, or else by the
    /// `gpu_batch:` spans that stand for them.
    fn intact_batches(&self, is_sent: &[bool]) -> HashSet<u64> {
        let trace = self.trace;
        let mut intact = HashSet::default();
        for (event, &is_sent) in trace.events.iter().zip(is_sent) {
            if is_sent && event.kind.is_host() {
                intact.extend(trace.batch_ids.get(event.serial));
            }
        }
        let mut broken = HashSet::default();
        for &index in self
            .accounts
            .list
            .iter()
            .flat_map(|account| &account.summaries)
        {
            if let Some(id) = trace.shared_batch(self.event(index)) {
                let batches = if is_sent[index as usize] {
                    &mut intact
                } else {
                    &mut broken
                };
                batches.insert(id);
            }
        }
        &intact - &broken
    }

    /// The plan that sends the `count` longest spans, with the summaries that they need.
    fn plan_longest(&self, count: usize) -> Plan {
        let trace = self.trace;
        let mut is_sent = vec![false; trace.events.len()];
        for index in trace.longest(count, |event| {
            event.kind != Kind::Instant && !self.is_summary(event)
        }) {
            is_sent[index] = true;
        }
        let intact = self.intact_batches(&is_sent);
        let is_intact = |id: u64| intact.contains(&self.accounts.outermost_batch(id));
        let counted = self
            .accounts
            .list
            .iter()
            .flat_map(|account| &account.summaries);
        let counted: HashSet<u32> = counted.copied().collect();

        let mut plan = Plan {
            spans: vec![Planned::default()],
            summaries: BTreeMap::new(),
            omitted: 0,
        };
        // For each event, the position of the nearest span that is sent, and of the nearest on the host.
        let mut nearest = vec![(0, 0); trace.events.len()];
        for &index in &self.order {
            let event = self.event(index);
            let parent = self.parents[index as usize];
            let (above, launcher) = parent.map_or((0, 0), |parent| nearest[parent as usize]);
            nearest[index as usize] = (above, launcher);
            if event.kind == Kind::Instant {
                plan.spans[above].instants.push(index as usize);
                continue;
            }
            let is_parent_sent = parent.is_some_and(|parent| is_sent[parent as usize]);
            let is_covered = self.accounts.covering(index).is_some();
            let copied_batch = trace.copied_batch(&self.parents, index);
            if self.is_summary(event) {
                is_sent[index as usize] = is_parent_sent;
            } else if let Some(id) = copied_batch {
                is_sent[index as usize] &= is_parent_sent && (is_intact(id) || !is_covered);
            }
            let is_sent = is_sent[index as usize];
            let loses_sums = trace.shared_batch(event).is_some_and(|id| !is_intact(id));

            let is_unsummed_work =
                event.kind.is_work() && !is_covered && !(is_sent && copied_batch.is_some());
            if is_unsummed_work || counted.contains(&index) && (!is_sent || loses_sums) {
                let summary = plan.summaries.entry((launcher, trace.group_of(event)));
                summary.or_default().push(index);
            }
            if is_sent {
                let position = plan.spans.len();
                let launcher = if self.is_on_host(event) {
                    position
                } else {
                    launcher
                };
                nearest[index as usize] = (position, launcher);
                plan.spans.push(Planned {
                    event: Some(index as usize),
                    parent: above,
                    loses_sums,
                    ..Planned::default()
                });
            } else if !self.is_summary(event) {
                plan.omitted += 1;
                plan.spans[above].omitted_others += u64::from(!event.kind.is_work());
            }
        }
        plan
    }
}
