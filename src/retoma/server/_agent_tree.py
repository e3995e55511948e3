"""A run and the subgraphs that it has entered, as a tree. It is made from the run's `lifecycle` chunks."""

from __future__ import annotations

import json
from collections.abc import Iterator

from retoma._runs.queued_run import QueuedRun, RunStatus
from retoma._runs.submitting import Job
from retoma._threads.status import Status
from retoma.server._bodies import Json
from retoma.server._service import Service

_STATUSES = {
    RunStatus.PENDING: "started",
    RunStatus.RUNNING: "running",
    RunStatus.SUCCESS: "completed",
    RunStatus.ERROR: "failed",
    RunStatus.INTERRUPTED: "interrupted",
}


def tree_of(service: Service, run: QueuedRun) -> Json:
    """This blocks."""
    job = service.dispatcher.job_of(run)
    nodes: dict[tuple[str, ...], Json] = {(): _node([], run.graph)}
    nodes[()]["status"] = "interrupted" if _has_paused(service, run) else _STATUSES[run.status]
    for news in _lifecycle(service, job) if job else ():
        place = tuple(news["namespace"])
        if place not in nodes:
            outer = next(place[:end] for end in reversed(range(len(place))) if place[:end] in nodes)
            nodes[place] = _node(news["namespace"], news["graph_name"])
            nodes[outer]["children"].append(nodes[place])
        nodes[place]["status"] = "running" if news["event"] == "started" else news["event"]
    return nodes[()]


def _node(namespace: list[str], graph_name: str) -> Json:
    return {"namespace": namespace, "graph_name": graph_name, "children": []}


def _has_paused(service: Service, run: QueuedRun) -> bool:
    ended = service.dispatcher.read_outcome(run) if run.status == RunStatus.SUCCESS else None
    return ended is not None and ended.ended == Status.PAUSED


def _lifecycle(service: Service, job: Job) -> Iterator[Json]:
    last, has_more = 0, True
    while has_more:
        chunks, has_more = service.dispatcher.chunks.after(job, last)
        yield from (json.loads(chunk.data) for chunk in chunks if chunk.mode == "lifecycle")
        last = chunks[-1].number if chunks else last
