"""Products, attention, norms and cross-entropy."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from demi._torch import frames
from demi._torch.rules.elementwise import drop_out
from demi._torch.rules.table import Context, rule
from demi._torch.values import (
    Value,
    barrier,
    cast,
    fill,
    op,
    positions,
    reduce,
    reshape,
    sibling,
    swap,
    where,
)

rule("matmul mm bmm mv dot")(lambda _, x, y: op("MatMul", x, y))


@rule("linear")
def _linear(c: Context, x: Value, weight: Value, bias: Value | None) -> Value:
    y = op("MatMul", x, swap(weight, 0, -1))
    return y + bias if bias else y


@rule("addmm baddbmm addmv")
def _add_product(c: Context, bias: Value, x: Value, y: Value, beta: float, alpha: float) -> Value:
    product = op("MatMul", x, y) * alpha
    return product + bias * beta if beta else product


def _share_heads(x: Value, heads: int) -> Value:
    *batch, own, length, width = x.shape
    grouped = op("Expand", op("Unsqueeze", x, [-3]), [*batch, own, heads // own, length, width])
    return x if own == heads else reshape(grouped, [*batch, heads, length, width])


@rule("scaled_dot_product_attention")
def _attend(
    c: Context,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    rate: float,
    is_causal: bool,
    scale: float | None,
    has_groups: bool,
) -> Value:
    if has_groups:
        k, v = _share_heads(k, q.shape[-3]), _share_heads(v, q.shape[-3])
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    scores = op("MatMul", q * scale, swap(k, -1, -2))
    if is_causal:
        scores += where(positions(k.shape[-2]) <= positions(q.shape[-2], 0, 2), 0, -math.inf)
    if mask:
        scores += where(mask, 0, -math.inf) if mask.dtype == torch.bool else mask
    weights = op("Softmax", scores, axis=-1)
    if mask:
        weights = where(op("IsNaN", weights), 0, weights)
    return op("MatMul", drop_out(c, weights.shaped([*c.shape[:-1], k.shape[-2]]), rate), v)


@rule("layer_norm")
def _layer_norm(
    c: Context,
    x: Value,
    shape: list[int],
    gain: Value | None,
    bias: Value | None,
    eps: float,
    *_: Any,
) -> Value:
    return op("LayerNormalization", x, gain or fill(1, shape), bias, axis=-len(shape), epsilon=eps)


def _per_channel(x: Value, gain: Value | None, bias: Value | None) -> tuple[Value, Value]:
    return gain or fill(1, x.shape[1:2]), bias or fill(0, x.shape[1:2])


@rule("group_norm")
def _group_norm(
    c: Context, x: Value, groups: int, gain: Value | None, bias: Value | None, eps: float, *_: Any
) -> Value:
    return op("GroupNormalization", x, *_per_channel(x, gain, bias), num_groups=groups, epsilon=eps)


@rule("instance_norm", when=lambda x, gain, bias, mean, *_: mean is None)
def _instance_norm(
    c: Context, x: Value, gain: Value | None, bias: Value | None, *rest: Any
) -> Value:
    return op("InstanceNormalization", x, *_per_channel(x, gain, bias), epsilon=rest[4])


def averages_all_batches(module: nn.Module | None) -> bool:
    return isinstance(module, nn.modules.batchnorm._BatchNorm) and module.momentum is None


@rule("batch_norm", writes=(3, 4))
def _batch_norm(
    c: Context,
    x: Value,
    gain: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    uses_batch: bool,
    momentum: float,
    eps: float,
    _: bool,
) -> Value:
    gain, bias = _per_channel(x, gain, bias)
    if not uses_batch:
        return op("BatchNormalization", x, gain, bias, running_mean, running_variance, epsilon=eps)
    if not (c.trains and running_mean and running_variance):
        axes, column = [0, *range(2, x.rank)], [-1, *[1] * (x.rank - 2)]
        offsets = x - reduce("ReduceMean", x, axes)
        deviation = op("Sqrt", reduce("ReduceMean", offsets * offsets, axes) + eps)
        return offsets / deviation * reshape(gain, column) + reshape(bias, column)

    # With no momentum the node gives the batch's own statistics, for PyTorch's rule below. It would
    # update the running ones itself if it read them directly.
    running = barrier(running_mean), barrier(running_variance)
    settings: dict[str, Any] = {"epsilon": eps, "momentum": 0.0, "training_mode": 1}
    y = op("BatchNormalization", x, gain, bias, *running, outputs=3, **settings)
    share = cast(momentum, x.dtype)
    module = frames.current_module()
    batches = getattr(module, "num_batches_tracked", None)
    if averages_all_batches(module) and batches is not None:
        share = 1 / cast(c.read(batches), x.dtype)
    count = math.prod(x.shape) // x.shape[1]
    for index, old, factor in [(1, running_mean, 1.0), (2, running_variance, count / (count - 1))]:
        c.updates[2 + index] = old * (1 - share) + sibling(y, index, x.dtype) * factor * share
    return y


@rule("nll_loss_nd")
def _likelihood(
    c: Context,
    scores: Value,
    labels: Value,
    weights: Value | None,
    reduction: int,
    ignored: int,
    type: str = "NegativeLogLikelihoodLoss",
) -> Value:
    """From ONNX's own loss nodes, demi learns how many labels a mean is over."""
    if scores.rank == 1:
        scores, labels = reshape(scores, [1, -1]), reshape(labels, [1])
    kind = ["none", "mean", "sum"][reduction]
    return reshape(op(type, scores, labels, weights, reduction=kind, ignore_index=ignored), c.shape)


def _has_onnx_loss(_: Tensor, labels: Tensor, weights: Tensor | None, *rest: Any) -> bool:
    return not labels.is_floating_point() and (weights is None or rest[2] == 0)


@rule("cross_entropy_loss", when=_has_onnx_loss)
def _cross_entropy(
    c: Context, logits: Value, labels: Value, weights: Value | None, *rest: Any
) -> Value:
    reduction, ignored, smoothing = rest
    if smoothing == 0:
        return _likelihood(
            c, logits, labels, weights, reduction, ignored, "SoftmaxCrossEntropyLoss"
        )
    axis = min(1, logits.rank - 1)
    scores = op("LogSoftmax", logits, axis=axis)
    scores = scores * (1 - smoothing) + reduce("ReduceMean", scores, [axis]) * smoothing
    return _likelihood(c, scores.shaped(logits.shape), labels, None, reduction, ignored)


def _average(terms: Value, reduction: int) -> Value:
    if reduction == 0:
        return terms
    return op(["ReduceMean", "ReduceSum"][reduction - 1], terms, keepdims=0)


@rule("mse_loss")
def _squared_error(c: Context, x: Value, labels: Value, reduction: int) -> Value:
    return _average(op("Pow", cast(x, c.dtype) - cast(labels, c.dtype), 2), reduction)


@rule("binary_cross_entropy")
def _binary_cross_entropy(
    c: Context, chances: Value, labels: Value, weights: Value | None, reduction: int
) -> Value:
    """PyTorch bounds each logarithm, and has a finite gradient where a sigmoid has saturated."""

    def log(x: Value) -> Value:
        return where(x > 0, op("Log", where(x > 0, x, 1)), -100)

    terms = (labels - 1) * log(1 - chances) - labels * log(chances)
    return _average(terms * weights if weights else terms, reduction)
