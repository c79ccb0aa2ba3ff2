"""The value of each tensor in a trace, through views and writes in place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from demi._torch.values import Value, constant, detach, op
from demi._torch.views import View, strided


@dataclass(eq=False)
class _Slot:
    tensor: Tensor
    #: For a tensor that is no view, None means that it holds a constant.
    value: Value | None = None
    parent: _Slot | None = None
    view: View | None = None
    #: Whether no gradient flows from a view to its parent.
    is_detached: bool = False
    #: The root's value that a view's was computed from.
    basis: Value | None = None
    #: Whether it was there before the trace.
    is_foreign: bool = False
    #: Whether no op has written to it since it was allocated.
    is_blank: bool = False

    @property
    def root(self) -> _Slot:
        return self.parent.root if self.parent else self


def _snapshot(tensor: Tensor) -> Value:
    """A constant, stored once along each axis where it repeats."""
    core = tensor
    for axis in range(tensor.dim() if tensor.numel() > 64 else 0):
        if bool((core == core.narrow(axis, 0, 1)).all()):
            core = core.narrow(axis, 0, 1)
    if core.shape == tensor.shape:
        return constant(tensor)
    return op("Expand", constant(core), list(tensor.shape))


def _find_storage(tensor: Tensor) -> int:
    has_one = tensor.layout == torch.strided and tensor.numel()
    return tensor.untyped_storage().data_ptr() if has_one else 0


def _find_span(tensor: Tensor) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


class Memory:
    """A tensor is a constant until it is defined, or a value is written to it or to a view of it.

    It keeps every tensor alive, so that their ids stay their own.
    """

    def __init__(self, fail: Callable[[Tensor, str], Value]) -> None:
        self._fail = fail
        self._slots: dict[int, _Slot] = {}
        #: Those that are no views, by the address of their storage.
        self._roots: dict[int, list[_Slot]] = {}
        self._given: dict[_Slot, Value] = {}
        self._saved: dict[_Slot, Tensor] = {}

    def give(self, tensor: Tensor, value: Value) -> None:
        """Defines an input or a weight."""
        self._given[self._add_root(_Slot(tensor, value, is_foreign=True))] = value

    def define(self, tensor: Tensor, value: Value | None = None, is_blank: bool = False) -> None:
        self._add_root(_Slot(tensor, value, is_blank=is_blank))

    def _add_root(self, slot: _Slot) -> _Slot:
        self._slots[id(slot.tensor)] = slot
        self._roots.setdefault(_find_storage(slot.tensor), []).append(slot)
        return slot

    def add_view(self, tensor: Tensor, parent: Tensor, view: View, is_detached: bool) -> None:
        if tensor is not parent:
            self._slots[id(tensor)] = _Slot(tensor, None, self._find(parent), view, is_detached)

    def rename(self, old: Tensor, new: Tensor) -> None:
        """Lets `new` stand for what `old` has stood for."""
        slot = self._slots[id(new)] = self._find(old)
        slot.tensor = new

    def _find(self, tensor: Tensor) -> _Slot:
        if id(tensor) not in self._slots:
            self._slots[id(tensor)] = self._recognize(tensor)
        return self._slots[id(tensor)]

    def _recognize(self, tensor: Tensor) -> _Slot:
        """It may be a view that no op has made, or one of a weight from before the trace."""
        if storage := _find_storage(tensor):
            for slot in self._roots.get(storage, []):
                if slot.tensor.dtype == tensor.dtype and tensor.data_ptr() in _find_span(
                    slot.tensor
                ):
                    view = strided(tensor, slot.tensor)
                    return _Slot(tensor, None, slot, view, tensor.grad_fn is None)
        return _Slot(tensor, is_foreign=True)

    def is_known(self, tensor: Tensor) -> bool:
        """Whether the trace has met it."""
        return id(tensor) in self._slots

    def is_traced(self, tensor: Tensor) -> bool:
        return self._find(tensor).root.value is not None or self._is_corrupt(tensor)

    def _is_corrupt(self, tensor: Tensor) -> bool:
        """New memory is zeroed, so anything else in it was put there behind the dispatcher."""
        return self._find(tensor).root.is_blank and not tensor.is_meta and bool(tensor.any())

    def read(self, tensor: Tensor) -> Value:
        if self._is_corrupt(tensor):
            return self._fail(tensor, "fills a tensor by code that is none of PyTorch's ops")
        if tensor.is_complex() or tensor.layout != torch.strided or tensor.is_quantized:
            return self._fail(tensor, "uses a complex, sparse or quantized tensor")
        slot = self._find(tensor)
        is_constant = slot.root.value is None or tensor.numel() == 0
        return (_snapshot(tensor) if is_constant else self._evaluate(slot)).shaped(tensor.shape)

    def _evaluate(self, slot: _Slot) -> Value:
        if slot.parent and slot.view and slot.basis is not slot.root.value:
            value = slot.view.read(self._evaluate(slot.parent))
            slot.value, slot.basis = detach(value) if slot.is_detached else value, slot.root.value
        return slot.value or _snapshot(slot.tensor)

    def protect(self, tensor: Tensor) -> None:
        """Must precede each real write."""
        root = self._find(tensor).root
        root.is_blank = False
        if root.is_foreign and root not in self._saved:
            self._saved[root] = root.tensor.clone()

    def write(self, tensor: Tensor, value: Value, has_gradient: bool) -> None:
        """Must precede the real write too, since the rest of a constant is read here."""
        self.protect(tensor)
        slot = self._find(tensor)
        root = slot.root
        old = root.value = self._evaluate(root)
        detached = None
        while slot.parent and slot.view:
            if has_gradient and slot.is_detached:
                detached, slot.value, has_gradient = slot, value, False
            value = slot.view.write(self._evaluate(slot.parent), value)
            slot = slot.parent
        if not has_gradient:
            # Autograd does not see such a write, so the gradient goes to the old value.
            value = detach(value) + (old - detach(old)) if old.trained else detach(value)
        root.value = value
        if detached:
            # To autograd it is a tensor of its own, which keeps the gradient of what it was given.
            detached.basis = value

    def was_written(self, tensor: Tensor) -> bool:
        """Of one that was given."""
        slot = self._find(tensor)
        return slot.value is not self._given.get(slot)

    def find_strays(self) -> list[Tensor]:
        """The tensors that outlive the trace and were written, but are no inputs or weights."""
        return [slot.tensor for slot in self._saved if slot not in self._given]

    def release(self) -> None:
        """Undoes the writes to older tensors, and frees the new ones ahead of the collector."""
        for slot, saved in self._saved.items():
            slot.tensor.data.copy_(saved)
        for table in (self._slots, self._roots, self._given, self._saved):
            table.clear()
