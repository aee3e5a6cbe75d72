//! The native half of the `tenzr_profiler` package: tenzr's public API, for Python.
//!
//! The doc comments of exported items are their Python docstrings.

mod analysis;
mod attributes;
mod capture;
mod context;
mod error;
mod frame;
mod hardware;
mod launch;
mod markers;
mod otel;
mod pipeline;
mod pjrt;
mod records;
mod send;
mod variable;

// The GIL is what keeps a fork from happening while another thread holds one of our locks.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        analysis::{BottleneckReport, ProfileSummary, analyze_trace},
        capture::{Session, export_chrome_trace, is_enabled, reset, set_max_bytes, start, stop},
        frame::Range,
        hardware::{
            Device, Event, Sample, Sampler, has_amd_gpu, has_cpu, has_intel_gpu, has_nvidia_gpu,
        },
        launch::{
            backward::{Backward, follow_graph_tasks},
            follow_variable, offer_parents,
            spans::{forget_context, note_context},
            withdraw_parents,
        },
        markers::{
            Annotate, current_traceparent, follows_from, mark, name_device, name_stream,
            name_thread, pause, range_pop, range_push, range_start, range_stop, resume,
            set_attribute, thread_id,
        },
        otel::module as opentelemetry,
        pipeline::{after_fork, before_exit, flush, watch_signal_again},
        pjrt::PjrtProfiler,
        records::{record_collective_comm, record_memory_transfer, record_stream_kernel},
        send::send_file,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::pipeline::shut_down_with_interpreter();
        let categories = tenzr::hardware::Category::ALL
            .iter()
            .map(|category| category.name());
        module.add(
            "CATEGORIES",
            pyo3::types::PyTuple::new(module.py(), categories)?,
        )?;
        module.add("_current", &crate::context::variable(module.py())?.object)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        // PyO3 lists the private names too. The package has the list that counts.
        module.delattr("__all__")
    }
}
