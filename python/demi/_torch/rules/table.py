"""The tables of rules. Their keys are ATen's overloads, such as "add.Tensor".

A rule takes all of its op's arguments by position, in the order of the schema.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from demi._torch.values import Value, widen

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass
class Context:
    #: The op's first result, and its arguments, as PyTorch has them.
    out: torch.Tensor
    arguments: list[Any]
    #: False in a graph for evaluation, where demi turns `Dropout` and `BatchNormalization` off.
    trains: bool
    read: Callable[[torch.Tensor], Value]
    #: The new values of the arguments that the op writes, by position.
    updates: dict[int, Value] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.out.shape)

    @property
    def dtype(self) -> torch.dtype:
        return widen(self.out.dtype)


@dataclass(frozen=True)
class Rule:
    #: From a `Context` and the arguments, with values for tensors, to the results' values.
    convert: Callable[..., Any]
    #: Takes the arguments as PyTorch has them.
    applies: Callable[..., bool]
    #: The positions of arguments that the op writes, though its schema does not say so.
    writes: tuple[int, ...]


RULES: dict[str, Rule] = {}
#: Functions of tensors that give the same results as the op, or None for one that they lack.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
#: The same for ops whose results are views.
SPLITS: dict[str, Callable[..., Any]] = {}


def rule(
    names: str, when: Callable[..., bool] = lambda *_: True, writes: tuple[int, ...] = ()
) -> Callable[[_Function], _Function]:
    def add(convert: _Function) -> _Function:
        RULES.update(dict.fromkeys(names.split(), Rule(convert, when, writes)))
        return convert

    return add


def decomposition(names: str, gives_views: bool = False) -> Callable[[_Function], _Function]:
    def add(parts: _Function) -> _Function:
        (SPLITS if gives_views else DECOMPOSITIONS).update(dict.fromkeys(names.split(), parts))
        return parts

    return add
