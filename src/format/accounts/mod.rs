//! Sets each summary against the spans that it covers, so that no work counts twice.
//!
//! A backend holds a span for only some kernels, and a summary of all of them. An [`Account`] is what
//! the summaries of one span or one batch say about one device. Its `rest` is the part of that which
//! has no span in the trace. So a device's work is its spans plus the rest of each account.
//!
//! Each request of a batch has the batch's figures on its `gpu_batch:` span. [`batches`] decides which
//! of those spans, if any, stand for the batch.

mod batches;

use std::ops::Range;

use foldhash::HashMap;

pub(crate) use self::batches::MAX_NESTING;
use self::batches::SharedBatches;
use super::sums::{KernelSums, Sums};
use super::union::Union;
use super::{Event, Kind, Trace};
use crate::record::keys::gpu as keys;

/// A summary's figures are rounded to microseconds, and Jaeger cuts every time to them.
const ROUNDING_NS: i64 = 1000;
/// Scopes nest a few deep. The limit keeps a hostile file's time linear.
const MAX_SCOPE_DEPTH: usize = 64;

/// What the summaries of one span, or of one batch, say about one device.
pub(crate) struct Account {
    /// The indices of their events, in order.
    pub summaries: Vec<u32>,
    /// All of the work lies within this.
    pub time_ns: Range<i64>,
    pub whole: Sums,
    /// The part of `whole` that has no spans. `None` if the spans tell it all.
    pub rest: Option<Sums>,
    /// Whether `rest` is work that is missing, and more than the error of the spans' times.
    pub lacks_spans: bool,
}

/// Whose work an account is about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    /// The span with this key, which need not be in the trace.
    Span(u64),
    Batch(u64),
}

#[derive(Default)]
pub(crate) struct Accounts {
    /// By start.
    pub list: Vec<Account>,
    /// For the index of each covered work or scope, a position in the list.
    covering: HashMap<u32, usize>,
    batches: SharedBatches,
}

impl Accounts {
    pub fn new(trace: &Trace, parents: &[Option<u32>], order: &[u32]) -> Self {
        if trace.sums.is_empty() {
            return Self::default();
        }
        let batches = SharedBatches::new(trace, parents, order);
        let mut owned = HashMap::<(Owner, u32), Vec<u32>>::default();
        for (index, event) in (0u32..).zip(&trace.events) {
            if trace.sums(event).is_none() {
                continue;
            }
            let owner = match trace.shared_batch(event) {
                Some(id) if batches.stands_for_batch(index) => Owner::Batch(id),
                Some(_) => continue,
                None => Owner::Span(parent_key(trace, event)),
            };
            let summaries = owned.entry((owner, trace.group_of(event)));
            summaries.or_default().push(index);
        }
        let mut opened = Vec::new();
        for (key, summaries) in owned {
            opened.push((key, Account::new(trace, summaries)));
        }
        opened.sort_by_key(|(_, account)| (account.time_ns.start, account.summaries[0]));
        let (owners, mut list): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
        let positions: HashMap<_, usize> = owners.into_iter().zip(0..).collect();

        let mut covering = HashMap::default();
        let mut shown = Vec::from_iter(list.iter().map(|_| Vec::new()));
        for (index, event) in (0u32..).zip(&trace.events) {
            if !event.kind.is_work() && event.kind != Kind::Scope {
                continue;
            }
            let device = trace.group_of(event);
            let launcher = Owner::Span(launcher_key(trace, parents, index));
            let position = match trace.copied_batch(parents, index) {
                Some(id) => positions.get(&(Owner::Batch(batches.outermost(id)), device)),
                None => positions.get(&(launcher, device)).or_else(|| {
                    // It can be a copy whose `gpu_batch:` span is not in the trace.
                    let id = trace.batch_ids.get(event.serial)?;
                    positions.get(&(Owner::Batch(batches.outermost(id)), device))
                }),
            };
            // An open span's latest kernels can reach a backend before their summary does.
            if let Some(&position) = position.filter(|&&at| list[at].overlaps(event)) {
                covering.insert(index, position);
                if event.kind.is_work() {
                    shown[position].push(event);
                }
            }
        }
        for (account, shown) in list.iter_mut().zip(shown) {
            account.subtract(trace, &shown);
        }
        Self {
            list,
            covering,
            batches,
        }
    }

    /// The account that includes the work or the scope with this index.
    pub fn covering(&self, index: u32) -> Option<&Account> {
        Some(&self.list[*self.covering.get(&index)?])
    }

    /// The id of the batch whose figures include those of this one, or else its own.
    pub fn outermost_batch(&self, id: u64) -> u64 {
        self.batches.outermost(id)
    }
}

impl Account {
    fn new(trace: &Trace, summaries: Vec<u32>) -> Self {
        let events = || summaries.iter().map(|&index| &trace.events[index as usize]);
        let whole = Sums::total(events().filter_map(|event| trace.sums(event)));
        let start_ns = events().map(|event| event.start_ns).min().unwrap_or(0);
        let end_ns = events().map(|event| event.end_ns).max().unwrap_or(0);
        Self {
            // A `gpu_batch:` span starts no earlier than its request, even if its work did.
            time_ns: start_ns.min(end_ns - whole.busy_ns)..end_ns,
            summaries,
            whole,
            rest: None,
            lacks_spans: false,
        }
    }

    fn overlaps(&self, event: &Event) -> bool {
        let Range { start, end } = self.time_ns;
        let middle_ns = event.start_ns.midpoint(event.end_ns);
        (start - ROUNDING_NS..=end + ROUNDING_NS).contains(&middle_ns)
            || (event.start_ns <= start && end <= event.end_ns)
    }

    /// The position among the account's kernels of those that `work` is one of. `None` for a copy.
    fn entry_of(&self, trace: &Trace, work: &Event) -> Option<usize> {
        let kernels = &self.whole.kernels;
        let listed = kernels
            .binary_search_by_key(&work.name, |kernel| kernel.name)
            .ok();
        if work.kind == Kind::Transfer {
            // Only a kernel that is taken for a copy because of its name is listed.
            return listed.filter(|&position| kernels[position].kind == Kind::Transfer);
        }
        let is_other =
            |kernel: &KernelSums| &*trace.names[kernel.name as usize] == keys::OTHER_KERNELS;
        listed.or_else(|| kernels.iter().position(is_other))
    }

    /// Whether `work` can be one of the runs. If not, it is a scope around some that have no spans.
    pub(super) fn has_run_like(&self, trace: &Trace, work: &Event) -> bool {
        let Some(position) = self.entry_of(trace, work) else {
            return work.kind == Kind::Transfer;
        };
        // The device's clock times the runs, and the host's the spans.
        let max_ns = self.whole.kernels[position].max_ns;
        work.duration_ns() <= max_ns + max_ns / 100 + ROUNDING_NS
    }

    /// Finds the rest. `shown` is the covered work that has spans, in order.
    fn subtract(&mut self, trace: &Trace, shown: &[&Event]) {
        let mut rest = self.whole.clone();
        let mut busy = Union::default();
        let mut transfers = Union::default();
        let mut transfer_count = 0;
        for work in shown {
            busy.add(work.start_ns, work.end_ns);
            if let Some(position) = self.entry_of(trace, work) {
                let kernel = &mut rest.kernels[position];
                kernel.count = kernel.count.saturating_sub(trace.runs(work));
                kernel.total_ns = (kernel.total_ns - work.duration_ns()).max(0);
            } else {
                transfers.add(work.start_ns, work.end_ns);
                transfer_count += 1;
            }
        }
        rest.busy_ns = (rest.busy_ns - busy.covered_ns()).max(0);
        rest.transfer_ns = (rest.transfer_ns - transfers.covered_ns()).clamp(0, rest.busy_ns);

        let rounding_ns = self.summaries.len() as i64 * ROUNDING_NS / 2;
        rest.kernels
            .retain(|kernel| kernel.count > 0 || kernel.total_ns > rounding_ns);
        let lacks_kernels = rest.kernels.iter().any(|kernel| kernel.count > 0);
        let lacks_copies = rest.transfer_ns > rounding_ns + transfer_count * ROUNDING_NS;
        // A span need not say how many dispatches it stands for.
        let lacks_time = rest.busy_ns > rounding_ns + shown.len() as i64 * ROUNDING_NS;
        self.lacks_spans = shown.is_empty()
            || rest.untimed_count > 0
            || lacks_copies
            || (lacks_kernels && lacks_time);
        if self.lacks_spans || lacks_kernels || rest.busy_ns > rounding_ns {
            self.rest = Some(rest);
        }
    }
}

fn parent_key(trace: &Trace, event: &Event) -> u64 {
    trace.ids(event).map_or(0, |ids| ids.parent)
}

/// The key of the span that launched some work: its parent, or that of the scopes around it.
fn launcher_key(trace: &Trace, parents: &[Option<u32>], work: u32) -> u64 {
    let event = |index: u32| &trace.events[index as usize];
    let scope_around =
        |&inner: &u32| parents[inner as usize].filter(|&up| event(up).kind == Kind::Scope);
    let scopes = std::iter::successors(Some(work), scope_around);
    let outermost = scopes.take(MAX_SCOPE_DEPTH).last().unwrap_or(work);
    parent_key(trace, event(outermost))
}
