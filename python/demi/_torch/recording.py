"""One traced call of a module, and what it did to the module."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from demi._errors import Error
from demi._torch import stage
from demi._torch.objective import Results
from demi._torch.tracer import Tracer
from demi._torch.values import Value, cast, widen
from demi._torch.weights import Weight, Weights, list_tensors

_KEEP_IN_BUFFER = "note: keep state in a tensor from register_buffer, whose shape stays the same"
_MODULES_OWN = vars(nn.Module()).keys()


@dataclass
class Recording:
    results: Results
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    #: The next value of each weight that the call changes.
    updates: dict[str, Value]
    #: As in `Tracer`.
    assumptions: set[str]
    warnings: set[str]


def _refer_to(weight: Weight, trains: bool) -> Value:
    stored = weight.stored
    varies = stored.kind in ("TRAINED", "STATISTIC")
    value = Value(
        stored.dtype,
        name=stored.name,
        varies=varies,
        trained=weight.is_trained and trains,
        weights=frozenset([stored.name]),
    )
    return cast(value, weight.dtype)


class Recorder:
    def __init__(self, module: nn.Module, loss: Any, weights: Weights) -> None:
        self._module, self._loss, self._weights = module, loss, weights
        self.paths: dict[nn.Module, str] = {x: path for path, x in module.named_modules()}
        if isinstance(loss, nn.Module):
            self.paths = {x: path for path, x in loss.named_modules(prefix="loss")} | self.paths
        #: As they stood at first, whatever the user does with the module between steps.
        self.settings = stage.read_settings(self.paths)

    @torch.inference_mode(False)
    def record(
        self,
        run: Callable[[dict[str, Tensor]], Results],
        inputs: Mapping[str, Any],
        trains: bool,
        is_exact: bool = False,
    ) -> Recording:
        """`is_exact` turns dropout off, and makes other random numbers those of `stage.seed`."""
        tensors = self._weights.find_tensors()
        tensors = {name: tensors[name] for name in self._weights.all}
        floats = {x: x.data.float() if x.is_floating_point() else x.data for x in tensors.values()}
        devices = [x.device for x in tensors.values()] or [torch.device("cpu")]
        settings = self.settings if trains else stage.switch_to_eval(self.settings)
        tracer = Tracer(self.paths, trains, freezes_noise=is_exact)
        with stage.lend(settings, floats), contextlib.ExitStack() as stack:
            stack.callback(tracer.memory.release)
            given = {name: stage.as_tensor(name, x, devices[0]) for name, x in inputs.items()}
            leaves = {
                name: Value(widen(x.dtype), name=name, shape=tuple(x.shape), varies=True)
                for name, x in given.items()
            }
            for name, tensor in given.items():
                tracer.memory.give(tensor, leaves[name])
            for name, tensor in tensors.items():
                tracer.memory.give(tensor, _refer_to(self._weights.all[name], trains))
            attributes = {
                module: {key: (x, stage.identify(x)) for key, x in vars(module).items()}
                for module in self.paths
            }
            randomness = stage.find_outside_randomness()
            stage.seed(set(devices))
            with stage.NoDropout() if is_exact else contextlib.nullcontext(), tracer.recording():
                results = run(given)

            outputs = {name: tracer.memory.read(x) for name, x in results.tensors.items()}
            results.tensors = {name: x.new_empty(0) for name, x in results.tensors.items()}
            updates = self._find_updates(tracer, tensors) if trains else {}
            if trains:
                self._check_attributes(tracer, attributes)
            if randomness != stage.find_outside_randomness():
                tracer.warnings.add(
                    "Python's or NumPy's random numbers were drawn while the module ran, and those "
                    "are the same in every step\nnote: torch.rand and its kin draw anew"
                )
        return Recording(results, leaves, outputs, updates, tracer.assumptions, tracer.warnings)

    @torch.inference_mode(False)
    def needs_only_layers_switched(
        self, run: Callable[[dict[str, Tensor]], Results], inputs: Mapping[str, Any]
    ) -> bool:
        """Whether eval mode is training with no dropout and with running statistics."""
        tensors, outputs = self._weights.find_tensors().values(), []
        devices = [x.device for x in tensors]
        for kind in (nn.modules.batchnorm._NormBase, nn.Module):
            values = {x: x.data.to(widen(x.dtype), copy=True) for x in tensors}
            dropout = contextlib.nullcontext() if kind is nn.Module else stage.NoDropout()
            with stage.lend(stage.switch_to_eval(self.settings, kind), values), dropout:
                given = {name: stage.as_tensor(name, x, devices[0]) for name, x in inputs.items()}
                outputs.append(next(iter(run(given).tensors.values())).detach().float())
        first, second = outputs
        return first.shape == second.shape and first.allclose(second, 1e-3, 1e-4, equal_nan=True)

    def _find_updates(self, tracer: Tracer, before: Mapping[str, Tensor]) -> dict[str, Value]:
        after, updates = list_tensors(self._module, self._loss), {}
        for name, old in before.items():
            new = after.get(name)
            if new is old and not tracer.memory.was_written(old):
                continue
            if self._weights.all[name].is_trained:
                raise Error(
                    f"forward changes the trained parameter '{name}'\n"
                    "note: compute the changed value as a new tensor, and use that"
                )
            if new is not None and new.shape == old.shape:
                updates[name] = cast(tracer.memory.read(new), torch.float32)
            elif (
                new is not None and tracer.memory.is_traced(new) and tracer.memory.read(new).varies
            ):
                raise Error(f"forward changes the shape of the buffer '{name}'\n{_KEEP_IN_BUFFER}")
        return updates

    def _check_attributes(self, tracer: Tracer, before: Mapping[nn.Module, dict[str, Any]]) -> None:
        """State outside of buffers would stay as it is now, in every step."""
        memory = tracer.memory
        strays = {id(tensor) for tensor in memory.find_strays()}
        changed = ["a tensor that is no buffer"] if strays else []
        for module, attributes in before.items():
            for key in vars(module).keys() - _MODULES_OWN:
                new, (old, identity) = vars(module)[key], attributes.get(key, (None, None))
                name = f"{self.paths[module]}.{key}".lstrip(".")
                is_traced = isinstance(new, Tensor) and new is not old and memory.is_traced(new)
                was_read = isinstance(old, Tensor) and memory.is_known(old)
                if id(old) in strays or (is_traced and was_read):
                    raise Error(f"forward keeps state in the attribute '{name}'\n{_KEEP_IN_BUFFER}")
                if (is_traced and old is None) or identity not in (None, stage.identify(new)):
                    changed.append(f"the attribute '{name}'")
        if changed:
            more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
            tracer.warnings.add(
                f"forward changes {min(changed)}{more}, and a compiled step does not\n"
                "note: if later calls read it, make it a tensor from register_buffer"
            )
