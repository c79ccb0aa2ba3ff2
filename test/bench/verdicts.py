"""What a part of the benchmark has found, and whether that meets its targets."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean, median
from typing import Any, Literal

type Relation = Literal["at least", "at most", "under"]

RELATIONS: dict[Relation, Callable[[float, float], bool]] = {
    "at least": operator.ge,
    "at most": operator.le,
    "under": operator.lt,
}


@dataclass(frozen=True)
class Target:
    measure: str
    relation: Relation
    bound: float
    figure: float
    # What the figure was measured on.
    source: str
    # Why the figure says nothing about the target, if it does not.
    obstacle: str | None = None

    @property
    def is_missed(self) -> bool:
        return not self.obstacle and not RELATIONS[self.relation](self.figure, self.bound)

    @property
    def verdict(self) -> str:
        if self.obstacle:
            return f"not judged: {self.obstacle}"
        return f"missed by {abs(self.figure / self.bound - 1):.0%}" if self.is_missed else "met"


@dataclass
class Table:
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)

    def __str__(self) -> str:
        head, *body = (f"| {' | '.join(row)} |" for row in [self.columns, *self.rows])
        return "\n".join([head, "|---" * len(self.columns) + "|", *body])


@dataclass
class Findings:
    title: str
    tables: list[Table]
    targets: list[Target] = field(default_factory=list)
    # Every figure that was measured, by case and side.
    measured: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return "\n\n".join(map(str, [f"### {self.title}", *self.tables]))


def judge_each(
    measure: str,
    relation: Relation,
    bound: float,
    figures: Mapping[str, float],
    obstacle: str | None = None,
) -> list[Target]:
    """The worst figure stands for all. With no figures there is no target."""
    if not figures:
        return []
    worst = (min if relation == "at least" else max)(figures, key=figures.__getitem__)
    return [Target(measure, relation, bound, figures[worst], worst, obstacle)]


def judge_speed_ups(
    measure: str, mean: float, least: float, figures: Mapping[str, float], obstacle: str | None
) -> list[Target]:
    if not figures:
        return []
    overall, source = geometric_mean(figures.values()), f"{len(figures)} measured"
    return [
        Target(f"{measure}: geometric mean", "at least", mean, overall, source, obstacle),
        *judge_each(f"{measure}: least", "at least", least, figures, obstacle),
    ]


def tabulate(targets: Iterable[Target]) -> Table:
    rows = [
        [t.measure, f"{t.relation} {t.bound:g}", f"{t.figure:.2f} ({t.source})", t.verdict]
        for t in targets
    ]
    return Table(["Measure", "Target", "Result", "Verdict"], rows)


def format_range(figures: Sequence[float]) -> str:
    if len(figures) == 1:
        return f"{figures[0]:.2f}"
    return f"{median(figures):.2f} ({min(figures):.2f} to {max(figures):.2f})"
