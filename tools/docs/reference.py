"""Writes the generated parts of the docs, or checks that they are current."""

import argparse
import itertools
import json
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
OPS_PAGE = ROOT / "docs/ops.md"
OPS_MARKER = "<!-- tools/docs/reference.py writes the rest of this page from the rules. -->\n"
OLDEST_OPSET = 7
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


def render_reference() -> str:
    sources = [*sorted(ROOT.glob("passes/*/Passes.td")), ROOT / "passes/Passes.td"]
    passes = [record for source in sources for record in read_records(source, "PassBase")]
    page = HEAD + table("Passes", "Pass", [(p["argument"], p["summary"]) for p in passes])
    for dialect in ("onnx", "demi"):
        ops = read_records(ROOT / "dialects" / dialect / "Ops.td", "Op")
        rows = [(f"{dialect}.{op['opName']}", op["summary"]) for op in ops]
        page += table(f"The {dialect} dialect", "Op", rows)
    return page


def read_rules() -> list[Record]:
    program = ROOT / "build/bin/demi-opt"
    if not program.exists():
        sys.exit("error: demi-opt is not built\nnote: run tools/dev build")
    listed = subprocess.run([program, "--list-onnx-ops"], check=True, capture_output=True)
    rules: list[Record] = json.loads(listed.stdout)
    return rules


def list_versions(schemas: list[int]) -> str:
    """Leaves out those that a later one had replaced by the oldest opset."""
    current = [version for version, later in itertools.pairwise(schemas) if later > OLDEST_OPSET]
    return ", ".join(map(str, current + schemas[-1:]))


def tabulate_rules(rules: Iterable[Record]) -> str:
    """Ops that are alike in versions and limit share a row."""
    rows: dict[tuple[str, str], list[str]] = {}
    for rule in sorted(rules, key=lambda rule: (rule["domain"], rule["type"])):
        name = ".".join(filter(None, [rule["domain"], rule["type"]]))
        rows.setdefault((list_versions(rule["schemas"]), rule["limit"]), []).append(f"`{name}`")
    lines = [f"| {' '.join(names)} | {' | '.join(cells)} |" for cells, names in rows.items()]
    return "\n".join(["| Ops | Schema versions | Limit |", "|---|---|---|", *lines, ""])


def render_ops() -> str:
    page = OPS_PAGE.read_text().partition(OPS_MARKER)[0] + OPS_MARKER
    for family, rules in itertools.groupby(read_rules(), key=lambda rule: rule["family"]):
        page += f"\n### {family}\n\n{tabulate_rules(rules)}"
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a page is out of date")
    only_checks = parser.parse_args().check
    for page, text in [(ROOT / "docs/reference.md", render_reference()), (OPS_PAGE, render_ops())]:
        if not only_checks:
            page.write_text(text)
        elif page.read_text() != text:
            name = page.relative_to(ROOT)
            sys.exit(f"error: {name} is out of date\nnote: run tools/docs/reference.py")


if __name__ == "__main__":
    main()
