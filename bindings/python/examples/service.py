r"""A FastAPI service whose GPU work joins the traces of its usual instrumentation.

    pip install ./bindings/python fastapi uvicorn httpx opentelemetry-distro \
        opentelemetry-exporter-otlp opentelemetry-instrumentation-{fastapi,httpx,logging}
    OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4317 OTEL_SERVICE_NAME=infer \
        opentelemetry-instrument uvicorn --app-dir bindings/python/examples service:app
    curl 'localhost:8000/infer?batch=8'

Nothing here sets tenzr up. A sleep stands in for the device, so that it runs anywhere.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
import tenzr_profiler as tp
from fastapi import FastAPI, Request
from opentelemetry import baggage

log = logging.getLogger("service")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with httpx.AsyncClient() as app.state.client:
        yield
    # uvicorn ends by the signal that stopped it, which skips the delivery at exit.
    tp.flush()


app = FastAPI(lifespan=lifespan)


@app.get("/infer")
async def infer(request: Request, batch: int) -> dict[str, object]:
    with tp.annotate("infer", attributes={"batch": batch}):
        log.warning("running a batch of %d", batch)
        if batch < 1:
            raise ValueError("the batch is empty")
        found = await app.state.client.get(str(request.url_for("embed")))
        await forward()
    return dict(found.json())


@tp.annotate()
async def forward() -> None:
    await asyncio.sleep(0.05)
    for layer in ("attention", "mlp", "logits"):
        tp.record_stream_kernel(layer, stream_id=0, dur_us=15_000)


@app.get("/embed")
@tp.annotate()
def embed() -> dict[str, object]:
    """FastAPI runs this one on a thread of its pool."""
    start_ns = time.time_ns()
    time.sleep(0.003)
    tp.record_memory_transfer("table", 1 << 20, h2d=True, dur_us=2_000, start_ns=start_ns)
    return dict(baggage.get_all())
