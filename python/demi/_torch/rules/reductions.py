"""Reductions, softmax and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from demi._torch.rules.table import Context, rule
from demi._torch.values import (
    Value,
    cast,
    constant,
    equal,
    fill,
    op,
    positions,
    reduce,
    reshape,
    sibling,
    where,
)

Axes = Sequence[int] | int | None


def _resolve(x: Value, axes: Axes) -> list[int]:
    if isinstance(axes, int):
        axes = [axes]
    return [axis % x.rank for axis in axes] if axes and x.rank else list(range(x.rank))


def _as_numbers(x: Value) -> Value:
    return cast(x, torch.int64) if x.dtype == torch.bool else x


def _reduction(
    whole: str, along: str, formula: Callable[[Context, Value, list[int]], Value]
) -> None:
    """`formula` keeps the reduced axes."""

    @rule(along)
    def convert(c: Context, x: Value, axes: Axes, *_: Any) -> Value:
        return reshape(formula(c, x, _resolve(x, axes)), c.shape)

    rule(whole)(lambda c, x, *_: convert(c, x, None))


def _of_result_type(type: str) -> Callable[[Context, Value, list[int]], Value]:
    return lambda c, x, axes: reduce(type, _as_numbers(cast(x, c.dtype)), axes)


_reduction("sum", "sum.dim_IntList", _of_result_type("ReduceSum"))
_reduction("mean", "mean.dim", _of_result_type("ReduceMean"))
_reduction("prod", "prod.dim_int", _of_result_type("ReduceProd"))
_reduction("max any _is_any_true", "amax any.dim any.dims", _of_result_type("ReduceMax"))
_reduction("min all _is_all_true", "amin all.dim all.dims", _of_result_type("ReduceMin"))
_reduction("", "logsumexp", _of_result_type("ReduceLogSumExp"))
_reduction("", "argmax", lambda _, x, axes: _find_extreme("ArgMax", x, axes))
_reduction("", "argmin", lambda _, x, axes: _find_extreme("ArgMin", x, axes))


def _find_extreme(type: str, x: Value, axes: list[int]) -> Value:
    if len(axes) == 1:
        return op(type, _as_numbers(x), axis=axes[0])
    return op(type, reshape(_as_numbers(x), [-1]), axis=0)


def _pick_extreme(type: str, c: Context, x: Value, axis: int) -> tuple[Value, Value]:
    """All of the gradient goes to the first of several that tie."""
    x = x if x.rank else reshape(x, [1])
    index = _find_extreme(type, x, [axis])
    picked = where(equal(positions(x.shape[axis], axis, x.rank), index), _as_numbers(x), 0)
    return reshape(reduce("ReduceSum", picked, [axis]), c.shape), reshape(index, c.shape)


rule("max.dim")(lambda c, x, axis, _: _pick_extreme("ArgMax", c, x, axis))
rule("min.dim")(lambda c, x, axis, _: _pick_extreme("ArgMin", c, x, axis))


def _center(x: Value, axes: Axes, correction: float | None) -> tuple[Value, list[int], float]:
    """The distances from the mean, the axes, and the degrees of freedom."""
    axes = _resolve(x, axes)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return x - reduce("ReduceMean", x, axes), axes, max(count, 0)


@rule("var.correction var_mean.correction")
def _variance(c: Context, x: Value, axes: Axes, correction: float | None, _: bool) -> list[Value]:
    offsets, axes, count = _center(x, axes, correction)
    variance = reduce("ReduceSum", offsets * offsets, axes) / count
    return [reshape(variance, c.shape), reshape(reduce("ReduceMean", x, axes), c.shape)]


@rule("std.correction std_mean.correction")
def _deviation(c: Context, x: Value, axes: Axes, correction: float | None, _: bool) -> list[Value]:
    offsets, axes, count = _center(x, axes, correction)
    deviation = reduce("ReduceL2", offsets, axes) / math.sqrt(count)
    return [reshape(deviation, c.shape), reshape(reduce("ReduceMean", x, axes), c.shape)]


@rule("linalg_vector_norm norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype norm.Scalar")
def _norm(c: Context, x: Value, p: float | None, axes: Axes = None, *_: Any) -> Value:
    axes, sizes = _resolve(x, axes), op("Abs", x)
    if p is None or p == 2:
        norm = reduce("ReduceL2", x, axes) if axes else sizes
    elif p == 0:
        norm = reduce("ReduceSum", cast(sizes > 0, c.dtype), axes)
    elif math.isinf(p):
        norm = reduce("ReduceMax" if p > 0 else "ReduceMin", sizes, axes)
    else:
        total = reduce("ReduceSum", op("Pow", sizes, p), axes)
        norm = where(total > 0, op("Pow", where(total > 0, total, 1), 1 / p), total)
    return reshape(norm, c.shape)


@rule("cumsum")
def _cumulative_sum(c: Context, x: Value, axis: int, _: Any) -> Value:
    return op("CumSum", cast(x, c.dtype), constant(axis)) if x.rank else x


@rule("cumprod")
def _cumulative_product(c: Context, x: Value, axis: int, _: Any) -> Value:
    """Doubles the length of the products in each round."""
    if not x.rank:
        return x
    shape, size, product = list(x.shape), x.shape[axis], cast(x, c.dtype)
    for power in range((size - 1).bit_length()):
        shape[axis] = 1 << power
        earlier = op("Slice", product, [0], [size - (1 << power)], [axis])
        product = product * op("Concat", fill(1, shape, c.dtype), earlier, axis=axis)
    return product


rule("_softmax")(lambda _, x, axis, __: op("Softmax", x, axis=axis))
rule("_log_softmax")(lambda _, x, axis, __: op("LogSoftmax", x, axis=axis))


@rule("topk")
def _top(c: Context, x: Value, count: int, axis: int, largest: bool, *_: Any) -> list[Value]:
    values = op("TopK", _as_numbers(x), [count], outputs=2, axis=axis, largest=largest)
    return [values, sibling(values, 1, torch.int64)]


rule("sort")(lambda c, x, axis, down: _top(c, x, x.shape[axis], axis, down))
rule("sort.stable")(lambda c, x, _, axis, down: _top(c, x, x.shape[axis], axis, down))
