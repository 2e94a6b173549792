"""One picture of every figure that has a goal."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from scenarios.figures import Row, number

MET, MISSED = "#2a7ab0", "#d1600f"


def draw(parts: Mapping[str, Sequence[Row]], path: Path) -> None:
    lines: list[str | Row] = []
    for title, rows in parts.items():
        if with_goal := [row for row in rows if row.headroom]:
            lines += [title, *with_goal]
    with rc_context({"font.size": 9}):
        figure = Figure(figsize=(10, 1.2 + 0.2 * len(lines)), layout="constrained")
        axes = figure.subplots()
        for y, line in enumerate(lines):
            if isinstance(line, Row) and line.headroom and line.figure:
                colour = MET if line.headroom >= 1 else MISSED
                axes.plot([1, line.headroom], [y, y], "-o", color=colour, markevery=[1], ms=4)
                words = f"{number(line.figure)}, goal {line.cells()[-2]}"
                place = (max(line.headroom, 1), y)
                axes.annotate(words, place, (7, 0), textcoords="offset points", va="center")
        names = [line.measure if isinstance(line, Row) else line for line in lines]
        for tick, line in zip(axes.set_yticks(range(len(lines)), names), lines, strict=True):
            tick.label1.set_fontweight("normal" if isinstance(line, Row) else "bold")
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
        axes.set_xlim(right=axes.get_xlim()[1] * 3)
        axes.set_ylim(len(lines), -1)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.grid(axis="x", color="0.9")
        axes.tick_params(left=False, top=True, labeltop=True)
        axes.spines[["left", "right"]].set_visible(False)
        axes.set_title("Times better than the goal: left of 1 is missed")
        figure.savefig(path, dpi=100)
