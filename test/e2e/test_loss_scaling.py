"""The loss scale rescues small gradients, and a step that overflows changes nothing."""

from dataclasses import replace

import networks
import numpy as np
import pytest
import torch
from networks import BOUNDS, Task, assert_follows, settings
from torch import nn


class ScaledLoss(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor
        self.layers = nn.Sequential(nn.Linear(9, 33), nn.ReLU(), nn.Linear(33, 5, bias=False))

    def forward(self, x, y):
        return (self.layers(x) - y).square().mean() * self.factor


def scaled_loss(folder, factor, **overrides):
    """The rate makes up for the factor, so FP32 takes the same path whatever it is."""
    torch.manual_seed(0)
    x = torch.randn(39, 9)
    inputs = {"x": x, "y": x @ torch.randn(9, 5) / 3}
    rates = {"loss": "output:output", "optimizer": "sgd", "lr": 0.1 / (factor or 1), "steps": 60}
    return Task(ScaledLoss(factor), inputs, None, settings(**rates | overrides)).export(folder)


def progress(run):
    """The last epoch's loss, as a share of the first's."""
    return run.losses[-3:].sum() / run.losses[:3].sum()


@pytest.mark.parametrize("rates", [{}, {"optimizer": "adam", "lr": 0.03}], ids=["sgd", "adam"])
def test_a_tiny_loss_learns_in_fp16_only_with_scaling(demi, tmp_path, rates):
    task = scaled_loss(tmp_path, 1e-7, **rates)
    expected = task.train_in_pytorch()
    assert progress(expected) < 0.2
    assert_follows(task.train(demi, precision="fp16"), expected, "fp16")
    unscaled = task.train(demi, precision="fp16", loss_scale="off")
    assert set(unscaled.column("loss_scale")) == {1}
    assert progress(unscaled) > 0.9


def test_a_huge_loss_learns_with_a_scale_below_one(demi, tmp_path):
    task = scaled_loss(tmp_path, 1e7)
    run = task.train(demi, precision="fp16")
    assert_follows(run, task.train_in_pytorch(), "fp16")
    assert run.column("loss_scale").max() < 1


@pytest.mark.parametrize("exponent", [-30, -10, 20])
def test_the_first_scale_is_measured(demi, tmp_path, exponent):
    def first_scale(factor):
        return scaled_loss(tmp_path, factor, steps=1).train(demi, precision="fp16").log[0]

    usual, other = first_scale(1), first_scale(2.0**exponent)
    assert not other["skipped"]
    assert other["loss_scale"] == usual["loss_scale"] / 2.0**exponent


def test_the_scale_falls_before_growing_gradients_overflow(demi, tmp_path):
    task = scaled_loss(tmp_path, 1, batch_size=1, lr=0)
    task.inputs["y"] *= 1.5 ** torch.arange(39)[:, None]
    run = task.train(demi, precision="fp16", steps=39)
    scales = run.column("loss_scale")
    assert run.skipped == [] and scales[-1] < scales[0] / 2**16


def test_gradients_beyond_the_lowest_scale_are_widened(demi, tmp_path):
    task = scaled_loss(tmp_path, 1, batch_size=1, lr=0)
    task.inputs["y"][1:] *= 1e15
    run = task.train(demi, precision="fp16", steps=6)
    assert run.log[1]["overflow"]["action"] == "widened" and run.skipped == []
    assert run.column("loss_scale").min() == 2**-14


def test_an_outlier_lowers_the_scale_only_so_far(demi, tmp_path):
    task = scaled_loss(tmp_path, 1, batch_size=1, lr=0)
    task.inputs["y"][1] *= 1e8
    run = task.train(demi, precision="fp16", steps=39)
    scales = run.column("loss_scale")
    assert run.skipped == [2] and scales[2] == scales[1] / 2**8


def test_the_scale_soon_recovers_from_a_spike(demi, tmp_path):
    task = scaled_loss(tmp_path, 1, batch_size=1, lr=0)
    spike = task.inputs["y"] * 2.0 ** torch.arange(39)[:, None].clamp(max=25)
    task.inputs = {name: rows.repeat(8, 1) for name, rows in task.inputs.items()}
    task.inputs["y"][:39] = spike
    run = task.train(demi, precision="fp16", steps=8 * 39)
    scales = run.column("loss_scale")
    assert run.skipped == [] and scales[-1] >= 2**5 * scales[39]


def test_the_scale_stops_at_a_cap(demi, tmp_path):
    """Gradients of zero never overflow, so nothing else would stop it."""
    run = scaled_loss(tmp_path, 0, steps=3000).train(demi, precision="fp16")
    scales = run.column("loss_scale")
    assert run.skipped == []
    assert scales[0] < scales[-1] == scales[1000] < np.finfo(np.float32).max


def test_shrinking_gradients_raise_the_scale(demi, tmp_path):
    run = scaled_loss(tmp_path, 1, steps=1100).train(demi, precision="fp16")
    scales = run.column("loss_scale")
    assert run.skipped == []
    assert scales[-1] >= 4 * scales[10]


def test_a_fixed_scale_overflows_fp16_and_not_bf16(demi, tmp_path):
    task = scaled_loss(tmp_path, 1, steps=12, loss_scale=2**30)
    assert_follows(task.train(demi, precision="bf16"), task.train_in_pytorch(), "bf16")

    task.settings["loss_scale"] = 2**16
    task.inputs["y"][:13] *= 1000
    run = task.train(demi, precision="fp16")
    assert run.skipped == [1, 4, 7, 10]
    assert set(run.column("loss_scale")) == {2**16}
    assert np.isfinite(run.losses).all()


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    return networks.cnn().export(tmp_path_factory.mktemp("cnn"))


@pytest.mark.parametrize(
    ("precision", "optimizer", "poison"),
    [
        ("fp32", "adamw", np.nan),
        ("bf16", "adam", -np.inf),
        # Finite data gets past any check of the batch, and overflows inside the step.
        ("fp32", "adagrad", 3e38),
        ("bf16", "adam", 3e38),
        ("fp16", "adamw", 3e38),
        ("fp16", "sgd", 3e38),
    ],
)
def test_a_skipped_step_changes_nothing(demi, cnn, precision, optimizer, poison):
    """A change to a moment or to the step count would show in the update after it."""
    rates = settings(precision=precision, optimizer=optimizer, weight_decay=0.1, loss_scale=64)
    if optimizer == "sgd":
        rates["momentum"] = 0.9

    def train(rows, poisoned_row=None):
        x = cnn.inputs["x"][rows]
        if poisoned_row is not None:
            x[poisoned_row] = poison
        task = replace(cnn, inputs={"x": x}, labels=cnn.labels[rows], settings=rates)
        return task.train(demi, steps=len(rows) // 13)

    interrupted, plain = train([*range(39)], 20), train([*range(13), *range(26, 39)])
    assert interrupted.skipped == [2] and plain.skipped == []
    assert "stem.1.running_var" in plain.weights
    np.testing.assert_equal(interrupted.weights, plain.weights)


@pytest.mark.parametrize("precision", BOUNDS)
def test_a_batch_with_no_counted_label_makes_no_update(demi, tmp_path, precision):
    task = networks.mlp().export(tmp_path)
    task.labels[13:26] = -100
    one, two = (task.train(demi, precision=precision, steps=steps) for steps in (1, 2))
    assert two.losses[1] == 0
    np.testing.assert_equal(two.weights, one.weights)
