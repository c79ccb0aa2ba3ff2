"""Each cause of a step that is not finite is told apart, laid to its node, and acted on."""

import json
import re
import tomllib

import numpy as np
import onnx
import pytest
import torch
from networks import Task, assert_follows, settings
from onnx_graphs import constant, make_model, node
from torch import nn


class Block(nn.Module):
    """As in T5: nothing normalises the residual stream itself."""

    def __init__(self, gain):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(16))
        self.up, self.down = nn.Linear(16, 48, bias=False), nn.Linear(48, 16, bias=False)
        self.up.weight.data *= gain
        self.down.weight.data *= gain

    def norm(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * self.weight

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).relu())


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(9, 16), nn.Linear(16, 5)
        self.blocks = nn.Sequential(Block(1), Block(700), Block(1))
        self.last = nn.LayerNorm(16)

    def forward(self, x):
        return self.head(self.last(self.blocks(self.stem(x)[:, None]))[:, 0])


@pytest.fixture(scope="module")
def residual(tmp_path_factory):
    torch.manual_seed(0)
    x = torch.randn(46, 9)
    task = Task(Residual(), {"x": x}, (x @ torch.randn(9, 5)).argmax(1), settings(lr=0.01))
    assert task.module.blocks(task.module.stem(x)).abs().max() > 2 * 65504
    return task.export(tmp_path_factory.mktemp("residual"))


def events(log):
    return {row["step"]: row["overflow"] for row in log if "overflow" in row}


def products(report, precision):
    nodes = [n for n in report["nodes"] if n["op"] in ("MatMul", "Gemm")]
    return [n["name"] for n in nodes if n["precision"] == precision]


def read_log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


CULPRIT = "/blocks/blocks.1/down/MatMul"
WIDENED = {"cause": "precision", "node": CULPRIT, "action": "widened"}


def test_a_residual_stream_beyond_fp16_is_widened(demi, residual):
    run = residual.train(demi, precision="fp16")
    expected = residual.train_in_pytorch()
    assert expected.losses[-1] < 0.9 * expected.losses[0]
    assert_follows(run, expected, "fp16")
    assert events(run.log) == {1: WIDENED}
    assert products(run.report, "fp32") == [CULPRIT]
    assert len(products(run.report, "fp16")) == 7

    (demi.folder / "policy.toml").write_text(run.report["run"]["policy"])
    again = residual.train(demi, precision="fp16", policy="policy.toml")
    assert events(again.log) == {}
    np.testing.assert_equal(again.weights, run.weights)


def test_a_runtime_with_no_compiler_stops_and_says_how_to_recompile(demi, demi_run, residual):
    data = residual.save_data(demi.folder / "data.npz")
    build = ["compile", residual.path, "-o", "p.demi", "--precision", "fp16", "--dim", "batch=23"]
    train = ["train", "p.demi", "--data", data, "--epochs", 3, "--log", "log.jsonl"]
    demi(*build)
    message = demi_run.fails(*train, says=[CULPRIT, "step 1", "--policy", "--source"])
    assert events(read_log(demi.folder)) == {1: WIDENED | {"action": "skipped"}}

    demi(*train, "--source", residual.path)
    assert events(read_log(demi.folder)) == {1: WIDENED}

    policy = "version = 1\n[nodes]\n" + "\n".join(re.findall(r'".*" = "fp32"', message))
    assert CULPRIT in tomllib.loads(policy)["nodes"]
    (demi.folder / "policy.toml").write_text(policy)
    demi(*build, "--policy", "policy.toml")
    demi_run(*train)
    assert [row["skipped"] for row in read_log(demi.folder)] == [False] * 6


def dense(name, x):
    return node("MatMul", f"{x},{name}.weight", name)


def write_model(folder, nodes, **inputs):
    """`nodes` lead from `a`, a product of the input `x`, to `h`, which a last product reads."""
    random = np.random.default_rng(0)
    weights = {
        f"{name}.weight": (random.normal(size=(8, 8)) / 3).astype(np.float32)
        for name in ("a", "b", "y")
    }
    arrays = {"x": random.normal(size=(32, 8)).astype(np.float32)} | inputs
    model = make_model([dense("a", "x"), *nodes, dense("y", "h")], arrays, weights)
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, folder / "model.onnx")
    return arrays | {"labels": random.integers(8, size=32)}


def train(demi, arrays, *flags, source="model.onnx", env=None, says=None):
    np.savez(demi.folder / "data.npz", **arrays)
    arguments = ["train", source, "--data", "data.npz", "--no-shuffle", "--batch-size", 4]
    arguments += ["--log", "log.jsonl", "-o", "out.safetensors", *flags]
    if says:
        demi.fails(*arguments, says=says, env=env)
    else:
        demi(*arguments, env=env)
    return read_log(demi.folder)


# Each is finite unless the input `z` is 0. The first two spoil the loss, and the others only its
# gradients.
FAULTS = {
    "log": [node("Mul", "a,z", "m"), node("Abs", "m", "p"), node("Log", "p", "bad")],
    "division": [node("Div", "a,z", "bad")],
    "root": [node("Mul", "a,z", "m"), node("Mul", "m,m", "p"), node("Sqrt", "p", "bad")],
    "swallowed": [node("Div", "a,z", "bad"), node("Tanh", "bad", "t")],
}


def faulty_model(folder, fault):
    z = np.ones((32, 8), np.float32)
    z[9, 3] = 0
    last = FAULTS[fault][-1].output[0]
    return write_model(folder, [*FAULTS[fault], node("Add", f"{last},a", "h")], z=z)


@pytest.mark.parametrize(
    ("fault", "precision"),
    [("log", p) for p in ("fp32", "fp16", "bf16")]
    + [("division", "fp16"), ("root", "fp32"), ("root", "fp16"), ("swallowed", "bf16")],
)
def test_a_fault_of_the_model_is_named(demi, fault, precision):
    arrays = faulty_model(demi.folder, fault)
    log = train(demi, arrays, "--precision", precision)
    assert events(log) == {3: {"cause": "model", "node": "bad", "action": "skipped"}}
    assert log[3]["loss_scale"] == log[2]["loss_scale"]


def test_a_runtime_with_no_compiler_names_a_fault_of_the_model(demi, demi_run):
    arrays = faulty_model(demi.folder, "log")
    demi("compile", "model.onnx", "-o", "p.demi", "--dim", "batch=4", "--precision", "fp16")
    log = train(demi_run, arrays, source="p.demi")
    assert events(log) == {3: {"cause": "model", "node": "bad", "action": "skipped"}}


def test_a_run_that_cannot_progress_stops(demi):
    arrays = faulty_model(demi.folder, "log")
    arrays["z"][8:] = 0
    flags = ["--precision", "fp16", "--epochs", 1000, "--checkpoint", "saved"]
    assert len(train(demi, arrays, *flags[:2], "--epochs", 5)) == 40
    arrays["z"][:] = 0
    log = train(demi, arrays, *flags, says=["'bad'", "20 steps in a row", "fp32 too"])
    assert len(log) == 20 and len({row["loss_scale"] for row in log}) == 1
    assert any((demi.folder / "saved").iterdir())


@pytest.mark.parametrize("mask", ["constant", "input"])
def test_the_infinity_of_a_mask_is_no_fault(demi, mask):
    hidden = np.where(np.arange(8) < 5, 0, -np.inf).astype(np.float32)
    z = np.ones((32, 8), np.float32)
    z[9, 3] = 0
    inputs = {"z": z} | ({"mask": np.tile(hidden, (32, 1))} if mask == "input" else {})
    nodes = [constant("mask", hidden)] if mask == "constant" else []
    nodes += [node("Add", "a,mask", "scores"), node("Softmax", "scores", "p"), dense("b", "p")]
    arrays = write_model(demi.folder, [*nodes, node("Div", "b,z", "h")], **inputs)
    expected = {3: {"cause": "model", "node": "h", "action": "skipped"}}
    if mask == "input":
        arrays["mask"][21, 0] = np.inf
        expected[6] = {"cause": "data", "node": "mask", "row": 21, "action": "skipped"}
    assert events(train(demi, arrays, "--precision", "fp16")) == expected


def regression(folder, *nodes):
    arrays = write_model(folder, nodes or [node("Relu", "a", "h")])
    return arrays | {"labels": np.random.default_rng(1).normal(size=(32, 8)).astype(np.float32)}


def test_bad_data_leaves_the_scale_alone(demi):
    arrays = regression(demi.folder)
    arrays["labels"][13, 2] = np.nan
    log = train(demi, arrays, "--precision", "fp16")
    assert events(log) == {4: {"cause": "data", "node": "labels", "row": 13, "action": "skipped"}}
    assert log[4]["loss_scale"] == log[3]["loss_scale"]


def repeated(arrays, times):
    return {name: np.concatenate([rows] * times) for name, rows in arrays.items()}


def test_a_scale_that_fails_is_measured_again(demi):
    """The first overflow may be an outlier's. One that comes long after it is routine."""
    arrays = repeated(regression(demi.folder), 20)
    arrays["labels"][4 * 3 :] *= 1e6
    arrays["labels"][4 * 150 : 4 * 151] *= 1e3
    log = train(demi, arrays, "--precision", "fp16", "--lr", 0, "--steps", 152)
    overflow = {"cause": "loss-scale", "node": None, "action": "skipped"}
    assert events(log) == dict.fromkeys([4, 5, 151], overflow)
    scales = [row["loss_scale"] for row in log]
    assert scales[4] == scales[3] / 256 and scales[5] < scales[4] / 1000
    assert scales[151] == scales[150] / 2


def test_a_rare_fault_of_the_gradients_does_not_shrink_the_scale(demi):
    arrays = repeated(faulty_model(demi.folder, "root"), 16)
    arrays["z"][:-32] = 1
    log = train(demi, arrays, "--precision", "fp16", "--epochs", 6, "--lr", 0)
    assert [event["node"] for event in events(log).values()] == ["bad"] * 6
    assert log[-1]["loss_scale"] == log[100]["loss_scale"]


def test_easy_batches_do_not_raise_the_scale_for_hard_ones(demi):
    arrays = repeated(write_model(demi.folder, [node("Relu", "a", "h")]), 10)
    # Only the first and the last batch of each epoch have a gradient.
    arrays["x"][:-4] = 0
    arrays["x"][:4] = arrays["x"][-4:]
    assert events(train(demi, arrays, "--precision", "fp16", "--epochs", 3)) == {}


def test_a_last_batch_of_one_row_fits_the_scale(demi):
    arrays = {name: rows[:513] for name, rows in repeated(regression(demi.folder), 17).items()}
    log = train(demi, arrays, "--precision", "fp16", "--batch-size", 256, "--epochs", 2)
    assert len(log) == 6 and events(log) == {}


def test_a_value_that_was_rounded_to_zero_layers_earlier_is_widened(demi, demi_run):
    nodes = [dense("b", "a"), node("MatMul", "b,b.weight", "c"), constant("axes", [1])]
    nodes += [node("ReduceL2", "c,axes", "norm"), node("Div", "c,norm", "h")]
    arrays = write_model(demi.folder, nodes)
    arrays["x"][9] *= 1e-9
    log = train(demi, arrays, "--precision", "fp16")
    assert [(step, event["action"]) for step, event in events(log).items()] == [(3, "widened")]

    demi("compile", "model.onnx", "-o", "p.demi", "--dim", "batch=4", "--precision", "fp16")
    said = demi_run("train", "p.demi", "--data", "data.npz", "--no-shuffle")
    assert "--source" in said.stdout + said.stderr
    assert "even in fp32" not in said.stdout + said.stderr


def test_evaluation_does_not_move_the_noise_of_training(demi):
    arrays = regression(
        demi.folder, node("RandomNormalLike", "a", "noise"), node("Add", "a,noise", "h")
    )
    plain, evaluated = (
        [row["loss"] for row in train(demi, arrays, "--epochs", 2, *flags)]
        for flags in ([], ["--eval-data", "data.npz"])
    )
    assert plain == evaluated


def test_layers_that_underflow_are_named(demi, demi_run):
    def warnings(factor):
        small = constant("small", np.float32(factor))
        nodes = [dense("b", "a"), small, node("Mul", "b,small", "c"), node("Add", "c,x", "d")]
        nodes += [node("MatMul", "d,y.weight", "h")]
        np.savez(demi.folder / "data.npz", **regression(demi.folder, *nodes))
        return demi("train", "model.onnx", "--data", "data.npz", "--precision", "fp16").stderr

    assert "underflow" not in warnings(1e-5)
    assert "underflow" not in warnings(0)
    for factor in 1e-9, 1e-20:
        text = warnings(factor)
        assert "underflow" in text and "'b'" in text and "'y'" not in text
    demi(
        "compile", "model.onnx", "-o", "p.demi", "--dim=batch=32", "--precision=fp16", "--loss=mse"
    )
    assert "'b': all zero" in demi_run("train", "p.demi", "--data", "data.npz").stderr


def dropout_model(folder):
    """Row 9 overflows FP16, row 18 is the model's fault, and row 25 is bad data."""
    nodes = [constant("ratio", np.float32(0.3)), constant("on", True)]
    nodes += [node("Dropout", "a,ratio,on", "d"), node("Div", "d,z", "bad")]
    nodes += [node("LayerNormalization", "bad,gain", "h")]
    z = np.ones((32, 8), np.float32)
    z[18] = 0
    arrays = write_model(folder, [constant("gain", np.ones(8, np.float32)), *nodes], z=z)
    arrays["x"][9] *= 1e6
    arrays["x"][25, 0] = np.nan
    return arrays


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_replays_leave_no_trace_in_the_run(demi, cuda, target, accumulate):
    """A wrong dropout mask, or a step that was queued behind a fault, would show in the losses."""
    arrays = dropout_model(demi.folder)
    flags = ["--accumulate", accumulate, "--epochs", 2, "--optimizer", "sgd", "--lr", 0.1]
    expected = train(demi, arrays, *flags, "--precision", "fp32")
    env = cuda.stand_ins(kernels=demi.folder) if target == "cuda" else None
    flags += ["--precision", "fp16", "--target", target, "--dump", "dump"]
    log = train(demi, arrays, *flags, env=env)

    widened = {9 // (4 * accumulate) + 1: WIDENED | {"node": "a"}}
    assert {event["cause"] for event in events(expected).values()} == {"model", "data"}
    assert events(log) == events(expected) | widened
    losses, wanted = (np.array([row["loss"] for row in x], float) for x in (log, expected))
    np.testing.assert_allclose(losses, wanted, atol=3e-3 * wanted[0])
