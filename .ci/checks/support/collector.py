"""Destinations on the loopback interface for a program's spans."""

from __future__ import annotations

import json
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Collector:
    port: int
    # As OTLP's JSON.
    spans: list[Any] = field(default_factory=list)
    # Their bodies, which are not decoded.
    protobuf_requests: list[bytes] = field(default_factory=list, repr=False)

    def settings(self) -> dict[str, str]:
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        }

    def names(self) -> Counter[str]:
        return Counter(span["name"] for span in self.spans)

    def one(self, name: str) -> Any:
        [span] = [span for span in self.spans if span["name"] == name]
        return span


def attribute(item: Any, key: str) -> Any:
    """The value of an attribute of a span or an event. OTLP's JSON has integers as text."""
    [value] = [it["value"] for it in item["attributes"] if it["key"] == key]
    [(kind, content)] = value.items()
    return int(content) if kind == "intValue" else content


@contextmanager
def listening(before_answer: Callable[[], None] = lambda: None) -> Iterator[Collector]:
    """A collector that takes every span."""
    spans: list[Any] = []
    protobuf_requests: list[bytes] = []

    class Receiver(BaseHTTPRequestHandler):
        def handle(self) -> None:
            # A program may die in the middle of a request.
            with suppress(ConnectionError):
                super().handle()

        def do_POST(self) -> None:
            length = int(self.headers["content-length"])
            body = self.rfile.read(length)
            if len(body) < length:
                return
            if self.headers["content-type"] == "application/x-protobuf":
                protobuf_requests.append(body)
                return self.answer(b"")
            for resource in json.loads(body).get("resourceSpans", []):
                for scope in resource["scopeSpans"]:
                    spans.extend(scope["spans"])
            self.answer(b"{}")

        def answer(self, body: bytes) -> None:
            before_answer()
            self.send_response(200)
            self.send_header("content-type", self.headers["content-type"])
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield Collector(server.server_port, spans, protobuf_requests)
        finally:
            server.shutdown()


@contextmanager
def absent() -> Iterator[Collector]:
    """A port that refuses connections. It stays bound, so that no other program can take it."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield Collector(unused.getsockname()[1])
