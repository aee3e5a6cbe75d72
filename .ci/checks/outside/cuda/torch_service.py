"""A PyTorch service whose only line for tenzr is the import. A request for `size` runs square
products of that size, so each of its kernels tells whose it is."""

from __future__ import annotations

import asyncio
import threading
from importlib import import_module
from typing import Any

# By name, since the checks' linter does not have these packages.
import_module("tenzr_profiler")
torch: Any = import_module("torch")
sdk: Any = import_module("opentelemetry.sdk.trace")
export: Any = import_module("opentelemetry.sdk.trace.export")
otlp: Any = import_module("opentelemetry.exporter.otlp.proto.http.trace_exporter")
instrumentation: Any = import_module("opentelemetry.instrumentation.fastapi")

AT_ONCE, PRODUCTS = 8, 5
# Past 60 nested calls, PyTorch moves a backward pass to a thread of its own, as it does on a GPU.
DEPTH = 62

provider = sdk.TracerProvider()
provider.add_span_processor(export.BatchSpanProcessor(otlp.OTLPSpanExporter()))
app = import_module("fastapi").FastAPI()
instrumentation.FastAPIInstrumentor.instrument_app(
    app, tracer_provider=provider, exclude_spans=["send", "receive"]
)
all_threads = threading.Barrier(AT_ONCE)
all_tasks = asyncio.Barrier(AT_ONCE)


def square(size: int) -> Any:
    return torch.ones(size, size, dtype=torch.float64)


def plain(size: int) -> None:
    for _ in range(PRODUCTS):
        all_threads.wait()
        square(size) @ square(size)


async def awaiting(size: int) -> None:
    for _ in range(PRODUCTS):
        await all_tasks.wait()
        square(size) @ square(size)


def training(size: int) -> bool:
    """One product forward and one backward. Returns whether the last ran on another thread."""

    def descend(depth: int, loss: Any) -> None:
        if depth == 0:
            loss.backward()
            return
        with torch.enable_grad():
            leaf = torch.ones(1, requires_grad=True)
            leaf.register_hook(lambda _: descend(depth - 1, loss))
            (leaf * 2).backward()

    weights = square(size).requires_grad_()
    threads = []
    weights.register_hook(lambda _: threads.append(threading.get_native_id()))
    loss = (weights @ square(size)).sum()
    all_threads.wait()
    descend(DEPTH, loss)
    return threads != [threading.get_native_id()]


for handler in (plain, awaiting, training):
    app.get(f"/{handler.__name__}")(handler)
