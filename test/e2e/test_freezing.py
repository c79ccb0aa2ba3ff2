"""`--freeze` and `--trainable` do what `requires_grad` does."""

import copy
from dataclasses import replace

import families
import networks
import numpy as np
import pytest
import torch
from networks import Task, assert_follows, settings
from safetensors.numpy import save_file
from torch import nn


class Adapted(nn.Module):
    """LoRA, with PEFT's names and its start from zero."""

    def __init__(self, layer):
        super().__init__()
        self.base_layer = layer
        self.lora_A = nn.Linear(layer.in_features, 2, bias=False)
        self.lora_B = nn.Linear(2, layer.out_features, bias=False)
        nn.init.zeros_(self.lora_B.weight)

    def forward(self, x):
        return self.base_layer(x) + 2 * self.lora_B(self.lora_A(x))


def training_only(task, is_trained):
    module = copy.deepcopy(task.module)
    for name, weight in module.named_parameters():
        weight.requires_grad_(is_trained(name))
    return replace(task, module=module)


def names_of(weights):
    return {weight["name"] for weight in weights}


@pytest.fixture(scope="module")
def lora(tmp_path_factory):
    task = families.build("llama")
    for layer in task.module.model.model.layers:
        attention = layer.self_attn
        attention.q_proj, attention.v_proj = Adapted(attention.q_proj), Adapted(attention.v_proj)
    task.settings["lr"] = 1e-2
    return training_only(task, lambda name: "lora_" in name).export(tmp_path_factory.mktemp("lora"))


@pytest.fixture(scope="module")
def mlp(tmp_path_factory):
    task = networks.mlp().export(tmp_path_factory.mktemp("mlp"))
    task.settings["precision"] = "fp32"
    return task


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_lora_follows_pytorch_for_less(demi, lora, precision):
    run = lora.train(demi, precision=precision, trainable=r"lora_[AB]\.")
    assert_follows(run, lora.train_in_pytorch(), precision)
    assert "warning" not in run.stderr
    base = {name: w.numpy() for name, w in lora.module.named_parameters() if not w.requires_grad}
    reasons = {weight["name"]: weight["reason"] for weight in run.report["untrained"]}
    for name, start in base.items():
        np.testing.assert_array_equal(run.weights[name], start)
        assert reasons[name] == "it matches no --trainable"

    full = lora.train(demi, precision=precision, steps=1)
    assert "--trainable lora_" in full.stderr
    assert run.report["half_flop_share"] >= full.report["half_flop_share"] - 0.01
    # Each frozen weight saves two moments, and each frozen matrix the product for its gradient.
    saved = full.report["peak_bytes"] - run.report["peak_bytes"]
    assert saved >= 2 * sum(weight.nbytes for weight in base.values())
    saved = full.report["kernels"]["library"] - run.report["kernels"]["library"]
    assert saved >= sum(weight.ndim == 2 for weight in base.values())


def test_lora_compiles_for_cuda(demi, lora):
    step = ["--target", "cuda:sm_90", "--dim", "batch=6", "--loss", "cross-entropy"]
    result = demi("compile", lora.path, "-o", "lora.demi", "--trainable", "lora_", *step)
    assert "8 tensors (448 values) trained" in result.stdout


def test_freeze_wins_over_trainable(demi, mlp):
    run = mlp.train(demi, trainable=r"^(?!0\.)", freeze=r"\d\.bias")
    kept = {"2.weight", "4.weight"}
    assert names_of(run.report["trained"]) == kept
    assert_follows(run, training_only(mlp, kept.__contains__).train_in_pytorch(), "fp32")


def test_other_weights_can_replace_frozen_ones(demi, mlp, tmp_path):
    other = training_only(mlp, lambda name: name.startswith("4"))
    for weight in other.module.parameters():
        weight.data.normal_(std=0.3)
    arrays = {name: weight.numpy() for name, weight in other.module.state_dict().items()}
    save_file(arrays, tmp_path / "other.safetensors")
    run = mlp.train(demi, freeze="^[02]", weights="other.safetensors")
    assert_follows(run, other.train_in_pytorch(), "fp32")


class Scaled(nn.Linear):
    def __init__(self):
        super().__init__(37, 11)
        self.temperature = nn.Parameter(torch.tensor(3.0))

    def forward(self, x):
        return super().forward(x) * self.temperature


def test_a_scalar_parameter_trains_when_asked(demi, mlp, tmp_path):
    torch.manual_seed(0)
    rates = settings(lr=0.03, precision="fp32")
    task = Task(Scaled(), mlp.inputs, mlp.labels, rates).export(tmp_path)
    warning = task.train(demi, steps=1).stderr
    assert "'temperature'" in warning and "--trainable ." in warning
    run = task.train(demi, trainable=".")
    assert_follows(run, task.train_in_pytorch(), "fp32")
    assert "warning" not in run.stderr


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--freeze", "bias", "--freeze", "encoder"], ["'encoder' matches no weight", "'0.bias'"]),
        (["--trainable", "*.weight"], ["'*.weight' is not a valid regular expression"]),
        (["--freeze", "[0-3"], ["'[0-3' is not a valid regular expression"]),
        (["--freeze", "(?<=0)weight"], ["is not a valid regular expression"]),
        (["--freeze", "weight|bias"], ["no weight to train"]),
    ],
)
def test_a_useless_expression_is_refused(demi, mlp, flags, says):
    step = ["--dim", "batch=2", "--loss", "cross-entropy"]
    demi.fails("compile", mlp.path, "-o", "mlp.demi", *step, *flags, says=says)
