"""One thread as it stands, in a size that does not grow with its steps or its tasks."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from retoma._threads.conversation import conversation_of
from retoma._threads.report import Report
from retoma._threads.status import Status, TaskState
from retoma._threads.trace import Trace
from retoma._threads.views import Data, ThreadView
from retoma.server._context import Context
from retoma.server._inspector import shapes
from retoma.server._inspector.glimpses import glimpse

_MOST_QUESTIONS = 10
_MOST_KEYS = 10
_MOST_EVENTS = 20
_URGENCY = ("failed", "retrying", "running", "waiting", "next", "rescued", "done", "reused")
"""A node shows the first of these that any of its tasks is in."""


def overview(context: Context, report: Report, trace: Trace, chosen: str | None) -> Data:
    """`chosen` is the graph that a person picked for a thread that names none."""
    nodes = _nodes(report, trace)
    graph = graph_of(context, report)
    fitting = [] if graph["served"] else shapes.fitting(context, nodes)
    if chosen in fitting:
        graph = {"graph": chosen, "served": True}
    served = context.graphs[graph["graph"]] if graph["served"] else None
    shape = shapes.declared(served, trace) if served else shapes.inferred(trace, nodes)
    default_budget = served and served.graph.budget and asdict(served.graph.budget)
    events = context.threads.events(report.id)
    return {
        "thread": report.id,
        "version": version(context, report),
        "status": report.status,
        "updated": report.updated,
        **graph,
        "fitting": fitting,
        **asked(report),
        "events": Counter(event["name"] for event in events),
        "oldest_events": [{**event, "payload": glimpse(event["payload"])} for event in events[:_MOST_EVENTS]],
        "warnings": report.warnings(),
        "is_chat": conversation_of(trace) is not None,
        "checkpoint": report.checkpoint and report.checkpoint.id,
        "needs_answer": report.needs_answer,
        "failure": report.error,
        "next": Counter(report.next()),
        "now": time.time(),
        "is_at_work": report.is_at_work,
        "latest_run": trace.began,
        "spent": report.spent(),
        "spent_in_all": report.spent_in_all(),
        "budget": report.budget or default_budget,
        "cut": _cut(report),
        "nodes": nodes,
        "shape": shape,
        "taken": shapes.taken(trace, shape),
    }


def version(context: Context, report: Report) -> str:
    """Differs whenever the overview does. An event arrives without a record."""
    return f"{report.version}.{context.threads.count_untaken(report)}"


def graph_of(context: Context, thread: ThreadView) -> Data:
    target = thread.target
    served = context.graph_of(thread.id, target)
    name = served.name if served else target and target.replace("\\", "/").rpartition("/")[2]
    return {"graph": name, "served": served is not None}


def asked(thread: ThreadView) -> Data:
    is_queued = thread.status == Status.QUEUED  # an answer may be on its way
    waits = [] if is_queued else thread.waits()
    questions = [] if is_queued else thread.questions_for_people()
    misfit = thread.error["message"] if thread.error and thread.ended == Status.PAUSED else None
    return {
        # As text too, since a browser would read 1.0 as 1, and an answer may repeat a part of it.
        "questions": [{**one, "source": json.dumps(one["value"])} for one in questions[:_MOST_QUESTIONS]],
        "asked": len(questions),
        "misfit": misfit,
        "failed_answers": [] if is_queued else thread.failed_answers()[:_MOST_QUESTIONS],
        "revision": thread.revision,
        "waits": waits[:_MOST_QUESTIONS],
    }


def _nodes(report: Report, trace: Trace) -> Data:
    """By node path: its status, and how many of its tasks are in each."""
    counts = trace.outcomes()
    for node, state in report.states():
        look = _look(state, report.status, tried_in_this_run=bool(counts[node]["unfinished"]))
        counts[node][look] += 1
    tasks = {node: {s: found[s] for s in _URGENCY if found[s]} for node, found in counts.items()}
    return {node: {"status": next(iter(found)), "tasks": found} for node, found in tasks.items() if found}


def _look(state: TaskState, status: Status, *, tried_in_this_run: bool) -> str:
    """How a task of the current step is drawn, which also depends on its thread."""
    is_running = status == Status.RUNNING
    if state == TaskState.PENDING:
        return "running" if is_running else "next"
    if state == TaskState.FAILED and is_running and not tried_in_this_run:
        return "running"  # it failed in an earlier run, and this one has taken it up again
    if state == TaskState.RETRYING and not is_running:
        return "failed" if status == Status.FAILED else "next"
    return state


def _cut(report: Report) -> Data:
    cut = report.cut()
    return {**cut, "reuse_effects": _grouped(cut["reuse_effects"]), "in_doubt": _grouped(cut["in_doubt"])}


def _grouped(effects: Sequence[Data]) -> list[Data]:
    groups: dict[tuple[str, str], list[str]] = {}
    for effect in effects:
        groups.setdefault((effect["node"], effect["name"]), []).append(effect["id"])
    return [
        {"node": node, "name": name, "calls": len(keys), "keys": keys[:_MOST_KEYS]}
        for (node, name), keys in groups.items()
    ]
