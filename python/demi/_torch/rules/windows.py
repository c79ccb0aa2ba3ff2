"""Convolution, pooling and resampling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from demi._torch.rules.table import Context, rule
from demi._torch.values import Value, constant, op, reduce, reshape, sibling, swap


def _spread(sizes: Sequence[int] | int, axes: int) -> list[int]:
    sizes = [sizes] if isinstance(sizes, int) else list(sizes)
    return sizes * axes if len(sizes) == 1 else sizes


@rule("convolution")
def _convolve(c: Context, x: Value, weight: Value, bias: Value | None, *window: Any) -> Value:
    strides, pads, dilations, is_transposed, extra, groups = window
    axes = x.rank - 2
    return op(
        "ConvTranspose" if is_transposed else "Conv",
        x,
        weight,
        bias,
        strides=_spread(strides, axes),
        pads=_spread(pads, axes) * 2,
        dilations=_spread(dilations, axes),
        output_padding=_spread(extra, axes) if is_transposed else None,
        group=groups,
    )


def _pool(
    type: str, x: Value, axes: int, kernel: Any, strides: Any, pads: Any, **attributes: Any
) -> Value:
    return op(
        type,
        x if x.rank > axes + 1 else reshape(x, [1, *x.shape]),
        kernel_shape=_spread(kernel, axes),
        strides=_spread(strides or kernel, axes),
        pads=_spread(pads, axes) * 2,
        **attributes,
    )


def _add_pools(axes: int) -> None:
    @rule(f"max_pool{axes}d max_pool{axes}d_with_indices")
    def max_pool(c: Context, x: Value, *window: Any) -> list[Value]:
        *window_, dilations, ceil = window
        settings: dict[str, Any] = {"dilations": _spread(dilations, axes), "ceil_mode": ceil}
        y = _pool("MaxPool", x, axes, *window_, **settings)
        # ONNX counts positions through the whole batch, and PyTorch within a channel.
        places = sibling(_pool("MaxPool", x, axes, *window_, outputs=2, **settings), 1, torch.int64)
        return [
            reshape(y, c.shape),
            reshape(op("Mod", places, math.prod(x.shape[-axes:])), c.shape),
        ]

    @rule(f"avg_pool{axes}d", when=lambda *arguments: not any(arguments[6:]))
    def average_pool(c: Context, x: Value, *window: Any) -> Value:
        y = _pool(
            "AveragePool", x, axes, *window[:3], ceil_mode=window[3], count_include_pad=window[4]
        )
        return reshape(y, c.shape)

    @rule(f"adaptive_avg_pool{axes}d")
    def adaptive_pool(c: Context, x: Value, _: Any) -> Value:
        pairs = list(zip(x.shape[-axes:], c.shape[-axes:], strict=True))
        if all(new == 1 for _, new in pairs):
            return reduce("ReduceMean", x, range(-axes, 0))
        if all(old % new == 0 for old, new in pairs):
            kernel = [old // new for old, new in pairs]
            return (
                x
                if x.shape == c.shape
                else reshape(_pool("AveragePool", x, axes, kernel, [], 0), c.shape)
            )
        return _mix(c, x, axes, lambda basis, size, _: functional.adaptive_avg_pool1d(basis, size))


def _mix(c: Context, x: Value, axes: int, resample: Callable[[Tensor, int, int], Tensor]) -> Value:
    """Multiplies each of the last axes by the matrix that `resample` makes of the identity."""
    for axis in range(-axes, 0):
        matrix = resample(torch.eye(x.shape[axis]), c.shape[axis], axis)
        rows = swap(x, axis, -1)
        rows = op("MatMul", rows, constant(matrix)).shaped([*rows.shape[:-1], c.shape[axis]])
        x = swap(rows, axis, -1)
    return x


def _add_nearest(name: str) -> None:
    @rule(" ".join(f"{name}{axes}d" for axes in (1, 2, 3)))
    def repeat(c: Context, x: Value, sizes: list[int], *scales: float | None) -> Value:
        sources = [
            getattr(torch.ops.aten, f"{name}1d")(torch.arange(float(old))[None, None], [new], scale)
            for old, new, scale in zip(x.shape[2:], sizes, scales, strict=True)
        ]
        sources = [places.flatten().long() for places in sources]
        if all(
            places.equal(torch.arange(old).repeat_interleave(len(places) // old))
            for old, places in zip(x.shape[2:], sources, strict=True)
        ):
            return op("Resize", x, None, None, list(c.shape), mode="nearest")
        for axis, places in enumerate(sources, 2):
            x = op("Gather", x, constant(places), axis=axis)
        return x


def _add_interpolation(names: str, mode: str) -> None:
    @rule(names)
    def resize(c: Context, x: Value, _: Any, aligns: bool, *scales: float | None) -> Value:
        settings: dict[str, Any] = {
            "mode": mode,
            "coordinate_transformation_mode": "align_corners" if aligns else "half_pixel",
        }
        if aligns or None in scales:
            return op("Resize", x, None, None, list(c.shape), **settings)
        # A scale that is rounded down to FP32 would lose the last element.
        factors = torch.tensor([1, 1, *scales])
        is_short = (factors.double() * torch.tensor(x.shape)).floor() < torch.tensor(c.shape)
        factors = factors.where(~is_short, factors.nextafter(factors + 1))
        return op("Resize", x, None, constant(factors), **settings)


def _add_smoothing(name: str) -> None:
    @rule(name)
    def resize(c: Context, x: Value, _: Any, aligns: bool, *scales: float | None) -> Value:
        def resample(basis: Tensor, size: int, axis: int) -> Tensor:
            image, sizes = basis[None, None], [len(basis), size]
            return getattr(torch.ops.aten, name)(image, sizes, aligns, None, scales[axis])[0, 0]  # type: ignore[no-any-return]

        return _mix(c, x, 2, resample)


for _axes in (1, 2, 3):
    _add_pools(_axes)
_add_nearest("upsample_nearest")
_add_nearest("_upsample_nearest_exact")
_add_interpolation("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", "linear")
_add_interpolation("upsample_bicubic2d", "cubic")
_add_smoothing("_upsample_bilinear2d_aa")
_add_smoothing("_upsample_bicubic2d_aa")


@rule("grid_sampler")
def _sample(c: Context, x: Value, grid: Value, mode: int, padding: int, aligns: bool) -> Value:
    return op(
        "GridSample",
        x,
        grid,
        mode=["linear", "nearest", "cubic"][mode],
        padding_mode=["zeros", "border", "reflection"][padding],
        align_corners=aligns,
    )


@rule("affine_grid_generator")
def _make_grid(c: Context, theta: Value, shape: list[int], aligns: bool) -> Value:
    return op("AffineGrid", theta, list(shape), align_corners=aligns)
