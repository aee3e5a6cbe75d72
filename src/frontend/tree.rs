//! The scopes of one command buffer or batch, nested in the debug labels that were open around them.
//!
//! A label becomes a scope with the first work inside it, and again whenever the work has another
//! parent. So all work has both its `tracing` span and its labels above it.
//!
//! The engine's [`Scope`] is large and owns its label. Those are made later, on the thread that
//! collects, so the program's thread allocates nothing for each scope.

use std::ops::Range;

use super::labels::{Role, name_work};
use super::naming::{Claims, LabelStack};
use crate::gpu::{Scope, Timing, Work};
use crate::record::SpanContext;

/// Its indices are `u32`s. The API's own list of commands would fill the memory long before they wrap.
#[derive(Debug)]
pub(super) struct Entry {
    label: Range<usize>,
    enclosing: Option<u32>,
    /// An index into `ScopeTree::parents`.
    parent: u32,
    pub thread_id: u64,
    pub work: Work,
    pub role: Role,
}

/// Where new work goes.
#[derive(Clone, Copy)]
pub(super) struct Position<'a> {
    pub parent: &'a SpanContext,
    pub thread_id: u64,
    pub labels: &'a LabelStack,
    /// The scope of the pass that the work is in, and how many of the labels are outside that.
    pub pass: Option<(usize, usize)>,
}

#[derive(Debug, Default)]
pub(super) struct ScopeTree {
    pub entries: Vec<Entry>,
    /// The labels of all entries, end to end.
    text: String,
    parents: Vec<SpanContext>,
    /// The scopes that the outermost of the open labels have been given.
    label_scopes: Vec<usize>,
}

impl ScopeTree {
    /// Adds some work, and scopes for the labels around it that need one. Returns the work's index.
    #[inline]
    pub fn add(&mut self, at: Position<'_>, label: &str, work: Work, role: Role) -> usize {
        if self.parents.last() != Some(at.parent) {
            self.parents.push(at.parent.clone());
        }
        let (mut outer, outer_labels) = at.pass.unzip();
        for (depth, text) in (at.labels.named().enumerate()).skip(outer_labels.unwrap_or(0)) {
            let is_usable = |&scope: &usize| {
                self.parent_of(scope).span_id == at.parent.span_id
                    && self.entries[scope].enclosing == outer.map(|index| index as u32)
            };
            if !self.label_scopes.get(depth).is_some_and(is_usable) {
                let scope = self.push(at, outer, text, Work::default(), Role::Group);
                self.label_scopes.truncate(depth);
                self.label_scopes.push(scope);
            }
            outer = self.label_scopes.get(depth).copied();
        }
        self.push(at, outer, label, work, role)
    }

    #[inline]
    fn push(
        &mut self,
        at: Position<'_>,
        enclosing: Option<usize>,
        label: &str,
        work: Work,
        role: Role,
    ) -> usize {
        let label = self.store(label);
        self.entries.push(Entry {
            label,
            enclosing: enclosing.map(|index| index as u32),
            parent: self.parents.len() as u32 - 1,
            thread_id: at.thread_id,
            work,
            role,
        });
        self.entries.len() - 1
    }

    #[inline]
    fn store(&mut self, label: &str) -> Range<usize> {
        let start = self.text.len();
        self.text.push_str(label);
        start..self.text.len()
    }

    /// Call it after a label has ended, so that the next one gets a scope of its own.
    pub fn forget_ended_labels(&mut self, labels: &LabelStack) {
        self.label_scopes.truncate(labels.named().count());
    }

    /// The `tracing` span that a scope is under.
    pub fn parent_of(&self, index: usize) -> &SpanContext {
        &self.parents[self.entries[index].parent as usize]
    }

    pub fn label(&self, index: usize) -> &str {
        &self.text[self.entries[index].label.clone()]
    }

    #[cfg(traced_instance)]
    pub fn rename(&mut self, index: usize, label: &str, role: Role) {
        self.entries[index].label = self.store(label);
        self.entries[index].role = role;
    }

    /// Replaces `scopes` with these, and reuses the memory of their labels. `timing` gives each index its
    /// time. A label that gives its work a name is then left out.
    pub fn into_scopes(
        mut self,
        scopes: &mut Vec<Scope>,
        claims: &Claims,
        mut timing: impl FnMut(usize, &Role) -> Timing,
    ) {
        scopes.resize_with(self.entries.len(), Scope::default);
        let mut roles = Vec::with_capacity(scopes.len());
        for (index, scope) in scopes.iter_mut().enumerate() {
            scope.label.clear();
            scope.label.push_str(self.label(index));
            scope.enclosing = self.entries[index].enclosing.map(|outer| outer as usize);
            let parent = self.parent_of(index);
            let has_same_parent = |outer| self.parent_of(outer).span_id == parent.span_id;
            scope.context = (!scope.enclosing.is_some_and(has_same_parent)).then(|| parent.clone());
            let entry = &mut self.entries[index];
            scope.timing = timing(index, &entry.role);
            scope.thread_id = entry.thread_id;
            scope.work = std::mem::take(&mut entry.work);
            roles.push(std::mem::take(&mut entry.role));
        }
        name_work(scopes, &roles, claims);
    }
}
