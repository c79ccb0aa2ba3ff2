"""Where the programs are, and what they need to find."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def program(name: str) -> Path:
    return Path(__file__).absolute().parent / "bin" / name


def find_onnxruntime() -> Path | None:
    """Its library, from pip's package or conda's, neither of which is imported."""
    spec = PathFinder.find_spec("onnxruntime")
    folders = (spec and spec.submodule_search_locations) or []
    found = [path for each in folders for path in Path(each).glob("capi/libonnxruntime.so*")]
    found.append(Path(sys.base_prefix, "lib", "libonnxruntime.so.1"))
    return next((path.absolute() for path in found if path.exists()), None)


def environment() -> dict[str, str]:
    variables = dict(os.environ)
    if not variables.get("DEMI_ONNXRUNTIME") and (library := find_onnxruntime()):
        variables["DEMI_ONNXRUNTIME"] = str(library)
    return variables
