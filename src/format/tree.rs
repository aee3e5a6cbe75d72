//! Which event caused which.

use foldhash::HashMap;

use super::{Event, Kind, Trace};

/// Follows which events are open on each track, as they go by in the trace's order.
pub(crate) struct Nesting {
    /// For each track, the index and end of each open event, outermost first.
    open: Vec<Vec<(u32, i64)>>,
}

impl Nesting {
    pub fn new(trace: &Trace) -> Self {
        Self {
            open: vec![Vec::new(); trace.tracks.len()],
        }
    }

    /// The innermost event on the same track that encloses the one at `index`.
    pub fn enter(&mut self, trace: &Trace, index: usize) -> Option<u32> {
        let event = &trace.events[index];
        let open = &mut self.open[event.track as usize];
        while open.pop_if(|(_, end_ns)| *end_ns < event.end_ns).is_some() {}
        let parent = open.last().map(|&(parent, _)| parent);
        // A kernel that merely runs during another is not part of it.
        if !event.kind.is_work() && event.kind != Kind::Instant {
            open.push((index as u32, event.end_ns));
        }
        parent
    }

    /// How many events are open on the track of `event`.
    pub fn depth(&self, event: &Event) -> usize {
        self.open[event.track as usize].len()
    }
}

impl Trace {
    /// The index of each event's parent: the one that its ids name, else the call that launched
    /// it, else the event that encloses it.
    pub(crate) fn parents(&self) -> Vec<Option<u32>> {
        let (mut spans, mut launches) = (HashMap::default(), HashMap::default());
        for (index, event) in (0u32..).zip(&self.events) {
            if let Some(ids) = self.ids(event).filter(|ids| ids.span != 0) {
                spans.extend((event.kind != Kind::Instant).then_some((ids.span, index)));
            } else if let Some(correlation) = self.launch_key(event) {
                launches.entry(correlation).or_insert(index);
            }
        }
        let mut nesting = Nesting::new(self);
        let parent = |(index, event): (usize, &Event)| {
            if let Some(ids) = self.ids(event) {
                return spans.get(&ids.parent).copied();
            }
            let enclosing = nesting.enter(self, index);
            // Joined profiles use each number again, so work takes the latest launch before it.
            if let Some(key) = self.launch_key(event)
                && let Some(earlier) = launches.get_mut(&key)
                && self.events[*earlier as usize].end_ns < event.start_ns
            {
                *earlier = index as u32;
            }
            let work = Some(event).filter(|event| event.kind.is_work());
            let correlation = work.and_then(|work| self.correlations.get(work.serial));
            correlation
                .and_then(|key| launches.get(&key).copied())
                .or(enclosing)
        };
        self.events.iter().enumerate().map(parent).collect()
    }

    fn launch_key(&self, event: &Event) -> Option<u64> {
        event
            .kind
            .is_host()
            .then(|| self.correlations.get(event.serial))?
    }
}

/// Every index, after that of its parent. A link that closes a cycle is removed.
pub(crate) fn parents_first(parents: &mut [Option<u32>]) -> Vec<u32> {
    let (mut order, mut seen_from) = (Vec::with_capacity(parents.len()), vec![None; parents.len()]);
    for start in 0..parents.len() as u32 {
        let (chain, mut next) = (order.len(), Some(start as usize));
        while let Some(index) = next.filter(|&index| seen_from[index].is_none()) {
            seen_from[index] = Some(start);
            order.push(index as u32);
            parents[index].take_if(|parent| seen_from[*parent as usize] == Some(start));
            next = parents[index].map(|parent| parent as usize);
        }
        order[chain..].reverse();
    }
    order
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cycle_of_parents_becomes_a_chain() {
        let mut parents = [Some(1), Some(2), Some(0), Some(3), Some(1)];
        assert_eq!(super::parents_first(&mut parents), [2, 1, 0, 3, 4]);
        assert_eq!(parents, [Some(1), Some(2), None, None, Some(1)]);
    }
}
