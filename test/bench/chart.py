"""Draws the times of several trainers as a small SVG."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

BARS = {
    "eager": ("PyTorch, eager", "#c4cad4"),
    "compiled": ("PyTorch, compiled", "#8b94a3"),
    "demi": ("demi", "#1668c4"),
    "floor": ("Floor", "#d97400"),
}


def save(figure: Figure, path: Path) -> None:
    # Text stays text, and the same figures give the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "demi"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None, "Type": None, "Format": None})


def plot(times: Mapping[str, Mapping[str, float]], title: str, path: Path) -> None:
    """Each model gets a panel with a scale of its own."""
    figure = Figure(figsize=(8.5, 2.2), layout="constrained")
    panels = figure.subplots(ncols=len(times), sharey=True, squeeze=False)[0]
    for panel, (model, ms) in zip(panels, times.items(), strict=True):
        bars = [(*style, ms[side]) for side, style in BARS.items() if side in ms]
        labels, colours, lengths = zip(*bars, strict=True)
        panel.bar_label(panel.barh(labels, lengths, color=colours), fmt="%.0f", padding=2)
        panel.set(title=model, xticks=[], xlim=(0, 1.4 * max(lengths)))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(left=False)
    panels[0].invert_yaxis()
    figure.supxlabel(title, fontsize="medium")
    save(figure, path)
