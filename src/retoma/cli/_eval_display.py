"""How an evaluation looks: a count of its cases while it runs, and then a table."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from retoma.cli import _output as output
from retoma.cli._display import Display

_MEASURES = {  # a measure's label, and how it is written
    "exact_match": ("Exact match", ".3f"),
    "f1": ("F1", ".3f"),
    "contains": ("Contains the answer", ".3f"),
    "recall_at_1": ("Recall@1", ".3f"),
    "recall_at_5": ("Recall@5", ".3f"),
    "cycled": ("Needed the cycle", ".1%"),
    "model_calls": ("Model calls a case", ".2f"),
    "tokens": ("Tokens a case", ",.0f"),
    "usd": ("Dollars a case", ".5f"),
    "seconds": ("Seconds, mean", ".3f"),
    "median_seconds": ("Seconds, median", ".3f"),
    "p95_seconds": ("Seconds, 95th percentile", ".3f"),
}
_SECONDS_BETWEEN_LINES = 2
_ERRORS_AS_THEY_COME = 5


class EvaluationDisplay(Display):
    modes = ("values",)

    def __init__(self) -> None:
        self._seen: int | None = None
        self._errors = 0

    def chunk(self, mode: str, data: Any) -> None:
        rows, sides = data["rows"], data["settings"]["targets"]
        new, self._seen = rows[self._seen :] if self._seen is not None else [], len(rows)
        for row in new:
            if row["error"] and self._errors < _ERRORS_AS_THEY_COME:
                self._errors += 1
                output.note(("failed ", "red"), f"{row['name']}, in {sides[row['side']]}: {row['error']}")
        if new and time.monotonic() > self._printed_at + _SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            output.note((f"[{len(rows) // len(sides)}/{len(data['cases'])}] ", "dim"), "cases finished")

    def render(self, values: Any) -> None:
        report, targets = values["report"], values["settings"]["targets"]
        output.out((output.count(report["cases"], "case"), "bold"))
        output.table((), [(f"{side}:", target) for side, target in targets.items()])
        output.out()
        paired = ("difference", "95% interval") if report["difference"] else ()
        output.table(("", *targets, *paired), _lines(report, list(targets)))
        if paired:
            output.out()
            output.out(_verdict(report))
        for row in values["rows"]:
            if row["status"] != "done":
                what = f" {row['name']}, in {row['side']} (thread {row['thread']})"
                output.out((row["status"], "red"), what, f": {row['error']}" if row["error"] else "")
        _warn(report)

    def came_to_nothing(self, values: Any) -> bool:
        finished = {row["side"] for row in values["rows"] if row["status"] == "done"}
        return finished != set(values["settings"]["targets"])

    def fields(self, values: Any) -> dict[str, Any]:
        report = (values or {}).get("report") or {}
        _warn(report)
        return {**report, "rows": (values or {}).get("rows", [])}


def _warn(report: dict[str, Any]) -> None:
    for warning in report.get("warnings", ()):
        output.warn(warning)


def _lines(report: dict[str, Any], sides: list[str]) -> Iterator[list[str]]:
    for name, (label, form) in _MEASURES.items():
        line = [label, *("n/a" if report[s][name] is None else format(report[s][name], form) for s in sides)]
        yield line + (_paired(report["difference"].get(name), f"+{form}") if report["difference"] else [])
    for status in ("failed", "paused"):
        counts = [f"{len(report[side][status]):,}" for side in sides]
        yield [status.capitalize(), *counts, *(["", ""] if report["difference"] else [])]


def _paired(found: dict[str, float] | None, form: str) -> list[str]:
    if found is None:
        return ["", ""]
    return [format(found["mean"], form), f"{found['low']:{form}} to {found['high']:{form}}"]


def _verdict(report: dict[str, Any]) -> str:
    from retoma.diagnostics._evaluation.figures import ENOUGH_CASES

    f1 = report["difference"]["f1"]
    if report["cases"] < ENOUGH_CASES:
        verdict = "too few cases to tell"
    elif f1["low"] <= 0 <= f1["high"]:
        verdict = "no clear difference"
    else:
        verdict = "clearly better" if f1["low"] > 0 else "clearly worse"
    return f"By F1, {verdict}: the target won {output.count(f1['higher'], 'case')} and lost {f1['lower']:,}."
