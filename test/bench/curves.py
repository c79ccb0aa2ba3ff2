"""Plots the loss curves of several trainers as a small SVG."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from chart import save
from matplotlib.figure import Figure
from numpy.typing import NDArray
from training import Run, Side

MOST_POINTS = 30
# Curves that agree lie on one another, so the first are drawn the widest.
STYLES = {
    Side("PyTorch", "fp32"): ("#c4cad4", 6, "-"),
    Side("PyTorch", "fp16"): ("#b4232c", 1.5, ":"),
    Side("demi", "fp32"): ("#d97400", 3, "-"),
    Side("demi", "fp16"): ("#1668c4", 1.5, "-"),
    Side("demi", "bf16"): ("#171c26", 1.5, "--"),
}


def average(runs: Sequence[Run]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Steps and losses: means over the runs, and over each stretch of steps."""
    losses = np.mean([run.losses for run in runs], axis=0)
    stretches = np.array_split(np.arange(len(losses)), min(MOST_POINTS, len(losses)))
    steps = np.array([stretch.mean() + 1 for stretch in stretches])
    return steps, np.array([losses[stretch].mean() for stretch in stretches])


def plot(runs: Mapping[Side, Sequence[Run]], path: Path) -> None:
    """Runs that have a held-out accuracy get a second panel for it."""
    has_accuracy = all(run.accuracy is not None for group in runs.values() for run in group)
    figure = Figure(figsize=(8.5, 3.2), layout="constrained")
    panels = figure.subplots(ncols=1 + has_accuracy, squeeze=False)[0]
    for row, (side, group) in enumerate(runs.items()):
        colour, width, dashes = STYLES[side]
        steps, losses = average(group)
        missing = int(np.isnan(losses).sum())
        label = f"{side}: NaN in {missing} of {len(losses)}" if missing else str(side)
        marker = "x" if missing else ""
        panels[0].plot(steps, losses, c=colour, lw=width, ls=dashes, marker=marker, label=label)
        if has_accuracy:
            scores = [100 * (run.accuracy or 0) for run in group]
            panels[1].plot(scores, [row] * len(scores), "o", c=colour, alpha=0.8)
    panels[0].set(xlabel="Step", ylabel="Training loss")
    figure.legend(loc="outside upper center", ncols=len(runs), frameon=False)
    if has_accuracy:
        panels[1].set(xlabel="Held-out accuracy of each seed, %", ylim=(len(runs) - 0.5, -0.5))
        panels[1].set_yticks(range(len(runs)), map(str, runs))
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    save(figure, path)
