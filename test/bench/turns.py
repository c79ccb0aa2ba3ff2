"""Lets the sides of a comparison take turns, since timings drift by more than they differ."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

LEAST_STEPS, USUAL_STEPS, MOST_WARM_UP_STEPS = 2, 12, 3


@dataclass(frozen=True)
class Turn:
    # Of every step, those that warm up included.
    step_ms: list[float]
    first_loss: float = 0
    peak_mib: float = 0


# Takes a turn of so many steps.
type Side = Callable[[int], Turn]


@dataclass(frozen=True)
class Series:
    """One side's turns, and the median timed step of each."""

    turns: list[Turn]
    round_ms: list[float]

    @property
    def ms(self) -> float:
        return median(self.round_ms)

    @property
    def peak_mib(self) -> float:
        return max(turn.peak_mib for turn in self.turns)

    def over(self, other: "Series") -> list[float]:
        """The ratio of their times within each round."""
        return [a / b for a, b in zip(self.round_ms, other.round_ms, strict=True)]


@dataclass(frozen=True)
class Schedule:
    rounds: int
    # Timed steps in a turn. With none given, a side takes as many as fit in `seconds`.
    steps: int | None
    seconds: float

    def alternate(self, sides: Mapping[str, Side]) -> dict[str, Series]:
        series = {name: Series([], []) for name in sides}
        steps = dict.fromkeys(sides, self.steps or LEAST_STEPS)
        for index in range(self.rounds):
            for name in reversed(list(sides)) if index % 2 else sides:
                turn, ms = take_turn(sides[name], steps[name])
                # A slow side's first turn counts. A fast side's only tells how many steps fit.
                fitting = min(int(1000 * self.seconds / ms), USUAL_STEPS)
                if index == 0 and not self.steps and fitting > 2 * LEAST_STEPS:
                    steps[name] = fitting
                    turn, ms = take_turn(sides[name], steps[name])
                series[name].turns.append(turn)
                series[name].round_ms.append(ms)
        return series


def take_turn(side: Side, steps: int) -> tuple[Turn, float]:
    warm_up = min(1 + steps // 4, MOST_WARM_UP_STEPS)
    turn = side(warm_up + steps)
    return turn, median(turn.step_ms[-steps:])
