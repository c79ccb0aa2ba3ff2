"""Lends a module to a run of its forward, and then puts everything back."""

from __future__ import annotations

import collections
import contextlib
import copy
import pickle
import random
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.dlpack import from_dlpack

from demi._tensors import as_dense

_TABLES = (dict, list, collections.deque)
#: For each function that drops, the position and the name of its rate.
_RATES: dict[Any, tuple[int, str]] = {
    **dict.fromkeys(
        (getattr(functional, name) for name in dir(functional) if "dropout" in name), (1, "p")
    ),
    **dict.fromkeys([torch.dropout, torch.dropout_, torch.feature_dropout], (1, "p")),
    **dict.fromkeys([torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu], (5, "dropout")),
    functional.scaled_dot_product_attention: (4, "dropout_p"),
    functional.multi_head_attention_forward: (10, "dropout_p"),
}


#: For each submodule, its attributes that are numbers or strings, `training` among them.
Settings = Mapping[nn.Module, Mapping[str, Any]]


def read_settings(modules: Iterable[nn.Module]) -> Settings:
    return {
        module: {key: x for key, x in vars(module).items() if isinstance(x, int | float | str)}
        | {"training": module.training}
        for module in modules
    }


def switch_to_eval(settings: Settings, kind: Any = nn.Module) -> Settings:
    return {
        module: {**attributes, "training": False} if isinstance(module, kind) else attributes
        for module, attributes in settings.items()
    }


class NoDropout(TorchFunctionMode):
    """Unlike `eval()`, it leaves batch norm and the branches on `self.training` alone."""

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func in _RATES:
            position, name = _RATES[func]
            if position < len(args):
                args = (*args[:position], 0.0, *args[position + 1 :])
            else:
                kwargs = {**(kwargs or {}), name: 0.0}
        return func(*args, **kwargs or {})


def as_tensor(name: str, value: Any, device: torch.device) -> Tensor:
    """A copy of an input, of the type that the compiled step reads it as."""
    value = as_dense(name, value)
    if not isinstance(value, Tensor):
        value = torch.tensor(value) if isinstance(value, np.ndarray) else from_dlpack(value)
    dtype = torch.float32 if value.is_floating_point() else torch.int64
    dtype = value.dtype if value.dtype in (torch.bool, torch.uint8) else dtype
    tensor: Tensor = value.detach().to(device, dtype, copy=True)
    return tensor.contiguous()


def find_outside_randomness() -> object:
    """It changes when Python's or NumPy's generator draws."""
    return random.getstate(), pickle.dumps(np.random.get_state())


@contextlib.contextmanager
def lend(settings: Settings, values: Mapping[Tensor, Tensor]) -> Iterator[None]:
    """For its duration, modules have these settings, and their tensors these values."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        gpus = {tensor.device.index for tensor in values if tensor.is_cuda}
        stack.enter_context(torch.random.fork_rng(gpus))
        for device in ["cpu", "cuda"][: 1 + bool(gpus)]:
            stack.enter_context(torch.autocast(device, enabled=False))
        for module, attributes in settings.items():
            for table in (vars(module), *vars(module).values()):
                if isinstance(table, _TABLES):
                    stack.callback(_refill, table, copy.copy(table))
            stack.callback(setattr, module, "training", module.training)
            # `train()` may be overridden to do more, such as merging adapters into weights.
            module.training = attributes["training"]
            vars(module).update({key: attributes[key] for key in attributes.keys() & vars(module)})
        for tensor, value in values.items():
            stack.callback(_reset, tensor, tensor.data, tensor.requires_grad, tensor.grad)
            tensor.grad, tensor.data = None, value
        yield


def _refill(table: Any, entries: Any) -> None:
    if identify(table) != identify(entries):
        table.clear()
        (table.update if isinstance(table, dict) else table.extend)(entries)


def identify(attribute: Any) -> object:
    """What changes when a number does, or the members of a container."""
    if isinstance(attribute, _TABLES):
        members = attribute.items() if isinstance(attribute, dict) else enumerate(attribute)
        return [(key, id(member)) for key, member in members]
    return repr(attribute) if isinstance(attribute, int | float) else None


def _reset(tensor: Tensor, data: Tensor, requires_grad: bool, grad: Tensor | None) -> None:
    tensor.grad, tensor.data = None, data
    if tensor.is_leaf:
        tensor.requires_grad_(requires_grad).grad = grad


def seed(devices: set[torch.device]) -> None:
    """Seeds the generators that `lend` restores, and no others."""
    torch.default_generator.manual_seed(0)
    for device in devices:
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(0)
