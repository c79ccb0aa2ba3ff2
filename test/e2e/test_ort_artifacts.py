"""ONNX Runtime's training artifacts train as they do in ONNX Runtime."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import networks
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from networks import Task
from onnx_graphs import constant, make_model, node, run
from safetensors.numpy import load_file
from torch import nn
from training_graphs import BATCH, BOUNDS, STEPS, assert_follows, compile_for_cuda, train

HERE = Path(__file__).parent
PYTHON = Path(os.environ.get("DEMI_ORT_PYTHON", HERE.parents[1] / ".env/ort-training/bin/python"))
ROWS = 46


def classifier(shape, *layers):
    return Task(
        nn.Sequential(*layers), {"x": torch.randn(ROWS, *shape)}, torch.arange(ROWS) % 5, {}
    )


def mlp():
    layers = [nn.Linear(9, 33), nn.ReLU(), nn.Linear(33, 17), nn.Tanh(), nn.Linear(17, 17)]
    return classifier([9], *layers, nn.SiLU(), nn.Linear(17, 5))


def cnn(pool=nn.MaxPool2d):
    return classifier(
        [3, 12, 8],
        *[nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Conv2d(8, 6, 3, padding=1, groups=2), nn.LeakyReLU(), pool(2)],
        *[nn.Conv2d(6, 7, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(7, 5)],
    )


class Branches(nn.Module):
    """Its slices, concatenation and division have gradient ops of their own."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(9, 12), nn.Linear(12, 3)
        self.gain = nn.Parameter(torch.rand(1, 5) + 1)

    def forward(self, x):
        h = self.first(x)
        left, right = h[:, :5] / self.gain, nn.functional.gelu(h[:, 3:10], approximate="tanh")
        return self.last(torch.cat([left.softmax(1), right.sigmoid()], 1))


def regression():
    return Task(Branches(), {"x": torch.randn(ROWS, 9)}, torch.randn(ROWS, 3), {})


def dropout():
    """Its dropout gets channels-last data, and a gradient that is not."""
    convolution = nn.Conv2d(4, 4, 1)
    return classifier([4, 3, 3], convolution, nn.Dropout(0.5), nn.Flatten(), nn.Linear(36, 5))


NETWORKS = {
    "mlp": (mlp, 17),
    "cnn": (cnn, 17),
    "averaging": (lambda: cnn(nn.AvgPool2d), 17),
    "bert": (lambda: networks.bert("eager"), 17),
    "old-bert": (lambda: networks.bert("eager"), 14),
    "regression": (regression, 17),
    "dropout": (dropout, 17),
}
HIDDEN = "/1/Relu_output_0_grad"
DECAY = {"weight_decay": 0.5, "eps": 1e-3, "betas": [0.8, 0.99]}
JOBS = {
    "mlp": ("mlp", {"adamw": {}}),
    "cnn": ("cnn", {"adamw": {}, "lr": 0.003}),
    "bert": ("bert", {"adamw": {}, "lr": 3e-4}),
    "old-bert": ("old-bert", {"lr": 0.01}),
    # ONNX Runtime can differentiate average pooling only with a fixed batch size.
    "unnamed": ("averaging", {"lr": 0.1, "unnamed": True, "fixed": True}),
    "regression": ("regression", {"lr": 0.3, "loss": "MSELoss"}),
    "mode-0": ("mlp", {"adamw": DECAY, "lr": 0.02, "mode": 0}),
    "mode-1": ("mlp", {"adamw": DECAY, "lr": 0.02}),
    "uncorrected": ("mlp", {"adamw": {"bias_correction": False}}),
    "clipped-and-frozen": ("mlp", {"lr": 0.5, "clip": 0.05, "frozen": ["0.weight"]}),
    "reversed": ("mlp", {"lr": 0.3, "edit": [HIDDEN, "Mul", -2]}),
    "nonlinear": ("mlp", {"lr": 0.3, "edit": [HIDDEN, "Max", -1e-3]}),
    "dropout": ("dropout", {"lr": 0.1}),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The folder that has a folder of artifacts for each job."""
    assert PYTHON.exists(), "`tools/dev test` creates this environment; or set DEMI_ORT_PYTHON"
    root = tmp_path_factory.mktemp("artifacts")

    @cache
    def export(network):
        torch.manual_seed(0)
        make, opset = NETWORKS[network]
        task = make()
        axes = {name: {0: "batch"} for name in [*task.inputs, "output"]}
        task.export(tmp_path_factory.mktemp(network), opset_version=opset, dynamic_axes=axes)
        return task

    for name, (network, job) in JOBS.items():
        task, folder = export(network), root / name
        folder.mkdir()
        shutil.copy(task.path, folder / "forward.onnx")
        arrays = task.inputs | {"target" if "loss" in job else "labels": task.labels}
        rows = 3 * BATCH if "fixed" in job else ROWS
        np.savez(folder / "data.npz", **{key: x[:rows].numpy() for key, x in arrays.items()})
        (folder / "job.json").write_text(json.dumps(job | {"steps": STEPS, "batch_size": BATCH}))
    command = [PYTHON, "-I", HERE / "ort_artifacts.py", *(root / name for name in JOBS)]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-2000:]
    return root


def train_job(demi, made, job, *flags, **options):
    rate = ["--lr", JOBS[job][1]["lr"]] if "lr" in JOBS[job][1] else []
    model, data = made / job / "training_model.onnx", made / job / "data.npz"
    return train(demi, model, data, *rate, *flags, **options)


def reference(made, job):
    weights = dict(np.load(made / job / "reference.npz"))
    return weights.pop("losses"), weights


@pytest.fixture
def copied(demi, made):
    """The MLP's artifacts in the test's own folder, and a command that trains them."""
    shutil.copytree(made / "mlp", demi.folder, dirs_exist_ok=True)
    return "train", "training_model.onnx", "--data", "data.npz", "--steps", 1


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("job", ["mlp", "cnn", "bert", "unnamed"])
def test_fifteen_steps_follow_onnx_runtime(demi, made, job, precision):
    result = train_job(demi, made, job, precision=precision)
    losses, weights = reference(made, job)
    assert_follows(result, losses, precision)
    assert result.weights.keys() >= weights.keys()
    # BERT has a bias with a gradient of zero, where Adam follows the rounding errors.
    if precision == "fp32" and job != "bert":
        for name, expected in weights.items():
            np.testing.assert_allclose(result.weights[name], expected, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    "job",
    ["old-bert", "regression", "mode-0", "mode-1", "uncorrected", "clipped-and-frozen", "reversed"],
)
def test_other_graphs_and_optimizers_give_onnx_runtimes_weights(demi, made, job):
    result = train_job(demi, made, job)
    losses, weights = reference(made, job)
    assert_follows(result, losses)
    for name, expected in weights.items():
        np.testing.assert_allclose(result.weights[name], expected, atol=2e-5, err_msg=name)


def test_a_backward_graph_that_is_not_linear_is_not_scaled(demi, made):
    result = train_job(demi, made, "nonlinear", precision="fp16")
    losses, _ = reference(made, "nonlinear")
    np.testing.assert_allclose(result.losses, losses, atol=1e-3)
    assert 0 < result.report["half_flop_share"] < 0.5 and result.column("loss_scale").min() > 100


def test_backward_drops_what_forward_dropped(demi, made):
    """A small step lowers the loss by the rate times the gradient's square, under the same mask."""
    folder = made / "dropout"
    model, data = folder / "training_model.onnx", folder / "data.npz"
    flags = ("--trainable", r"^0\.", "--lr", 0.3)
    first = train(demi, model, data, *flags, steps=1, output="moved.safetensors")
    again = train(demi, model, data, *flags, "--weights", "moved.safetensors", steps=1)
    expected = 0.3 * first.column("grad_norm") ** 2
    np.testing.assert_allclose(first.losses - again.losses, expected, rtol=0.05)


def test_a_checkpoint_with_optimizer_state_goes_on(demi, made):
    saved = made / "mlp" / "after_one_epoch"
    result = train_job(demi, made, "mlp", "--ort-checkpoint", saved, steps=STEPS - 4)
    assert_follows(result, reference(made, "mlp")[0][4:])


def test_another_optimizer_replaces_the_graphs(demi, made):
    """ONNX Runtime's SGD is PyTorch's."""
    flags = ("--optimizer", "sgd", "--ort-optimizer", made / "mode-0" / "optimizer_model.onnx")
    assert_follows(train_job(demi, made, "reversed", *flags), reference(made, "reversed")[0])


def test_the_trained_model_is_the_forward_model(demi, made):
    data = made / "cnn" / "data.npz"
    result = train_job(demi, made, "cnn", "--eval-data", data, output="trained.onnx")
    onnx.checker.check_model(demi.folder / "trained.onnx", full_check=True)
    arrays = np.load(data)
    session = onnxruntime.InferenceSession(demi.folder / "trained.onnx")
    (logits,) = session.run(None, {"x": arrays["x"]})

    module = cnn().module.eval()
    weights = {name: torch.tensor(x) for name, x in reference(made, "cnn")[1].items()}
    module.load_state_dict(weights, strict=False)
    expected = module(torch.tensor(arrays["x"])).detach()
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    loss = nn.functional.cross_entropy(expected, torch.tensor(arrays["labels"]))
    assert f"{loss:.3f}"[:-1] in result.stderr


def test_a_compiled_program_trains_and_predicts(demi, demi_run, made):
    folder = made / "mlp"
    flags = ("--dim", "batch=13,7,46", "--precision", "fp32")
    demi("compile", folder / "training_model.onnx", "-o", "p.demi", *flags)
    loop = ("--no-shuffle", "--batch-size", BATCH, "--steps", STEPS, "-o", "trained.safetensors")
    demi_run("train", "p.demi", "--data", folder / "data.npz", *loop)
    trained = load_file(demi.folder / "trained.safetensors")
    weights = reference(made, "mlp")[1]
    assert trained.keys() == weights.keys()
    np.testing.assert_allclose(trained["0.weight"], weights["0.weight"], atol=1e-4)

    x = np.load(folder / "data.npz")["x"]
    np.savez(demi.folder / "x.npz", x=x)
    demi_run("run", "p.demi", "--data", "x.npz", "-o", "out.npz")
    (expected,) = onnxruntime.InferenceSession(folder / "forward.onnx").run(None, {"x": x})
    np.testing.assert_allclose(np.load(demi.folder / "out.npz")["output"], expected, atol=1e-2)


@pytest.mark.parametrize("job", ["mlp", "cnn", "bert"])
def test_they_compile_for_cuda(demi, made, job):
    assert compile_for_cuda(demi, made / job / "training_model.onnx")["half_flop_share"] == 1


def test_missing_and_wrong_files_are_named(demi, made, copied):
    demi.fails(*copied, "--ort-checkpoint", "nominal_checkpoint", says="a nominal checkpoint")
    demi.fails(*copied, "--ort-checkpoint", "forward.onnx", says="not a checkpoint")
    demi.fails(*copied, "--ort-checkpoint", made / "cnn" / "checkpoint", says="another model")
    demi.fails(*copied, "--ort-checkpoint", made / "bert" / "checkpoint", says="lacks the weight")
    demi.fails(*copied, "--ort-optimizer", "forward.onnx", says=["forward.onnx", "Gemm"])
    demi.fails(*copied, "--loss", "mse", says="a loss of its own")
    demi.fails(*copied, "-o", "eval_model.onnx", says="eval_model.onnx")
    (demi.folder / "eval_model.onnx").unlink()
    demi.fails(*copied, "-o", "trained.onnx", says="eval_model.onnx")
    (demi.folder / "optimizer_model.onnx").unlink()
    demi.fails(*copied, says="--optimizer")
    demi(*copied, "--optimizer", "adam")
    (demi.folder / "checkpoint").unlink()
    demi.fails(*copied, says="--ort-checkpoint")


def test_a_damaged_checkpoint_never_crashes(demi, copied):
    """With no data to train on, a checkpoint that is accepted costs no compilation."""
    whole = np.fromfile(demi.folder / "after_one_epoch", np.uint8)
    (demi.folder / "data.npz").unlink()
    # Tables and offsets are small numbers, unlike the weights.
    structure = np.flatnonzero(whole[: len(whole) // 4 * 4].view(np.uint16) < 256) * 2
    random, refused = np.random.default_rng(0), 0
    for trial in range(40):
        damaged = whole[: random.integers(len(whole))] if trial % 8 == 0 else whole.copy()
        if trial % 8:
            damaged[random.choice(structure, 2)] = random.integers(256, size=2)
        damaged.tofile(demi.folder / "checkpoint")
        refused += "data.npz" not in demi.fails(*copied)
    assert 15 <= refused < 40


def test_ops_that_the_artifacts_above_lack(demi):
    def vendor(*arguments, **attributes):
        return node(*arguments, domain="com.microsoft", **attributes)

    random = np.random.default_rng(0)
    shapes = {"a": (4, 2, 3), "b": (5, 2, 4), "bias": (3,)}
    inputs = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    flags = dict.fromkeys(["transA", "transB", "transBatchA", "transBatchB"], 1)
    nodes = [
        vendor("FusedMatMul", "a,b", "product", alpha=0.5, **flags),
        vendor("BiasGelu", "a,bias", "exact"),
        vendor("FastGelu", "a,bias", "fast"),
    ]
    names = ["product", "exact", "fast"]
    model = make_model(nodes, inputs, outputs=names, domains=["com.microsoft"])
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)

    nodes += [constant("s", [2, 1, 4, 1]), constant("t", [3, 1, 1])]
    nodes += [vendor("BroadcastGradientArgs", "s,t", "s_axes,t_axes")]
    model = make_model(nodes, inputs, {}, [*names, "s_axes", "t_axes"], domains=["com.microsoft"])
    outputs = run(demi, model, inputs)
    for name, values in zip(names, expected, strict=True):
        np.testing.assert_allclose(outputs[name], values, atol=1e-5, err_msg=name)
    assert outputs["s_axes"].tolist() == [1] and outputs["t_axes"].tolist() == [0, 2]
