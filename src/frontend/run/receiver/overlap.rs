//! Makes one scope of work that may have overlapped, since no timestamp can tell its parts apart.

use crate::frontend::labels::remove;
use crate::gpu::{Edges, Scope, Timing, scope_for_all};

/// Replaces each set of scopes with one, which takes the place and the timing of the first.
///
/// It goes inside the innermost label that is around them all. A label that thereby loses some of its
/// work has an estimated extent, and one that loses all is removed.
pub(super) fn merge_overlapping(scopes: &mut Vec<Scope>, sets: &[&[usize]]) {
    if sets.is_empty() {
        return;
    }
    let is_work = |scope: &Scope| scope.timing != Timing::Untimed;
    let mut is_kept = Vec::from_iter(scopes.iter().map(is_work));
    for &indices in sets {
        let mut merged = scope_for_all(scopes, indices);
        for &index in indices {
            is_kept[index] = false;
            let mut label = scopes[index].enclosing;
            while let Some(inner) = label.filter(|_| label != merged.enclosing) {
                scopes[inner].work.estimated = Edges {
                    start: true,
                    end: true,
                };
                label = scopes[inner].enclosing;
            }
        }
        let first = indices[0];
        merged.timing = scopes[first].timing;
        merged.work.estimated = scopes[first].work.estimated;
        merged.work.expected_ns = scopes[first].work.expected_ns;
        scopes[first] = merged;
        is_kept[first] = true;
    }
    for (index, scope) in scopes.iter().enumerate().rev() {
        if let Some(label) = scope.enclosing {
            is_kept[label] |= is_kept[index];
        }
    }
    remove(
        scopes,
        &Vec::from_iter(is_kept.iter().map(|is_kept| !is_kept)),
    );
}
