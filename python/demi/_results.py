"""What a step and an evaluation return."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Overflow:
    """Why a step was not finite, in the log's words."""

    #: "loss-scale", "precision", "model" or "data".
    cause: str
    #: The node at fault, or for "data" the input, if it is known.
    node: str | None
    #: "skipped" or "widened".
    action: str


@dataclass(slots=True)
class StepResult:
    """A row of the log. A number that the log gives as null is inf or NaN here."""

    #: From 1, with the steps that were skipped.
    step: int
    #: Unscaled, and taken before the update.
    loss: float
    lr: float
    loss_scale: float
    grad_norm: float
    skipped: bool
    #: Without the time that went on compiling.
    step_ms: float
    overflow: Overflow | None


@dataclass(frozen=True)
class Evaluation:
    """Means over one batch. Weigh each by `count` to combine several."""

    loss: float
    #: The terms of the loss, such as the labels that are not ignored.
    count: int
    #: None unless the loss is cross-entropy or bce.
    accuracy: float | None

    def __float__(self) -> float:
        return self.loss


def explain(step: int, overflow: Overflow) -> str:
    place = f"node '{overflow.node}'" if overflow.node else "a value"
    if overflow.action == "widened":
        return f"step {step}: {place} overflowed in half precision, and is now kept in fp32"
    fault = {
        "data": f"array '{overflow.node}' holds inf or NaN",
        "loss-scale": "its scaled gradients overflowed",
        "precision": f"{place} overflowed in half precision",
        "model": f"{place} of the model is inf or NaN",
    }[overflow.cause]
    return f"step {step} was skipped: {fault}\nnote: each step's result has its `overflow`"
