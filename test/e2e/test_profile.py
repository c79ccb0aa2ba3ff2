"""What `--profile` prints and writes. No test looks at how long anything took."""

import itertools
import json

import linear
import numpy as np
import pytest
from conftest import BIN, ON_GPU
from linear import SGD, logged, losses_of
from onnx import helper
from ranks import Ranks

DATA = linear.samples(32)
TRAIN = ["--data", "data.npz", "--no-shuffle", "--batch-size", 16, "--lr", 0.1]


@pytest.fixture(autouse=True)
def files(tmp_path):
    linear.save_model(tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **DATA)


def read_trace(path):
    """Returns the slices by the name of their track, and the figures."""
    trace = json.loads(path.read_text())
    events = trace["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = {
        name: [e for e in events if e["ph"] == "X" and e["tid"] == tid]
        for tid, name in names.items()
    }
    for name in "Steps", "Calls", "Launches":
        for first, second in itertools.pairwise(tracks[name]):
            assert 0 <= first["ts"] <= first["ts"] + first["dur"] <= second["ts"] + 1e-6
    return tracks, trace["otherData"]


def names_of(slices):
    return [each["name"] for each in slices]


def launches_of_step(figures):
    calls = figures["step"]["calls"]
    return [launch for call in calls for launch in figures["entries"][call]["launches"]]


def assert_rooflines_follow_the_rates(figures):
    rates = figures["rates"]
    for launch in launches_of_step(figures):
        seconds = launch["bytes"] / rates["bytes_per_second"]
        if launch["flops"]:
            rate = rates["flops_per_second"][launch["product_type"]]
            seconds = max(seconds, launch["flops"] / rate)
        assert launch["roofline_ms"] == pytest.approx(1e3 * seconds)
        assert launch["roofline_share"] * launch["median_ms"] == pytest.approx(1e3 * seconds)


def test_a_profile_of_training_changes_nothing_and_counts_the_work(demi, demi_run, tmp_path):
    target = ["--target", "cuda"] if ON_GPU else []
    demi("compile", "model.onnx", "-o", "p.demi", "--dim", "batch=16", *SGD, *target)
    flags = ["train", "p.demi", *TRAIN, "--epochs", 3, "--accumulate", 2, "--log", "log.jsonl"]
    printed = demi_run(*flags, "--eval-data", "data.npz", "--profile").stdout
    for words in "Profile of 3 steps", "outside launches", "the floor is", "Wrote demi-trace.json":
        assert words in printed
    rows = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    expected, _ = linear.train(DATA, [np.s_[:]] * 3, lr=0.1)
    np.testing.assert_allclose(losses_of(rows), expected, atol=1e-5)

    tracks, figures = read_trace(tmp_path / "demi-trace.json")
    assert names_of(tracks["Steps"]) == ["step 1", "step 2", "step 3"]
    assert {"assemble a batch", "log", "evaluate"} <= set(names_of(tracks["Host"]))
    kinds = [figures["entries"][call]["kind"] for call in figures["step"]["calls"]]
    assert kinds == ["Accumulate", "Accumulate", "Update"]
    # For each batch, the logits and the weight's gradient.
    assert figures["step"]["product_flops"] == 2 * 2 * (2 * 16 * 4 * 3)
    product = next(each["args"] for each in tracks["Launches"] if each["name"] == "matmul.tn")
    assert product["bytes"] == 4 * (16 * 4 + 16 * 3 + 4 * 3)
    assert product["nodes"]
    assert_rooflines_follow_the_rates(figures)


def test_lookups_and_slices_count_only_what_they_read(demi, tmp_path):
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"]),
        helper.make_node("Slice", ["x", "start", "end"], ["part"]),
        helper.make_node("Add", ["rows", "part"], ["y"], name='add\x1b"\\'),
    ]
    inputs = {"table": ("float32", [1000, 8]), "x": ("float32", [500, 8]), "ids": ("int64", [5])}
    ends = {"start": np.array([7]), "end": np.array([12])}
    linear.save_graph(tmp_path / "model.onnx", nodes, inputs, {"y": ("float32", [5, 8])}, ends)
    table = np.arange(8000, dtype=np.float32).reshape(1000, 8)
    np.savez(tmp_path / "data.npz", table=table, x=table[:500], ids=np.arange(5))
    flags = ["--data", "data.npz", "-o", "y.npz", "--precision", "fp32", "--profile", "t.json"]
    printed = demi("run", "model.onnx", *flags).stdout
    assert "\x1b" not in printed
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], table[:5] + table[7:12])

    _, figures = read_trace(tmp_path / "t.json")
    (adds,) = (each for each in launches_of_step(figures) if "f32[500, 8]" in each["inputs"])
    assert adds["bytes"] == 3 * 5 * 8 * 4 + 5 * 8
    assert 'add\\x1b"\\' in adds["nodes"]
    assert figures["rates"]["flops_per_second"] == {}


def test_a_profile_goes_on_after_widening_and_rank_0_writes_it(demi, tmp_path):
    np.savez(tmp_path / "data.npz", **DATA | {"x": DATA["x"] * np.repeat([[1], [1e5]], 16, 0)})
    flags = [*TRAIN, "--epochs", 2, "--lr", 0, "--precision", "fp16", "--profile", "t.json"]
    printed = Ranks(demi, 2)("train", "model.onnx", *flags, "--target", "cpu").stdout
    assert printed.count("Profile of 4 steps") == 1
    tracks, figures = read_trace(tmp_path / "t.json")
    assert "recompile" in names_of(tracks["Host"])
    assert "all_reduce" in names_of(tracks["Launches"])
    assert set(figures["rates"]["flops_per_second"]) == {"f16", "f32"}


def test_a_trace_replaces_no_input_and_no_other_output(demi, tmp_path):
    (tmp_path / "t.json").symlink_to("data.npz")
    train = ["train", "model.onnx", *TRAIN, *SGD]
    demi.fails(*train, "--profile", "t.json", says="would overwrite")
    demi.fails(*train, "--profile", "r.json", "--report", "r.json", says="same path")
    demi.fails(*train, "--profile", "absent/t.json", says="absent/t.json")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npz", "model.onnx", "t.json"]


def test_a_gpu_is_profiled_by_its_own_clock(demi, tmp_path):
    stand_ins = BIN.parent / "test" / "standin" / "lib"
    if not stand_ins.exists():
        pytest.skip("CUDA is off")
    gpu = {"DEMI_CUDA_LIBRARY_PATH": str(stand_ins), "DEMI_STAND_IN_KERNELS": str(tmp_path)}
    flags = [*TRAIN, *SGD, "--epochs", 2, "--target", "cuda", "--dump", "dump", "--profile"]
    logged(demi, "model.onnx", *flags, env=gpu)
    tracks, figures = read_trace(tmp_path / "demi-trace.json")
    assert len(tracks["Steps"]) == 4
    assert len(figures["step"]["calls"]) == 1
    # The stand-ins' clock gives 10 us to a kernel, and to the faster of a product's algorithms.
    assert {round(launch["median_ms"], 4) for launch in launches_of_step(figures)} == {0.01}
    assert_rooflines_follow_the_rates(figures)
