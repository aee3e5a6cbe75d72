import json
from pathlib import Path

import pytest
import tenzr_profiler as tp

CASES = Path(__file__).parents[3] / "tests/fixtures/cases"


def report(*arguments, **options):
    return json.loads(tp.analyze_trace(*arguments, **options).to_json())


def test_a_folder_or_a_list_of_ranks_names_the_straggler():
    found = report(CASES / "straggler")
    assert (found["straggler"]["rank"], found["straggler"]["cause"]) == (5, "gemm")
    assert report(sorted((CASES / "straggler").iterdir())) == found


def test_idle_time_has_its_causes():
    first = report(CASES / "blocking-copy.json")["idle_causes"][0]
    assert (first["name"], first["idle_us"]) == ("decode_jpeg", 600)


def test_steps_and_collectives_can_be_chosen():
    found = report(CASES / "two-steps.json", steps=(1, 1), collectives=["gemm"])
    assert [step["name"] for step in found["steps"]] == ["ProfilerStep#1"]
    assert found["devices"][0]["compute_us"] == 0
    with pytest.raises(ValueError, match="need the path"):
        tp.analyze_trace(steps=(1, 1))


def test_the_wheel_reads_jaegers_json_and_zstd():
    assert tp.analyze_trace(CASES / "jaeger-ui.json").total_events == 1
    assert tp.analyze_trace(CASES / "collector-framed.zst").total_events == 2


@pytest.mark.parametrize(
    ("folder", "rank"), [("start-skew", 1), ("all-to-all", 2), ("groups-hidden", 3)]
)
def test_the_straggler_is_found_despite_a_late_profiler_or_a_misleading_name(folder, rank):
    slow = report(CASES / folder)["straggler"]
    assert (slow["rank"], slow["cause"], slow["excess_us"]) == (rank, "gemm", 3000)


@pytest.mark.parametrize("name", ["kernels-dropped.json", "kernel-before-launch.json"])
def test_a_faulty_trace_gets_a_warning_and_the_right_verdict(name):
    found = report(CASES / name)
    assert found["warnings"]
    assert found["total_duration_us"] == 6000
    assert found["bottleneck"]["primary_bottleneck"] == "compute"


@pytest.mark.parametrize(
    ("name", "busy_us"),
    [("rocprof-chrome.json", 950), ("nsys-2022.sqlite", 1740), ("nsys-wal.sqlite", 1740)],
)
def test_other_profilers_files_are_read(name, busy_us):
    [device] = report(CASES / name)["devices"]
    assert device["busy_us"] == busy_us


def test_spans_that_share_an_id_are_told_apart():
    def times(name, key):
        return {span["name"]: span[key] for span in report(CASES / name)["host_spans"]}

    assert times("async-overlap.json", "total_us") == {"fetch": 30, "parse": 35, "whole": 50}
    assert times("shared-id.json", "self_us")["client"] == 2


def test_an_excerpt_has_one_base():
    found = report(CASES / "lagging.json", steps=(2, 2))
    assert found["total_duration_us"] == found["judged_us"] == 1000
