"""Gradients travel in several buckets, and a sharded optimizer works on parts of them."""

import json
import re

import numpy as np
import pytest
import test_training_info as training_info
from linear import logged, save_graph
from onnx_graphs import node
from ranks import Ranks
from test_ranks import IN_ORDER, SHARDED, assert_same_run, train

WORDS, WIDTH, HIDDEN = 301, 250, 600
SMALL_BUCKETS = ["--bucket-size", 1]


def save_language_model(folder):
    """Its table is tied, no two matrices fit in one bucket, and no size is a multiple of 16."""
    random = np.random.default_rng(0)
    shapes = {"table": (WORDS, WIDTH), "up": (WIDTH, HIDDEN), "bias": (HIDDEN,)}
    shapes |= {"down": (HIDDEN, WIDTH), "fixed": (WIDTH, WIDTH), "gain": (WIDTH,)}
    weights = {k: (random.normal(size=shape) / 9).astype(np.float32) for k, shape in shapes.items()}
    nodes = [
        node("Gather", "table,ids", "embedded"),
        node("LayerNormalization", "embedded,gain", "normal"),
        node("Gemm", "normal,up,bias", "wide"),
        node("Tanh", "wide", "hidden"),
        node("MatMul", "hidden,down", "narrow"),
        node("MatMul", "narrow,fixed", "mixed"),
        node("Gemm", "mixed,table", "y", transB=1),
    ]
    ports = {"ids": ("int64", ["batch"])}, {"y": ("float32", ["batch", WORDS])}
    save_graph(folder / "model.onnx", nodes, *ports, weights)
    ids = random.integers(0, WORDS, 13)
    np.savez(folder / "data.npz", ids=ids, labels=ids)
    return sum(weight.nbytes for name, weight in weights.items() if name != "fixed")


RECIPE = [*IN_ORDER, "--freeze", "fixed", "--epochs", 2, "--batch-size", 6, "--optimizer", "sgd"]
RECIPE += ["--lr", 0.005, "--momentum", 0.9, "--weight-decay", 2, "--no-decay-on-biases-and-norms"]


@pytest.mark.parametrize(
    ("count", "precision", "flags", "tolerance"),
    [(2, "fp32", [], 1e-5), (3, "fp16", [*SHARDED, "--wire-precision", "bf16"], 3e-3)],
)
def test_several_buckets_follow_one_process(demi, count, precision, flags, tolerance):
    """The last batch of each epoch has one row."""
    save_language_model(demi.folder)
    recipe = [*RECIPE, "--precision", precision]
    run = train(Ranks(demi, count), *recipe, *SMALL_BUCKETS, *flags)
    assert_same_run(run, train(demi, *recipe), tolerance)


def test_buckets_leave_while_backward_goes_on(demi):
    """On a GPU, the sum of a bias's gradient even ends in a copy."""
    save_language_model(demi.folder)
    flags = ["--dim", "batch=4", "--target", "cuda:sm_90", "--dump", "dump", *SMALL_BUCKETS]
    demi("compile", "model.onnx", "-o", "p.demi", *flags)
    (stage,) = (demi.folder / "dump").glob("*place-collectives.mlir")
    entry = re.search(r"@accumulate.*?return", stage.read_text(), re.DOTALL)[0]
    assert "demi.matmul" in entry.partition("all_reduce @bucket0")[2]
    assert re.search(r"all-reduce of 1.\d MiB in 3 buckets", demi("inspect", "p.demi").stdout)


def test_two_ranks_halve_the_masters_and_the_moments(demi):
    trained = save_language_model(demi.folder)
    flags = ["--dim", "batch=4", "--precision", "fp16", "--freeze", "fixed", *SHARDED, "--ranks", 2]
    demi("compile", "model.onnx", "-o", "p.demi", *flags, "--report", "report.json")
    summary = demi("inspect", "p.demi").stdout
    assert "sharded for 1, 2\n" in summary
    # The table is looked up in FP32, so each rank keeps its master whole.
    halved = (3 * trained - 4 * WORDS * WIDTH) / 2**21
    assert f"on each of 2 ranks: {halved:.1f} MiB of shards" in summary
    alone = float(re.search(r"memory +([\d.]+) MiB", summary)[1])
    peak = json.loads((demi.folder / "report.json").read_text())["peak_bytes"]
    assert peak / 2**20 == pytest.approx(alone - halved, abs=0.1)


def test_a_sharded_program_trains_on_a_gpu(cuda, demi, tmp_path):
    training_info.save(demi, training_info.sgd()[0].model())
    step = ["--precision", "fp16", "--optimizer", "adam"]
    flags = [*SHARDED, "--ranks", 3, "--target", "cuda:sm_90", "--dump", "dump"]
    demi("compile", "model.onnx", "-o", "p.demi", "--dim", "batch=23", *step, *flags)
    run = logged(demi, "p.demi", *IN_ORDER, env=cuda.stand_ins(kernels=tmp_path))
    expected = logged(demi, "model.onnx", *IN_ORDER, *step, "--batch-size", 23)
    assert_same_run((run, {}), (expected, {}), tolerance=2e-3)


def test_a_graph_s_own_optimizer_gets_its_inputs_on_an_idle_rank(demi):
    algorithm, _ = training_info.adagrad()
    algorithm.inputs = {"R": np.array(training_info.RATE), "T": np.array(3)}
    algorithm.constants, algorithm.nodes = {}, algorithm.nodes[:1]
    del algorithm.states["T"]
    training_info.save(demi, algorithm.model(), **algorithm.inputs)
    flags = [*IN_ORDER, "--precision", "fp32", "--batch-size", 1, "--steps", 3]
    assert_same_run(train(Ranks(demi, 2), *flags), train(demi, *flags))
    flags = ["-o", "p.demi", "--dim", "batch=1", *SHARDED]
    demi.fails("compile", "model.onnx", *flags, says=["cannot be sharded", "--optimizer"])
