"""How a module is called on a batch, and where its loss comes from."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from demi._errors import Error, UsageError
from demi._source import Purpose
from demi._torch.nests import Nest, take_apart

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@dataclass
class Results:
    #: The graph's outputs. For a loss, the first is what `predict` of a compiled program gives.
    tensors: dict[str, Tensor]
    #: Where they stand in what the module returned.
    nest: Nest
    #: The output that is the loss, unless demi is to compute one.
    loss: str | None = None


def _find_signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return inspect.Signature([Parameter("input", Parameter.VAR_POSITIONAL)])


def _accepts(signature: inspect.Signature, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


class Objective:
    def __init__(self, module: nn.Module, keywords: Mapping[str, Any]) -> None:
        self._module, self._keywords = module, keywords
        self._loss = keywords.get("loss", "auto")
        self._wants_own = self._loss == "auto" or str(self._loss).startswith("output:")
        self.class_axis: int | None = keywords.get("class_axis")
        self._signature = _find_signature(module.forward)
        parameters = self._signature.parameters
        self._ranks = {name: rank for rank, name in enumerate(parameters)}
        kinds = [parameter.kind for parameter in parameters.values()]
        self._positional = [name for name, x in parameters.items() if x.kind in _POSITIONAL]
        self._takes_more = Parameter.VAR_POSITIONAL in kinds
        self._takes_keywords = Parameter.VAR_KEYWORD in kinds
        self._names_labels = "labels" in parameters
        self._needs_labels = self._names_labels and parameters["labels"].default is Parameter.empty
        required = [x for x in self._positional if parameters[x].default is Parameter.empty]
        #: The one argument that it needs, if that may be a whole batch.
        self._sole = required[0] if len(required) == 1 else None
        is_stock = getattr(module.forward, "__module__", "").startswith("torch.")
        if self._sole and (is_stock or parameters[self._sole].annotation in (Tensor, "Tensor")):
            self._sole = None

    def name_position(self, position: int) -> str:
        return (
            self._positional[position] if position < len(self._positional) else f"input_{position}"
        )

    def order(self, names: Iterable[str]) -> list[str]:
        """As `forward` has them, since a compiled program takes its inputs by position too."""
        last = len(self._ranks)
        return sorted(names, key=lambda name: (name == "labels", self._ranks.get(name, last), name))

    def arrange(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], purpose: Purpose
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Makes the labels a keyword, and leaves them out where nothing reads them."""
        names = self._positional
        if len(args) == len(names) + 1 and not (self._takes_more or self._names_labels):
            names = [*names, "labels"]
        if "labels" in names[: len(args)] and len(args) <= len(names):
            if "labels" in kwargs:
                raise UsageError("the labels are given twice: by position, and as labels=")
            first = names.index("labels")
            args, kwargs = (
                args[:first],
                dict(zip(names[first:], args[first:], strict=False)) | kwargs,
            )
        elif not args and self._sole and self._sole not in kwargs and not self._names_labels:
            # `step(batch)` has been spread, but this forward takes the mapping whole.
            args, kwargs = (kwargs,), {key: kwargs[key] for key in kwargs.keys() & {"labels"}}
        if kwargs.get("labels") is None or (
            purpose == "predict" and not self._reads_labels(kwargs)
        ):
            kwargs = {key: value for key, value in kwargs.items() if key != "labels"}
        return args, kwargs

    def _reads_labels(self, kwargs: Mapping[str, Any]) -> bool:
        """Whether the outputs need them, as those of a decoder do that has no other input."""
        has_decoder = getattr(getattr(self._module, "config", None), "is_encoder_decoder", False)
        is_fed = kwargs.keys() & {"decoder_input_ids", "decoder_inputs_embeds"}
        return self._needs_labels or (has_decoder and not is_fed)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any], purpose: Purpose) -> Results:
        labels = kwargs.pop("labels", None)
        offers = self._wants_own and (self._names_labels or self._takes_keywords)
        if self._needs_labels or (labels is not None and (offers or self._reads_labels(kwargs))):
            kwargs["labels"] = labels
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UsageError(
                f"{type(self._module).__name__}.forward cannot be called so: {error}\n"
                f"note: it takes {', '.join(self._signature.parameters)}; targets go in labels="
            ) from None
        output = self._module(*args, **kwargs)
        tensors: dict[str, Tensor] = {}
        nest = take_apart(output, "output", tensors, is_result=True)
        if not tensors:
            raise Error(f"the module returns a {type(output).__name__}, which holds no tensor")
        if purpose == "predict":
            return Results(tensors, nest)

        # A scalar that knows nothing of the labels is something else, such as a penalty.
        is_in_batch = any(isinstance(x, Mapping) and "labels" in x for x in args)
        loss = self._choose_own(tensors, labels is None or self._names_labels or is_in_batch)
        first = min(tensors, key=lambda name: (name != "logits", tensors[name].dim() == 0))
        if loss:
            return Results({first: tensors[first], loss: tensors[loss]}, nest, loss)
        if callable(self._loss):
            # PyTorch's own losses take a tensor, and the user's take what the module returns.
            is_stock = getattr(self._loss, "__module__", "").startswith("torch.")
            arguments = [tensors[first] if is_stock else output, labels][: 1 + (labels is not None)]
            if _accepts(_find_signature(getattr(self._loss, "forward", self._loss)), *arguments):
                own = {first: tensors[first], "(loss)": self._call_loss(*arguments)}
                return Results(own, nest, "(loss)")
            raise UsageError(
                f"the loss {'needs' if labels is None else 'does not take'} labels\n"
                "note: it is called as loss(output, labels), or as loss(output) with no labels="
            )
        return Results({first: tensors[first]}, nest)

    def _choose_own(self, tensors: Mapping[str, Tensor], takes_any_scalar: bool) -> str | None:
        if not self._wants_own:
            return None
        if self._loss != "auto":
            name: str = self._loss.removeprefix("output:")
            if name in tensors:
                return name
            raise Error(f"the module has no output '{name}'\nnote: it has {', '.join(tensors)}")
        if "loss" in tensors:
            return "loss"
        scalars = (name for name, x in tensors.items() if x.dim() == 0 and x.is_floating_point())
        return next(scalars, None) if takes_any_scalar else None

    def _call_loss(self, *arguments: Any) -> Tensor:
        loss = self._loss(*arguments)
        if not (isinstance(loss, Tensor) and loss.is_floating_point()):
            kind = loss.dtype if isinstance(loss, Tensor) else type(loss).__name__
            raise Error(f"the loss must return a tensor of floats, and returns {kind}")
        return loss

    def settle_class_axis(self, logits: Sequence[int], labels: Sequence[int]) -> bool:
        """The first batch that shows the axis decides for all. False if this one leaves it open."""
        if self.class_axis is not None or len(logits) < 3 or self._loss in ("mse", "bce"):
            return True

        def fits(axis: int) -> bool:
            rest = list(logits)
            del rest[axis]
            return [size for size in rest if size != 1] == [size for size in labels if size != 1]

        axes = [axis for axis in (1, -1) if logits[axis] > 1 and fits(axis)]
        self.class_axis = axes[0] if len(axes) == 1 else None
        return len(axes) < 2

    def compute_loss(self, results: Results, labels: Any, name: str) -> Tensor:
        """The loss that demi calls `name`, in PyTorch."""
        output = results.tensors[results.loss or next(iter(results.tensors))]
        if name.startswith("output:"):
            return output.mean()
        if name != "cross-entropy":
            loss = (
                functional.mse_loss
                if name == "mse"
                else functional.binary_cross_entropy_with_logits
            )
            return loss(output, labels.to(output).reshape(output.shape))
        axis = -1 if self.class_axis is None else self.class_axis
        labels = labels.long()
        if self._keywords.get("shift_labels"):
            labels = functional.pad(labels.squeeze(-1)[..., 1:], (0, 1), value=-100)
        total = functional.cross_entropy(
            output.movedim(axis, -1).flatten(0, -2),
            labels.flatten(),
            reduction="sum",
            label_smoothing=self._keywords.get("label_smoothing", 0.0),
        )
        return total / torch.clamp((labels != -100).sum(), min=1)
