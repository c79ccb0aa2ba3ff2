"""Compares a trainer's gradients with autograd's."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from demi._source import Arrays, Gradients
from demi._torch import stage
from demi._torch.weights import Weights
from demi._verification import Comparison, Verification

#: By precision: the error that any gradient may have, and about how much one rounding changes.
_TOLERANCES = {"fp32": (1e-3, 1e-6), "fp16": (2e-2, 1e-3), "bf16": (8e-2, 8e-3)}
#: A gradient may also be off by this many times what rounding the weights does to PyTorch's.
_SENSITIVITY = 4
#: A gradient whose elements are this much smaller than another's may be nothing but rounding.
_NEGLIGIBLE = 1e-4

Derivatives = tuple[float, dict[str, Tensor]]


class Reference:
    """The module with a trainer's weights."""

    def __init__(self, weights: Weights, current: Arrays, modes: Mapping[nn.Module, bool]) -> None:
        self._weights, self._current, self._modes = weights, current, modes

    def differentiate(
        self,
        compute_loss: Callable[[Mapping[str, Tensor]], Tensor],
        inputs: Mapping[str, Any],
        jitter: float,
    ) -> Derivatives:
        """`jitter` is the share by which to disturb each parameter."""
        tensors, values = self._weights.find_tensors(), {}
        generator = torch.Generator().manual_seed(0)
        for name, weight in self._weights.all.items():
            value = self._weights.read(weight, self._current)
            if jitter and isinstance(tensors[name], nn.Parameter) and value.is_floating_point():
                value *= torch.empty_like(value).uniform_(
                    1 - jitter, 1 + jitter, generator=generator
                )
            values[tensors[name]] = value.to(tensors[name].device)
        trained = {name: tensors[name] for name, x in self._weights.all.items() if x.is_trained}
        devices = [tensor.device for tensor in values]
        with stage.lend(self._modes, values), stage.NoDropout():
            for name, weight in self._weights.all.items():
                if tensors[name].is_leaf:
                    tensors[name].requires_grad_(weight.is_trained)
            given = {name: stage.as_tensor(x, devices[0]) for name, x in inputs.items()}
            stage.seed(set(devices))
            loss = compute_loss(given)
            if loss.requires_grad:
                # Unlike `backward`, this keeps dropout off in what a checkpoint computes again.
                torch.autograd.graph._engine_run_backward(
                    (loss,), (torch.ones_like(loss),), False, False, (), True, True
                )
            return loss.item(), {
                name: torch.zeros(x.shape) if x.grad is None else x.grad.to_dense().cpu()
                for name, x in trained.items()
            }


def _measure(x: Tensor) -> float:
    """The root of the mean square."""
    return float(torch.linalg.vector_norm(x, dtype=torch.float64)) / math.sqrt(max(x.numel(), 1))


def _compare(name: str, size: float, gap: float, noise: float, tolerance: float) -> Comparison:
    if size == 0:
        return Comparison(name, 0.0 if gap == 0 else math.inf, tolerance)
    error = math.inf if math.isnan(gap / size) else gap / size
    return Comparison(name, error, tolerance + _SENSITIVITY * noise / size)


def compare(
    found: Gradients, differentiate: Callable[[float], Derivatives], tolerance: float | None = None
) -> Verification:
    usual, rounding = _TOLERANCES[found.precision]
    loss, expected = differentiate(0)
    other_loss, others = differentiate(rounding) if tolerance is None else (loss, expected)
    tolerance = usual if tolerance is None else tolerance
    sizes = {name: _measure(gradient) for name, gradient in expected.items()}
    largest = max((size for size in sizes.values() if math.isfinite(size)), default=0.0)
    rows = []
    for name, gradient in expected.items():
        gap = _measure(
            gradient - (torch.from_numpy(found.arrays[name]) if name in found.arrays else 0)
        )
        # One that is zero in theory, as a key's bias has, is judged on the scale of the others.
        size = sizes[name] if sizes[name] > _NEGLIGIBLE * largest else largest
        rows.append(_compare(name, size, gap, _measure(gradient - others[name]), tolerance))
    gap, noise = abs(found.loss - loss), abs(other_loss - loss)
    of_loss = _compare("loss", max(abs(loss), 1e-3), gap, noise, tolerance)
    return Verification(found.precision, found.loss, loss, of_loss, tuple(rows))
