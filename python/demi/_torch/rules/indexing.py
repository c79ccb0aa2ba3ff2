"""Lookups, scatters, and other ops that only move elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from demi._torch.rules.table import Context, rule
from demi._torch.values import (
    Operand,
    Value,
    cast,
    detach,
    equal,
    op,
    positions,
    reduce,
    reshape,
    swap,
    where,
)

_REDUCTIONS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min", "multiply": "mul"}


@rule("cat")
def _concatenate(c: Context, parts: Sequence[Value], axis: int) -> Value:
    return op("Concat", *(cast(x, c.dtype) for x in parts if 0 not in x.shape), axis=axis)


@rule("stack")
def _stack(c: Context, parts: Sequence[Value], axis: int) -> Value:
    return _concatenate(c, [op("Unsqueeze", x, [axis]) for x in parts], axis)


@rule("repeat")
def _repeat(c: Context, x: Value, counts: list[int]) -> Value:
    return op("Tile", reshape(x, [1] * (len(counts) - x.rank) + list(x.shape)), list(counts))


@rule("flip")
def _flip(c: Context, x: Value, axes: list[int]) -> Value:
    count = len(axes) if x.rank else 0
    return (
        op("Slice", x, [-1] * count, [-(2**62)] * count, list(axes), [-1] * count) if count else x
    )


rule("tril")(lambda _, x, diagonal: op("Trilu", x, cast(diagonal, torch.int64), upper=0))
rule("triu")(lambda _, x, diagonal: op("Trilu", x, cast(diagonal, torch.int64), upper=1))


@rule("pad")
def _pad(c: Context, x: Value, sizes: list[int], mode: str, value: float | None) -> Value:
    sizes = [*sizes, *[0] * (2 * x.rank - len(sizes))]
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return op("Pad", x, sizes[-2::-2] + sizes[::-2], value or None, mode=mode)


rule("constant_pad_nd")(lambda c, x, sizes, value: _pad(c, x, sizes, "constant", value))


@rule("index_select")
def _index_select(c: Context, x: Value, axis: int, indices: Value) -> Value:
    return reshape(op("Gather", x if x.rank else reshape(x, [1]), indices, axis=axis), c.shape)


@rule("gather")
def _gather(c: Context, x: Value, axis: int, indices: Value, _: bool) -> Value:
    return op("GatherElements", x, indices, axis=axis)


@rule("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter(
    c: Context, x: Value, axis: int, indices: Value, source: Operand, reduction: str = "none"
) -> Value:
    source = cast(source, c.dtype)
    if source.rank:
        source = op("Slice", source, [0] * indices.rank, list(indices.shape))
    source, reduction = (
        op("Expand", source, list(indices.shape)),
        _REDUCTIONS.get(reduction, reduction),
    )
    return op("ScatterElements", x, indices, source, axis=axis, reduction=reduction)


rule("scatter_add")(
    lambda c, x, axis, indices, source: _scatter(c, x, axis, indices, source, "add")
)


@rule("scatter_reduce.two")
def _scatter_reduce(
    c: Context, x: Value, axis: int, indices: Value, source: Value, kind: str, includes_self: bool
) -> Value:
    counts = _scatter(c, op("Expand", cast(0, c.dtype), list(x.shape)), axis, indices, 1, "add")
    if not includes_self:
        largest = math.inf if c.dtype.is_floating_point else 2**52
        x = where(counts > 0, {"prod": 1, "amax": -largest, "amin": largest}.get(kind, 0), x)
    if kind != "mean":
        return _scatter(c, x, axis, indices, source, kind)
    return _scatter(c, x, axis, indices, source, "add") / op("Max", counts + int(includes_self), 1)


@rule("index_copy")
def _scatter_slices(
    c: Context, x: Value, axis: int, indices: Value, source: Value, reduction: str = "none"
) -> Value:
    rows = swap(x, 0, axis)
    updates = swap(source, 0, axis) if source.rank else reshape(source, [1])
    rows = op("ScatterND", rows, reshape(indices, [-1, 1]), updates, reduction=reduction).shaped(
        rows.shape
    )
    return swap(rows, 0, axis)


@rule("index_add")
def _add_slices(
    c: Context, x: Value, axis: int, indices: Value, source: Value, alpha: float
) -> Value:
    return _scatter_slices(c, x, axis, indices, (source * alpha).shaped(source.shape), "add")


@rule("one_hot", when=lambda _, classes: classes > 0)
def _one_hot(c: Context, labels: Value, classes: int) -> Value:
    return equal(reshape(labels, [*labels.shape, 1]), positions(classes))


@rule("embedding", when=lambda table, ids, padding, by_frequency, _: not by_frequency)
def _embed(c: Context, table: Value, ids: Value, padding: int, *_: Any) -> Value:
    rows = op("Gather", table, ids)
    if padding < 0 or not rows.trained:
        return rows
    return where(equal(reshape(ids, [*ids.shape, 1]), padding), detach(rows), rows)


@rule("embedding_bag.padding_idx", when=lambda table, ids, _, by_frequency, *__: not by_frequency)
def _embed_bags(
    c: Context,
    table: Value,
    ids: Value,
    offsets: Value,
    _: bool,
    mode: int,
    __: bool,
    factors: Value | None,
    ___: bool,
    padding: int | None,
) -> Value:
    (count,), (bags, width) = ids.shape, c.shape
    length, known = count // bags, offsets.constant
    if known is not None and bags * length == count:
        is_even = known[:bags].tolist() == [bag * length for bag in range(bags)]
    else:
        is_even = False
    shape = [bags, length, 1] if is_even else [1, count, 1]
    rows = reshape(op("Gather", table, ids), [*shape[:2], width])
    counts = reshape(~equal(ids, -1 if padding is None else padding % table.shape[0]), shape)
    if not is_even:
        starts = reshape(offsets, [-1, 1])
        owners = reduce("ReduceSum", cast(starts <= positions(count), torch.int64), [0]) - 1
        counts = counts & equal(reshape(owners, shape), positions(bags, 0, 3))
    sizes = reduce("ReduceSum", cast(counts, c.dtype), [1], keep=False)
    if mode == 2:
        largest = reduce("ReduceMax", where(counts, rows, -math.inf), [1], keep=False)
        return where(sizes > 0, largest, 0)
    rows = rows * reshape(factors, shape) if factors else rows
    total = reduce("ReduceSum", where(counts, rows, 0), [1], keep=False)
    return total / op("Max", sizes, 1) if mode == 1 else total
