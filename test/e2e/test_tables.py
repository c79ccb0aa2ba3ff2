"""Grouped lookups and compact gradients train as PyTorch's dense gradients do."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from networks import Task, assert_follows, settings
from ranks import Ranks
from torch import nn

ROWS = (90, 3, 200, 41, 150)


class Recommender(nn.Module):
    """Five large tables, four tiny ones, a bag, and a table that a product reads too."""

    def __init__(self):
        super().__init__()
        self.large = nn.ModuleList(nn.Embedding(rows, 12) for rows in ROWS)
        self.tiny = nn.ModuleList(nn.Embedding(3, 2) for _ in range(4))
        self.history = nn.EmbeddingBag(700, 10, mode="mean")
        self.items = nn.Embedding(600, 16)
        self.top = nn.Linear(5 * 12 + 4 * 2 + 10 + 16, 16)

    def forward(self, sparse, flags, history, item):
        parts = [table(sparse[:, i]) for i, table in enumerate(self.large)]
        parts += [table(flags[:, i]) for i, table in enumerate(self.tiny)]
        hidden = self.top(torch.cat([*parts, self.history(history), self.items(item)], 1))
        return hidden.tanh() @ self.items.weight.T


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    torch.manual_seed(0)
    inputs = {
        "sparse": torch.stack([torch.randint(rows, (24,)) for rows in ROWS], 1),
        "flags": torch.randint(3, (24, 4)),
        "history": torch.randint(700, (24, 3)),
        "item": torch.randint(600, (24,)),
    }
    recipe = settings(batch_size=8, steps=7, lr=1e-2, weight_decay=0.1)
    task = Task(Recommender(), inputs, torch.randint(600, (24,)), recipe)
    return task.export(tmp_path_factory.mktemp("tables"))


def assert_same_training(run, expected):
    assert_follows(run, expected, "fp32")
    np.testing.assert_allclose(run.column("grad_norm"), expected.column("grad_norm"), rtol=1e-4)
    for name, weight in expected.weights.items():
        np.testing.assert_allclose(run.weights[name], weight, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("ours", "both"),
    [
        ({}, {}),
        ({"batch_size": 4, "accumulate": 2}, {"optimizer": "sgd", "momentum": 0.9}),
    ],
)
def test_every_row_moves_as_in_pytorch(demi, task, ours, both):
    run = task.train(demi, precision="fp32", dump="ir", **both | ours)
    assert_same_training(run, task.train_in_pytorch(**both))
    (planned,) = (demi.folder / "ir").glob("*-plan-memory.mlir")
    assert planned.read_text().count("demi.number_rows") >= 3


def test_half_precision_follows_pytorch(demi, task):
    assert_follows(task.train(demi, precision="fp16"), task.train_in_pytorch(), "fp16")


def test_a_bad_index_names_its_own_table(demi, task):
    sparse = task.inputs["sparse"].clone()
    sparse[5, 3] = ROWS[3]
    data = replace(task, inputs=task.inputs | {"sparse": sparse}).save_data(demi.folder / "bad.npz")
    flags = ("--data", data, "--no-shuffle", "--precision", "fp32", *task.flags())
    demi.fails("train", task.path, *flags, says=("/large.3/Gather", "41", "row 5"))


def test_sharded_ranks_follow_pytorch(demi, task):
    run = task.train(Ranks(demi, 2), precision="fp32", shard_optimizer=True)
    assert_same_training(run, task.train_in_pytorch())
