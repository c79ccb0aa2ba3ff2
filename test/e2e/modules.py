"""Trains a module both in demi and in PyTorch."""

import copy

import demi
import pytest
import torch
from torch import nn
from torch.nn import functional

# Decay shows whether a weight with no gradient was left alone.
SGD = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.05}


class Custom(nn.Module):
    """Its forward is a function of the module and one input. Tensors become buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            is_buffer = type(member) is torch.Tensor
            (self.register_buffer if is_buffer else self.__setattr__)(name, member)

    def forward(self, x):
        return self.function(self, x)


def make_trainer(module, example=None, **keywords):
    usual = {"optimizer": "sgd", "precision": "fp32", "threads": 1}
    return demi.Trainer(module, example, **usual | SGD | keywords)


def regression(*shape, outputs=None, steps=3):
    return [
        {"x": torch.randn(shape), "labels": torch.randn(outputs or shape)} for _ in range(steps)
    ]


def squared_error(module, batch):
    return functional.mse_loss(module(batch["x"]), batch["labels"])


def step(trainer, batch):
    rest = dict(batch)
    return trainer.step(*[rest.pop("x")] if "x" in rest else [], **rest)


def assert_same_state(module, expected, tolerance=2e-5):
    for find in (nn.Module.named_parameters, nn.Module.named_buffers):
        actual, wanted = dict(find(module)), dict(find(expected))
        torch.testing.assert_close(actual, wanted, atol=tolerance, rtol=10 * tolerance)


def train_both(module, batches, find_loss=squared_error, tolerance=2e-5, **keywords):
    """Asserts that the losses and the final states agree. Returns the trainer."""
    reference = copy.deepcopy(module)
    rates = {key: keywords.get(key, value) for key, value in SGD.items()}
    optimizer = torch.optim.SGD(reference.parameters(), **rates)
    trainer = make_trainer(module, **keywords)
    for batch in batches:
        optimizer.zero_grad()
        loss = find_loss(reference, batch)
        loss.backward()
        optimizer.step()
        assert step(trainer, batch).loss == pytest.approx(loss.item(), rel=10 * tolerance)
    trainer.write_back(module)
    assert_same_state(module, reference, tolerance)
    return trainer
