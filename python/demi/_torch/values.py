"""A graph of ONNX nodes, written as formulas."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

#: The domain of the nodes that ONNX lacks.
DOMAIN = "demi"
#: ONNX's numbers for the types that demi computes in, and for those that it can round to.
ONNX_TYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.int16: 5,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.bfloat16: 16,
}
_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
_serials = itertools.count()


def widen(dtype: torch.dtype) -> torch.dtype:
    """The type that demi computes in."""
    if dtype.is_floating_point:
        return torch.float32
    return dtype if dtype == torch.bool else torch.int64


@dataclass(eq=False)
class Node:
    type: str
    #: None for one that is left out.
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    outputs: int = 1
    domain: str = ""
    #: The path of the submodule that made it.
    scope: str | None = None
    serial: int = field(default_factory=lambda: next(_serials))


@dataclass(eq=False)
class Value:
    """One of: a node's result, an input or a weight by its name, a constant, or an error."""

    dtype: torch.dtype
    node: Node | None = None
    index: int = 0
    name: str = ""
    constant: torch.Tensor | None = None
    #: Why it cannot be computed, which matters only if an output needs it.
    error: str = ""
    #: Known for what stands for one of PyTorch's tensors, such as the arguments of a rule.
    shape: tuple[int, ...] = ()
    #: Whether it may differ from step to step.
    varies: bool = False
    #: Whether a gradient may flow from it to a weight.
    trained: bool = False
    #: The weights that it follows from, unless it varies.
    weights: frozenset[str] = frozenset()

    @property
    def rank(self) -> int:
        return len(self.shape)

    def shaped(self, shape: Sequence[int]) -> Value:
        return replace(self, shape=tuple(shape))

    def __add__(self, other: Operand) -> Value:
        return self if _equals(other, 0) else op("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return op("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return op("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self if _equals(other, 1) else op("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return op("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return op("Div", other, self)

    def __neg__(self) -> Value:
        return op("Neg", self)

    def __invert__(self) -> Value:
        return op("Not", self)

    def __and__(self, other: Value) -> Value:
        return op("And", self, other)

    def __lt__(self, other: Operand) -> Value:
        return op("Less", self, other)

    def __le__(self, other: Operand) -> Value:
        return op("LessOrEqual", self, other)

    def __gt__(self, other: Operand) -> Value:
        return op("Greater", self, other)

    def __ge__(self, other: Operand) -> Value:
        return op("GreaterOrEqual", self, other)


Operand = Value | float


def _equals(x: Operand, number: float) -> bool:
    return not isinstance(x, Value) and x == number


def constant(data: Any, dtype: torch.dtype | None = None) -> Value:
    if isinstance(data, torch.Tensor):
        tensor = data.to("cpu", dtype or widen(data.dtype), copy=True)
    else:
        # By way of doubles, so that a number beyond FP32's range becomes infinite.
        wide = torch.float64 if dtype == torch.float32 else dtype or torch.int64
        tensor = torch.tensor(data, dtype=wide, device="cpu").to(dtype or wide)
    return Value(tensor.dtype, constant=tensor, shape=tuple(tensor.shape))


def fill(number: float, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Value:
    return op("Expand", constant(number, dtype), list(shape))


def op(
    type: str, /, *inputs: Operand | list[int] | None, outputs: int = 1, **attributes: Any
) -> Value:
    """A node's first result. Numbers take the type of the other inputs, and lists are integers."""
    operands = inputs[1:] if type == "Where" else inputs
    dtype = next((x.dtype for x in operands if isinstance(x, Value)), torch.float32)
    values = [
        x
        if x is None or isinstance(x, Value)
        else constant(x, None if isinstance(x, list) else dtype)
        for x in inputs
    ]
    present = [x for x in values if x is not None]
    if type in _PREDICATES:
        dtype = torch.bool
    elif type in ("ArgMax", "ArgMin"):
        dtype = torch.int64
    varies = any(x.varies for x in present) or type.startswith("Random") or type == "Dropout"
    attributes = {name: value for name, value in attributes.items() if value is not None}
    return Value(
        dtype,
        Node(type, values, attributes, outputs),
        varies=varies,
        trained=dtype.is_floating_point and any(x.trained for x in present),
        weights=frozenset() if varies else frozenset().union(*(x.weights for x in present)),
    )


def sibling(first: Value, index: int, dtype: torch.dtype) -> Value:
    """Another result of the same node."""
    trained = first.trained and dtype.is_floating_point
    return replace(first, index=index, dtype=dtype, trained=trained)


def convert(x: Value, dtype: torch.dtype) -> Value:
    """A `Cast` to exactly this type."""
    return replace(sibling(op("Cast", x, to=ONNX_TYPES[dtype]), 0, dtype), shape=x.shape)


def cast(x: Operand, dtype: torch.dtype) -> Value:
    dtype = widen(dtype)
    if not isinstance(x, Value):
        return constant(x, dtype)
    return x if x.dtype == dtype else convert(x, dtype)


def barrier(x: Value) -> Value:
    node = Node("Detach", [x], {}, domain=DOMAIN)
    return replace(x, node=node, index=0, name="", constant=None, error="", trained=False)


def detach(x: Value) -> Value:
    return barrier(x) if x.trained else x


def where(condition: Value, on_true: Operand, on_false: Operand) -> Value:
    return op("Where", condition, on_true, on_false)


def equal(lhs: Operand, rhs: Operand) -> Value:
    return op("Equal", lhs, rhs)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    return op("Reshape", x, list(shape)).shaped(shape)


def permute(x: Value, axes: Sequence[int]) -> Value:
    return x if list(axes) == sorted(axes) else op("Transpose", x, perm=list(axes))


def swap(x: Value, first: int, second: int) -> Value:
    axes = list(range(x.rank))
    axes[first], axes[second] = axes[second], axes[first]
    return permute(x, axes).shaped([x.shape[axis] for axis in axes])


def narrow(x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
    return op("Slice", x, [start], [stop], [axis], [step])


def positions(size: int, axis: int = -1, rank: int = 1) -> Value:
    """0, 1, 2... along an axis, with size 1 on the others."""
    shape = [1] * rank
    shape[axis] = size
    return reshape(op("Range", constant(0), size, 1), shape)


def reduce(type: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
    return op(type, x, list(axes), keepdims=int(keep)) if axes else x


def uniform(shape: Sequence[int]) -> Value:
    return op("RandomUniformLike", fill(0, shape))
