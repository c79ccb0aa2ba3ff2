"""Where a trainer's model comes from."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from numpy.typing import NDArray

from demi._errors import UsageError
from demi._verification import Verification

if TYPE_CHECKING:
    from demi._torch import ModuleSource

Arrays = dict[str, NDArray[Any]]
Purpose = Literal["train", "evaluate", "predict"]


@dataclass(slots=True)
class Call:
    """The arguments of one call of the model."""

    #: By the graph's names for its inputs, and "labels". Each may be anything with `__dlpack__`.
    tensors: dict[str, Any]
    #: Whatever else shapes the graph, beside the tensors' names and shapes.
    key: Hashable = None


@dataclass(slots=True)
class Graph:
    """An ONNX file, which must last as long as the trainer does."""

    path: Path
    #: Keywords of `Trainer`. A list is added to the user's, and anything else replaces theirs.
    keywords: dict[str, Any] = field(default_factory=dict)
    #: The initializers that are the model's own, and not constants of this graph. None for all.
    weights: Collection[str] | None = None
    #: Whether its own loss is a sum, and not a mean.
    is_sum: bool = False


@dataclass(slots=True)
class Gradients:
    """What a step would find, unscaled and not clipped, by the weights' names."""

    loss: float
    arrays: Arrays
    #: "fp32", "fp16" or "bf16".
    precision: str
    #: As `--loss` spells it.
    loss_name: str


class Source(Protocol):
    #: Identifies the model in a checkpoint.
    fingerprint: str

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], purpose: Purpose) -> Call:
        """Names the tensors of a call. It runs in every step."""

    def export(self, call: Call, purpose: Purpose) -> Graph:
        """The graph for a call that nothing compiled so far suits.

        The values of weights that an earlier graph had are ignored.
        """

    def shape_outputs(self, call: Call, outputs: Arrays) -> Any:
        """What `predict` returns, from the graph's outputs in their order."""

    def state_dict(self, weights: Arrays) -> Mapping[str, Any]:
        """What `state_dict` returns, from copies of the weights under the graph's names."""

    def name_weights(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """The inverse of `state_dict`."""

    def write_back(self, weights: Arrays, module: Any) -> None:
        """`weights` are views, which last for this call."""

    def verify(
        self,
        call: Call,
        weights: Arrays,
        differentiate: Callable[[Call], Gradients],
        **options: Any,
    ) -> Verification:
        """Compares what `differentiate` finds with what the model's own framework does.

        `weights` are copies of the trainer's. `differentiate` changes nothing. It calls `export`
        for "train" if the call's key or shapes are new, so a call with a key of its own can stand
        for the graph without dropout.
        """


def open_module(module: Any, folder: Path, keywords: Mapping[str, Any]) -> ModuleSource:
    torch = sys.modules.get("torch")
    if not (torch and isinstance(module, torch.nn.Module)):
        raise UsageError(
            f"the model must be a path or a torch.nn.Module, not {type(module).__name__}"
        )
    from demi._torch import ModuleSource

    return ModuleSource(module, folder, keywords)
