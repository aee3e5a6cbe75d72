//! Reads this thread's context variables without the GIL.
//!
//! A context holds a tree that is never changed, and only the thread that is in the context can give it another. So
//! that thread can walk the tree at any time. It does so as the garbage collector does, through each type's
//! `tp_traverse`, which changes nothing. Where a thread's state has its context is private, so that is found out by
//! experiment, and the whole is tested before it is trusted.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyTuple};

pub type Object = NonNull<PyObject>;

/// The context is among the first 30 words of a thread's state, from Python 3.9 to 3.14.
const MAX_CONTEXT_WORD: usize = 40;
/// The word of a type that has `tp_traverse`. Before Python 3.10, `PyType_GetSlot` refuses a built-in type.
const TRAVERSE_WORD: usize = 23;
/// With this many variables, the tree has both of the usual kinds of node.
const TEST_VARIABLES: usize = 200;

struct Layout {
    context_word: usize,
    /// The addresses of the types of the tree and its nodes.
    tree_types: Vec<usize>,
}

static LAYOUT: OnceLock<Layout> = OnceLock::new();

/// The value of each variable that has one. `None` on a thread with no context.
///
/// # Safety
///
/// The interpreter has not begun to free the states of its threads.
pub unsafe fn values<const N: usize>(variables: [*mut PyObject; N]) -> Option<[Option<Object>; N]> {
    // SAFETY: the layout has passed its test.
    unsafe { LAYOUT.get()?.values(variables) }
}

/// Visits the objects that `object` refers to.
///
/// # Safety
///
/// The object is alive, and no other thread changes it.
unsafe fn for_each_child<Visit: FnMut(Object)>(object: Object, mut visit: Visit) {
    unsafe extern "C" fn call<Visit: FnMut(Object)>(
        child: *mut PyObject,
        visit: *mut c_void,
    ) -> c_int {
        if let Some(child) = NonNull::new(child) {
            // SAFETY: it is the closure below.
            unsafe { (*visit.cast::<Visit>())(child) };
        }
        0
    }
    // SAFETY: as the caller has promised. Every version of Python 3 has the slot there.
    unsafe {
        let slots = ffi::Py_TYPE(object.as_ptr()).cast::<Option<ffi::traverseproc>>();
        if let Some(traverse) = slots.add(TRAVERSE_WORD).read() {
            traverse(object.as_ptr(), call::<Visit>, (&raw mut visit).cast());
        }
    }
}

/// The words of this thread's state, if Python has ever run on it.
fn thread_state() -> Option<NonNull<*mut PyObject>> {
    // SAFETY: it only reads a thread-local, and needs no attached thread.
    NonNull::new(unsafe { ffi::PyGILState_GetThisThreadState() }.cast())
}

impl Layout {
    unsafe fn values<const N: usize>(
        &self,
        variables: [*mut PyObject; N],
    ) -> Option<[Option<Object>; N]> {
        let mut values = [None; N];
        // SAFETY: that word is null, or the context that this thread is in.
        unsafe {
            let context = NonNull::new(thread_state()?.add(self.context_word).read())?;
            self.search(context, &variables, &mut values);
        }
        Some(values)
    }

    /// A node gives each value just before its variable.
    unsafe fn search(
        &self,
        node: Object,
        variables: &[*mut PyObject],
        values: &mut [Option<Object>],
    ) {
        let mut previous = None;
        let visit = |child: Object| {
            // A variable that follows no value is itself the value of another.
            let value = previous.take();
            // SAFETY: its node keeps it alive.
            let kind = unsafe { ffi::Py_TYPE(child.as_ptr()) };
            if self.tree_types.contains(&kind.addr()) {
                // SAFETY: the same.
                unsafe { self.search(child, variables, values) };
            } else if value.is_none() {
                previous = Some(child);
            } else if let Some(index) = variables.iter().position(|&it| it == child.as_ptr()) {
                values[index] = value;
            }
        };
        // SAFETY: this thread's context keeps the node alive, and no node is ever changed.
        unsafe { for_each_child(node, visit) };
    }
}

/// Returns false if this interpreter's contexts cannot be read.
pub fn learn_layout(py: Python<'_>) -> PyResult<bool> {
    let context = py.import("contextvars")?.call_method0("Context")?;
    let experiment =
        PyCFunction::new_closure(py, None, None, |arguments: &Bound<'_, PyTuple>, _| {
            let layout = experiment(&arguments.get_item(0)?)?;
            PyResult::Ok(layout.is_some_and(|layout| LAYOUT.set(layout).is_ok()))
        })?;
    context
        .call_method1("run", (experiment, &context))?
        .extract()
}

/// It runs inside `context`, which is new.
fn experiment(context: &Bound<'_, PyAny>) -> PyResult<Option<Layout>> {
    let py = context.py();
    let has_context = |word: &usize| {
        // SAFETY: the search ends at the context, which is inside the state.
        thread_state().is_some_and(|state| unsafe { state.add(*word).read() } == context.as_ptr())
    };
    let Some(context_word) = (0..MAX_CONTEXT_WORD).find(has_context) else {
        return Ok(None);
    };
    let mut expected = Vec::new();
    for number in 0..TEST_VARIABLES {
        let variable = py
            .import("contextvars")?
            .call_method1("ContextVar", (number.to_string(),))?;
        let value = pyo3::types::PyList::empty(py);
        variable.call_method1("set", (&value,))?;
        expected.push((variable, value));
    }
    let mut layout = Layout {
        context_word,
        tree_types: Vec::new(),
    };
    let mut unvisited = vec![context.clone()];
    while let Some(node) = unvisited.pop() {
        for child in py
            .import("gc")?
            .call_method1("get_referents", (node,))?
            .try_iter()?
        {
            let child = child?;
            if child.get_type().name()?.to_string().starts_with("hamt") {
                layout.tree_types.push(child.get_type().as_ptr().addr());
                unvisited.push(child);
            }
        }
    }
    layout.tree_types.sort_unstable();
    layout.tree_types.dedup();
    let is_found = |(variable, value): &(Bound<'_, PyAny>, Bound<'_, pyo3::types::PyList>)| {
        // SAFETY: that word has the context, and the types are those of its tree.
        let found = unsafe { layout.values([variable.as_ptr()]) };
        found == Some([NonNull::new(value.as_ptr())])
    };
    Ok(expected.iter().all(is_found).then_some(layout))
}
