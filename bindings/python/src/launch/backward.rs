//! The parent for the work of PyTorch's autograd threads, which are in no range.
//!
//! Each call of `backward` or `grad` is a graph task with a number, and PyTorch tells any thread which task it is
//! working on.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, OnceLock};

use pyo3::prelude::*;
use tenzr::__internal::lock;
use tenzr::marker::Parent;

/// `torch::autograd::get_current_graph_task_id`, which reads a thread-local. It gives -1 outside a task.
static CURRENT_TASK: OnceLock<extern "C" fn() -> c_int> = OnceLock::new();
/// For each task, the calls that may have started it, by their addresses. Two calls at once on one retained graph
/// cannot be told apart.
static CALLERS: Mutex<BTreeMap<(c_int, usize), Option<Parent>>> = Mutex::new(BTreeMap::new());

pub fn parent() -> Option<Parent> {
    let task = Some(CURRENT_TASK.get()?()).filter(|&task| task >= 0)?;
    let all = lock(&CALLERS);
    let mut callers = all.range((task, 0)..=(task, usize::MAX));
    let (_, parent) = callers.next().filter(|_| callers.next().is_none())?;
    parent.clone()
}

#[pyfunction(name = "_follow_graph_tasks", signature = (address, /))]
pub fn follow_graph_tasks(address: usize) {
    // SAFETY: `_launches.py` has looked that function up, in a library that is never unloaded.
    CURRENT_TASK
        .get_or_init(|| unsafe { std::mem::transmute::<usize, extern "C" fn() -> c_int>(address) });
}

/// One call of `backward`. It is the hook that runs before the first node of its graph.
#[pyclass(frozen, name = "_Backward", module = "tenzr_profiler")]
pub struct Backward(Option<Parent>);

#[pymethods]
impl Backward {
    #[new]
    fn new() -> Self {
        Self(super::current())
    }

    #[pyo3(signature = (_gradients, /))]
    fn __call__(this: &Bound<'_, Self>, _gradients: &Bound<'_, PyAny>) {
        if let Some(current_task) = CURRENT_TASK.get() {
            let key = (current_task(), this.as_ptr().addr());
            lock(&CALLERS).insert(key, this.get().0.clone());
        }
    }

    fn end(this: &Bound<'_, Self>) {
        lock(&CALLERS).retain(|&(_, caller), _| caller != this.as_ptr().addr());
    }
}
