"""A module, as the source of a trainer's graphs."""

from __future__ import annotations

import contextlib
import hashlib
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from demi._errors import Error, UsageError, warn
from demi._source import Arrays, Call, Gradients, Graph, Purpose
from demi._tensors import all_dense, is_nest
from demi._torch import verification
from demi._torch.doubts import Watch, find_doubts
from demi._torch.nests import Nest, take_apart
from demi._torch.objective import Objective, Results
from demi._torch.recording import Recorder, Recording
from demi._torch.serialization import find_nodes, serialize
from demi._torch.tracer import name_module
from demi._torch.values import Value
from demi._torch.weights import Weights, unwrap
from demi._verification import Verification

_OLDEST_TORCH = "2.6"
_MANY_KEYS = 10
_OF_MANY_KEYS = (
    "arguments that are no tensors have had many values, and each is compiled apart\n"
    "note: pass a number that changes as a tensor, and leave out texts and ids"
)
_OF_CLASS_AXIS = (
    "the labels fit classes on axis 1 as well as on the last, and demi takes the last\n"
    "note: say which with class_axis=1 or class_axis=-1"
)
#: The compiler leaves an output of this name out of the entries that take no loss.
_TRACED_LOSS = "demi::traced_loss"
_BatchNorm = nn.modules.batchnorm._BatchNorm


class _Key(NamedTuple):
    args: tuple[Nest, ...]
    kwargs: tuple[tuple[str, Nest], ...]
    #: For each tensor, whether it holds floats, booleans or integers.
    kinds: tuple[str, ...]
    #: For `verify`, as in `Recorder.record`.
    is_exact: bool = False


def _find_kind(tensor: Any) -> str:
    name = str(getattr(tensor, "dtype", ""))
    return "float" if "float" in name else "bool" if "bool" in name else "integer"


def _is_sum(loss: Value) -> bool:
    node = loss.node
    if node and node.type == "Reshape" and node.inputs[0]:
        return _is_sum(node.inputs[0])
    return node is not None and (
        node.type == "ReduceSum" or node.attributes.get("reduction") == "sum"
    )


class ModuleSource:
    def __init__(self, module: nn.Module, folder: Path, keywords: Mapping[str, Any]) -> None:
        if torch.__version__ < _OLDEST_TORCH:
            raise Error(f"demi needs PyTorch {_OLDEST_TORCH} or later, not {torch.__version__}")
        for keyword in ("train_dropout", "train_batch_norm"):
            if keywords.get(keyword):
                raise UsageError(f"{keyword} is for ONNX files\nnote: call module.train() instead")
        self._module, self._folder, self._keywords = unwrap(module), folder, keywords
        self._objective = Objective(self._module, keywords)
        self._weights = Weights(self._module, keywords, folder)
        self._recorder = Recorder(self._module, keywords.get("loss"), self._weights)
        self._graphs: dict[tuple[Hashable, ...], tuple[Graph, Results]] = {}
        self._watch = Watch(self._module, self._recorder.paths, self._recorder.settings)
        self._knows_statistics = self._has_own_loss = self._has_changed = False
        self._calls = 0
        self._said: set[str] = set()
        self._trained = {name for name, weight in self._weights.all.items() if weight.is_trained}
        outline = [(x.names, x.stored.shape, x.is_trained) for x in self._weights.all.values()]
        #: What a checkpoint must agree with.
        self.fingerprint = hashlib.sha256(repr(outline).encode()).hexdigest()[:32]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], purpose: Purpose) -> Call:
        # Looking takes time, so it is done ever more seldom.
        self._calls += 1
        if self._calls.bit_count() == 1:
            self._look_for_changes()
        args, kwargs = self._objective.arrange(args, kwargs, purpose)
        labels = kwargs.get("labels")
        if isinstance(labels, int | float | list) and not is_nest(labels):
            kwargs = kwargs | {"labels": np.asarray(labels)}
        tensors: dict[str, Any] = {}

        def take(name: str, value: Any) -> Nest:
            return take_apart(value, f"{name}_" if name in self._weights.all else name, tensors)

        by_position = tuple(take(self._objective.name_position(i), x) for i, x in enumerate(args))
        by_name = tuple((name, take(name, kwargs[name])) for name in self._objective.order(kwargs))
        return Call(tensors, _Key(by_position, by_name, tuple(map(_find_kind, tensors.values()))))

    def _run(self, key: Any, tensors: Mapping[str, Tensor], purpose: Purpose) -> Results:
        args = tuple(nest.fill(tensors) for nest in key.args)
        kwargs = {name: nest.fill(tensors) for name, nest in key.kwargs}
        with self._explaining_failure("the loss"):
            return self._objective.run(args, kwargs, purpose)

    @contextlib.contextmanager
    def _explaining_failure(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:
            for frame, _ in traceback.walk_tb(error.__traceback__):
                if frame.f_code is nn.Module._call_impl.__code__:
                    subject = name_module(frame.f_locals["self"], self._recorder.paths)
            raise Error(
                f"{subject} fails on this batch: {type(error).__name__}: {error}"
            ) from error

    def _record(self, call: Call, purpose: Purpose, trains: bool) -> Recording:
        key: Any = call.key
        return self._recorder.record(
            lambda tensors: self._run(key, tensors, purpose), call.tensors, trains, key.is_exact
        )

    def _find_statistics(self, call: Call, purpose: Purpose) -> Recording | None:
        """Every graph must agree on the weights that training updates. Returns a trace to use."""
        names: set[str] = set()
        try:
            first = self._record(call, purpose, trains=True)
            names |= first.updates.keys()
        except Error:
            # A batch to evaluate may not suit training mode.
            if purpose == "train":
                raise
        # A norm that this call does not reach may serve a later one.
        tensors = self._weights.find_tensors()
        running = {
            id(buffer)
            for module, settings in self._recorder.settings.items()
            if settings["training"] and isinstance(module, _BatchNorm)
            for buffer in module.buffers(recurse=False)
        }
        for name in self._weights.all:
            if name in names or id(tensors[name]) in running:
                self._weights.make_statistic(name)
                names.add(name)
        self._knows_statistics = True
        return first if purpose == "train" and not names else None

    def export(self, call: Call, purpose: Purpose) -> Graph:
        return self._export(call, purpose)[0]

    def _export(self, call: Call, purpose: Purpose) -> tuple[Graph, Results]:
        key = (purpose, call.key, *(tuple(x.shape) for x in all_dense(call.tensors).values()))
        if key not in self._graphs:
            self._look_for_changes()
            recording = None if self._knows_statistics else self._find_statistics(call, purpose)
            recording = recording or self._record(call, purpose, trains=purpose == "train")
            self._check(recording, purpose)
            if self._has_own_loss and purpose != "predict" and not recording.results.loss:
                raise Error(
                    "the module computed its own loss before, and returns none for this call\n"
                    "note: give the labels or targets as in the earlier calls"
                )
            self._has_own_loss |= bool(recording.results.loss)
            if len({known[1] for known in self._graphs} - {call.key}) >= _MANY_KEYS:
                self._warn(_OF_MANY_KEYS)
            self._graphs[key] = self._write(recording, purpose), recording.results
        return self._graphs[key]

    def _check(self, recording: Recording, purpose: Purpose) -> None:
        for name in recording.updates:
            if self._weights.all[name].stored.kind != "STATISTIC":
                raise Error(
                    f"forward changes '{name}' in this call, and did not in the trainer's first\n"
                    "note: begin with a call of this kind"
                )
        self._weights.assumed |= recording.assumptions
        if purpose != "train":
            return
        if not self._trained:
            raise Error(
                "the module has no parameter to train\n"
                "note: set requires_grad on some, and see that freeze= leaves them"
            )
        tensors, recorder = self._weights.find_tensors(), self._recorder
        trained = [tensors[name] for name in self._trained]
        doubts = find_doubts(self._module, recorder.paths, recorder.settings, trained)
        for message in sorted({*recording.warnings, *doubts}):
            self._warn(message)

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message)

    def _look_for_changes(self) -> None:
        if not self._has_changed and (change := next(self._watch.find_changes(), None)):
            self._has_changed = True
            warn(
                f"the module has changed since the trainer was made, in {change}, and the trainer "
                "does not follow; write_back overwrites its weights\nnote: make a new trainer, or "
                "use trainer.load_state_dict; keep a number that is to change in a tensor argument"
            )

    def _choose_outputs(self, recording: Recording, is_whole: bool) -> dict[str, Value]:
        outputs, loss = dict(recording.outputs), recording.results.loss
        if loss and is_whole:
            outputs[_TRACED_LOSS] = outputs.pop(loss)
        elif loss:
            outputs = {"loss" if loss == "(loss)" else loss: outputs[loss]}
        # An output may not share the name of an input or a weight.
        taken = recording.inputs.keys() | self._weights.all.keys()
        return {f"{name}_" if name in taken else name: x for name, x in outputs.items()}

    def _write(self, recording: Recording, purpose: Purpose, is_whole: bool = False) -> Graph:
        inputs, outputs = dict(recording.inputs), self._choose_outputs(recording, is_whole)
        name, last = list(outputs.items())[-1]
        keywords: dict[str, Any] = {"freeze": None, "trainable": None}
        if recording.results.loss:
            keywords["loss"] = f"output:{name}"
        elif purpose == "predict":
            keywords["loss"] = None
        elif labels := inputs.get("labels"):
            if not self._objective.settle_class_axis(last.shape, labels.shape):
                self._warn(_OF_CLASS_AXIS)
            keywords["class_axis"] = self._objective.class_axis
            # demi's own losses declare the labels, with the type and the range that they need.
            nodes = find_nodes([last, *recording.updates.values()])
            if not any(x and x.name == "labels" for node in nodes for x in node.inputs):
                del inputs["labels"]
        weights = [weight.stored for weight in self._weights.all.values()]
        data = serialize(inputs, weights, outputs, recording.updates)
        path = self._folder / f"{purpose}-{hashlib.sha256(data).hexdigest()[:16]}.onnx"
        path.write_bytes(data)
        names = {x.name for x in weights if x.kind != "BUFFER"}
        return Graph(path, keywords, names, is_sum=bool(recording.results.loss) and _is_sum(last))

    def export_whole(self, call: Call) -> Graph:
        """One graph, from which the compiler makes the entries that evaluate and predict too."""
        self.export(call, "train")
        if not self._recorder.needs_only_layers_switched(
            lambda tensors: self._run(call.key, tensors, "train"), call.tensors
        ):
            warn(
                "in eval mode the module changes more than dropout and batch norm, so this "
                "program's evaluate and predict may differ from it\nnote: compile with "
                'loss="none" for a program that predicts as eval() does'
            )
        return self._write(self._record(call, "train", trains=True), "train", is_whole=True)

    def shape_outputs(self, call: Call, outputs: Arrays) -> Any:
        results = self._export(call, "predict")[1]
        pairs = zip(results.tensors.items(), outputs.values(), strict=True)
        return results.nest.fill(
            {name: torch.from_numpy(x).to(like.dtype) for (name, like), x in pairs}
        )

    def state_dict(self, weights: Arrays) -> Mapping[str, Any]:
        return self._weights.state_dict(weights)

    def name_weights(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._weights.name_weights(state)

    def write_back(self, weights: Arrays, module: Any) -> None:
        if not isinstance(module, nn.Module):
            raise UsageError(f"write_back needs a torch.nn.Module, not {type(module).__name__}")
        self._look_for_changes()
        self._weights.write_back(weights, module)
        self._watch.accept_values()

    def verify(
        self,
        call: Call,
        weights: Arrays,
        differentiate: Callable[[Call], Gradients],
        **options: Any,
    ) -> Verification:
        key: Any = call.key
        found = differentiate(Call(call.tensors, key._replace(is_exact=True)))

        def compute_loss(tensors: Mapping[str, Tensor]) -> Tensor:
            results = self._run(key, tensors, "train")
            return self._objective.compute_loss(results, tensors.get("labels"), found.loss_name)

        reference = verification.Reference(self._weights, weights, self._recorder.settings)

        def consult(jitter: float) -> verification.Derivatives:
            with self._explaining_failure("PyTorch's backward"):
                return reference.differentiate(compute_loss, call.tensors, jitter)

        return verification.compare(found, consult, **options)
