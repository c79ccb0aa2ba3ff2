"""Spells keywords as flags, so that the command line's parser checks them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from demi._errors import UsageError

PathLike: TypeAlias = "str | os.PathLike[str]"
Patterns: TypeAlias = "str | Sequence[str]"
Dimensions: TypeAlias = "Mapping[str, int | Sequence[int]]"

PATHS = {
    *("calibrate", "checkpoint", "dump", "log", "ort_checkpoint", "ort_optimizer", "output"),
    *("policy", "report", "source", "weights"),
}
#: What each switch is without its flag. The flag of one that is on begins with "no".
SWITCHES = {
    **dict.fromkeys(("autotune", "cache", "decay_on_biases_and_norms", "fused_attention"), True),
    **dict.fromkeys(("deterministic", "for_inference", "resume", "shard_optimizer"), False),
    **dict.fromkeys(("shift_labels", "train_batch_norm", "train_dropout"), False),
}


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def absolute(name: str, value: Any) -> Path:
    """A path that outlasts a change of the working folder."""
    if not is_path(value):
        raise UsageError(f"{name} must be a path, not {type(value).__name__}")
    text = os.fsdecode(value)
    if not text or "\0" in text:
        raise UsageError(f"{name}: {text!r} is not a path")
    return Path(text).absolute()


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not is_path(value) else [value]


def collect(arguments: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """The keywords that were given, out of a function's arguments."""
    keywords = {}
    for name, value in arguments.items():
        if name in others or value is None or value is SWITCHES.get(name):
            continue
        if name in PATHS:
            value = absolute(name, value)
        elif name in ("freeze", "trainable"):
            value = [getattr(pattern, "pattern", pattern) for pattern in listed(value)]
        elif name == "disable":
            value = listed(value)
        elif name in SWITCHES and not isinstance(value, int | np.bool_):
            raise UsageError(f"{name} must be True or False, not {value!r}")
        elif name == "dim" and not isinstance(value, Mapping):
            raise UsageError('dim must map names to sizes, as in {"batch": [16, 11]}')
        keywords[name] = value
    return keywords


def merge(keywords: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """As `Graph.keywords` describes."""
    merged = dict(keywords)
    for name, value in more.items():
        merged[name] = [*merged.get(name, []), *value] if isinstance(value, list) else value
    return {name: value for name, value in merged.items() if value is not None}


def spell(command: str, model: Path, keywords: Mapping[str, Any]) -> list[str]:
    arguments = [command, str(model)]
    if command == "train":
        # The flag is required, and nothing reads it.
        arguments.append("--data=-")
    for name, value in keywords.items():
        flag = name.replace("_", "-")
        if name in SWITCHES:
            if bool(value) != SWITCHES[name]:
                arguments.append(f"--{flag}" if value else f"--no-{flag}")
            continue
        if name == "loss" and callable(value):
            # It is traced as a part of the module.
            continue
        if name == "dim":
            values = [f"{axis}={','.join(map(str, listed(each)))}" for axis, each in value.items()]
        else:
            values = value if isinstance(value, list) and name != "ranks" else [value]
        for each in values:
            if name == "ranks":
                each = ",".join(map(str, listed(each)))
            # Joined, a value may begin with a dash; apart, it may be empty.
            arguments += [f"--{flag}={each!s}"] if str(each) else [f"--{flag}", ""]
    return arguments
