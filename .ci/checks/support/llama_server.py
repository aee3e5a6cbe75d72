"""llama.cpp's server, bare or behind `tenzr run --proxy`, and a client for it."""

from __future__ import annotations

import http.client
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import llama

PATIENCE_S = 600
PROXY_PORT, OWN_PORT = 8080, 8081


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    # The command's, where there is one.
    pid: int

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE_S)

    def is_ready(self) -> bool:
        connection = self.connect()
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == http.HTTPStatus.OK
        except ConnectionRefusedError:
            return False
        finally:
            connection.close()

    def stream(self, prompt: str | list[int], count: int, **headers: str) -> Iterator[int]:
        """The likeliest tokens after a prompt. The request is sent at the first `next`."""
        options = {"temperature": 0, "cache_prompt": False, "ignore_eos": True}
        body = {"prompt": prompt, "n_predict": count, "stream": True} | options
        connection = self.connect()
        try:
            connection.request("POST", "/completion", json.dumps(body), headers)
            answer = connection.getresponse()
            assert answer.status == http.HTTPStatus.OK, answer.read()
            for line in answer:
                if line.startswith(b"data: "):
                    yield from json.loads(line.removeprefix(b"data: "))["tokens"]
        finally:
            connection.close()


@contextmanager
def serve(model: Path, env: Mapping[str, str], tenzr: str | None = None) -> Iterator[Server]:
    """Behind the proxy if `tenzr` is given. On leaving, it is stopped and must exit well."""
    # An address of its own leaves it its ports, whatever else runs on this machine.
    host = "127." + ".".join(str(random.randint(2, 254)) for _ in range(3))
    command: Sequence[str | Path] = (
        *(llama.program("llama-server"), "-m", model, "--host", host, "--port", str(OWN_PORT)),
        *("--parallel", "2", "--ctx-size", "512", "--threads", "1", "--offline"),
    )
    if tenzr:
        route = f"{host}:{PROXY_PORT}={host}:{OWN_PORT}"
        command = (tenzr, "run", "--proxy", route, "--", *command)
    env = {**env, **llama.USE_SOFTWARE_GPU}
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as process,
    ):
        server = Server(host, PROXY_PORT if tenzr else OWN_PORT, process.pid)
        try:
            while not server.is_ready():
                assert process.poll() is None, "the server ended before it was ready"
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()
            status = process.wait()
            log.seek(0)
            print("".join(it for it in log if status != 0 or it.startswith("tenzr:")), end="")
        assert status == 0, status
