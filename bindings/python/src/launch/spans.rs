//! The current span of each of OpenTelemetry's contexts, by the context's address. Those cannot be changed.
//!
//! A context that a range has made is not here, since that range is its span.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use tenzr::__internal::lock;
use tenzr::marker::Parent;

use super::context::Object;
use crate::otel::Otel;

/// Nothing else is done while it is locked, so a launch never waits for long.
static KNOWN: Mutex<BTreeMap<usize, Arc<Parent>>> = Mutex::new(BTreeMap::new());

pub fn parent(object: Object) -> Option<Parent> {
    let known = lock(&KNOWN).get(&object.addr().get()).cloned();
    known.as_deref().cloned()
}

/// Returns true if the context is new and has a span. `_forget_context` is then to be called before it is freed.
#[pyfunction(name = "_note_context", signature = (context, /))]
pub fn note_context(context: Bound<'_, PyAny>) -> bool {
    let address = context.as_ptr().addr();
    if lock(&KNOWN).contains_key(&address) {
        return false;
    }
    let current = Otel::get(context.py()).and_then(|otel| otel.read(context).ok());
    let Some(parent) = current.and_then(|current| current.parent()).map(Arc::new) else {
        return false;
    };
    lock(&KNOWN).insert(address, parent);
    true
}

#[pyfunction(name = "_forget_context", signature = (address, /))]
pub fn forget_context(address: usize) {
    lock(&KNOWN).remove(&address);
}
