"""Half precision really rounds, and the constants that it would break are kept from it."""

import numpy as np
import pytest
import torch
from networks import BOUNDS, Task, assert_follows, settings
from torch import nn
from torch.nn import functional

HALVES = ["fp16", "bf16"]
LOWEST = torch.finfo(torch.float32).min


def attend(change_scores):
    return lambda q, k, v, keep: change_scores(q @ k.transpose(2, 3) / 3, keep).softmax(-1) @ v


# Each mixes values by queries, keys and a mask of the keys; and says if a row may be masked whole.
ATTENTIONS = {
    "add-1e4": (attend(lambda s, keep: s + (1 - keep) * -1e4), True),
    "add-1e9": (attend(lambda s, keep: s + (1 - keep) * -1e9), True),
    "add-lowest": (attend(lambda s, keep: s + (1 - keep) * LOWEST), True),
    "subtract-1e30": (attend(lambda s, keep: s * keep - 1e30 * (1 - keep)), True),
    "fill-1e9": (attend(lambda s, keep: s.masked_fill(keep == 0, -1e9)), True),
    "fill-lowest": (attend(lambda s, keep: s.masked_fill(keep == 0, LOWEST)), True),
    "fill-inf": (attend(lambda s, keep: s.masked_fill(keep == 0, -torch.inf)), False),
    "fused": (
        lambda q, k, v, keep: functional.scaled_dot_product_attention(q, k, v, keep > 0),
        True,
    ),
}


class Encoder(nn.Module):
    def __init__(self, attention, pool):
        super().__init__()
        self.attention, self.pool = attention, pool
        self.project, self.head = nn.Linear(10, 27), nn.Linear(9, 4)

    def forward(self, x, mask):
        q, k, v = self.project(x)[:, None].chunk(3, -1)
        mixed = self.attention(q, k, v, mask[:, None, None, :])
        return self.head(self.pool(mixed[:, 0], mask[..., None]))


def encoder(folder, attention, has_empty_rows, pool=lambda h, keep: h.mean(1)):
    torch.manual_seed(0)
    lengths = torch.randint(1, 8, (39, 1))
    if has_empty_rows:
        lengths[::5] = 0
    inputs = {"x": torch.randn(39, 7, 10) * 2, "mask": (torch.arange(7) < lengths).float()}
    task = Task(Encoder(attention, pool), inputs, torch.randint(4, (39,)), settings(lr=3e-3))
    return task.export(folder)


@pytest.mark.parametrize("precision", HALVES)
@pytest.mark.parametrize("form", ATTENTIONS)
def test_mask_constants_do_not_break(demi, tmp_path, form, precision):
    task = encoder(tmp_path, *ATTENTIONS[form])
    run = task.train(demi, precision=precision)
    assert_follows(run, task.train_in_pytorch(), precision)
    assert run.report["half_flop_share"] >= 0.9


@pytest.mark.parametrize("precision", HALVES)
@pytest.mark.parametrize(
    "pool",
    [
        lambda h, keep: (h * keep).sum(1) / keep.sum(1).clamp(min=1e-9),
        lambda h, keep: (h * keep).sum(1) / (keep.sum(1) + 1e-12),
    ],
    ids=["clamp", "add"],
)
def test_a_mean_over_no_tokens_trains(demi, tmp_path, pool, precision):
    task = encoder(tmp_path, *ATTENTIONS["fill-1e9"], pool)
    assert_follows(task.train(demi, precision=precision), task.train_in_pytorch(), precision)


class Between(nn.Module):
    """A function between two products, which both pull it toward half precision."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.first, self.last = nn.Linear(10, 21, bias=False), nn.Linear(21, 4)

    def forward(self, x):
        return self.last(self.function(self.first(x)))


EPSILONS = {
    "layer-norm": lambda h: functional.layer_norm(h, [21], eps=1e-12),
    "rms-norm": lambda h: h * torch.rsqrt(h.square().mean(-1, keepdim=True) + 1e-12),
    "unit-length": lambda h: h / (h * h).sum(-1, keepdim=True).sqrt().clamp(min=1e-12),
    "ratio": lambda h: h / (h.abs().sum(-1, keepdim=True) + 1e-10),
    "logarithm": lambda h: torch.log(h.abs().sum(-1, keepdim=True) + 1e-20) + h * 0,
}


@pytest.mark.parametrize("precision", HALVES)
@pytest.mark.parametrize("form", EPSILONS)
def test_tiny_epsilons_and_large_squares_do_not_break(demi, tmp_path, form, precision):
    torch.manual_seed(0)
    # In FP16 the squares of the small rows would vanish, and those of the large would overflow.
    x = torch.randn(12, 10) * torch.tensor([0, 1e-3, 1, 1e3]).repeat(3)[:, None]
    task = Task(Between(EPSILONS[form]), {"x": x}, None, {}).export(tmp_path)
    expected = task.module(x).detach().numpy()
    bound = 2 * BOUNDS[precision] * np.abs(expected).max()
    np.testing.assert_allclose(task.run(demi, "--precision", precision), expected, atol=bound)


@pytest.mark.parametrize("isa", ["ALL", "AVX2"])
def test_fp16_overflows_and_underflows_between_products(demi, tmp_path, monkeypatch, isa):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", isa)
    module = Between(nn.ReLU())
    nn.init.constant_(module.first.weight, 2)
    nn.init.constant_(module.last.weight, 2**-7)
    nn.init.zeros_(module.last.bias)
    # The hidden values are 20 times these.
    x = torch.tensor([3000, 3400, 1e-8])[:, None].expand(3, 10)
    task = Task(module, {"x": x}, None, {}).export(tmp_path)
    expected = module(x).detach().numpy()

    fits, too_large, too_small = task.run(demi, "--precision", "fp16")
    np.testing.assert_allclose(fits, expected[0], rtol=1e-3)
    assert np.isposinf(too_large).all() and not too_small.any()
    np.testing.assert_allclose(task.run(demi, "--precision", "bf16"), expected, rtol=1e-2)
