"""What Python's stack says about the op that is being traced."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from torch import nn

_OURS, _TORCHS = (f"{Path(file).parent}/" for file in (__file__, torch.__file__))
_PLUMBING = tuple(_TORCHS + name for name in ("_tensor.py", "_ops.py", "overrides.py", "utils/"))
_REPORTS = {"print", "warn", "warning", "warning_once", "info", "debug", "error"}


def _walk() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _find_caller(*skipped: str) -> FrameType:
    return next(f for f in _walk() if not f.f_code.co_filename.startswith((_OURS, *skipped)))


def current_module() -> nn.Module | None:
    call = nn.Module._call_impl.__code__
    return next((frame.f_locals["self"] for frame in _walk() if frame.f_code is call), None)


def list_functions(base: Any = torch.autograd.Function) -> dict[CodeType, type]:
    """Each `autograd.Function`, by the code of its forward."""
    functions = {}
    for function in base.__subclasses__():
        if code := getattr(inspect.unwrap(function.forward), "__code__", None):
            functions[code] = function
        functions |= list_functions(function)
    return functions


def current_function(functions: Mapping[CodeType, type]) -> type | None:
    return next((functions[f.f_code] for f in _walk() if f.f_code in functions), None)


def calling_function() -> str:
    return _find_caller(*_PLUMBING).f_code.co_name


def current_line() -> str:
    """The innermost line outside PyTorch, as a note."""
    frame = _find_caller(_TORCHS)
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"note: {file}:{line}: {linecache.getline(file, line).strip()}".rstrip(": ")


def _only_reports(statement: ast.AST) -> bool:
    match statement:
        case ast.Assert() | ast.Raise():
            return True
        case ast.If(body=body, orelse=[]):
            return isinstance(body[-1], ast.Raise) or all(map(_only_reports, body))
        case ast.Expr(ast.Call(ast.Name(id=name) | ast.Attribute(attr=name))):
            return name in _REPORTS or name.startswith(("_check", "_assert", "torch_compilable"))
    return False


@functools.lru_cache(maxsize=16)
def _find_reporting_lines(source: str) -> set[int]:
    try:
        statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except SyntaxError:
        return set()
    return {
        line
        for statement in filter(_only_reports, statements)
        for line in range(statement.lineno, (statement.end_lineno or 0) + 1)
    }


def is_reporting() -> bool:
    """Whether the running statement is an assertion or a message, and so changes no result."""
    return any(
        frame.f_lineno
        in _find_reporting_lines("".join(linecache.getlines(frame.f_code.co_filename)))
        for frame in (_find_caller(*_PLUMBING), _find_caller(_TORCHS))
    )
