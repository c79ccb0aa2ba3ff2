"""PyTorch's views, each as a function of its parent and the inverse of that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from demi._torch.values import Value, constant, narrow, op, permute, reshape, where


@dataclass(frozen=True)
class View:
    read: Callable[[Value], Value]
    #: The parent's new value, from its old one and the view's new one.
    write: Callable[[Value, Value], Value]


def _reshaped(out: Tensor, parent: Tensor, *_: Any) -> View:
    shape, whole = tuple(out.shape), tuple(parent.shape)
    if shape == whole:
        return View(lambda x: x, lambda _, new: new)
    return View(lambda x: reshape(x, shape), lambda _, new: reshape(new, whole))


def _permuted(out: Tensor, parent: Tensor, axes: Sequence[int]) -> View:
    axes = [axis % out.dim() for axis in axes]
    inverse = [axes.index(axis) for axis in range(len(axes))]
    return View(lambda x: permute(x, axes), lambda _, new: permute(new, inverse))


def _transposed(out: Tensor, parent: Tensor, first: int = 0, second: int = -1) -> View:
    axes = list(range(out.dim()))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return _permuted(out, parent, axes)


def _sliced(
    out: Tensor, parent: Tensor, axis: int, first: int | None, end: int | None, step: int
) -> View:
    size = parent.shape[axis]
    start, stop, step = slice(first, end, step).indices(size)
    if out.shape == parent.shape:
        return _reshaped(out, parent)
    layout, whole = _Layout.of(out), _Layout.of(parent)

    def write(old: Value, new: Value) -> Value:
        if step > 1:
            return _by_places(layout, whole).write(old, new)
        before = [narrow(old, axis, 0, start)] if start > 0 else []
        after = [narrow(old, axis, stop, size)] if stop < size else []
        return op("Concat", *before, new, *after, axis=axis)

    return View(lambda x: narrow(x, axis, start, stop, step), write)


def _selected(out: Tensor, parent: Tensor, axis: int, index: int) -> View:
    index %= parent.shape[axis]
    part = parent.narrow(axis, index, 1)
    outer, inner = _sliced(part, parent, axis, index, index + 1, 1), _reshaped(out, part)
    return View(
        lambda x: inner.read(outer.read(x)),
        lambda old, new: outer.write(old, inner.write(old, new)),
    )


def _expanded(out: Tensor, parent: Tensor, *_: Any) -> View:
    if out.numel() == parent.numel():
        return _reshaped(out, parent)
    shape = list(out.shape)
    return View(lambda x: op("Expand", x, shape), strided(out, parent).write)


@dataclass(frozen=True)
class _Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: Tensor) -> _Layout:
        return _Layout(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def find_addresses(self) -> Tensor:
        addresses = torch.tensor(self.offset)
        for size, stride in zip(self.shape, self.strides, strict=True):
            addresses = addresses[..., None] + torch.arange(size) * stride
        return addresses.flatten()

    def find_in(self, other: _Layout) -> Tensor:
        """For each element, its row-major position in the other layout, or -1."""
        own, others = self.find_addresses(), other.find_addresses()
        table = torch.full([int(max(own.max(), others.max())) + 1], -1)
        table[others] = torch.arange(len(others))
        return table[own].view(self.shape)


def _by_places(part: _Layout, whole: _Layout) -> View:
    def look_up(x: Value, places: Tensor, source: _Layout) -> Value:
        return op("Gather", reshape(x, [math.prod(source.shape)]), constant(places.clamp(min=0)))

    def read(x: Value) -> Value:
        places = part.find_in(whole)
        if (places < 0).any():
            return Value(x.dtype, error="as_strided reads beyond its tensor", varies=True)
        return look_up(x, places, whole)

    def write(old: Value, new: Value) -> Value:
        places = whole.find_in(part)
        return where(constant(places >= 0), look_up(new, places, part), old)

    return View(read, write)


def strided(out: Tensor, parent: Tensor, *_: Any) -> View:
    """Any view at all, as a lookup."""
    layout, whole = _Layout.of(out), _Layout.of(parent)
    return _reshaped(out, parent) if layout == whole else _by_places(layout, whole)


#: By ATen's names. Each takes the view, and then the op's arguments.
VIEWS: dict[str, Callable[..., View]] = {
    **dict.fromkeys(["view", "_unsafe_view", "_reshape_alias", "alias", "detach"], _reshaped),
    **dict.fromkeys(["squeeze", "squeeze.dim", "squeeze.dims", "unsqueeze"], _reshaped),
    **dict.fromkeys(["t", "transpose.int"], _transposed),
    **dict.fromkeys(["as_strided", "diagonal", "unfold"], strided),
    "permute": _permuted,
    "slice.Tensor": _sliced,
    "select.int": _selected,
    "expand": _expanded,
}
