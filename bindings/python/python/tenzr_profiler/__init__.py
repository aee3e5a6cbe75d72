"""Ranges, device records and hardware samples, as a trace file or over OTLP.

    import tenzr_profiler as tp

    with tp.trace("step.trace.json"), tp.annotate("step"):
        tp.record_stream_kernel("matmul", stream_id=0, dur_us=250)
    print(tp.analyze_trace().format_report())

The `OTEL_*` variables are read on first use. Nothing is sent unless they name an endpoint.
"""

from . import _compile, _launches, _process
from ._native import (
    CATEGORIES,
    BottleneckReport,
    Device,
    Event,
    PjrtProfiler,
    ProfileSummary,
    Sample,
    Sampler,
    __version__,
    analyze_trace,
    annotate,
    current_traceparent,
    export_chrome_trace,
    flush,
    follows_from,
    has_amd_gpu,
    has_cpu,
    has_intel_gpu,
    has_nvidia_gpu,
    is_enabled,
    mark,
    name_device,
    name_stream,
    name_thread,
    pause,
    range_pop,
    range_push,
    range_start,
    range_stop,
    record_collective_comm,
    record_memory_transfer,
    record_stream_kernel,
    reset,
    resume,
    set_attribute,
    set_max_bytes,
    start,
    stop,
    thread_id,
    trace,
)
from ._send import send_profile

__all__ = [
    "CATEGORIES",
    "BottleneckReport",
    "Device",
    "Event",
    "PjrtProfiler",
    "ProfileSummary",
    "Sample",
    "Sampler",
    "__version__",
    "analyze_trace",
    "annotate",
    "current_traceparent",
    "export_chrome_trace",
    "flush",
    "follows_from",
    "has_amd_gpu",
    "has_cpu",
    "has_intel_gpu",
    "has_nvidia_gpu",
    "is_enabled",
    "mark",
    "name_device",
    "name_stream",
    "name_thread",
    "pause",
    "range_pop",
    "range_push",
    "range_start",
    "range_stop",
    "record_collective_comm",
    "record_memory_transfer",
    "record_stream_kernel",
    "reset",
    "resume",
    "send_profile",
    "set_attribute",
    "set_max_bytes",
    "start",
    "stop",
    "thread_id",
    "trace",
]

_process.install_hooks()
_launches.install_hooks()
_compile.install_hooks()
