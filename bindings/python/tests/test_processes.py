import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tenzr_profiler as tp

TASK = {"task": 1, "task/gpu_summary": 1, "task/gpu_kernel: gemm": 1}


def under_main(tasks):
    return {"main": 1} | {f"main/{path}": tasks for path in TASK}


def attributes(owner):
    return {it["key"]: next(iter(it["value"].values())) for it in owner["attributes"]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for resource in request["resourceSpans"]:
            self.server.resource = attributes(resource["resource"])
            for scope in resource["scopeSpans"]:
                self.server.spans.extend(scope["spans"])
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.spans, self.status = folder, [], 200

    def run(self, *arguments, **variables):
        settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
            # Long, so that whatever arrives was sent by a flush.
            "OTEL_BSP_SCHEDULE_DELAY": "600000",
            "no_proxy": "127.0.0.1",
            "PYTHONWARNINGS": "ignore::DeprecationWarning",
        }
        return subprocess.run(
            [sys.executable, Path(__file__).with_name("programs.py"), *arguments],
            env=os.environ | settings | variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def paths(self):
        """How often each `root/child/name` arrived."""
        by_id = {it["spanId"]: it for it in self.spans}

        def path(span):
            parent = span.get("parentSpanId")
            return (f"{path(by_id[parent])}/" if parent else "") + span["name"]

        return Counter(map(path, self.spans))


@pytest.fixture
def collector(tmp_path):
    with Collector(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def assert_quiet(result):
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(("how", "status"), [("exit", 3), ("interrupt", -signal.SIGINT)])
def test_the_interpreters_exit_delivers_everything(collector, how, status):
    assert collector.run("ends", how).returncode == status
    assert collector.paths() == TASK | {"left open": 1, "left open/atexit": 1}


def test_nothing_is_sent_without_an_endpoint(collector):
    # This is an error in a pipeline that sends, so even a faulty build would reach no other port.
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_EXPORTER_OTLP_PROTOCOL": "pigeon"}
    assert_quiet(collector.run("flushes", OTEL_METRICS_EXPORTER="otlp", **settings))


def test_a_bad_variable_spares_the_program_and_its_capture_but_fails_a_flush(collector):
    said = collector.run("flushes", OTEL_EXPORTER_OTLP_PROTOCOL="pigeon").stderr.splitlines()
    assert said[0].startswith('tenzr: OTEL_EXPORTER_OTLP_PROTOCOL="pigeon"')
    assert said[-1].startswith('ValueError: OTEL_EXPORTER_OTLP_PROTOCOL="pigeon"')
    assert tp.analyze_trace(collector.folder / "block.json").total_events == 2


def test_a_propagator_that_only_the_sdk_knows_does_not_stop_the_export(collector):
    assert_quiet(collector.run("flushes", OTEL_PROPAGATORS="tracecontext,b3"))
    assert collector.paths() == TASK


WITH_AND_WITHOUT_SDK = pytest.mark.parametrize("sdk", [{}, {"WITH_SDK": "1"}], ids=["alone", "sdk"])


@WITH_AND_WITHOUT_SDK
@pytest.mark.parametrize("what", ["generator", "decorated", "finalizer"])
def test_the_garbage_collector_can_end_a_range_at_any_moment(collector, what, sdk):
    assert_quiet(collector.run("collected", what, PYTHONMALLOC="debug", **sdk))


@WITH_AND_WITHOUT_SDK
@pytest.mark.parametrize("how", ["tasks", "overlaps"])
def test_an_endless_relay_of_ranges_keeps_none_that_ended(collector, how, sdk):
    assert int(collector.run("relay", how, OTEL_TRACES_SAMPLER="always_off", **sdk).stdout) < 32


def test_records_begin_at_the_time_that_they_are_given(collector):
    start_ns = int(collector.run("timed").stdout)
    assert len(collector.spans) == 3
    for span in collector.spans:
        assert attributes(span)["gpu.timing"] == "reported"
    # The least of three, as the process can be put aside between its readings of two clocks.
    assert min(abs(int(it["startTimeUnixNano"]) - start_ns) for it in collector.spans) < 1e6


def test_an_exception_fails_the_ranges_that_it_leaves_unless_it_only_steers(collector):
    assert_quiet(collector.run("raises"))
    failed = {it["name"]: it for it in collector.spans if it.get("status", {}).get("code") == 2}
    assert (len(collector.spans), set(failed)) == (8, {"ValueError", "_Unprintable"})
    assert failed["ValueError"]["status"]["message"] == "ValueError: bad batch"
    said = attributes(failed["ValueError"])
    assert (said["exception.type"], said["exception.message"]) == ("ValueError", "bad batch")


@pytest.mark.parametrize("when", ["global", "local", "late"])
def test_spans_take_the_sdks_resource_and_in_its_spans_its_sampling(collector, when):
    sampler = "always_on" if when == "global" else "always_off"
    assert_quiet(collector.run("beside_the_sdk", when, OTEL_TRACES_SAMPLER=sampler))
    keys = ("service.name", "service.version", "telemetry.sdk.name")
    assert [collector.resource[key] for key in keys] == ["in code", "3", "tenzr"]
    assert len(collector.spans) == 3


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        ([], {"OTEL_EXPORTER_OTLP_ENDPOINT": ""}),
        (["run.json"], {"OTEL_EXPORTER_OTLP_ENDPOINT": ""}),
        ([], {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "TENZR_TRACE_FILE": "run.json"}),
        (["run.json"], {"TENZR_KEEP_SLOWER_THAN_MS": "600000"}),
    ],
    ids=["nowhere", "capture", "file", "only slow"],
)
def test_the_sdks_spans_keep_their_parents_if_ranges_may_not_reach_a_backend(
    collector, arguments, settings
):
    result = collector.run("sdk_exports_by_itself", *arguments, **settings)
    assert_quiet(result)
    assert result.stdout.splitlines() == ["fetch request", "request None", "query None"]
    if arguments or "TENZR_TRACE_FILE" in settings:
        assert tp.analyze_trace(collector.folder / "run.json").total_events == 2


def test_long_texts_are_cut_and_floats_that_are_not_finite_are_text(collector):
    assert_quiet(collector.run("odd_values"))
    [span] = collector.spans
    values = {it["key"]: it["value"].get("stringValue") for it in span["attributes"]}
    assert (values["loss"], values["best"]) == ("NaN", "-inf")
    for text in (span["name"], span["status"]["message"], values["rows"]):
        assert (len(text), text.endswith("<truncated>")) == (65536, True)


def test_sigterm_delivers_and_then_kills(collector):
    assert collector.run("stopped").returncode == -signal.SIGTERM
    assert collector.paths() == TASK


def test_a_server_that_drains_and_raises_sigterm_again_delivers(collector):
    result = collector.run("drained")
    assert (result.returncode, result.stdout, result.stderr) == (-signal.SIGTERM, "", "")
    assert collector.paths() == dict.fromkeys(TASK, 2)


def test_lost_spans_fail_a_flush_and_are_reported_once_at_exit(collector):
    collector.status = 400
    before, _, after = collector.run("flushes").stderr.partition("RuntimeError: 3 spans lost")
    assert "Traceback" in before
    assert after.count("tenzr: 3 spans lost") == 1


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("program", ["pool", "executor"])
def test_workers_deliver_their_spans_once_under_the_parents_range(collector, program, method):
    assert_quiet(collector.run(program, method))
    assert collector.paths() == under_main(tasks=4)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_write_whole_files_beside_the_parents(collector, method):
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "TENZR_TRACE_FILE": "run.json"}
    assert_quiet(collector.run("pool", method, **settings))
    assert tp.analyze_trace(collector.folder / "run.json").total_events == 1
    workers = [tp.analyze_trace(it) for it in collector.folder.glob("*.run.json")]
    assert sum(it.total_events for it in workers) == 8
    assert not any(it.warnings for it in workers)


def test_a_thread_that_outlives_a_workers_target_is_delivered(collector):
    assert_quiet(collector.run("late_thread"))
    assert collector.paths() == TASK


@pytest.mark.parametrize(("handler", "status"), [("default", -signal.SIGTERM), ("own", 7)])
def test_a_terminated_worker_ends_as_it_would_have_and_delivers(collector, handler, status):
    result = collector.run("terminated", handler)
    assert_quiet(result)
    assert (int(result.stdout), collector.paths()) == (status, TASK)


def test_a_collector_that_hangs_does_not_keep_a_terminated_worker_running(collector):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        result = collector.run("ordered_after_termination", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)
    assert result.stdout == f"{-signal.SIGTERM}\n"
    assert "3 spans lost" in result.stderr


def test_a_forked_child_that_leaves_by_os_exit_delivers(collector):
    assert int(collector.run("bare_fork").stdout) == 3
    assert collector.paths() == TASK


def test_the_wrapped_functions_can_still_be_sent_to_a_worker():
    for function in (os._exit, signal.signal):
        assert pickle.loads(pickle.dumps(function)) is function


def test_a_forked_child_that_raises_sigterm_delivers_and_goes_no_further(collector):
    assert int(collector.run("terminated_after_a_bare_fork").stdout) == -signal.SIGTERM
    assert collector.paths() == TASK


def test_a_forked_child_records_afresh_and_leaves_the_parents_capture_alone(collector):
    assert_quiet(collector.run("forks"))
    paths = collector.paths()
    del paths["noise"]
    assert paths == under_main(tasks=10)
    summary = json.loads(tp.analyze_trace(collector.folder / "parent.json").to_json())
    assert [it["name"] for it in summary["host_spans"] if it["name"] != "noise"] == ["main"]
