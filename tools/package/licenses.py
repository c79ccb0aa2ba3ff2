"""Collects the licences of the works that a package holds, from where the build found them."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Conda packages whose headers or archives are compiled in, so that no file of theirs shows.
COMPILED_IN = {
    "cli11",
    "flatbuffers",
    "indicators",
    "libgcc",
    "lld",
    "llvmdev",
    "mlir",
    "nanobind",
    "nlohmann_json",
    "onnxruntime-cpp",
    "tomlplusplus",
    "xxhash",
}


@dataclass
class Work:
    name: str
    version: str
    license: str
    texts: list[str]


def read_texts(paths: Iterable[Path]) -> list[str]:
    """Each text once."""
    files = filter(Path.is_file, sorted(paths))
    return list(dict.fromkeys(path.read_text("utf-8", errors="replace") for path in files))


def find_cached_texts(record: dict[str, Any]) -> list[Path]:
    """Conda leaves a package's licences in its cache, and installs few of them."""
    folder = Path(record.get("extracted_package_dir", ""), "info/licenses")
    # Those of ONNX Runtime's own dependencies do not bear on its headers.
    return [path for path in folder.rglob("*") if "_deps" not in path.parts]


def find_packages(environment: Path, libraries: Iterable[Path]) -> Iterator[Work]:
    records = [json.loads(path.read_bytes()) for path in environment.glob("conda-meta/*.json")]
    environment = environment.resolve()
    bundled = {
        str(path.relative_to(environment)) for path in libraries if environment in path.parents
    }
    # GCC's packages have only their exception to this text.
    gpl = [
        path for record in records for path in find_cached_texts(record) if path.name == "COPYING3"
    ]
    for record in records:
        if record["name"] in COMPILED_IN or bundled.intersection(record["files"]):
            installed = (name for name in record["files"] if name.startswith("share/licenses/"))
            paths = [*find_cached_texts(record), *(environment / name for name in installed)]
            texts = read_texts(paths)
            if record["license"].startswith("GPL-3"):
                texts += read_texts(gpl[:1])
            yield Work(record["name"], record["version"], record["license"], texts)


def find_nvidia_headers(nvtx: Path, frontend: Path) -> Iterator[Work]:
    """A build with no CUDA has neither."""
    for header in read_texts([nvtx / "nvtx3/nvToolsExt.h"]):
        notice = header.partition("*/")[0]
        yield Work("nvtx", "3", "Apache-2.0 WITH LLVM-exception", [f"{notice}*/\n"])
    for header in read_texts([frontend / "cudnn_frontend_version.h"]):
        version = ".".join(re.findall(r"_(?:MAJOR|MINOR|PATCH)_VERSION (\d+)", header))
        notice = header.partition("*/")[0]
        yield Work("cudnn-frontend", version, "MIT", [f"{notice}*/\n"])


def write(works: Iterable[Work], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for work in works:
        if not work.texts:
            print(
                f"warning: the text of {work.name}'s licence is no longer in conda's cache\n"
                "note: create the environment again before you pass this package on",
                file=sys.stderr,
            )
        heading = f"{work.name} {work.version}\nSPDX-License-Identifier: {work.license}\n"
        text = f"\n{'-' * 80}\n\n".join([heading, *work.texts])
        (folder / f"{work.name}.txt").write_text(text, "utf-8")
