//! The parents that OpenTelemetry's span objects stand for, by the objects' addresses.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use tenzr::marker::Parent;

use super::context::Object;
use crate::otel::{Otel, Span};
use crate::pipeline::lock;

/// Nothing else is done while it is locked, so a launch never waits for long.
static KNOWN: Mutex<BTreeMap<usize, Arc<Parent>>> = Mutex::new(BTreeMap::new());

pub fn parent(object: Object) -> Option<Parent> {
    let known = lock(&KNOWN).get(&object.addr().get()).cloned();
    known.as_deref().cloned()
}

/// Notes the SDK's current span. Returns it if it is new, and `_forget_span` is then to be called before it is freed.
#[pyfunction(name = "_note_span")]
pub fn note_span(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    let current = Otel::get(py)?.current(py).ok()?;
    let (Span::Foreign(span) | Span::Ours(span, _)) = &current.span else {
        return None;
    };
    let address = span.as_ptr().addr();
    if lock(&KNOWN).contains_key(&address) {
        return None;
    }
    let parent = Arc::new(current.parent()?);
    lock(&KNOWN).insert(address, parent);
    Some(span.clone())
}

#[pyfunction(name = "_forget_span", signature = (address, /))]
pub fn forget_span(address: usize) {
    lock(&KNOWN).remove(&address);
}
