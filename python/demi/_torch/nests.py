"""Takes the tensors out of arguments and results, and puts others in their places."""

from __future__ import annotations

import dataclasses
import enum
import types
from collections import OrderedDict, UserDict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from demi._errors import UsageError

_PLAIN = (
    *(type(None), int, float, str, bytes, range, enum.Enum, type, types.FunctionType),
    *(torch.dtype, torch.device, types.BuiltinFunctionType, types.EllipsisType, np.generic),
)


class Nest(NamedTuple):
    """What is left without the tensors. Equal ones call a module in the same way."""

    #: `torch.Tensor` for the place of one, with its name as the content.
    type: Any
    content: Hashable = None
    members: tuple[tuple[Any, Nest], ...] | None = None

    def fill(self, tensors: Mapping[Any, Any]) -> Any:
        if self.members is None:
            return tensors[self.content] if self.type is torch.Tensor else self.content
        members = {key: member.fill(tensors) for key, member in self.members}
        if dataclasses.is_dataclass(self.type):
            return self.type(**members)  # type: ignore[operator]
        if issubclass(self.type, Mapping):
            return self.type(members) if issubclass(self.type, OrderedDict | UserDict) else members
        if hasattr(self.type, "_fields"):
            return self.type(*members.values())
        return self.type(members.values())


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or (
        hasattr(value, "__dlpack__") and not isinstance(value, np.generic)
    )


def _list_members(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value):
        return [(x.name, getattr(value, x.name)) for x in dataclasses.fields(value) if x.init]
    return None


def take_apart(value: Any, name: str, tensors: dict[str, Any], is_result: bool = False) -> Nest:
    """Adds the tensors by their paths. Of a result, other objects such as caches become None."""
    if _is_tensor(value):
        while name in tensors:
            name += "_"
        tensors[name] = value
        return Nest(torch.Tensor, name)
    if isinstance(value, _PLAIN):
        return Nest(type(value), value)
    if (members := _list_members(value)) is not None:
        parts = [
            (key, take_apart(member, _join(name, key), tensors, is_result))
            for key, member in members
        ]
        return Nest(type(value), None, tuple(parts))
    if is_result:
        return Nest(type(None))
    raise UsageError(
        f"argument '{name}' is a {type(value).__name__}, which demi cannot look into\n"
        "note: pass tensors, numbers and strings, alone or in tuples, lists, dicts or dataclasses"
    )


def _join(name: str, key: Any) -> str:
    return key if name == "output" and isinstance(key, str) else f"{name}.{key}"
