"""The Python examples of the README and the reference run as they are written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.filterwarnings("error::demi.DemiWarning")
@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/pytorch.md"])
def test_a_pages_examples_run_in_turn(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = (ROOT / page).read_text(), {}
    for block in re.finditer(r"^```python\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE):
        # A traceback then gives the page's own lines.
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], ROOT / page, "exec"), names)

    run = names["trainer"].report["run"]
    assert run["steps"][-1]["loss"] < run["steps"][0]["loss"]
