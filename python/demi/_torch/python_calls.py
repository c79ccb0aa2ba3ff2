"""The uses of a tensor that never reach the dispatcher."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils.hooks import RemovableHandle

_DATA, _REQUIRES_GRAD = (vars(torch._C.TensorBase)[name] for name in ("data", "requires_grad"))
_READS: set[Any] = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__}
_READS |= {Tensor.__deepcopy__, Tensor.__float__, Tensor.__int__, Tensor.__index__}
_BACKWARDS = {torch.autograd.grad, torch.autograd.backward, Tensor.backward}
_CONSTRUCTORS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new}


def _find_read(func: Any, args: tuple[Any, ...]) -> list[Tensor]:
    """The tensors whose values the call takes into Python, or through a list into a new tensor."""
    if func in _READS:
        return [args[0]]
    if func in (Tensor.__getitem__, Tensor.__setitem__) and isinstance(args[1], tuple):
        args = args[1]
    elif func not in _CONSTRUCTORS:
        return []
    lists = [x for x in args if isinstance(x, list | tuple)]
    return [leaf for leaf in tree_leaves(lists) if isinstance(leaf, Tensor)]


class Listener(Protocol):
    def note_reading(self, tensors: list[Tensor]) -> None: ...
    def note_gradient_mode(self) -> None: ...
    def note_hook(self) -> None: ...
    def requires_gradient(self, tensor: Tensor) -> bool: ...
    def refuse(self, problem: str, *notes: str) -> Exception: ...


class PythonCalls(TorchFunctionMode):
    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func == _DATA.__get__:
            return args[0].detach()
        if func == _DATA.__set__:
            args[0].detach().copy_(args[1])
            return None
        # Autograd is off in a trace, so these would answer wrongly.
        if func == _REQUIRES_GRAD.__get__:
            with _disable_current_modes():
                return func(*args) or self._listener.requires_gradient(args[0])
        if func is Tensor.retain_grad:
            return None
        if func is Tensor.register_hook:
            self._listener.note_hook()
            return RemovableHandle(OrderedDict())
        if func in _BACKWARDS and not torch._C._are_functorch_transforms_active():
            raise self._listener.refuse("calls autograd itself", "note: torch.func.grad is traced")
        if read := _find_read(func, args):
            with _disable_current_modes():
                self._listener.note_reading(read)
                if func in _READS:
                    return func(*args, **kwargs or {})
        out = func(*args, **kwargs or {})
        self._listener.note_gradient_mode()
        return out
