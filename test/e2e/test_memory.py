"""Recomputation lowers the peak, meets a limit, and changes no bit of a run."""

import json
import re

import numpy as np
import pytest
import torch
from networks import Task, assert_follows
from ranks import Ranks
from safetensors.numpy import load_file
from test_overflows import WIDENED, events, residual  # noqa: F401
from torch import nn
from torch.nn import functional

WIDTH = 32


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(WIDTH), nn.Dropout(0.2)
        self.qkv, self.gate = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        heads = self.qkv(self.norm(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2])
        x = x + self.dropout(mixed.transpose(1, 2).flatten(2))
        return x + x * functional.silu(self.gate(x))


class Hybrid(nn.Module):
    """It has each kind of launch that can be repeated."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, WIDTH, 3, padding=1), nn.BatchNorm2d(WIDTH), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
        self.head = nn.Linear(WIDTH, 5)

    def forward(self, x):
        return self.head(self.blocks(self.stem(x).flatten(2).transpose(1, 2)).mean(1))


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    torch.manual_seed(0)
    task = Task(Hybrid(), {"x": torch.randn(32, 3, 12, 8)}, torch.randint(5, (32,)), {})
    return task.export(tmp_path_factory.mktemp("hybrid"))


def find_least(demi, task, *flags):
    """The limit that the compiler says it can meet."""
    arguments = ["compile", task.path, "-o", "none.demi", *flags, "--memory-limit=1KiB"]
    message = demi.fails(*arguments, says=["--memory-limit", "--accumulate"])
    assert ("--shard-optimizer" in message) != ("--shard-optimizer" in flags)
    assert not (demi.folder / "none.demi").exists()
    return re.search(r"can take is (\S+),", message)[1]


def to_bytes(size):
    return float(size[:-3]) * {"KiB": 2**10, "MiB": 2**20}[size[-3:]]


def train_program(demi, runner, task, flags, *loop, env=None):
    """Returns the report and the trained weights, with batch norm's statistics."""
    demi("compile", task.path, "-o", "p.demi", "--report", "report.json", *flags)
    data = task.save_data(demi.folder / "data.npz")
    outputs = ["-o", "out.safetensors"]
    result = runner("train", "p.demi", "--data", data, *outputs, *loop, env=env)
    assert "stand-in: " not in result.stderr
    report = json.loads((demi.folder / "report.json").read_text())
    return report, load_file(demi.folder / "out.safetensors")


def test_tighter_limits_repeat_more_and_change_no_bit(demi, demi_run, hybrid):
    def train(*flags):
        return train_program(demi, demi_run, hybrid, [*step, *flags], "--steps=2")

    step = ["--precision=bf16", "--dim=batch=16"]
    least = to_bytes(find_least(demi, hybrid, *step))
    stored, expected = train("--disable=recomputation")
    assert stored["recomputation"] == {"launches": 0, "extra_flop_share": 0, "nodes": []}
    assert least < 0.7 * stored["peak_bytes"]

    launches = 0
    for limit in (stored["peak_bytes"] + least) / 2, least:
        report, weights = train(f"--memory-limit={limit}B")
        assert 0.9 * limit < report["peak_bytes"] <= limit
        assert report["recomputation"]["launches"] > launches
        launches = report["recomputation"]["launches"]
        np.testing.assert_equal(weights, expected)
    assert 0 < report["recomputation"]["extra_flop_share"] < 0.5
    assert "/blocks/blocks.0/qkv/MatMul" in report["recomputation"]["nodes"]


def test_ranks_that_accumulate_meet_a_limit(demi, demi_run, hybrid):
    step = ["--precision=fp32", "--dim=batch=8", "--shard-optimizer", "--ranks=2"]
    limit = find_least(demi, hybrid, *step)
    ranks = Ranks(demi_run, 2)
    free, expected = train_program(demi, ranks, hybrid, step, "--accumulate=2", "--steps=2")
    step.append(f"--memory-limit={limit}")
    report, weights = train_program(demi, ranks, hybrid, step, "--accumulate=2", "--steps=2")
    assert report["peak_bytes"] <= to_bytes(limit) < free["peak_bytes"]
    np.testing.assert_equal(weights, expected)


def test_cuda_meets_a_limit(cuda, demi, demi_run, tmp_path):
    """On a GPU only tensors above 64 KiB share memory."""
    torch.manual_seed(0)
    layers = [(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Dropout(0.2)) for _ in range(6)]
    module = nn.Sequential(*(layer for three in layers for layer in three))
    task = Task(module, {"x": torch.randn(520, WIDTH)}, torch.randint(WIDTH, (520,)), {})
    task.export(tmp_path)

    def train(*flags):
        env = cuda.stand_ins(kernels=tmp_path)
        return train_program(demi, demi_run, task, [*step, *flags], "--steps=1", env=env)

    step = ["--precision=fp32", "--optimizer=sgd", "--dim=batch=520", "--target=cuda:sm_90"]
    limit = find_least(demi, task, *step)
    free, expected = train("--disable=recomputation", "--dump=free")
    report, weights = train(f"--memory-limit={limit}", "--dump=limited")
    assert report["recomputation"]["launches"] > 0
    assert report["peak_bytes"] <= to_bytes(limit) < free["peak_bytes"]
    np.testing.assert_equal(weights, expected)


def test_an_overflow_is_laid_to_its_node_under_a_limit(demi, residual):  # noqa: F811
    limit = find_least(demi, residual, "--precision=fp16", "--dim=batch=23")
    flags = {"precision": "fp16", "batch_size": 23, "steps": 4}
    run = residual.train(demi, memory_limit=limit, **flags)
    assert run.report["recomputation"]["launches"] > 0
    assert events(run.log) == {1: WIDENED}
    assert_follows(run, residual.train_in_pytorch(**flags), "fp16")
