"""The benchmark harness runs, checks and reports. Nothing here depends on a time."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mpsgraph as mg
from benchmarks import checking, report
from benchmarks.race import Pace, Race
from benchmarks.workloads import workloads


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_a_real_device_is_timed_and_the_stand_in_is_refused(device, tmp_path):
    filters = ["--device", device, "--workload", "add", "--engine", "mpsgraph", "numpy"]
    done = benchmarks("--quick", *filters, "--out", tmp_path)
    if "stand-in" in mg.Device(device).name:
        assert done.returncode == 2 and "not timed" in done.stderr
        assert not list(tmp_path.iterdir())
        return
    assert done.returncode == 0, done.stderr
    (run,) = json.loads((tmp_path / "results.json").read_text())
    (row,) = run["rows"]
    assert row["engines"]["mpsgraph"]["error"] == 0
    assert {"median", "quartiles", "first_call", "peak_bytes"} <= row["engines"]["mpsgraph"].keys()
    assert row["title"] in (tmp_path / "results.md").read_text()


def test_workloads_that_start_together_are_each_checked_and_timed(tmp_path):
    chosen = [workloads("cpu")["add"]] * 2
    rows = list(Race("cpu", ["numpy"], tmp_path, Pace(1, 0.001, 120)).run_together(chosen))
    assert [row["name"] for row in rows] == ["add", "add"]
    assert all({"error", "median"} <= row["engines"]["numpy"].keys() for row in rows)


def test_a_missing_peer_is_noted_and_a_failing_one_is_not_timed(tmp_path):
    race = Race("cpu", ["numpy", "jax"], tmp_path, Pace(1, 0.001, 120))
    race._expected = lambda workload: [np.ones(16, np.float32)]
    try:
        row = race.run(workloads("cpu")["add"])
    finally:
        race.close()
    assert "wrong result" in row["engines"]["numpy"]["failure"]
    assert "median" not in row["engines"]["numpy"]
    assert "jax" in row["engines"] or race.notes[0].startswith("jax is left out")


@pytest.mark.parametrize("wrong", [[1.0, 2.01], [1.0, np.nan], [1.0], [[1.0, 2.0]]])
def test_wrong_results_are_caught(wrong):
    right = np.array([1.0, 2.0])
    with pytest.raises(ValueError, match="wrong result"):
        checking.check([right, np.array(wrong)], [right, right], 1e-4)


def test_the_ratio_is_the_fastest_peer_over_ours():
    engines = {
        "mpsgraph": {"median": 2.0},
        "jax": {"median": 9.0},
        "torch": {"median": 3.0},
        "numba": {"failure": "no"},
    }
    row = {"name": "x", "title": "X", "kind": "program", "target": 2.0, "engines": engines}
    (score,) = report.scores({"rows": [row]})
    assert (score.ratio, score.peer, score.is_missed) == (1.5, "torch, 3 s", True)
