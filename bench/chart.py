"""The chart in docs/performance.md: each workload's ratio to LangGraph, beside its target."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.report import hardware, number
from bench.running import Row

_MET, _MISSED = "#2b6cb0", "#dd6b20"


def draw(rows: Sequence[Row], path: Path) -> None:
    judged = [(row.ratio, row) for row in rows if row.ratio and row.side.package == "langgraph"]
    judged = sorted((pair for pair in judged if pair[1].figure in pair[1].side.at_least), key=lambda p: p[0])
    figure = Figure(figsize=(8, 1.6 + 0.3 * len(judged)), layout="constrained")
    axes = figure.subplots()
    for place, (ratio, row) in enumerate(judged):
        target = row.side.at_least[row.figure]
        axes.barh(place, ratio - 1, left=1, height=0.6, color=_MISSED if row.missed else _MET)
        axes.plot(
            [target] * 2, [place - 0.42, place + 0.42], color="black", label=None if place else "target"
        )
        label = f"{number(ratio)}×" + " (missed)" * row.missed
        axes.text(max(ratio, target) * 1.08, place, label, va="center")
    axes.set_xscale("log")
    axes.set_xlim(0.8 * min(1, judged[0][0]), 2.5 * max(100, judged[-1][0]))
    axes.set_xticks([1, 3, 10, 30, 100], ["1×", "3×", "10×", "30×", "100×"])
    axes.minorticks_off()
    names = [row.workload.name + ("" if row.figure == "time" else f" ({row.figure})") for _, row in judged]
    axes.set_yticks(range(len(judged)), names)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    axes.set_title("LangGraph's time divided by retoma's (log scale; above 1×, retoma wins)", loc="left")
    axes.set_xlabel(hardware(), color="dimgrey", fontsize=8)
    axes.legend(loc="lower right", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "retoma"}):  # equal figures, equal file
        figure.savefig(path, metadata={"Date": None, "Creator": None})
