"""Pages of a thread's timeline and of its checkpoints, newest first."""

from __future__ import annotations

import json

from retoma._threads.report import Report
from retoma._threads.status import Status
from retoma._threads.trace import Trace
from retoma._threads.views import Data

ROWS_PER_PAGE = 100
_AROUND = 50
_MOST_TEXT = 400


def timeline(report: Report, trace: Trace, end: int | None, node: str | None, errors: bool) -> Data:
    """The rows before number `end`. They count from the oldest, so a page stays put as a run goes on."""
    rows = trace.rows
    if node is not None:
        rows = [row for row in rows if "node" in row and f"{row['node']}/".startswith(f"{node}/")]
    if errors:
        rows = [row for row in rows if row.get("class")]
    end = len(rows) if end is None else max(0, min(end, len(rows)))
    start = max(0, end - ROWS_PER_PAGE)
    live_since = trace.began if report.status == Status.RUNNING else report.seq
    shown = [_row(_with_input(trace, row), row["seq"] > live_since) for row in reversed(rows[start:end])]
    return {"rows": shown, "start": start, "end": end, "total": len(rows), "size": ROWS_PER_PAGE}


def _with_input(trace: Trace, row: Data) -> Data:
    """A Send may carry a whole state, so a long input is given as the start of its JSON text."""
    row = trace.with_input(row)
    text = json.dumps(row.get("input"), ensure_ascii=False)
    return row if len(text) <= _MOST_TEXT else {**row, "input": _short(text)}


def _row(row: Data, live: bool) -> Data:
    if row["type"] == "effect":  # a call with no outcome
        outcome = row["status"] if row["status"] == "paused" else "running" if live else "in_doubt"
        return {**row, "effect": row["name"], "outcome": outcome}
    if "value" in row:
        value = row["value"]
        if row["type"] == "question" and isinstance(value, dict):
            value = value.get("question", value)
        return {
            **row,
            "value": _short(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)),
        }
    return {**row, "message": _short(row["message"])} if row.get("message") else row


def _short(text: str) -> str:
    return text if len(text) <= _MOST_TEXT else f"{text[:_MOST_TEXT]}…"


def checkpoints(trace: Trace, around: str | None) -> Data:
    """Those on either side of one, or else the newest."""
    ids = list(trace.checkpoints)
    index = ids.index(around) if around in trace.checkpoints else len(ids)
    near = ids[max(0, index - _AROUND) : index + _AROUND]
    return {"checkpoints": [trace.checkpoints[id] for id in reversed(near)], "total": len(ids)}


def at_step(trace: Trace, step: int | None) -> str | None:
    """The root graph's newest checkpoint of that step, or of any."""
    for id, found in reversed(trace.checkpoints.items()):
        if not found["subgraph"] and step in (None, found["step"]):
            return id
    return None
