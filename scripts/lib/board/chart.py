"""The board as an SVG chart. Nothing else here needs matplotlib."""

import io
import re
from typing import Any

import matplotlib  # type: ignore[import-not-found, import-untyped, unused-ignore]
from matplotlib.figure import Figure  # type: ignore[import-not-found, import-untyped, unused-ignore]

from .rows import DIRECTIONS, OFFBOARD, Board, Row

AHEAD, BEHIND, MUTED = "#1f6fb4", "#d9601a", "#666666"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "board",  # or the ids of clip paths are random
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
}


def colour(ratio: float) -> str:
    return AHEAD if ratio >= 1 else BEHIND


def label(row: Row) -> str:
    shape = [flag[1:] for flag in row.flags.split() if re.fullmatch(r"-(s|d|d_v|init)=\w+", flag)]
    causal = ["causal"] if "-mask=1" in row.flags.split() else []
    return " ".join([f"{row.group}:", *shape, *causal])


def limits(rows: list[Row]) -> tuple[float, float]:
    ratios = [1.0, *(row.ratio for row in rows if row.ratio)]
    margin = 0.04 + 0.12 * (max(ratios) - min(ratios))
    return min(ratios) - margin, max(ratios) + margin


def draw_bars(axes: Any, rows: list[Row], places: dict[str, int]) -> None:
    for row in rows:
        y = places[row.flags]
        if row.ratio is None:
            reason = "no peer" if row.ours.speed else row.ours.status
            axes.text(1, y, f"\N{NO-BREAK SPACE}{reason}", va="center", color=MUTED, style="italic")
            continue
        axes.barh(y, row.ratio - 1, left=1, height=0.7, color=colour(row.ratio))
        offset, side = (3, "left") if row.ratio >= 1 else (-3, "right")
        axes.annotate(
            f"{row.ratio:.2f}",
            (row.ratio, y),
            (offset, 0),
            textcoords="offset points",
            ha=side,
            va="center",
            size=8,
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_ylim(len(places) - 0.3, -0.7)
    axes.set_yticks([])


def draw_points(axes: Any, rows: list[Row]) -> None:
    missing = sum(row.ratio is None for row in rows)
    for row in rows:
        if row.ratio:
            (length,) = re.findall(r"-s=(\d+)", row.flags)
            axes.plot(int(length), row.ratio, "o", markersize=4, color=colour(row.ratio))
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xlim(250, 24_000)
    axes.set_xticks([300, 1000, 3000, 10_000, 20_000], ["300", "1,000", "3,000", "10,000", ""])
    axes.minorticks_off()
    axes.set_xlabel("s" + (f" (no ratio for {missing} of {len(rows)})" if missing else ""))


def svg(board: Board) -> str:
    named = [row for row in board.rows if row.group != OFFBOARD]
    drawn = [row for row in board.rows if row.group == OFFBOARD]
    labels = {row.flags: label(row) for row in named}
    places = {flags: place for place, flags in enumerate(labels)}
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(10, 9.5), layout="constrained")
        figure.suptitle(board.runs[0].device)
        bars, points = figure.subplots(2, 2, gridspec_kw={"height_ratios": [7, 2]})
        for column, (direction, name) in enumerate(DIRECTIONS.items()):
            draw_bars(bars[column], board.select(direction, *board.groups), places)
            bars[column].set(title=f"{name}: speed over the best peer's", xlim=limits(named))
            draw_points(points[column], board.select(direction, OFFBOARD))
            points[column].set(title=f"{name}, random shapes: over cuDNN's", ylim=limits(drawn))
        bars[0].set_yticks(list(places.values()), list(labels.values()))
        bars[0].tick_params(axis="y", length=0)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
