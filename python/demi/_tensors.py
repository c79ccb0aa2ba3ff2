"""Brings the caller's tensors into a form that the runtime reads in place."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from demi._errors import Error

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

DLPACK_CPU = 1
#: What `from_dlpack` raises depends on the versions of NumPy and of the tensor's library.
DLPACK_ERRORS = (BufferError, RuntimeError, TypeError, ValueError)


def from_torch(name: str, tensor: Any, torch: Any) -> Any:
    try:
        return tensor.numpy()
    except (TypeError, RuntimeError):
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
            raise Error(f"array '{name}' is not a dense tensor with values") from None
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().cpu().resolve_neg().contiguous()
    try:
        return tensor.numpy(force=True)
    except TypeError:
        raise Error(f"array '{name}' has the type {tensor.dtype}, which demi lacks") from None


def from_dlpack(name: str, tensor: Any) -> Any:
    find_device = getattr(tensor, "__dlpack_device__", None)
    is_here = find_device is None or find_device()[0] == DLPACK_CPU
    try:
        return np.from_dlpack(tensor) if is_here else np.from_dlpack(tensor, device="cpu")
    except DLPACK_ERRORS as error:
        if is_here:
            # NumPy has no bfloat16, and the runtime has.
            return tensor
        raise Error(
            f"array '{name}' is on another device, and cannot be copied from it: {error}\n"
            "note: keep batches in the CPU's memory; demi sends them to the GPU itself"
        ) from None


def as_dense(name: str, value: Any) -> Any:
    """A row-major tensor in the CPU's memory, which is a copy only if it has to be."""
    if not isinstance(value, np.ndarray):
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            value = from_torch(name, value, torch)
        elif hasattr(value, "__dlpack__"):
            value = from_dlpack(name, value)
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
            return value
    try:
        array = np.asarray(value, order="C")
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"array '{name}' cannot be read as a tensor: {error}") from None
    dtype = array.dtype
    if dtype.kind == "V" and dtype.name == "bfloat16":
        return array.astype(np.float32)
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        held = dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise Error(f"array '{name}' must hold booleans, integers or floats, and is of {held}")
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def all_dense(tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: as_dense(name, value) for name, value in tensors.items()}


def copy_of(name: str, dense: Any) -> Any:
    """`dense` is from `as_dense`."""
    if isinstance(dense, np.ndarray):
        return dense.copy()
    if hasattr(dense, "clone"):
        return dense.clone()
    raise Error(f"array '{name}' cannot be kept for a later step\nnote: make it float32")


def spread(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """`step(batch)` is `step(**batch)`."""
    if len(args) == 1 and isinstance(args[0], Mapping):
        return (), {**args[0], **kwargs}
    return args, kwargs


def spread_example(example: Any) -> Arguments:
    is_several = isinstance(example, tuple) or (isinstance(example, list) and is_nest(example))
    return spread(tuple(example) if is_several else (example,), {})


def is_nest(value: Any) -> bool:
    """Whether it holds tensors, rather than being one that is spelled as a list."""
    if isinstance(value, list | tuple):
        return any(hasattr(each, "shape") and each.shape for each in value)
    return isinstance(value, Mapping)


def count_rows(value: Any) -> int:
    """Of a tensor or of a nest's first. 0 for anything else."""
    if is_nest(value):
        members = value.values() if isinstance(value, Mapping) else value
        return next(filter(None, map(count_rows, members)), 0)
    shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
    return int(shape[0]) if shape else 0


def split(args: tuple[Any, ...], kwargs: dict[str, Any], parts: int) -> Iterator[Arguments]:
    """Cuts the tensors that have as many rows as the first, into at most that many batches."""
    rows = count_rows(dict(enumerate([*args, *kwargs.values()])))

    def cut(value: Any, part: slice) -> Any:
        if isinstance(value, Mapping):
            return {key: cut(each, part) for key, each in value.items()}
        if is_nest(value):
            return (list if isinstance(value, list) else tuple)(cut(each, part) for each in value)
        return value[part] if count_rows(value) == rows else value

    if rows == 0:
        yield args, kwargs
        return
    size = -(-rows // parts)
    for start in range(0, rows, size):
        part = slice(start, start + size)
        yield tuple(cut(each, part) for each in args), cut(kwargs, part)
