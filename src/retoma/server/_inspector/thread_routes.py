"""The routes that read one thread. Its id travels in the query, where any text fits."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from retoma._threads import details
from retoma._threads.conversation import conversation_of
from retoma._threads.report import Report
from retoma._threads.trace import Trace
from retoma._threads.watched import Watched
from retoma.server._context import Context
from retoma.server._errors import Refusal
from retoma.server._inspector import pages, state
from retoma.server._inspector.overview import overview, version
from retoma.server._users import rule

Id = Annotated[str, Query(pattern="^[^\\x00]+$")]
_Index = Annotated[int, Query(ge=0)]
_NEWEST_ENTRIES = 40


def as_json(data: Any) -> Response:
    """In ASCII, so that a lone surrogate in an error's message cannot fail the whole page."""
    return Response(json.dumps(data, separators=(",", ":")), media_type="application/json")


@contextmanager
def opened(watched: Watched, thread_id: str) -> Iterator[tuple[Report, Trace]]:
    with watched.open(thread_id) as found:
        if found is None:
            raise Refusal("not_found", f"Nothing has run on a thread with the id {thread_id!r}.")
        yield found


def run_routes(context: Context, watched: Watched) -> APIRouter:
    """What has happened on a thread, and where it stands."""
    router = APIRouter()

    @router.get("/thread")
    @rule("threads", "read")
    def standing(thread: Id, unless: str | None = None, graph: str | None = None) -> Response:
        with opened(watched, thread) as (report, trace):
            if version(context, report) == unless:
                return Response(status_code=204)
            return as_json(overview(context, report, trace, graph))

    @router.get("/chat")
    @rule("threads", "read")
    def chat(thread: Id, start: _Index | None = None) -> Response:
        with opened(watched, thread) as (report, trace):
            found = conversation_of(trace)
            entries, total = found.entries(-_NEWEST_ENTRIES if start is None else start) if found else ([], 0)
            box = found and found.box()
            return as_json(
                {"entries": entries, "start": total - len(entries), "box": box, "status": report.status}
            )

    @router.get("/timeline")
    @rule("threads", "read")
    def timeline(
        thread: Id,
        end: int | None = None,
        node: str | None = None,
        task: str | None = None,
        errors: bool = False,
    ) -> Response:
        with opened(watched, thread) as (report, trace):
            return as_json(pages.timeline(report, trace, end, node, task, errors))

    @router.get("/cut")
    @rule("threads", "read")
    def cut(
        thread: Id, part: Literal["reuse", "run", "route", "waiting"], end: int | None = None
    ) -> Response:
        with opened(watched, thread) as (report, trace):
            return as_json(pages.cut(report, trace, part, end))

    @router.get("/details")
    @rule("threads", "read")
    def row_details(thread: Id, task: str, seq: int, effect: str | None = None) -> Response:
        with opened(watched, thread) as (report, trace):
            rows = (row for row in trace.rows if row["seq"] == seq and row.get("task") == task)
            row = next((row for row in rows if row.get("effect", row.get("name")) == effect), None)
            # An attempt that no record has ended has no row of its own, and is read as the thread stood then.
            row, reader = dict(row or {"seq": max(0, min(seq, report.seq)), "task": task}), trace.reader
        return as_json((details.of_effect if effect else details.of_task)(reader, row))

    return router


def state_routes(context: Context, watched: Watched) -> APIRouter:
    router, threads = APIRouter(), context.threads

    @router.get("/checkpoints")
    @rule("threads", "read")
    def checkpoints(
        thread: Id, end: int | None = None, checkpoint: str | None = None, key: str | None = None
    ) -> Response:
        with opened(watched, thread) as (_, trace):
            return as_json(pages.checkpoints(trace, end, checkpoint, key))

    @router.get("/step")
    @rule("threads", "read")
    def at_step(thread: Id, step: int) -> Response:
        with opened(watched, thread) as (_, trace):
            checkpoint = pages.at_step(trace, step)
        if checkpoint is None:
            raise Refusal("not_found", f"Thread {thread!r} has no checkpoint at step {step}.")
        return as_json({"checkpoint": checkpoint})

    @router.get("/state")
    @rule("threads", "read")
    def state_at(
        thread: Id, checkpoint: str | None = None, key: str | None = None, most: _Index = state.MOST_CHANGES
    ) -> Response:
        with opened(watched, thread) as (_, trace):
            checkpoint = checkpoint or pages.at_step(trace, None, key)
        return as_json(state.at(threads, thread, checkpoint, key, most) if checkpoint else {})

    @router.get("/value")
    @rule("threads", "read")
    def value(thread: Id, checkpoint: str, key: str) -> Response:
        return as_json({"value": state.value(threads, thread, checkpoint, key)})

    @router.get("/change")
    @rule("threads", "read")
    def change(thread: Id, checkpoint: str, number: _Index, key: str | None = None) -> Response:
        return as_json(state.change(threads, thread, checkpoint, key, number))

    return router
