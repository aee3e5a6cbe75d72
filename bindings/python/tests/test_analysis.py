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
