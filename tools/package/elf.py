"""Reads programs and shared libraries, with the tools of the C library and of binutils."""

import os
import re
import subprocess
from pathlib import Path


class Failure(Exception):
    """Its text is for the user."""


def run(*command: str | Path) -> str:
    # The loader must find what was linked.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}
    try:
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise Failure(
            f"{command[0]} is not on the PATH\nnote: use the environment of environment.yml"
        ) from error
    if result.returncode != 0:
        raise Failure(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def is_binary(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def find_binaries(root: Path) -> list[Path]:
    return sorted(filter(is_binary, root.rglob("*")))


def needed(binary: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*\[(.+)\]", run("readelf", "--dynamic", binary))


def locate_libraries(binary: Path) -> dict[str, Path]:
    """All that the loader would load with it, by the names that they are asked for."""
    listing = run("ldd", binary)
    if missing := re.findall(r"(\S+) => not found", listing):
        raise Failure(f"{binary} needs {', '.join(missing)}, which the loader cannot find")
    found = re.findall(r"^\s*(\S+) => (.+) \(0x", listing, re.MULTILINE)
    return {name: Path(path).resolve() for name, path in found}


def defined_symbols(binary: Path) -> set[str]:
    rows = map(str.split, run("nm", "--dynamic", "--defined-only", binary).splitlines())
    # The absolute symbols are the names of versions.
    return {name.partition("@")[0] for _, kind, name in rows if kind != "A"}


def undefined_symbols(binary: Path) -> dict[str, str]:
    """Each has its version, or an empty text."""
    names = run("nm", "--dynamic", "--undefined-only", "--just-symbols", binary).split()
    return {name: version for name, _, version in (text.partition("@") for text in names)}


def needed_glibc(binary: Path) -> int:
    """The minor version of the oldest C library that loads it."""
    versions = re.findall(r"Name: GLIBC_2\.(\d+)", run("readelf", "--version-info", binary))
    return max(map(int, versions), default=0)
