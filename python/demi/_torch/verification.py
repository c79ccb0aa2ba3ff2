"""Compares a trainer's gradients with autograd's."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from demi._source import Arrays, Gradients
from demi._torch import stage
from demi._torch.weights import Weights
from demi._verification import Comparison, Verification

#: By precision: the error that any gradient may have, and the jitter that stands for rounding.
_TOLERANCES = {"fp32": (1e-3, 1e-5), "fp16": (2e-2, 1e-3), "bf16": (8e-2, 8e-3)}
#: A gradient may also be off by this many times what jitter does to PyTorch's own. That is large
#: where rounding flips a ReLU, or where terms cancel.
_SENSITIVITY = 3

Derivatives = tuple[float, dict[str, Tensor]]


def _find_rounding_nodes(loss: Tensor) -> list[Node]:
    nodes, pending = {}, [loss.grad_fn]
    while pending:
        if (node := pending.pop()) and node not in nodes:
            nodes[node] = re.search("[Mm]mBackward|Convolution|Attention|Norm", node.name())
            pending += [earlier for earlier, _ in node.next_functions]
    return [node for node, rounds in nodes.items() if rounds]


class Reference:
    """The module with a trainer's weights."""

    def __init__(self, weights: Weights, current: Arrays, settings: stage.Settings) -> None:
        self._weights, self._current, self._settings = weights, current, settings

    @torch.inference_mode(False)
    def differentiate(
        self,
        compute_loss: Callable[[Mapping[str, Tensor]], Tensor],
        inputs: Mapping[str, Any],
        jitter: float,
    ) -> Derivatives:
        """`jitter` is the share by which to disturb parameters, and gradients behind layers."""
        generator = torch.Generator().manual_seed(0)

        def disturb(x: Tensor) -> Tensor:
            factors = torch.empty(x.shape).uniform_(1 - jitter, 1 + jitter, generator=generator)
            return x * factors.to(x)

        tensors, values = self._weights.find_tensors(), {}
        for name, weight in self._weights.all.items():
            value = self._weights.read(weight, self._current)
            if jitter and isinstance(tensors[name], nn.Parameter) and value.is_floating_point():
                value = disturb(value)
            values[tensors[name]] = value.to(tensors[name].device)
        trained = {name: tensors[name] for name, x in self._weights.all.items() if x.is_trained}
        devices = [tensor.device for tensor in values]
        with stage.lend(self._settings, values), stage.NoDropout():
            for name, weight in self._weights.all.items():
                if tensors[name].is_leaf:
                    tensors[name].requires_grad_(weight.is_trained)
            given = {name: stage.as_tensor(name, x, devices[0]) for name, x in inputs.items()}
            stage.seed(set(devices))
            loss = compute_loss(given)
            for node in _find_rounding_nodes(loss) if jitter else []:
                node.register_hook(
                    lambda found, _: tuple(x if x is None else disturb(x) for x in found)
                )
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


def _is_rounding(size: float, noise: float, largest: float) -> bool:
    """Whether a gradient is zero in theory, as that of a key's bias is, and not merely small."""
    return size <= 1e-7 * largest or (size <= 1e-3 * largest and noise > size / 4)


def compare(
    found: Gradients, differentiate: Callable[[float], Derivatives], tolerance: float | None = None
) -> Verification:
    usual, jitter = _TOLERANCES[found.precision]
    (loss, expected), (other_loss, others) = differentiate(0), differentiate(jitter)

    def judge(name: str, gap: float, noise: float, size: float) -> Comparison:
        error = 0.0 if gap == 0 else gap / size if size > 0 and math.isfinite(gap) else math.inf
        leeway = _SENSITIVITY * noise / size if size > 0 and math.isfinite(noise) else 0
        return Comparison(name, error, usual + leeway if tolerance is None else tolerance)

    sizes = {name: _measure(gradient) for name, gradient in expected.items()}
    largest = max(filter(math.isfinite, sizes.values()), default=0.0)
    rows = []
    for name, gradient in expected.items():
        gap = _measure(gradient - torch.as_tensor(found.arrays.get(name, 0.0)))
        size, noise = sizes[name], _measure(gradient - others[name])
        rows.append(
            judge(name, gap, noise, largest if _is_rounding(size, noise, largest) else size)
        )
    of_loss = judge("loss", abs(found.loss - loss), abs(other_loss - loss), max(abs(loss), 1e-3))
    return Verification(found.precision, found.loss, loss, of_loss, tuple(rows))
