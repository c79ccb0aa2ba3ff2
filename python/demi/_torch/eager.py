"""Makes PyTorch's compilers step aside, since a trace must see each op."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn


@contextlib.contextmanager
def _claim_to_compile() -> Iterator[None]:
    """Under `is_compiling()`, libraries leave out their shortcuts that depend on the data."""
    settings = vars(torch.compiler)
    if "_compile_session_context" in settings:
        with settings["_compile_session_context"]():
            yield
        return
    former, settings["_is_compiling_flag"] = settings.get("_is_compiling_flag"), True
    try:
        yield
    finally:
        settings["_is_compiling_flag"] = former


@contextlib.contextmanager
def _interpret_scripts(modules: Iterable[nn.Module]) -> Iterator[None]:
    """The plans of TorchScript fuse ops, and detach tensors to differentiate them itself."""
    functions: list[Any] = list(torch.jit._state._python_cu.get_functions())
    for module in modules:
        if isinstance(module, torch.jit.ScriptModule):
            functions += map(module._c._get_method, module._c._method_names())

    def forget_plans() -> None:
        for function in functions:
            function._debug_flush_compilation_cache()

    forget_plans()
    try:
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            yield
    finally:
        forget_plans()


@contextlib.contextmanager
def run_op_by_op(modules: Iterable[nn.Module]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(_interpret_scripts(modules))
        stack.enter_context(_claim_to_compile())
        yield
