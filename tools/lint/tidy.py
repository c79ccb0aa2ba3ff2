"""Runs clang-tidy on each source of a finished build that has changed since it last passed.

The build already knows what a source depends on: its object file is newer whenever the source, a
header or a flag has changed. So a source needs checking only if its stamp is older than that.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Unit:
    source: Path
    object_file: Path

    @property
    def stamp(self) -> Path:
        return self.object_file.with_suffix(".tidy")

    def has_passed(self) -> bool:
        inputs = (self.object_file, ROOT / ".clang-tidy")
        return self.stamp.exists() and all(
            path.stat().st_mtime_ns < self.stamp.stat().st_mtime_ns for path in inputs
        )


def read_units(build: Path) -> list[Unit]:
    entries = json.loads((build / "compile_commands.json").read_text())
    units = (Unit(Path(e["file"]), Path(e["directory"], e["output"])) for e in entries)
    # nanobind's sources are compiled where they lie, in the environment.
    others = (build, ROOT / ".env")
    return [unit for unit in units if not any(map(unit.source.is_relative_to, others))]


def run_tidy(build: Path, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    plugin = [f"--load={build}/tools/lint/libown-code-only.so", "--checks=demi-own-code-only"]
    options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", *plugin]
    return subprocess.run(["clang-tidy", *options, *arguments], capture_output=True, text=True)


def finds_planted_fault(build: Path) -> bool:
    """The plugin chooses what is looked at, so a fault in it would let everything pass."""
    source = build / "tools/lint/planted.cpp"
    source.write_text("namespace demi { bool planted(int x) { return x == x; } }\n")
    return "misc-redundant-expression" in run_tidy(build, source, "--").stdout


def check(unit: Unit, build: Path) -> bool:
    result = run_tidy(build, "-p", build, unit.source)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    unit.stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    build = parser.parse_args().build.resolve()

    if not finds_planted_fault(build):
        print("clang-tidy: a planted fault was not found")
        return 1
    units = read_units(build)
    changed = [unit for unit in units if not unit.has_passed()]
    print(f"clang-tidy: checking {len(changed)} of {len(units)} files", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(lambda unit: check(unit, build), changed)).count(False)
    print(f"clang-tidy: {failures} files failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
