"""Several ranks, each on the stand-ins for a GPU and for NCCL, train what one CPU would."""

import json
import shutil

import numpy as np
import pytest
from conftest import Command
from correctness import compare_logs
from linear import logged, save_graph
from onnx_graphs import node
from ranks import Ranks
from safetensors.numpy import load_file
from test_overflows import events
from test_ranks import save_spiking_model

# 19 rows end in a batch of one, which leaves all ranks but the first with none.
LOOP = ["--data", "data.npz", "--no-shuffle", "--batch-size", 6, "--epochs", 2, "--lr", 0.02]
STEPS = {
    "whole": ["--precision", "fp32"],
    "sharded": ["--precision", "fp16", "--shard-optimizer"],
}
NO_GRAPH = "export DEMI_CUDA_GRAPH=off"


@pytest.fixture(scope="module")
def compiled(cuda, tmp_path_factory):
    if not (cuda.need("stand-ins") / "libnccl.so.2").exists():
        cuda.lack("nccl.h")
    folder = tmp_path_factory.mktemp("nccl")
    random = np.random.default_rng(0)
    shapes = {"w1": (8, 17), "b1": (17,), "w2": (17, 5)}
    weights = {k: (random.normal(size=s) / 3).astype(np.float32) for k, s in shapes.items()}
    nodes = [node("Gemm", "x,w1,b1", "a"), node("Tanh", "a", "h"), node("MatMul", "h,w2", "y")]
    ports = {"x": ("float32", ["batch", 8])}, {"y": ("float32", ["batch", 5])}
    save_graph(folder / "model.onnx", nodes, *ports, weights)
    x = random.normal(size=(19, 8)).astype(np.float32)
    # The last rank's, in the second step.
    x[11, 3] = np.inf
    np.savez(folder / "data.npz", x=x, labels=random.integers(0, 5, 19))
    for name, step in STEPS.items():
        flags = ["--target", "cuda:sm_90", "--dim", "batch=6,3,2,1", *step, "--dump", name]
        flags += ["--ranks", "2,3"] * (name == "sharded")
        Command("demi", folder)("compile", "model.onnx", "-o", f"{name}.demi", *flags)
    return folder


@pytest.fixture
def on_gpus(compiled, cuda, demi_run, tmp_path):
    """Makes a command of `count` ranks. Each first runs `prelude`, with its `$rank`."""
    shutil.copytree(compiled, tmp_path, dirs_exist_ok=True)

    def make(count, prelude="", tool=demi_run):
        env = cuda.stand_ins(devices=count, kernels=tmp_path) | {"TMPDIR": tmp_path}
        lines = ["#!/bin/sh", "rank=${OMPI_COMM_WORLD_RANK:-0}"]
        lines += [f"export {name}='{value}'" for name, value in env.items()]
        lines += ["export DEMI_STAND_IN_COUNTS=counts-$rank", prelude]
        script = tmp_path / "rank"
        script.write_text("\n".join([*lines, f"exec '{tool.path}' \"$@\" --no-autotune\n"]))
        script.chmod(0o755)
        command = Command(script, tmp_path)
        return Ranks(command, count) if count > 1 else command

    return make


def train(command, *arguments):
    log = logged(command, *arguments, *LOOP, "-o", "out.safetensors")
    return log, load_file(command.folder / "out.safetensors")


@pytest.mark.parametrize(
    ("count", "program", "prelude"),
    [
        (2, "whole", "export DEMI_STAND_IN_DEVICES=1 CUDA_VISIBLE_DEVICES=$rank"),
        (3, "whole", f"[ $rank != 1 ] || {NO_GRAPH}"),
        (2, "sharded", NO_GRAPH),
        (3, "sharded", ""),
        (1, "sharded", "export DEMI_CUDA_NCCL=1"),
    ],
    ids=["own GPU only", "one with no graph", "no graph", "sharded", "alone"],
)
def test_training_follows_one_cpu(on_gpus, demi, count, program, prelude):
    log, weights = train(on_gpus(count, prelude), f"{program}.demi")
    for rank in range(count):
        counts = json.loads((demi.folder / f"counts-{rank}").read_text())
        assert counts["violations"] == 0
        assert counts["ncclCommInitRank"] == counts["ncclCommDestroy"] == 1
        assert counts["collective runs"] >= len(log)
        # Each collective is called once to be captured, or else whenever it runs.
        is_captured = counts["ncclAllReduce"] < len(log)
        assert is_captured == (prelude != NO_GRAPH)
        assert ("ncclReduceScatter" in counts) == (program == "sharded")
        assert prelude or counts["cuGraphAddChildGraphNode"]

    precision = STEPS[program][1]
    expected_log, expected_weights = train(demi, "model.onnx", "--precision", precision)
    assert [row["step"] for row in log if row["skipped"]] == [2, 6]
    compare_logs(log, expected_log, precision)
    for name, weight in expected_weights.items():
        np.testing.assert_allclose(weights[name], weight, atol=1e-5 if program == "whole" else 5e-3)


def test_ranks_trace_and_widen_with_one_communicator(on_gpus, demi):
    save_spiking_model(demi.folder, 1e6)
    flags = ["model.onnx", "--precision", "fp16", "--shard-optimizer"]
    log, _ = train(on_gpus(2, tool=demi), *flags, "--target", "cuda", "--dump", "dump")
    assert [(step, event["action"]) for step, event in events(log).items()] == [(2, "widened")]
    counts = json.loads((demi.folder / "counts-1").read_text())
    assert (counts["violations"], counts["ncclCommInitRank"]) == (0, 1)
    compare_logs(log, train(demi, *flags)[0], "fp16")


@pytest.mark.parametrize(
    ("prelude", "says"),
    [
        ("export DEMI_STAND_IN_DEVICES=1", "error: whole.demi: ranks 0 and 1 would share GPU 0"),
        (
            "[ $rank = 0 ] || export DEMI_STAND_IN_NCCL_FAILS_AT=3",
            ["error: rank 1 on ", "NCCL failed while exchanging", "NCCL_DEBUG"],
        ),
    ],
    ids=["one GPU", "asynchronous error"],
)
def test_a_failure_ends_all_ranks(on_gpus, prelude, says):
    message = on_gpus(2, prelude).fails("train", "whole.demi", *LOOP, says=says)
    assert message.count("error:") == 1
