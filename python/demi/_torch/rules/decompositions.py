"""Ops that are spelled with others, where PyTorch has no spelling that suits a static graph."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from demi._torch.rules.table import decomposition


@decomposition("split_with_sizes unsafe_split_with_sizes", gives_views=True)
def _split_at(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    if sum(sizes) != x.shape[axis]:
        raise ValueError(f"cannot split an axis of size {x.shape[axis]} into {list(sizes)}")
    ends = itertools.accumulate(sizes)
    return [x.narrow(axis, end - size, size) for end, size in zip(ends, sizes, strict=True)]


@decomposition("split.Tensor unsafe_split.Tensor", gives_views=True)
def _split(x: Tensor, size: int, axis: int) -> list[Tensor]:
    count, rest = divmod(x.shape[axis], max(size, 1))
    return _split_at(x, [size] * count + [rest] * (rest > 0 or count == 0), axis)


@decomposition("unbind.int", gives_views=True)
def _unbind(x: Tensor, axis: int) -> list[Tensor]:
    return [x.select(axis, index) for index in range(x.shape[axis])]


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


class _Selection:
    """Advanced indexing, as a choice of rows from the tensor with its indexed axes joined."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        plain: list[Tensor | None] = []
        for index in indices:
            plain += index.nonzero().unbind(1) if index is not None and _is_mask(index) else [index]
        by_axis = {axis: index for axis, index in enumerate(plain) if index is not None}
        self.axes = list(by_axis)
        self.moved = x.movedim(self.axes, list(range(len(self.axes))))
        self.table = self.moved.flatten(0, len(self.axes) - 1)
        self.rows = by_axis[self.axes[0]]
        if len(self.axes) > 1:
            rows: Any = 0
            is_inside: Any = True
            for axis, index in by_axis.items():
                size = x.shape[axis]
                rows = rows * size + index.where(index >= 0, index + size)
                is_inside = (index >= -size) & (index < size) & is_inside
            # An index outside its own axis must still be an error.
            self.rows = rows.where(is_inside, len(self.table))
        else:
            self.rows = self.rows.where(self.rows >= 0, self.rows + len(self.table))
        # The indices' axes come first, unless they replace neighbours.
        are_neighbours = self.axes[-1] - self.axes[0] < len(self.axes)
        self.front = list(range(self.rows.dim()))
        self.place = [axis + self.axes[0] * are_neighbours for axis in self.front]
        self.shape = (*self.rows.shape, *self.table.shape[1:])


@decomposition("index.Tensor _unsafe_index.Tensor")
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    chosen = _Selection(x, indices)
    rows = chosen.table.index_select(0, chosen.rows.flatten())
    return rows.reshape(chosen.shape).movedim(chosen.front, chosen.place)


@decomposition("index_put _unsafe_index_put")
def _put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool) -> Tensor:
    *whole, mask = indices
    if mask is not None and _is_mask(mask) and all(index is None for index in whole):
        trailing = x.dim() - len(whole) - mask.dim()
        if math.prod(values.shape[: max(values.dim() - trailing, 0)]) == 1:
            values = values.reshape(values.shape[max(values.dim() - trailing, 0) :]).to(x)
            mask = mask.bool().reshape((*mask.shape, *[1] * trailing))
            return torch.where(mask, x + values if adds else values, x)
    chosen = _Selection(x, indices)
    shape = torch.zeros(()).expand(chosen.shape).movedim(chosen.front, chosen.place).shape
    values = values.to(x).expand(shape).movedim(chosen.place, chosen.front)
    write = torch.index_add if adds else torch.index_copy
    rows = chosen.rows.flatten().long()
    table = write(chosen.table, 0, rows, values.reshape(len(rows), *chosen.table.shape[1:]))
    return table.reshape(chosen.moved.shape).movedim(list(range(len(chosen.axes))), chosen.axes)


@decomposition("masked_scatter")
def _fill_in_order(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)  # type: ignore[no-untyped-call]
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten().index_select(0, places).view(x.shape), x)


@decomposition("_grouped_mm transformers.grouped_mm_fallback")
def _multiply_groups(x: Tensor, weights: Tensor, ends: Tensor | None, *_: Any) -> Tensor | None:
    """The groups' sizes depend on the data, so each expert's matrix meets every row."""
    if ends is None or (x.dim(), weights.dim()) != (2, 3):
        return None
    groups = (torch.arange(len(x), device=x.device)[:, None] >= ends).sum(1, keepdim=True)
    parts = (torch.where(groups == group, x @ weight, 0) for group, weight in enumerate(weights))
    return functools.reduce(torch.add, parts)


@decomposition("histc")
def _count_in_bins(x: Tensor, bins: int, low: float, high: float) -> Tensor | None:
    if low == high:
        return None
    x = x.reshape(-1, 1)
    places = ((x - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    return ((places == torch.arange(bins, device=x.device)) & (x <= high)).sum(0)


@decomposition("randperm randperm.generator")
def _shuffle(count: int, *_: Any) -> Tensor:
    return torch.rand(count).argsort()


@decomposition("multinomial")
def _choose(chances: Tensor, count: int, may_repeat: bool, _: Any) -> Tensor:
    """The first of several clocks to ring, where each runs at the rate of its chance."""
    if not may_repeat:
        return (chances / torch.empty_like(chances).exponential_()).topk(count)[1]
    return _choose(torch.stack([chances] * count, -2), 1, False, None)[..., 0]


@decomposition("atan2")
def _angle(y: Tensor, x: Tensor) -> Tensor:
    y, x = torch.broadcast_tensors(y, x)  # type: ignore[no-untyped-call]
    is_steep = y.abs() > x.abs()
    smaller, larger = torch.where(is_steep, x, y), torch.where(is_steep, y, x)
    angle = (smaller / torch.where(larger == 0, 1, larger)).atan()
    half_turn = torch.where(y < 0, -math.pi, math.pi)
    return torch.where(is_steep, half_turn / 2 - angle, angle + (x < 0) * half_turn)


@decomposition("kthvalue")
def _rank(x: Tensor, rank: int, axis: int, keeps: bool) -> list[Tensor]:
    parts = [part.narrow(axis, rank - 1, 1) for part in x.topk(rank, axis, largest=False)]
    return parts if keeps else [part.squeeze(axis) for part in parts]


@decomposition("median.dim")
def _median(x: Tensor, axis: int, keeps: bool) -> list[Tensor]:
    return _rank(x, (x.shape[axis] + 1) // 2, axis, keeps)


decomposition("median")(lambda x: _median(x.flatten(), 0, False)[0])


@decomposition("searchsorted.Tensor")
def _search(ends: Tensor, x: Tensor, _: bool, right: bool, side: str | None, order: Any) -> Tensor:
    ends, x = ends[..., None, :], x[..., None]
    return (ends <= x if right or side == "right" else ends < x).sum(-1).view(x.shape[:-1])


@decomposition("bilinear")
def _bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return functional.linear((x[..., None] * y[..., None, :]).flatten(-2), weight.flatten(1), bias)


@decomposition("roll")
def _roll(x: Tensor, shifts: Sequence[int], axes: Sequence[int]) -> Tensor:
    if not axes:
        return _roll(x.flatten(), shifts, [0]).view(x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        x = torch.cat(x.tensor_split([-shift % x.shape[axis]], axis)[::-1], axis)
    return x


@decomposition("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(x: Tensor, sizes: Sequence[int]) -> Tensor:
    for axis, new in zip(range(-1, -len(sizes) - 1, -1), sizes[::-1], strict=True):
        old = x.shape[axis]
        bounds = [(i * old // new, -(-(i + 1) * old // new)) for i in range(new)]
        parts = [x.narrow(axis, start, stop - start).max(axis, True)[0] for start, stop in bounds]
        x = torch.cat(parts, axis)
    return x


@decomposition("_cdist_forward")
def _distances(x: Tensor, y: Tensor, p: float, _: Any) -> Tensor:
    return (x[..., None, :] - y[..., None, :, :]).norm(p, -1)  # type: ignore[no-any-return]


@decomposition("smooth_l1_loss")
def _smooth_l1(x: Tensor, labels: Tensor, reduction: int, beta: float) -> Tensor:
    sizes = (x - labels).abs()
    terms = (
        torch.where(sizes < beta, sizes * sizes / (2 * beta), sizes - beta / 2) if beta else sizes
    )
    return terms if reduction == 0 else terms.mean() if reduction == 1 else terms.sum()


#: The next states from a step's projected input, the projected hidden state, and the states.
_Cell = Callable[[Tensor, Tensor, list[Tensor]], list[Tensor]]


def _lstm_cell(x: Tensor, hidden: Tensor, states: list[Tensor]) -> list[Tensor]:
    admit, keep, fresh, show = (x + hidden).chunk(4, -1)
    cell = keep.sigmoid() * states[1] + admit.sigmoid() * fresh.tanh()
    return [show.sigmoid() * cell.tanh(), cell]


def _gru_cell(x: Tensor, hidden: Tensor, states: list[Tensor]) -> list[Tensor]:
    inputs, recalled = x.chunk(3, -1), hidden.chunk(3, -1)
    reset, keep = ((inputs[gate] + recalled[gate]).sigmoid() for gate in (0, 1))
    fresh = (inputs[2] + reset * recalled[2]).tanh()
    return [fresh + keep * (states[0] - fresh)]


def _sweep(
    cell: _Cell, x: Tensor, states: list[Tensor], weights: Sequence[Tensor], has_biases: bool
) -> tuple[Tensor, list[Tensor]]:
    biases = weights[2:4] if has_biases else [None, None]
    outputs = []
    for projected in functional.linear(x, weights[0], biases[0]).unbind():
        states = cell(projected, functional.linear(states[0], weights[1], biases[1]), states)
        if len(weights) % 2:
            states[0] = functional.linear(states[0], weights[-1])
        outputs.append(states[0])
    return torch.stack(outputs), states


def _add_recurrent(name: str, cell: _Cell) -> None:
    @decomposition(f"{name}.input")
    def run(x: Tensor, initial: Any, weights: Sequence[Tensor], *settings: Any) -> list[Tensor]:
        has_biases, layers, rate, trains, is_bidirectional, is_batch_first = settings
        initial = [initial] if isinstance(initial, Tensor) else initial
        count = len(weights) // len(initial[0])
        x = x.transpose(0, 1) if is_batch_first else x
        finals: list[list[Tensor]] = []
        for layer in range(layers):
            x = functional.dropout(x, rate, trains) if layer else x
            halves = []
            for flips in [[], [0]][: 1 + is_bidirectional]:
                states = [state[len(finals)] for state in initial]
                own = weights[len(finals) * count :][:count]
                y, states = _sweep(cell, x.flip(flips), states, own, has_biases)
                halves.append(y.flip(flips))
                finals.append(states)
            x = torch.cat(halves, -1)
        x = x.transpose(0, 1) if is_batch_first else x
        return [x, *map(torch.stack, zip(*finals, strict=True))]


_add_recurrent("lstm", _lstm_cell)
_add_recurrent("gru", _gru_cell)
_add_recurrent("rnn_tanh", lambda x, hidden, _: [(x + hidden).tanh()])
_add_recurrent("rnn_relu", lambda x, hidden, _: [(x + hidden).relu()])
