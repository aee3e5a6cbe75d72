import errno
import gzip
import importlib.metadata
import json
import os
import threading
import time

import pytest
import tenzr_profiler as tp


def test_the_version_is_that_of_the_distribution_and_of_the_crate(capture):
    tp.export_chrome_trace(capture.path)
    crate = json.loads(capture.path.read_text())["tenzr"]["version"]
    assert tp.__version__ == importlib.metadata.version("tenzr-profiler") == crate


def test_every_public_name_has_a_docstring():
    items = [getattr(tp, name) for name in tp.__all__ if callable(getattr(tp, name))]
    classes = [it for it in items if isinstance(it, type)]
    items += [it for each in classes for name, it in vars(each).items() if name[0] != "_"]
    assert [it for it in items if not it.__doc__] == []


def test_a_capture_holds_what_happened_between_reset_and_stop(capture):
    tp.mark("before")
    tp.reset()
    assert tp.is_enabled()
    tp.mark("during")
    with pytest.raises(RuntimeError, match="running already"):
        tp.start()
    tp.stop()
    tp.mark("after")
    assert not tp.is_enabled()
    assert capture.paths() == ["during"]


def test_trace_writes_its_default_file_even_if_the_block_raises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyError), tp.trace(), tp.annotate("failing"):
        raise KeyError
    assert not tp.is_enabled()
    assert tp.analyze_trace("tenzr_profile.trace.json").total_events == 1
    assert tp.analyze_trace().total_events == 1


def test_a_gz_name_is_gzipped(tmp_path):
    with tp.trace(path=tmp_path / "run.json.gz"):
        tp.mark("packed")
    assert b'"packed"' in gzip.decompress((tmp_path / "run.json.gz").read_bytes())


def test_a_bad_path_raises_before_the_block_runs(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"), tp.trace(tmp_path / "absent/run.json"):
        pytest.fail("the block ran")
    assert not tp.is_enabled()


def test_a_full_capture_counts_what_it_lacks(tmp_path):
    tp.set_max_bytes(64 << 10)
    with tp.trace(tmp_path / "full.json"):
        tp.set_max_bytes(256 << 20)
        for _ in range(5000):
            tp.record_stream_kernel("k", 0, 1)
    summary = tp.analyze_trace()
    assert 0 < summary.lost_records == 5000 - summary.total_events


def test_records_keep_their_arguments_and_their_range(capture):
    tp.name_device(1, "H100")
    tp.name_stream(1, 7, "compute")
    with tp.annotate("step"):
        tp.record_stream_kernel("gemm", 7, 12.5, cat="blas", device=1)
        tp.record_memory_transfer("in", 4096, True, 3)
        tp.record_memory_transfer("out", 64, False, 2)
        tp.record_collective_comm("all_reduce", 1 << 40, 9)
    assert capture.paths() == ["step", "step/all_reduce", "step/gemm", "step/in", "step/out"]
    gemm = capture.named("gemm")
    assert (gemm["dur"], gemm["cat"], gemm["args"]["gpu.stream.id"]) == (12.5, "blas", 7)
    assert capture.named("in")["args"]["gpu_transfer.direction"] == "cpu_to_gpu"
    assert capture.named("out")["args"]["gpu_transfer.direction"] == "gpu_to_cpu"
    assert capture.named("all_reduce")["args"]["gpu_collective.bytes"] == 1 << 40
    names = {it["args"].get("name") for it in capture.events() if it["ph"] == "M"}
    assert {"H100", "compute"} <= names


def test_records_without_a_start_lie_in_order_inside_their_range(capture):
    with tp.annotate("request"):
        time.sleep(0.045)
        for name in "abc":
            tp.record_stream_kernel(name, 0, 15_000)
    request = capture.named("request")
    times = [it["ts"] + end * it["dur"] for it in map(capture.named, "abc") for end in (0, 1)]
    times = [round(it, 3) for it in (request["ts"], *times, request["ts"] + request["dur"])]
    assert times == sorted(times)


def test_an_errno_is_not_read_from_the_message(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError) as raised:
        tp.analyze_trace(tmp_path / "file/(os error 2)")
    assert raised.value.errno == errno.ENOTDIR


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tp.record_stream_kernel("k", 0, -1), "dur_us=-1"),
        (lambda: tp.record_stream_kernel("k", 0, float("nan")), "dur_us=NaN"),
        (lambda: tp.record_stream_kernel("k", 0, 1e300), "year"),
        (lambda: tp.record_stream_kernel("k", -1, 1), "stream_id=-1"),
        (lambda: tp.record_stream_kernel("k", 0, 1, start_ns=-1), "start_ns=-1"),
        (lambda: tp.record_stream_kernel("k", 0, 1, start_ns=time.monotonic_ns()), "time_ns"),
        (lambda: tp.record_collective_comm("c", 1, 1, start_ns=time.time_ns() * 2), "future"),
        (lambda: tp.record_memory_transfer("t", -5, True, 1), "bytes=-5"),
        (lambda: tp.record_collective_comm("c", 1, 1, device=2**32), "device=4294967296"),
        (lambda: tp.annotate("r", traceparent="00-nonsense"), "traceparent"),
    ],
)
def test_a_bad_argument_is_named_and_records_nothing(capture, call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
    assert capture.paths() == []


def test_a_capture_and_its_file_give_the_same_analysis(capture):
    tp.record_stream_kernel("gemm", 0, 6e6)
    tp.record_memory_transfer("weights", 1 << 30, True, 1e6)
    tp.record_collective_comm("all_reduce", 1 << 20, 3e6)
    tp.export_chrome_trace(capture.path)
    for summary in (tp.analyze_trace(), tp.analyze_trace(capture.path)):
        assert (summary.total_events, summary.warnings) == (3, [])
        assert summary.total_duration_us >= 10e6
        assert "gemm" in summary.format_report()
        assert json.loads(summary.to_json())["devices"][0]["busy_us"] == 10e6
        report = summary.identify_bottlenecks()
        assert (report.primary_bottleneck, report.compute_to_comm_ratio) == ("compute", 2)
        assert (report.memory_transfer_pct, report.collective_comm_pct) == pytest.approx((10, 30))
        assert report.recommendations[0].split()[0] in report.format()


def test_a_regression_is_a_run_longer_than_the_baseline_by_the_threshold(capture):
    tp.record_stream_kernel("gemm", 0, 1200)
    summary = tp.analyze_trace()
    regressed, message = summary.check_latency_regression(1000)
    assert regressed is True
    assert "20" in message
    assert summary.check_latency_regression(1000, threshold_pct=25)[0] is False
    assert summary.identify_bottlenecks().compute_to_comm_ratio is None
    with pytest.raises(ValueError, match="baseline"):
        summary.check_latency_regression(0)


def test_a_file_that_cannot_be_analysed_is_named(tmp_path):
    path = tmp_path / "notes.txt"
    with pytest.raises(FileNotFoundError, match=r"notes\.txt"):
        tp.analyze_trace(path)
    path.write_text("not a trace")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        tp.analyze_trace(path)


def test_writing_and_reading_release_the_gil(capture, tmp_path):
    # Each end of a pipe waits for the other, so neither can finish while it holds the GIL.
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    tp.mark("piped")
    writer = threading.Thread(target=tp.export_chrome_trace, args=(pipe,))
    writer.start()
    assert b'"piped"' in pipe.read_bytes()
    writer.join()

    tp.export_chrome_trace(capture.path)
    writer = threading.Thread(target=pipe.write_bytes, args=(capture.path.read_bytes(),))
    writer.start()
    assert tp.analyze_trace(pipe).total_events == 1
    writer.join()
