"""Pages of a thread's timeline, its cut and its checkpoints, newest first.

A page is `[start, end)` of a list that counts from the oldest, so it stays put as a run goes on.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from retoma._threads.lazy_rows import LazyRows
from retoma._threads.report import Report
from retoma._threads.status import Status
from retoma._threads.trace import Trace
from retoma._threads.views import Data
from retoma.server._inspector.glimpses import glimpse, telling

ROWS_PER_PAGE = 100
CHECKPOINTS_PER_PAGE = 100
_Item = TypeVar("_Item")


def _page(items: Sequence[_Item], end: int | None, size: int) -> tuple[Sequence[_Item], Data]:
    end = len(items) if end is None else max(0, min(end, len(items)))
    start = max(0, end - size)
    return items[start:end][::-1], {"start": start, "end": end, "total": len(items), "size": size}


def all_rows(report: Report, trace: Trace) -> LazyRows:
    return trace.rows.followed_by(trace.open_rows(report.status))


def timeline(
    report: Report, trace: Trace, end: int | None, node: str | None, task: str | None, errors: bool
) -> Data:
    rows = all_rows(report, trace)
    if node is not None:
        rows = LazyRows(row for row in rows if "node" in row and f"{row['node']}/".startswith(f"{node}/"))
    if task is not None:
        rows = LazyRows(row for row in rows if row.get("task") == task)
    failures = rows.failures()
    shown, place = _page(failures if errors else rows, end, ROWS_PER_PAGE)
    return {"rows": _shown(report, trace, shown), "errors": len(failures), **place}


def cut(report: Report, trace: Trace, part: str, end: int | None) -> Data:
    """The tasks that one part of the cut counts."""
    if part == "reuse":
        rows = trace.finished_rows()
    else:
        parts = report.parts_of_the_cut()
        rows = [row for task, row in trace.pending_rows(report.status).items() if parts.get(task) == part]
    shown, place = _page(rows, end, ROWS_PER_PAGE)
    return {"rows": _shown(report, trace, shown), **place}


def _shown(report: Report, trace: Trace, rows: Sequence[Data]) -> list[Data]:
    whole = [{**trace.with_input(trace.with_result(row))} for row in rows]
    fan_outs: dict[tuple[str, int], list[Data]] = defaultdict(list)
    for row in whole:
        if "input" in row:
            fan_outs[row["node"], row["step"]].append(row)
    for siblings in fan_outs.values():
        for row, input in zip(siblings, telling([row["input"] for row in siblings]), strict=True):
            row["input"] = input
    return [_row(report, trace, row) for row in whole]


def _row(report: Report, trace: Trace, row: Data) -> Data:
    if row["type"] == "effect":  # a call with no outcome
        is_live = report.status == Status.RUNNING and row["seq"] > trace.began
        outcome = row["status"] if row["status"] == "paused" else "running" if is_live else "in_doubt"
        row |= {"effect": row["name"], "outcome": outcome}
    if row["type"] == "question" and isinstance(row["value"], dict):
        row["value"] = row["value"].get("question", row["value"])
    if row.get("result") == {}:
        del row["result"]
    if row.get("message"):
        row["message"] = glimpse(row["message"])
    return row | {name: glimpse(row[name]) for name in ("input", "result", "value") if name in row}


def checkpoints(trace: Trace, end: int | None, around: str | None, key: str | None) -> Data:
    """With a `key`, those that changed it. With no `end`, a page that has `around` inside it."""
    lines = trace.checkpoints()
    keys = sorted({key for line in lines for key in line.keys})
    if key is not None:
        lines = [line for line in lines if key in line.keys]
    if end is None and around:
        older = bisect_left(lines, around, key=lambda line: line.id)  # ids sort by age
        end = max(older + CHECKPOINTS_PER_PAGE // 2, CHECKPOINTS_PER_PAGE)
    shown, place = _page(lines, end, CHECKPOINTS_PER_PAGE)
    return {"checkpoints": [line.entry() for line in shown], "keys": keys, **place}


def at_step(trace: Trace, step: int | None, key: str | None = None) -> str | None:
    """The root graph's newest checkpoint of that step, or of any. With a `key`, the last to change it."""
    for line in trace.checkpoints()[::-1]:
        if (key in line.keys if key else not line.subgraph) and step in (None, line.made.step):
            return line.id
    return None
