"""Training follows PyTorch's, in every precision."""

import copy
import json
from dataclasses import replace
from functools import cache

import networks
import numpy as np
import onnxruntime
import pytest
import torch
from networks import BOUNDS, Task, assert_follows, settings
from torch import nn


def frozen_cnn():
    """The dynamo exporter cannot write a batch norm that trains."""
    task = networks.cnn()
    task.module(task.inputs["x"])
    task.module.eval()
    return task


NETWORKS = {
    "mlp-legacy": networks.mlp,
    "mlp-dynamo": networks.mlp,
    "cnn-legacy": networks.cnn,
    "cnn-dynamo": frozen_cnn,
    "bert-legacy": networks.bert,
    "bert-dynamo": networks.bert,
    "bert-eager-legacy": lambda: networks.bert("eager"),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def export(name):
        return NETWORKS[name]().export(tmp_path_factory.mktemp(name), name.split("-")[-1])

    return export


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("network", NETWORKS)
def test_twelve_steps_follow_pytorch(demi, exported, network, precision):
    task = exported(network)
    run, expected = task.train(demi, precision=precision), task.train_in_pytorch()
    assert_follows(run, expected, precision)
    # Adam would hide a gradient that is off by a factor.
    np.testing.assert_allclose(
        run.column("grad_norm")[0], expected.column("grad_norm")[0], rtol=3 * BOUNDS[precision]
    )

    casts, kernels = run.report["casts"], run.report["kernels"]
    assert casts["naive"] == casts["eliminated"] + casts["fused"] + casts["standalone"]
    assert kernels["generated"] > 0 and kernels["library"] > 0 and run.report["peak_bytes"] > 0
    products = [n for n in run.report["nodes"] if n["op"] in ("Conv", "Gemm", "MatMul")]
    assert {node["precision"] for node in products} == {precision}
    if precision == "fp32":
        assert casts["naive"] == 0 and run.report["half_flop_share"] == 0
    else:
        assert casts["eliminated"] > 0 and casts["fused"] > 0
        assert casts["standalone"] <= sum(x.is_floating_point() for x in task.inputs.values())
        assert run.report["half_flop_share"] >= 0.9


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("network", ["cnn-legacy", "bert-legacy"])
def test_a_processor_with_only_avx2_follows_pytorch(demi, exported, network, precision):
    task = exported(network)
    run = task.train(demi, precision=precision, env={"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert_follows(run, task.train_in_pytorch(), precision)
    assert (run.report["casts"]["emulated"] > 0) == (precision != "fp32")


def assert_same_weights(task, run, expected):
    """Compares the change of each weight, which is what training computes."""
    for name, start in task.module.named_parameters():
        change = np.abs(expected.weights[name] - start.detach().numpy()).max()
        np.testing.assert_allclose(
            run.weights[name], expected.weights[name], atol=2e-3 * change + 1e-6, err_msg=name
        )


@pytest.mark.parametrize(
    "rates",
    [
        {"optimizer": "sgd", "lr": 0.1},
        {"optimizer": "sgd", "lr": 0.05, "momentum": 0.8, "weight_decay": 0.1},
        {"optimizer": "adam"},
        {"optimizer": "adam", "weight_decay": 0.1},
        {"optimizer": "adamw"},
        {"optimizer": "adamw", "weight_decay": 2},
        {"optimizer": "adagrad", "lr": 0.01},
        {"optimizer": "adagrad", "lr": 0.01, "weight_decay": 0.1},
    ],
    ids=lambda rates: "-".join(map(str, rates.values())),
)
def test_optimizers_have_pytorchs_formulas(demi, exported, rates):
    task = exported("mlp-legacy")
    run = task.train(demi, precision="fp32", **rates)
    assert_same_weights(task, run, task.train_in_pytorch(**rates))


@pytest.mark.parametrize("network", ["bert-legacy", "bert-dynamo"])
def test_every_weight_of_bert_is_trained(demi, exported, network):
    task, rates = exported(network), {"optimizer": "sgd", "lr": 0.05, "steps": 4}
    run = task.train(demi, precision="fp32", **rates)
    assert_same_weights(task, run, task.train_in_pytorch(**rates))


def test_batch_norm_keeps_running_statistics(demi, exported):
    task = exported("cnn-legacy")
    run, expected = task.train(demi, precision="fp32"), task.train_in_pytorch()
    assert_same_weights(task, run, expected)
    for layer in ("stem.1", "branch.1"):
        mean, variance = f"{layer}.running_mean", f"{layer}.running_var"
        np.testing.assert_allclose(run.weights[mean], expected.weights[mean], atol=1e-4)
        # ONNX averages the biased variance, here of at least 140 values, and PyTorch the unbiased.
        np.testing.assert_allclose(run.weights[variance], expected.weights[variance], rtol=1 / 139)


def test_evaluation_uses_running_statistics(demi, exported):
    task = exported("cnn-legacy")
    for flags, is_training in [(["--eval"], False), ([], True)]:
        expected = copy.deepcopy(task.module).train(is_training)(task.inputs["x"]).detach()
        np.testing.assert_allclose(
            task.run(demi, "--precision", "fp32", *flags), expected, atol=1e-4
        )


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("loss", ["mse", "bce"])
def test_losses_are_pytorchs_means(demi, exported, loss, precision):
    task = replace(exported("mlp-legacy"), labels=torch.rand(46, 11))
    run = task.train(demi, precision=precision, loss=loss)
    assert_follows(run, task.train_in_pytorch(loss=loss), precision)


def test_cross_entropy_counts_only_the_labelled_tokens(demi, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Embedding(23, 9), nn.Linear(9, 17), nn.GELU(), nn.Linear(17, 23))
    labels = torch.randint(23, (46, 5)).masked_fill(torch.rand(46, 5) < 0.4, -100)
    task = Task(module, {"tokens": torch.randint(23, (46, 5))}, labels, settings(lr=1e-2))
    run = task.export(tmp_path).train(demi, precision="fp32")
    assert_follows(run, task.train_in_pytorch(), "fp32")


def test_master_weights_keep_updates_too_small_for_half(demi, exported):
    task, rates = exported("mlp-legacy"), {"optimizer": "adam", "lr": 1e-6}
    run, expected = task.train(demi, precision="bf16", **rates), task.train_in_pytorch(**rates)
    start = task.module[0].weight.detach().numpy()
    moved, should_move = (np.ravel(r.weights["0.weight"] - start) for r in (run, expected))
    assert np.linalg.norm(moved - should_move) < 0.2 * np.linalg.norm(should_move)


def test_the_trained_model_runs_in_onnx_runtime(demi, exported, tmp_path):
    task = exported("mlp-dynamo")
    data = task.save_data(tmp_path / "data.npz")
    flags = ["--no-shuffle", "--precision", "fp32", *task.flags()]
    demi("train", task.path, "--data", data, "-o", "trained.onnx", *flags)
    module = networks.mlp().module
    module.load_state_dict({k: torch.tensor(v) for k, v in task.train_in_pytorch().weights.items()})
    x = task.inputs["x"]
    (output,) = onnxruntime.InferenceSession(tmp_path / "trained.onnx").run(None, {"x": x.numpy()})
    np.testing.assert_allclose(output, module(x).detach(), atol=1e-3)


def test_the_runtime_alone_trains_a_compiled_program(demi, demi_run, exported, tmp_path):
    task = exported("cnn-legacy")
    step = ["--precision", "fp16", "--loss", "cross-entropy", "--optimizer", "sgd"]
    demi("compile", task.path, "-o", "cnn.demi", "--dim", "batch=13,7", *step)
    data = task.save_data(tmp_path / "data.npz")
    loop = ["--no-shuffle", "--batch-size", 13, "--steps", 12, "--lr", 0.05, "--momentum", 0.9]
    demi_run("train", "cnn.demi", "--data", data, "--log", "alone.jsonl", *loop)
    log = [json.loads(line) for line in (tmp_path / "alone.jsonl").read_text().splitlines()]
    assert_follows(networks.Run(log, {}), task.train_in_pytorch(), "fp16")
