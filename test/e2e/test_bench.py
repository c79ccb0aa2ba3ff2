"""The benchmark's own logic. Nothing here depends on a measured time."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

# It goes last, since some of its names are also those of the tests' modules.
sys.path.append(str(Path(__file__).parents[1] / "bench"))
import machine
import traces
import turns
import verdicts
import workloads


def test_the_worst_figure_decides_a_verdict():
    figures = {"a": 4.0, "b": 1.21}
    mean, least = verdicts.judge_speed_ups("speed", 2.0, 1.3, figures, None)
    assert (mean.figure, mean.verdict) == (pytest.approx(2.2), "met")
    assert (least.source, least.verdict, least.is_missed) == ("b", "missed by 7%", True)
    (most,) = verdicts.judge_each("seconds", "under", 4, figures)
    assert (most.source, most.is_missed) == ("a", True)


def test_a_target_that_cannot_be_judged_is_neither_met_nor_missed():
    for target in verdicts.judge_speed_ups("speed", 2.0, 1.3, {"a": 40, "b": 1}, "emulated"):
        assert (target.verdict, target.is_missed) == ("not judged: emulated", False)


def test_sides_alternate_and_take_the_steps_that_fit():
    calls = []

    def side(name, ms):
        def take(steps):
            calls.append((name, steps))
            return turns.Turn([100 * ms] + [ms] * (steps - 1))

        return take

    sides = {"slow": side("slow", 3000), "fast": side("fast", 10)}
    series = turns.Schedule(rounds=2, steps=None, seconds=4).alternate(sides)
    assert calls == [("slow", 3), ("fast", 3), ("fast", 15), ("fast", 15), ("slow", 3)]
    assert series["slow"].over(series["fast"]) == [300, 300]


def test_a_peak_is_the_childs_own():
    held = np.ones(128 << 20, np.uint8)
    peak = machine.run_for_peak_mib([sys.executable, "-Sc", "x = b'1' * (32 << 20)"])
    assert 32 < peak < 64 < held.nbytes >> 20


def test_the_floor_and_the_trace_count_the_same_products(demi, tmp_path):
    workload = workloads.load("dlrm", tables=3, rows=10, width=8, hidden=16, batch=4)
    workloads.export(workload, tmp_path / "m.onnx", tmp_path / "d.npz")
    demi("compile", "m.onnx", "-o", "m.demi", "--precision=fp32", *workload.compile_flags())
    demi("train", "m.demi", "--data=d.npz", "--steps=3", "--profile=trace.json")
    step = json.loads((tmp_path / "trace.json").read_text())["otherData"]["step"]
    assert workloads.count_work(workload)[0] == pytest.approx(step["product_flops"], rel=0.05)
    trace = traces.read_trace(tmp_path / "trace.json")
    assert "matmul" in {launch.split(".")[0] for launch in trace.launches}
    assert not trace.large_kernels
    optimizer_mib = workloads.count_work(workload)[1] / 2**20
    assert optimizer_mib < trace.moved_mib < 3 * optimizer_mib
