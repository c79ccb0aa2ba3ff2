"""Grouped lookups and compact gradients train as PyTorch's dense gradients do."""

from dataclasses import replace

import numpy as np
import pytest
from networks import TABLE_ROWS, assert_follows, recommender
from ranks import Ranks


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return recommender().export(tmp_path_factory.mktemp("tables"))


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
    sparse[5, 3] = TABLE_ROWS[3]
    data = replace(task, inputs=task.inputs | {"sparse": sparse}).save_data(demi.folder / "bad.npz")
    flags = ("--data", data, "--no-shuffle", "--precision", "fp32", *task.flags())
    demi.fails("train", task.path, *flags, says=("/large.3/Gather", "41", "row 5"))


def test_sharded_ranks_follow_pytorch(demi, task):
    run = task.train(Ranks(demi, 2), precision="fp32", shard_optimizer=True)
    assert_same_training(run, task.train_in_pytorch())
