"""The CPU's fused attention means what the model's own nodes mean."""

import numpy as np
import pytest
import torch
from networks import Task, settings
from torch import nn
from torch.nn import functional

LENGTH, HEADS, WIDTH = 37, 3, 5
LOWEST = torch.finfo(torch.float32).min
PAST = torch.ones(LENGTH, LENGTH).tril() > 0

MASKS = {
    "added": lambda scores, keep: scores + torch.where(keep & PAST, 0.0, LOWEST),
    "filled": lambda scores, keep: scores.masked_fill(~(keep & PAST), -1e9),
    "filled-twice": lambda s, keep: s.masked_fill(~PAST, LOWEST).masked_fill(~keep, LOWEST),
}


class Decoder(nn.Module):
    def __init__(self, mask, dropout):
        super().__init__()
        self.mask, self.dropout = mask, dropout
        self.projections = nn.ModuleList(nn.Linear(6, HEADS * WIDTH) for _ in "qkv")
        self.head = nn.Linear(HEADS * WIDTH, 4)

    def forward(self, x, keep):
        q, k, v = (f(x).reshape(-1, LENGTH, HEADS, WIDTH).transpose(1, 2) for f in self.projections)
        scores = self.mask(q @ k.transpose(2, 3) / 2, keep[:, None, None, :] > 0)
        weights = functional.dropout(scores.softmax(-1), self.dropout)
        return self.head((weights @ v).transpose(1, 2).flatten(2))


def decoder(folder, mask, dropout=0.0):
    """Its padding comes first, so that the first queries see no key at all."""
    torch.manual_seed(0)
    keep = torch.arange(LENGTH) >= torch.tensor([[0], [3], [20], [LENGTH]])
    inputs = {"x": torch.randn(4, LENGTH, 6) * 2, "keep": keep.long()}
    rates = settings(optimizer="sgd", lr=0.5, batch_size=4, steps=3)
    return Task(Decoder(mask, dropout), inputs, torch.randint(4, (4, LENGTH)), rates).export(folder)


def assert_same_run(run, expected):
    np.testing.assert_allclose(run.losses, expected.losses, rtol=1e-5)
    for name, weight in expected.weights.items():
        np.testing.assert_allclose(run.weights[name], weight, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("form", MASKS)
def test_queries_that_see_no_key_train_as_in_pytorch(demi, tmp_path, form):
    task = decoder(tmp_path, MASKS[form])
    run = task.train(demi, precision="fp32")
    assert_same_run(run, task.train_in_pytorch())
    # Two products and the attention forward; the same and dx of the head backward.
    assert run.report["kernels"]["library"] == 7


def test_it_drops_what_the_spelled_out_attention_drops(demi, tmp_path):
    task = decoder(tmp_path, MASKS["added"], dropout=0.3)
    fused = task.train(demi, precision="fp32")
    spelled = task.train(demi, precision="fp32", no_fused_attention=True)
    assert_same_run(fused, spelled)
    assert fused.report["kernels"]["library"] < spelled.report["kernels"]["library"]


def test_a_row_of_minus_infinity_is_the_softmaxs_fault(demi, tmp_path):
    task = decoder(tmp_path, lambda scores, keep: scores.masked_fill(~keep, -torch.inf))
    overflow = task.train(demi, precision="bf16", steps=1).log[0]["overflow"]
    assert (overflow["cause"], overflow["node"]) == ("model", "/Softmax")


def test_one_of_three_merged_projections_is_widened(demi, tmp_path):
    task = decoder(tmp_path, MASKS["added"])
    # Only the data tells that v is too large.
    task.inputs["x"] *= 1e3
    with torch.no_grad():
        task.module.projections[2].weight *= 30
        task.module.head.weight /= 3e4
    run = task.export(tmp_path).train(demi, precision="fp16", steps=1)
    assert not run.skipped
    assert run.log[0]["overflow"]["node"] == "/projections.2/MatMul"
