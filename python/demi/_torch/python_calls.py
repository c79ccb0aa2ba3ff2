"""The uses of a tensor that never reach the dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

_DATA = vars(torch._C.TensorBase)["data"]
_READS: set[Any] = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__}
_READS |= {Tensor.__deepcopy__, Tensor.__float__, Tensor.__int__, Tensor.__index__}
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


class PythonCalls(TorchFunctionMode):
    def __init__(
        self, on_reading: Callable[[list[Tensor]], None], after_each: Callable[[], None]
    ) -> None:
        super().__init__()
        self._on_reading, self._after_each = on_reading, after_each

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
        if read := _find_read(func, args):
            with _disable_current_modes():  # type: ignore[no-untyped-call]
                self._on_reading(read)
                if func in _READS:
                    return func(*args, **kwargs or {})
        out = func(*args, **kwargs or {})
        self._after_each()
        return out
