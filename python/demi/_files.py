"""A model that is a file: ONNX, or a compiled program."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from demi._errors import Error, UsageError, warn
from demi._flags import listed
from demi._source import Arrays, Call, Gradients, Graph, Purpose

#: The sizes that stand in for an open first axis, and for any other.
STAND_IN_SIZES = 2, 32


def quote(names: Any) -> str:
    return ", ".join(f"'{name}'" for name in names) or "nothing"


class FileSource:
    def __init__(
        self, path: Path, inputs: Mapping[str, list[int | str] | None], fingerprint: str = ""
    ) -> None:
        """An axis in `inputs` is a size or a name, which may be empty."""
        self.fingerprint = fingerprint
        self._graph = Graph(path)
        self._inputs = inputs
        self._names = list(dict.fromkeys([*inputs, "labels"]))
        self._ignored: set[str] = set()

    def stand_in(self, dim: Mapping[str, Any]) -> Arrays:
        """Inputs to compile for, when the weights are wanted before any batch has been seen."""
        chosen = {name: listed(sizes)[0] for name, sizes in dim.items()}

        def size_of(name: str, index: int, axis: int | str) -> int:
            if isinstance(axis, int):
                return axis
            place = f"{name}:{index}"
            default = chosen.get("batch", STAND_IN_SIZES[0]) if index == 0 else STAND_IN_SIZES[1]
            return int(chosen.setdefault(axis or place, chosen.get(place, default)))

        return {
            name: np.zeros([size_of(name, *each) for each in enumerate(axes or [])], np.bool_)
            for name, axes in self._inputs.items()
        }

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], purpose: Purpose) -> Call:
        if len(args) > len(self._names):
            raise UsageError(
                f"{self._graph.path}: {len(args)} arrays were given, "
                f"but the model takes {quote(self._names)}"
            )
        tensors = dict(zip(self._names, args, strict=False))
        for name, value in kwargs.items():
            if name in tensors:
                raise UsageError(f"array '{name}' was given by position and by name")
            if value is None:
                continue
            if name in self._names:
                tensors[name] = value
            elif name not in self._ignored:
                self._ignored.add(name)
                warn(f"ignoring the extra array '{name}': the model takes {quote(self._names)}")
        return Call(tensors)

    def export(self, call: Call, purpose: Purpose) -> Graph:
        return self._graph

    def shape_outputs(self, call: Call, outputs: Arrays) -> Any:
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs

    def state_dict(self, weights: Arrays) -> Mapping[str, Any]:
        return weights

    def name_weights(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        return state

    def write_back(self, weights: Arrays, module: Any) -> None:
        if not hasattr(module, "state_dict"):
            raise UsageError("write_back needs the torch.nn.Module that the model came from")
        state = module.state_dict()
        if strays := [
            name
            for name, array in weights.items()
            if name not in state or tuple(state[name].shape) != array.shape
        ]:
            raise Error(
                f"{self._graph.path}: the module has no tensor like {quote(strays[:4])}\n"
                "note: an exporter may rename and transpose weights; give Trainer the module itself"
            )
        for name, array in weights.items():
            state[name].copy_(state[name].new_tensor(array))

    def verify(
        self,
        call: Call,
        weights: Arrays,
        differentiate: Callable[[Call], Gradients],
        **options: Any,
    ) -> NoReturn:
        raise UsageError("verify compares with PyTorch, so the trainer must be made from a module")
