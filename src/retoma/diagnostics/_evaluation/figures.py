"""From a row for each case and side to the report: means, paired differences and warnings."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, TypedDict

ENOUGH_CASES = 50
RESAMPLES = 2000
QUALITY = ("exact_match", "f1", "contains", "recall_at_1", "recall_at_5")
MEASURES = (*QUALITY, "cycled", "model_calls", "tokens", "usd", "seconds")

_Column = dict[int, float]
"""One measure of one side, by case."""


class Row(TypedDict):
    case: int
    name: str
    side: str
    thread: str
    status: str
    error: str | None
    answer: str | None
    sources: list[str] | None
    measures: dict[str, float]


def figures(rows: Sequence[Row], targets: Mapping[str, str], seed: int, *, has_model: bool) -> dict[str, Any]:
    """A measure that does not apply is None. A difference is the target's figure less the other's."""
    sides = {side: [row for row in rows if row["side"] == side] for side in targets}
    columns = {side: _columns(own) for side, own in sides.items()}
    report: dict[str, Any] = {"cases": len(sides["target"]), "against": None, "difference": None}
    for side, target in targets.items():
        report[side] = {"graph": target, **_side(sides[side], columns[side])}
    if "against" in targets:
        report["difference"] = {
            name: _difference(columns["target"][name], columns["against"][name], seed) for name in MEASURES
        }
    return {**report, "warnings": list(_warnings(sides, targets, has_model))}


def _columns(rows: Sequence[Row]) -> dict[str, _Column]:
    columns = {
        name: {row["case"]: row["measures"][name] for row in rows if name in row["measures"]}
        for name in MEASURES
    }
    if all(row["sources"] is None for row in rows):  # the graph does not retrieve
        columns |= {"recall_at_1": {}, "recall_at_5": {}}
    if not any(columns["usd"].values()) and any(columns["model_calls"].values()):  # unpriced, not free
        columns["usd"] = {}
    return columns


def _side(rows: Sequence[Row], columns: Mapping[str, _Column]) -> dict[str, Any]:
    seconds = sorted(columns["seconds"].values())
    return {
        **{name: fmean(column.values()) if column else None for name, column in columns.items()},
        "median_seconds": _percentile(seconds, 0.5),
        "p95_seconds": _percentile(seconds, 0.95),
        "failed": [row["name"] for row in rows if row["status"] == "failed"],
        "paused": [row["name"] for row in rows if row["status"] == "paused"],
    }


def _difference(target: _Column, against: _Column, seed: int) -> dict[str, float] | None:
    differences = [target[case] - against[case] for case in sorted(target.keys() & against.keys())]
    if not differences:
        return None
    low, high = interval(differences, seed)
    higher, lower = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
    return {"mean": fmean(differences), "low": low, "high": high, "higher": higher, "lower": lower}


def interval(differences: Sequence[float], seed: int) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of their mean."""
    if len(set(differences)) == 1:
        return differences[0], differences[0]
    choose, count = random.Random(seed).choices, len(differences)
    means = sorted(math.fsum(choose(differences, k=count)) / count for _ in range(RESAMPLES))
    return _percentile(means, 0.025), _percentile(means, 0.975)


def _percentile(ordered: Sequence[float], share: float) -> float:
    return ordered[math.ceil(share * len(ordered)) - 1]


def _warnings(
    sides: Mapping[str, Sequence[Row]], targets: Mapping[str, str], has_model: bool
) -> Iterator[str]:
    if (count := len(sides["target"])) < ENOUGH_CASES:
        yield (
            f"Only {count} case{'s' * (count != 1)}. Under {ENOUGH_CASES}, "
            "the figures and their intervals are too rough to decide on."
        )
    for side, rows in sides.items():
        done = [row for row in rows if row["status"] == "done"]
        if done and all(row["answer"] is None for row in done):
            yield f"{targets[side]} never gave an answer. It is read from the output's key 'answer'."
        if has_model and done and not any(row["measures"]["model_calls"] for row in rows):
            yield (
                f"{targets[side]} reported no model call, though --model was given. That reaches a graph as "
                "its context; for one that takes the model as input, use --input."
            )
