"""Networks of randomly chosen layers get PyTorch's gradients, through every pass at once."""

import os
import random

import numpy as np
import pytest
import torch
from networks import BOUNDS, Task, assert_follows, settings
from torch import nn
from torch.nn import functional


class Apply(nn.Module):
    """A function of the input and of modules or weights."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ParameterList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def weight(*shape):
    return nn.Parameter(1 + torch.randn(shape) / 3)


def attend(x, query, key):
    return functional.scaled_dot_product_attention(query(x), key(x), x)


def choose_layer(draw, c, h, w):
    """A layer for inputs of shape [N, c, h, w]. All are smooth, so rounding flips no branch."""
    axis, width = draw.choice([1, 2, 3]), draw.choice([2, 5, 8, 17])
    size, order = (c, h, w)[axis - 1], [0, *draw.sample([1, 2, 3], 3)]
    picks = torch.randint(size, (width,))
    return draw.choice(
        [
            nn.Conv2d(c, width, 3, draw.choice([1, 2]), 1),
            nn.Conv2d(c, c, (1, 3), padding=(0, 2), dilation=2, groups=c),
            nn.Conv2d(c, width, 1),
            nn.Linear(w, width),
            nn.Linear(w, width, bias=False),
            nn.BatchNorm2d(c),
            nn.LayerNorm([c, h, w][axis - 1 :], eps=0.1),
            # PyTorch's group norm can crash on an input that needs no gradient.
            nn.Sequential(Apply(torch.mul, weight(w)), nn.GroupNorm(1, c, eps=0.1)),
            nn.ZeroPad2d((1, 0, 2, 1)),
            nn.Sequential(nn.ZeroPad2d(1), nn.AvgPool2d(3, 2)),
            draw.choice([nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Tanh()]),
            draw.choice([nn.Softmax(axis), nn.LogSoftmax(axis)]),
            Apply(lambda x: x.permute(order)),
            Apply(lambda x: x.reshape(-1, h, w, c)),
            Apply(lambda x: x.flip(axis) + x),
            Apply(lambda x: x[:, ::2, :, w // 3 :]),
            Apply(lambda x: x.index_select(axis, picks)),
            Apply(lambda x: torch.cat([x, x.tanh()], axis)),
            Apply(lambda x: x + x.mean(axis, keepdim=True)),
            Apply(lambda x: x * x.mean((0, axis), keepdim=True).sigmoid()),
            Apply(lambda x: x / (x.square().mean(axis, keepdim=True) + 0.1).sqrt()),
            Apply(torch.mul, weight(*(draw.choice([1, n]) for n in (c, h, w)))),
            Apply(lambda x, m: m @ x / h, weight(c, width, h)),
            Apply(lambda x, f: x + f(f(x).tanh()), nn.Linear(w, w)),
            Apply(lambda x, f: x * f(x).sigmoid(), nn.Conv2d(c, c, 3, padding=1)),
            Apply(attend, nn.Linear(w, width), nn.Linear(w, width)),
        ]
    )


def random_task(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    x = torch.randn(9, *(draw.choice([1, 3, 7, 16]) for _ in range(3)))
    layers, y = [], x
    for _ in range(draw.randint(3, 9)):
        layer = choose_layer(draw, *y.shape[1:])
        if layer(y).numel() < 100_000:
            layers.append(layer)
            y = layer(y)
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(y[0].numel(), 5))
    rates = settings(optimizer="sgd", lr=1, batch_size=9, steps=1)
    return Task(module, {"x": x}, torch.randint(5, (9,)), rates)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DEMI_RANDOM_GRAPHS", "12"))))
def test_one_step_has_pytorchs_gradient(demi, tmp_path, seed):
    task = random_task(seed).export(tmp_path)
    expected = task.train_in_pytorch()
    length = expected.column("grad_norm")[0]
    for precision, bound in BOUNDS.items():
        run = task.train(demi, precision=precision, loss_scale=256)
        assert_follows(run, expected, precision)
        for name, _ in task.module.named_parameters():
            error = np.linalg.norm(run.weights[name] - expected.weights[name])
            assert error < 2 * bound * length, f"{name} in {precision}"
