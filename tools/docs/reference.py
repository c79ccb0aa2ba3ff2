"""Writes docs/reference.md from the TableGen files, or checks that it is current."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/reference.md"
HEAD = """\
# Passes and ops

`tools/dev run python tools/docs/reference.py` writes this page from the `.td` files, which also
describe each entry in full. `demi-opt --NAME` runs one pass on MLIR text.
"""

type Record = dict[str, Any]


def read_records(source: Path, base: str) -> list[Record]:
    """The definitions in `source` that derive from `base`, in the file's order."""
    tblgen = shutil.which("llvm-tblgen")
    if tblgen is None:
        sys.exit("error: llvm-tblgen is not on the PATH")
    includes = Path(tblgen).parents[1] / "include"
    command = [tblgen, "--dump-json", f"-I{includes}", f"-I{ROOT}", str(source)]
    records = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    found = [records[name] for name in records["!instanceof"][base]]
    return sorted(found, key=lambda record: int(record["!locs"][0].rpartition(":")[2]))


def table(title: str, column: str, rows: list[tuple[str, str]]) -> str:
    lines = [f"| `{name}` | {summary} |" for name, summary in rows]
    return "\n".join([f"\n## {title}\n", f"| {column} | Summary |", "|---|---|", *lines, ""])


def render() -> str:
    sources = [*sorted(ROOT.glob("passes/*/Passes.td")), ROOT / "passes/Passes.td"]
    passes = [record for source in sources for record in read_records(source, "PassBase")]
    page = HEAD + table("Passes", "Pass", [(p["argument"], p["summary"]) for p in passes])
    for dialect in ("onnx", "demi"):
        ops = read_records(ROOT / "dialects" / dialect / "Ops.td", "Op")
        rows = [(f"{dialect}.{op['opName']}", op["summary"]) for op in ops]
        page += table(f"The {dialect} dialect", "Op", rows)
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date")
    if not parser.parse_args().check:
        PAGE.write_text(render())
    elif PAGE.read_text() != render():
        sys.exit("error: docs/reference.md is out of date\nnote: run tools/docs/reference.py")


if __name__ == "__main__":
    main()
