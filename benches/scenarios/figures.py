"""Rounds, the rows that they become, and the tables of those."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
Unit = Callable[[float], str]


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    beside: str = ""
    figure: float | None = None
    # The least and the greatest figure of a single round.
    spread: Sequence[float] = ()
    at_least: float | None = None
    at_most: float | None = None

    @property
    def headroom(self) -> float | None:
        """1 at the goal, and more when it is beaten."""
        if self.figure is None:
            return None
        if self.at_least:
            return self.figure / self.at_least
        return self.at_most / self.figure if self.at_most else None

    def cells(self) -> list[str]:
        goal = f"≥ {self.at_least:.3g}" if self.at_least else ""
        goal = f"≤ {self.at_most:.3g}" if self.at_most else goal
        verdict = "unresolved" if goal else ""
        if self.headroom is not None:
            verdict = "met" if self.headroom >= 1 else "**missed**"
        figure = "" if self.figure is None else number(self.figure)
        spread = " to ".join(map(number, self.spread))
        return [self.measure, self.ours, self.beside, figure, spread, goal, verdict]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
    size, unit = next((it for it in units if abs(seconds) >= it[0]), (1e-9, "ns"))
    return f"{number(seconds / size)} {unit}"


def rate(a_second: float) -> str:
    return f"{number(a_second)}/s"


def mebibytes(size: float) -> str:
    return f"{number(size)} MiB"


def alternate(rounds: int, *sides: Callable[[], T], warm_up: int = 1) -> list[list[T]]:
    """Each side's result in each round. Sides take turns at going first."""
    results: list[list[T]] = [[] for _ in sides]
    for round_ in range(warm_up + rounds):
        for turn in range(len(sides)):
            index = (round_ + turn) % len(sides)
            results[index].append(sides[index]())
    return [of_side[warm_up:] for of_side in results]


def compare(
    measure: str,
    ours: Sequence[float],
    beside: Sequence[float],
    unit: Unit,
    *,
    inverse: bool = False,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Row:
    """A row whose figure is the median of the rounds' ratios."""
    ratios = [b / a if inverse else a / b for a, b in zip(ours, beside, strict=True)]
    medians = (unit(statistics.median(side)) for side in (ours, beside))
    spread = min(ratios), max(ratios)
    return Row(
        measure, next(medians), next(medians), statistics.median(ratios), spread, at_least, at_most
    )


def table(beside: str, rows: Iterable[Row]) -> str:
    lines = [
        ["Measure", "headgate", beside, "Figure", "Single rounds", "Goal", ""],
        ["---", "--:", "--:", "--:", "--:", "--:", "---"],
        *(row.cells() for row in rows),
    ]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
