"""What the compiler decided, as data and as a page."""

from __future__ import annotations

import html
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from demi import _native
from demi._flags import PathLike, absolute


class Report(Mapping[str, Any]):
    """The keys are those of `--report FILE.json`. A notebook shows the page."""

    __module__ = "demi"

    def __init__(self, data: str, page: str) -> None:
        self._json, self._html = data, page
        self._fields: dict[str, Any] = json.loads(data)

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def to_json(self) -> str:
        return self._json

    def to_html(self) -> str:
        """One page that needs no other file."""
        return self._html

    def save(self, path: PathLike) -> None:
        """Writes the page if the name ends in .html, and otherwise JSON."""
        path = absolute("path", path)
        is_page = path.suffix.lower() in (".html", ".htm")
        _native.write_file(path, self._html if is_page else self._json)

    def __repr__(self) -> str:
        return (
            f"<demi.Report of {self['model']}: {len(self['nodes'])} nodes in {self['precision']}, "
            f"{self['half_flop_share']:.1%} of the FLOPs in products are half>"
        )

    def _repr_html_(self) -> str:
        # In a frame with an origin of its own, its styles and scripts cannot reach the notebook's.
        return (
            '<iframe title="demi report" sandbox="allow-scripts" '
            'style="width: 100%; height: 640px; border: 0" '
            f'srcdoc="{html.escape(self._html)}"></iframe>'
        )


def read_report(folder: Path) -> Report:
    return Report(*((folder / f"report.{kind}").read_text("utf-8") for kind in ("json", "html")))
