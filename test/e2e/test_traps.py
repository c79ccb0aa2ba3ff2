"""An export that would train another model gets a warning, and the warning's cure works."""

import copy
from dataclasses import replace

import families
import networks
import numpy as np
import pytest
import torch
from networks import Task, assert_follows, settings
from torch import nn

LEGACY_LINE = "dynamo=False, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)"
DYNAMO_LINE = "dynamo=True, optimize=False)"


def warnings_of(demi, task):
    result = demi("compile", task.path, "-o", "model.demi", "--dim", "batch=2", "--loss", "mse")
    return result.stderr.split("warning: ")[1:]


def for_inference(task, folder, exporter, **options):
    """The task still trains in PyTorch as it did."""
    frozen = replace(task, module=copy.deepcopy(task.module).eval())
    return replace(task, path=frozen.export(folder, exporter, **options).path)


def tied():
    table, head = nn.Embedding(9, 6), nn.Linear(6, 9, bias=False)
    head.weight = table.weight
    module = nn.Sequential(table, nn.LayerNorm(6), nn.LayerNorm(6), head)
    return Task(module, {"tokens": torch.randint(9, (4, 5))}, None, {})


def convolutional():
    module = nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.ReLU(), nn.Conv1d(3, 2, 1))
    return Task(module, {"x": torch.randn(4, 2, 5)}, None, {})


@pytest.mark.parametrize(
    ("build", "exporter", "problems", "line"),
    [
        (tied, "legacy", ["transposed", "merged", "untied"], LEGACY_LINE),
        (tied, "dynamo", ["transposed", "merged", "untied"], DYNAMO_LINE),
        (convolutional, "legacy", ["folded batch norm"], LEGACY_LINE),
        (convolutional, "dynamo", ["folded batch norm"], LEGACY_LINE),
    ],
)
def test_a_default_export_gets_its_warnings(demi, tmp_path, build, exporter, problems, line):
    torch.manual_seed(0)
    defaults = {"optimize": True, "do_constant_folding": True}
    defaults["training"] = torch.onnx.TrainingMode.EVAL
    task = for_inference(build(), tmp_path, exporter, **defaults)
    for warning, problem in zip(warnings_of(demi, task), problems, strict=True):
        assert problem in warning and line in warning

    # Only training is misled.
    result = demi("compile", task.path, "-o", "model.demi", "--dim", "batch=2", "--loss", "none")
    assert result.stderr == ""
    assert warnings_of(demi, build().export(tmp_path)) == []


def test_a_padding_row_warns_unless_it_is_masked(demi, tmp_path):
    class Masked(nn.Embedding):
        def forward(self, ids):
            return super().forward(ids) * (ids != self.padding_idx)[..., None]

    for kind, count in [(nn.Embedding, 1), (Masked, 0)]:
        task = Task(kind(9, 4, padding_idx=2), {"ids": torch.randint(9, (4, 5))}, None, {})
        warnings = warnings_of(demi, task.export(tmp_path))
        assert len(warnings) == count and all("padding_idx" in text for text in warnings)


@pytest.mark.parametrize(
    ("exporter", "precision", "options"),
    [("dynamo", "fp32", {}), ("dynamo", "fp16", {}), ("legacy", "fp32", {"opset_version": 11})],
)
def test_batch_norm_can_be_made_to_train(demi, tmp_path, exporter, precision, options):
    task = networks.cnn()
    # Statistics and gains that differ, as in a trained model, are not merged.
    for layer in (task.module.stem[1], task.module.branch[1]):
        for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
            tensor.data += torch.rand_like(tensor) / 4
    task = for_inference(task, tmp_path, exporter, **options)
    (warning,) = warnings_of(demi, task)
    assert "--train-batch-norm" in warning

    run = task.train(demi, precision=precision, train_batch_norm=True)
    expected = task.train_in_pytorch()
    assert_follows(run, expected, precision)
    assert "warning" not in run.stderr
    for name in ("stem.1.running_mean", "branch.1.running_var"):
        np.testing.assert_allclose(run.weights[name], expected.weights[name], atol=5e-3, rtol=1e-2)


class Attention(nn.Module):
    """All scores are equal, so each result is the mean of the values that were kept."""

    def __init__(self):
        super().__init__()
        self.values = nn.Parameter(torch.ones(1, 1, 2000, 1))

    def forward(self, x):
        values = self.values * x[:, None, None]
        queries, keys = 0 * values[:, :, :1], 0 * values
        return nn.functional.scaled_dot_product_attention(
            queries, keys, values, dropout_p=0.3
        ).sum()


@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
def test_attentions_dropout_can_be_made_to_train(demi, tmp_path, exporter):
    rates = settings(loss="output:output", optimizer="sgd", lr=1400, batch_size=1, steps=1)
    rates["precision"] = "fp32"
    task = Task(Attention(), {"x": torch.ones(3, 1)}, None, rates).export(tmp_path, exporter)
    idle = task.train(demi)
    assert "--train-dropout" in idle.stderr and 'attn_implementation="eager"' in idle.stderr
    np.testing.assert_allclose(idle.weights["values"], 0.3, atol=1e-4)

    run = task.train(demi, train_dropout=True)
    assert "warning" not in run.stderr
    is_dropped = run.weights["values"] == 1
    assert is_dropped.mean() == pytest.approx(0.3, abs=0.05)
    np.testing.assert_allclose(run.weights["values"][~is_dropped], 0, atol=1e-4)


def test_the_switches_leave_running_and_evaluation_alone(demi, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 9), nn.BatchNorm1d(9), nn.Dropout(0.5))
    task = for_inference(Task(module, {"x": torch.randn(5, 6)}, None, {}), tmp_path, "dynamo")
    step = ["--dim", "batch=5", "--loss", "mse", "--precision", "fp32"]
    switches = ["--train-dropout", "--train-batch-norm"]
    demi("compile", task.path, "-o", "model.demi", *step, *switches)
    program, expected = replace(task, path="model.demi"), module.eval()(task.inputs["x"]).detach()
    for flags in ([], ["--eval"]):
        np.testing.assert_allclose(program.run(demi, *flags), expected, atol=1e-5)


def test_a_model_with_dropout_and_eager_attention_is_no_trap(demi, tmp_path):
    task = families.build("t5")
    for layer in task.module.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.1
    assert "warning" not in task.export(tmp_path).train(demi, steps=1).stderr
