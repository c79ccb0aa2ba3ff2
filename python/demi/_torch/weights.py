"""A module's parameters and buffers: what each is for, and its way to a trainer and back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from demi._errors import Error, UsageError
from demi._source import Arrays
from demi._torch.serialization import Initializer
from demi._torch.values import widen

_FILE = "weights.bin"
#: Begins the names of the weights of a loss that is a module.
LOSS_PREFIX = "(loss)."


def unwrap(module: nn.Module) -> nn.Module:
    """Takes off the wrappers that only say how to run a module."""
    if isinstance(module, nn.parallel.DistributedDataParallel):
        raise UsageError(
            "a DistributedDataParallel module would not exchange its gradients\n"
            "note: a trainer is one process; give it module.module, or see docs/distributed.md"
        )
    name = "module" if isinstance(module, nn.DataParallel) else "_orig_mod"
    inner = dict(module.named_children()).get(name)
    return module if inner is None else unwrap(inner)


def list_tensors(module: nn.Module, loss: Any) -> dict[str, Tensor]:
    """Under every name that each has."""
    owners = {"": module, LOSS_PREFIX: loss} if isinstance(loss, nn.Module) else {"": module}
    return {
        prefix + name: tensor
        for prefix, owner in owners.items()
        for find in (owner.named_parameters, owner.named_buffers)
        for name, tensor in find(remove_duplicate=False)
    }


def _check(name: str, tensor: Tensor) -> None:
    if nn.parameter.is_lazy(tensor):
        raise Error(f"'{name}' has no shape yet\nnote: call a lazy module once beforehand")
    if tensor.is_meta:
        raise Error(f"'{name}' is on the meta device, and has no values\nnote: load the weights")
    is_plain = tensor.layout == torch.strided and not (tensor.is_complex() or tensor.is_quantized)
    if not is_plain or type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise Error(f"'{name}' is complex, sparse, sharded or quantized, which demi cannot train")


def _is_mask(tensor: Tensor) -> bool:
    if tensor.dim() < 2 or tensor.numel() == 0:
        return False
    low, high = tensor.aminmax()
    return bool(low < high) and bool(((tensor == low) | (tensor == high)).all())


@dataclass
class Weight:
    #: The first is the graph's, and the others are tied to it.
    names: list[str]
    dtype: torch.dtype
    stored: Initializer

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def is_trained(self) -> bool:
        return self.stored.kind == "TRAINED"


class Weights:
    """Their values as they were when it was made, in the side file that all graphs share."""

    def __init__(self, module: nn.Module, keywords: Mapping[str, Any], folder: Path) -> None:
        self._module, self._loss, self._path = module, keywords.get("loss"), folder / _FILE
        tensors = list_tensors(module, self._loss)
        groups: dict[int, list[str]] = {}
        for name, tensor in tensors.items():
            _check(name, tensor)
            groups.setdefault(id(tensor), []).append(name)
        self._persistent = [name for name in module.state_dict(keep_vars=True) if name in tensors]
        trained = _select(tensors, groups.values(), keywords)
        self.all: dict[str, Weight] = {}
        #: Those whose values a graph has built in.
        self.assumed: set[str] = set()
        self._path.write_bytes(b"")
        for names in groups.values():
            name, tensor = names[0], tensors[names[0]]
            # The compiler recognises a causal mask or a rotary embedding by its values.
            is_fixed = not isinstance(tensor, nn.Parameter) and (
                name not in self._persistent or _is_mask(tensor)
            )
            kind = "BUFFER" if is_fixed or not tensor.is_floating_point() else "FROZEN"
            kind = "TRAINED" if name in trained else kind
            self.all[name] = Weight(names, tensor.dtype, self._store(name, tensor, kind))

    def _store(self, name: str, tensor: Tensor, kind: str) -> Initializer:
        array = tensor.detach().to("cpu", widen(tensor.dtype)).contiguous().numpy()
        try:
            with self._path.open("ab") as file:
                file.write(bytes(-file.tell() % 64))
                offset = file.tell()
                file.write(array.reshape(-1).data)
        except OSError as error:
            raise Error(
                f"{self._path}: cannot write the module's weights: {error.strerror}\n"
                "note: set TMPDIR to a folder with room for them"
            ) from None
        return Initializer(
            name, widen(tensor.dtype), array.shape, kind, _FILE, offset, array.nbytes
        )

    def _load(self, weight: Weight) -> Tensor:
        stored = weight.stored
        dtype = torch.empty(0, dtype=stored.dtype).numpy().dtype
        array = np.fromfile(
            self._path, dtype, stored.length // dtype.itemsize, offset=stored.offset
        )
        return torch.from_numpy(array.reshape(stored.shape))

    def make_statistic(self, name: str) -> None:
        """A trainer's state is all floats, so a counter is exact up to 2^24."""
        weight = self.all[name]
        if weight.stored.dtype != torch.float32:
            weight.stored = self._store(name, self._load(weight).float(), "")
        weight.stored = replace(weight.stored, kind="STATISTIC")

    def find_tensors(self, module: nn.Module | None = None) -> dict[str, Tensor]:
        """Those that the module, or one like it, has now."""
        tensors = list_tensors(self._module if module is None else module, self._loss)
        shapes = {name: x.stored.shape for x in self.all.values() for name in x.names}
        for name in {**shapes, **tensors}:
            if name in tensors:
                _check(name, tensors[name])
            found = list(tensors[name].shape) if name in tensors else "missing"
            expected = list(shapes[name]) if name in shapes else "missing"
            if found != expected:
                raise Error(f"'{name}' is {found} in the module, but {expected} in the trainer")
        return tensors

    def read(self, weight: Weight, current: Arrays) -> Tensor:
        """From the trainer's weights, which lack the constants. Floats are FP32."""
        value = torch.tensor(current[weight.name]) if weight.name in current else self._load(weight)
        return value if weight.dtype.is_floating_point else value.to(weight.dtype)

    def state_dict(self, current: Arrays) -> dict[str, Tensor]:
        values = {}
        for weight in self.all.values():
            values.update(dict.fromkeys(weight.names, self.read(weight, current)))
        # What changes in training is state, even if the module would not save it.
        changing = [x.name for x in self.all.values() if x.stored.kind in ("TRAINED", "STATISTIC")]
        return {name: values[name] for name in [*self._persistent, *changing]}

    def name_weights(self, state: Mapping[str, Any]) -> dict[str, Tensor]:
        owners = {name: weight for weight in self.all.values() for name in weight.names}
        values: dict[str, Tensor] = {}
        for name, given in state.items():
            if name not in owners:
                raise Error(f"the state has '{name}', which the module lacks")
            weight = owners[name]
            value = torch.as_tensor(given).detach().to("cpu", weight.stored.dtype)
            is_built_in = weight.stored.kind == "BUFFER" or weight.name in self.assumed
            if is_built_in and not value.equal(self._load(weight)):
                raise Error(
                    f"'{name}' is a constant of the compiled step, and the state has another\n"
                    "note: load the state into the module, and make a new trainer"
                )
            values[weight.name] = value
        return values

    def write_back(self, current: Arrays, module: nn.Module) -> None:
        tensors = self.find_tensors(unwrap(module))
        targets: dict[int, tuple[Tensor, Weight]] = {}
        for weight in self.all.values():
            for name in weight.names:
                other = targets.setdefault(id(tensors[name]), (tensors[name], weight))[1]
                if other is not weight:
                    raise Error(
                        f"the module ties '{name}' to '{other.name}', and the trainer does not"
                    )
                if tensors[name].is_floating_point() != weight.dtype.is_floating_point:
                    raise Error(f"'{name}' is {tensors[name].dtype}, but was {weight.dtype}")
        with torch.inference_mode():
            for tensor, weight in targets.values():
                # Indexing keeps one of the elements that an expanded buffer repeats.
                once = tuple(slice(None if stride else 1) for stride in tensor.stride())
                tensor[once].copy_(self.read(weight, current)[once])


def _match(keywords: Mapping[str, Any], keyword: str, groups: list[list[str]]) -> set[str]:
    patterns, found = keywords.get(keyword, []), set()
    for pattern in [patterns] if isinstance(patterns, str | re.Pattern) else patterns:
        try:
            search = re.compile(pattern).search
        except re.error as error:
            raise Error(
                f"--{keyword} '{pattern}' is not a valid regular expression: {error}"
            ) from None
        matches = {names[0] for names in groups if any(map(search, names))}
        if not matches:
            examples = ", ".join(f"'{names[0]}'" for names in groups[:5])
            raise Error(
                f"--{keyword} '{pattern}' matches no weight\nnote: the names begin {examples}"
            )
        found |= matches
    return found


def _select(
    tensors: Mapping[str, Tensor], groups: Iterable[list[str]], keywords: Mapping[str, Any]
) -> set[str]:
    """The names of those to train."""
    candidates = [
        names
        for names in groups
        if isinstance(tensor := tensors[names[0]], nn.Parameter) and tensor.is_floating_point()
    ]
    wanted = _match(keywords, "trainable", candidates)
    wanted = wanted or {names[0] for names in candidates if tensors[names[0]].requires_grad}
    wanted -= _match(keywords, "freeze", candidates)
    places: dict[int, str] = {}
    for name in (names[0] for names in candidates if tensors[names[0]].numel()):
        other = places.setdefault(tensors[name].data_ptr(), name)
        if other != name and wanted & {name, other}:
            raise Error(
                f"'{other}' and '{name}' are two parameters in the same memory\n"
                "note: tie them by assigning the Parameter itself, as in head.weight = table.weight"
            )
    return wanted
