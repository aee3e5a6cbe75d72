//! Measures the local traces of one trace id apart, as when a caller has sent several requests here.

use foldhash::HashMap;

use super::super::offsets::began_ns;
use crate::record::{SpanHead, SpanId};

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    id: SpanId,
    /// `None` for a local root.
    parent: Option<SpanId>,
    began_ns: u64,
    end_ns: u64,
}

impl Node {
    pub fn new(head: &SpanHead) -> Self {
        Self {
            id: head.span_id,
            parent: (!head.is_local_root()).then_some(head.parent_id),
            began_ns: began_ns(head),
            end_ns: head.end_ns,
        }
    }
}

/// The longest time from a local root's start to the end of the last span beneath it.
pub(super) fn longest_ns(spans: &[Node]) -> u64 {
    let mut children = HashMap::<SpanId, Vec<&Node>>::default();
    for span in spans {
        if let Some(parent) = span.parent {
            children.entry(parent).or_default().push(span);
        }
    }
    let roots = spans.iter().filter(|span| span.parent.is_none());
    let extents = roots.map(|root| {
        let (mut end_ns, mut unvisited) = (0, vec![root]);
        while let Some(span) = unvisited.pop() {
            end_ns = span.end_ns.max(end_ns);
            unvisited.extend(children.remove(&span.id).unwrap_or_default());
        }
        end_ns.saturating_sub(root.began_ns)
    });
    extents.max().unwrap_or(0)
}
