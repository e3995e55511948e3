"""One thread as it stands, in a size that does not grow with its steps or its tasks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from retoma._journal.fold import Fold
from retoma._threads.configs import timestamp
from retoma._threads.report import Report
from retoma._threads.trace import Trace
from retoma._threads.views import Data, ThreadView
from retoma.server._context import Context
from retoma.server._inspector import shapes

_MOST_QUESTIONS = 10
_MOST_KEYS = 10
_URGENCY = ("failed", "retrying", "running", "waiting", "next", "done", "reused")
"""A node shows the first of these that any of its tasks is in."""


def version(report: Report) -> str:
    return f"{report.fold.salt}.{report.fold.seq}.{report.status}"


def overview(context: Context, report: Report, trace: Trace, chosen: str | None) -> Data:
    """`chosen` is the graph that a person picked for a thread that names none."""
    fold, nodes = report.fold, _nodes(report, trace)
    graph = graph_of(context, fold)
    fitting = [] if graph["served"] else shapes.fitting(context, nodes)
    if chosen in fitting:
        graph = {"graph": chosen, "served": True}
    served = context.graphs[graph["graph"]] if graph["served"] else None
    shape = shapes.declared(served) if served else shapes.inferred(trace, nodes)
    default_budget = served and served.graph.budget and asdict(served.graph.budget)
    return {
        "thread": fold.thread_id,
        "version": version(report),
        "status": report.status,
        "updated": timestamp(fold.at),
        **graph,
        "fitting": fitting,
        **asked(report),
        "failure": fold.end and fold.end.error,
        "next": Counter(report.next()),
        "spent": report.spent(),
        "budget": fold.run.budget or default_budget,
        "cut": _cut(report),
        "nodes": nodes,
        "shape": shape,
        "taken": shapes.taken(trace, shape),
    }


def graph_of(context: Context, fold: Fold) -> Data:
    served, target = context.graph_of(fold.thread_id, fold.run.target), fold.run.target
    name = served.name if served else target and target.replace("\\", "/").rpartition("/")[2]
    return {"graph": name, "served": served is not None}


def asked(standing: ThreadView) -> Data:
    questions = [] if standing.status == "queued" else standing.questions()  # an answer may be on its way
    end = standing.fold.end
    misfit = end.error["message"] if end and end.error and end.status == "paused" else None
    return {"questions": questions[:_MOST_QUESTIONS], "asked": len(questions), "misfit": misfit}


def _nodes(report: Report, trace: Trace) -> Data:
    """By node path: its status, and how many of its tasks are in each."""
    counts = trace.outcomes()
    for node, stored in report.states():
        state: str = stored
        if state == "failed" and report.status == "running" and not counts[node]["unfinished"]:
            state = "pending"  # it failed in an earlier run, and this one has taken it up again
        if state == "pending" or (state == "retrying" and report.status not in ("running", "failed")):
            state = "running" if report.status == "running" else "next"
        if state == "retrying" and report.status == "failed":
            state = "failed"
        counts[node][state] += 1
    tasks = {node: {s: found[s] for s in _URGENCY if found[s]} for node, found in counts.items()}
    return {node: {"status": next(iter(found)), "tasks": found} for node, found in tasks.items() if found}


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
