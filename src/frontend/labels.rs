//! Gives work that has no name of its own the name of the label around it.
//!
//! A label can hold one pipeline or several, and only the whole batch shows which. So this runs when
//! a batch has finished, away from the program's threads.

use std::sync::Arc;

use super::naming::{Claims, Name, Origin, is_generic};
use crate::gpu::{Scope, ScopeKind};

/// What a scope is, as far as names go.
#[derive(Clone, Debug, Default)]
pub(super) enum Role {
    /// A debug group or a debug label.
    Group,
    /// A compute pass with a label. Unlike a group, it has timestamps of its own.
    #[cfg(traced_instance)]
    Pass,
    Unnamed(Unnamed),
    /// Work that has a name, or an unlabelled pass around dispatches.
    #[default]
    Other,
}

/// A dispatch or a render pass whose name is not its own.
#[derive(Clone, Debug)]
pub(super) struct Unnamed {
    identity: u32,
    origin: Origin,
    is_render_pass: bool,
    /// The label of its encoder, command buffer or queue.
    outer_label: Option<Arc<str>>,
}

impl Role {
    #[inline]
    pub fn of_work(name: &Name, is_render_pass: bool, outer_label: Option<&Arc<str>>) -> Self {
        if name.origin == Origin::Own {
            return Self::Other;
        }
        Self::Unnamed(Unnamed {
            identity: name.identity,
            origin: name.origin,
            is_render_pass,
            // An encoder says less about the work in it than a shader's name does.
            outer_label: outer_label
                .filter(|_| name.origin == Origin::Invented)
                .cloned(),
        })
    }
}

/// A scope's place among the labels.
#[derive(Clone, Copy, Default)]
struct Place {
    /// The innermost label around it.
    label: Option<usize>,
    /// It is a kernel or a label. Copies and unlabelled passes have no bearing on names.
    is_content: bool,
    /// For a label: the first of its contents, and whether any of the rest differs from that.
    first: Option<usize>,
    is_mixed: bool,
}

/// Renames the unnamed work, and removes the labels that then say no more than their work does. `roles`
/// has an entry for each scope.
pub(super) fn name_work(scopes: &mut Vec<Scope>, roles: &[Role], claims: &Claims) {
    let mut places = find_places(scopes, roles);
    if roles.iter().any(|role| matches!(role, Role::Unnamed(_))) {
        rename(scopes, roles, &mut places, claims);
    }
    compare_contents(&mut places, |first, other| {
        scopes[first].label == scopes[other].label && !is_label(&roles[other])
    });
    let is_redundant = |(index, place): (usize, &Place)| {
        let label = &scopes[index];
        let repeats_label = |work: usize| {
            let rest = scopes[work].label.strip_prefix(&label.label);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['#', '[']))
        };
        // A pass around several dispatches stays, since it also times the gaps between them.
        !place.is_mixed
            && label.work.dispatches.count <= 1
            && place.first.is_some_and(repeats_label)
    };
    let redundant = Vec::from_iter(places.iter().enumerate().map(is_redundant));
    remove(scopes, &redundant);
}

fn is_label(role: &Role) -> bool {
    !matches!(role, Role::Unnamed(_) | Role::Other)
}

fn find_places(scopes: &[Scope], roles: &[Role]) -> Vec<Place> {
    let mut places = vec![Place::default(); scopes.len()];
    for (index, scope) in scopes.iter().enumerate() {
        places[index].is_content = scope.work.kind == ScopeKind::Kernel;
        let Some(outer) = scope.enclosing else {
            continue;
        };
        if is_label(&roles[outer]) {
            places[index].label = Some(outer);
        } else {
            places[index].label = places[outer].label;
            places[outer].is_content = false;
        }
    }
    places
}

/// Sets `first` and `is_mixed`. The first of a label's contents is compared with itself as well.
fn compare_contents(places: &mut [Place], is_same: impl Fn(usize, usize) -> bool) {
    for index in 0..places.len() {
        places[index].is_mixed = false;
        if places[index].is_content
            && let Some(label) = places[index].label
        {
            let first = *places[label].first.get_or_insert(index);
            places[label].is_mixed |= !is_same(first, index);
        }
    }
}

fn rename(scopes: &mut [Scope], roles: &[Role], places: &mut [Place], claims: &Claims) {
    compare_contents(places, |first, other| {
        match (&roles[first], &roles[other]) {
            (Role::Unnamed(first), Role::Unnamed(other)) => first.identity == other.identity,
            _ => false,
        }
    });
    let unnamed = roles
        .iter()
        .enumerate()
        .filter_map(|(index, role)| match role {
            Role::Unnamed(work) => Some((index, work, places[index].label)),
            _ => None,
        });
    // All claims are made before any is taken, so the order within the batch does not matter.
    for (_, work, label) in unnamed.clone() {
        match (label, &work.outer_label) {
            (Some(_), _) if work.is_render_pass => {}
            (Some(at), _) if places[at].is_mixed => {
                claims.contest(&scopes[at].label, work.identity)
            }
            (Some(at), _) => claims.announce(&scopes[at].label, work.identity),
            (None, Some(outer)) => claims.announce(outer, work.identity),
            (None, None) => {}
        }
    }
    for (index, work, label) in unnamed {
        let (earlier, rest) = scopes.split_at_mut(index);
        let inner = label.map(|at| &*earlier[at].label);
        let Some(text) = inner.or(work.outer_label.as_deref()) else {
            continue;
        };
        let takes_label = match label {
            // A labelled render pass is the same pass, whatever it draws in this frame.
            Some(at) if work.is_render_pass => !places[at].is_mixed,
            _ if work.origin == Origin::Borrowed && is_generic(text) => false,
            _ => claims.take(text, work.identity),
        };
        let name = &mut rest[0].label;
        if takes_label {
            text.clone_into(name);
        } else if work.origin == Origin::Invented {
            *name = format!("{text}#{:08x}", work.identity);
        }
    }
}

/// What was inside a removed scope takes its place: its span and its outer scope.
pub(super) fn remove(scopes: &mut Vec<Scope>, is_removed: &[bool]) {
    if !is_removed.contains(&true) {
        return;
    }
    for index in 0..scopes.len() {
        let (earlier, rest) = scopes.split_at_mut(index);
        let scope = &mut rest[0];
        if let Some(outer) = scope.enclosing.filter(|&outer| is_removed[outer]) {
            let outer = &earlier[outer];
            scope.enclosing = outer.enclosing;
            scope.context = scope.context.take().or_else(|| outer.context.clone());
        }
    }
    let (mut kept, mut moved_to) = (0, Vec::with_capacity(scopes.len()));
    for (index, &is_removed) in is_removed.iter().enumerate() {
        moved_to.push(kept);
        if !is_removed {
            scopes[index].enclosing = scopes[index].enclosing.map(|outer| moved_to[outer]);
            scopes.swap(kept, index);
            kept += 1;
        }
    }
    scopes.truncate(kept);
}
