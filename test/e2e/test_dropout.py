"""Dropout's masks cannot be PyTorch's, so these tests check their statistics."""

import numpy as np
import pytest
import torch
from networks import BOUNDS, Task, settings
from torch import nn

ROWS, WIDTH, RATIO = 4, 5003, 0.3


class TwoDropouts(nn.Module):
    """With SGD at a rate of 1, a weight falls by the number of times that it was kept."""

    def __init__(self):
        super().__init__()
        self.a, self.b = (nn.Parameter(torch.full([WIDTH], start)) for start in (1.0, 2.0))
        self.dropout = nn.Dropout(RATIO)

    def forward(self, x):
        return (self.dropout(x * self.a) + self.dropout(x * self.b)).sum() * (1 - RATIO)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    rates = settings(loss="output:output", optimizer="sgd", lr=1, batch_size=1, precision="fp32")
    task = Task(TwoDropouts(), {"x": torch.ones(ROWS, WIDTH)}, None, rates)
    return task.export(tmp_path_factory.mktemp("dropout"))


def times_kept(run):
    return np.round(1 - run.weights["a"]), np.round(2 - run.weights["b"])


def test_backward_uses_the_mask_of_forward(demi, task):
    run = task.train(demi, steps=1)
    a, b = times_kept(run)
    assert set(a) == set(b) == {0, 1}
    np.testing.assert_allclose(run.losses[0], a.sum() + 2 * b.sum(), rtol=1e-5)


def test_masks_are_independent_across_steps_nodes_and_neighbours(demi, task):
    steps = 50
    a, b = times_kept(task.train(demi, steps=steps))
    # Counts of independent draws are binomial. Each bound is five standard errors.
    variance, error = steps * RATIO * (1 - RATIO), 5 / np.sqrt(WIDTH)
    assert a.mean() == pytest.approx(steps * (1 - RATIO), abs=error * np.sqrt(variance))
    assert a.var() == pytest.approx(variance, rel=error * np.sqrt(2))
    assert abs(np.corrcoef(a, b)[0, 1]) < error
    assert abs(np.corrcoef(a[1:], a[:-1])[0, 1]) < error


def test_the_seed_alone_decides_the_masks(demi, task):
    first = task.train(demi, seed=1, threads=1)
    np.testing.assert_equal(task.train(demi, seed=1, threads=2).weights, first.weights)
    other = task.train(demi, seed=2)
    # Seeds that merely shifted one sequence of masks would give related counts.
    assert abs(np.corrcoef(times_kept(first)[0], times_kept(other)[0])[0, 1]) < 5 / np.sqrt(WIDTH)


@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
@pytest.mark.parametrize("precision", BOUNDS)
def test_run_drops_and_evaluation_does_not(demi, tmp_path, exporter, precision):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 1001), nn.Dropout(RATIO))
    task = Task(module, {"x": torch.randn(9, 6)}, None, {}).export(tmp_path, exporter)
    expected, bound = module[0](task.inputs["x"]).detach().numpy(), 3 * BOUNDS[precision]
    evaluated = task.run(demi, "--precision", precision, "--eval")
    np.testing.assert_allclose(evaluated, expected, atol=bound)

    dropped = task.run(demi, "--precision", precision)
    kept = dropped != 0
    assert kept.mean() == pytest.approx(1 - RATIO, abs=0.025)
    np.testing.assert_allclose(dropped[kept] * (1 - RATIO), expected[kept], atol=bound)
