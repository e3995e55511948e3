"""The routes for threads, their states and their histories."""

from __future__ import annotations

from typing import Any
from uuid import uuid4

from fastapi import APIRouter, Depends, Request, Response

from retoma._runs.graphs import Served
from retoma._runs.live import off_loop
from retoma._runs.thread_table import Head, Search, now
from retoma._threads.views import CheckpointView
from retoma.errors import CorruptJournalError, ResumeError, RetomaError
from retoma.graph._inside import found_at
from retoma.graph._reading import schema_of, snapshot_of
from retoma.server import _settings
from retoma.server import _shapes as shapes
from retoma.server._bodies import (
    Checkpoint,
    Config,
    Copy,
    Edit,
    HistoryQuery,
    NewThread,
    PathId,
    StateQuery,
    ThreadPatch,
    ThreadSearch,
)
from retoma.server._errors import Refusal, not_supported
from retoma.server._service import Reading, Service, Writing

router = APIRouter(prefix="/threads", tags=["threads"])

_FROM_RECORDS = {"values", "interrupts", "waits", "error"}


def _without(option: str) -> Any:
    """Refuses an option that the client has for a route, and that would be ignored."""

    async def check(request: Request) -> None:
        if option in request.query_params:
            raise not_supported(f"`{option}` on this route")

    return Depends(check)


@router.post("")
def create_thread(service: Writing, body: NewThread) -> Response:
    thread_id = body.thread_id or str(uuid4())
    if not service.threads.create(thread_id, _settings.masked(body.metadata)) and body.if_exists == "raise":
        raise _exists(thread_id)
    return get_thread(service, thread_id)


@router.post("/search")
def search_threads(service: Reading, body: ThreadSearch) -> Response:
    """Most recently updated first. A `select` without values, interrupts, waits or error reads no records."""
    search = Search(
        body.ids, body.metadata, body.status, body.sort_by == "created_at", body.sort_order == "desc"
    )
    heads = service.threads.search(search, body.limit + 1, body.offset)
    whole = not body.select or not _FROM_RECORDS.isdisjoint(body.select)
    page = [_thread(service, head) if whole else shapes.thread(head) for head in heads[: body.limit]]
    more = {"X-Pagination-Next": str(body.offset + body.limit)} if len(heads) > body.limit else None
    return shapes.respond([shapes.selected(thread, body.select) for thread in page], more)


@router.get("/{thread_id}", dependencies=[_without("include")])
def get_thread(service: Reading, thread_id: PathId) -> Response:
    return shapes.respond(_thread(service, service.thread(thread_id)))


@router.patch("/{thread_id}")
def update_thread(service: Writing, thread_id: PathId, body: ThreadPatch) -> Response:
    """Merge into its metadata."""
    service.threads.update(thread_id, _settings.masked(body.metadata), service.thread(thread_id).created)
    return get_thread(service, thread_id)


@router.delete("/{thread_id}", status_code=204)
async def delete_thread(service: Writing, thread_id: PathId) -> None:
    """With its runs. A busy thread is refused, and so is one that a run is scheduled on."""
    await service.check_free(thread_id)
    if runs := await off_loop(service.runs.open_on, thread_id):  # it would bring the thread back
        raise Refusal("busy", f"Run {runs[0].id} is still to come on thread {thread_id!r}. Cancel it first.")
    await service.context.saver.adelete_thread(thread_id)


@router.post("/{thread_id}/copy")
def copy_thread(service: Writing, thread_id: PathId, body: Copy | None = None) -> Response:
    """Fork it, whole or up to a checkpoint. The copy's pending tasks call their effects again."""
    source, body = service.thread(thread_id), body or Copy()
    target = body.thread_id or str(uuid4())
    if service.threads.get(target):
        raise _exists(target)
    if source.journal and source.journal.is_queued:
        raise Refusal(
            "busy", f"A run is about to begin on thread {thread_id!r}. Copy it once that has begun."
        )
    if body.checkpoint_id:
        _locate(service, thread_id, {"checkpoint_id": body.checkpoint_id})
    if not service.threads.create(target, source.metadata):
        raise _exists(target)
    if source.journal:
        service.context.threads.fork(thread_id, body.checkpoint_id, target)
        service.threads.update(target, {}, now())
    return get_thread(service, target)


@router.get("/{thread_id}/state", dependencies=[_without("select")])
def get_state(service: Reading, thread_id: PathId, subgraphs: bool = False) -> Response:
    return get_state_at(service, thread_id, StateQuery(subgraphs=subgraphs))


@router.get("/{thread_id}/state/{checkpoint_id}", dependencies=[_without("select")])
def get_state_by_id(
    service: Reading, thread_id: PathId, checkpoint_id: PathId, subgraphs: bool = False
) -> Response:
    return get_state_at(service, thread_id, StateQuery(checkpoint_id=checkpoint_id, subgraphs=subgraphs))


@router.post("/{thread_id}/state/checkpoint")
def get_state_at(service: Reading, thread_id: PathId, body: StateQuery) -> Response:
    """The state at a checkpoint, which may be a subgraph's."""
    service.thread(thread_id)
    if (made := _locate(service, thread_id, body.place())) is None:
        return shapes.respond(shapes.empty_state(thread_id))
    served = service.context.graph_of(thread_id, made.thread.target)
    latest = made.is_head and "checkpoint_id" not in body.place()
    snapshot = snapshot_of(served.graph if served else None, made, latest=latest, subgraphs=body.subgraphs)
    return shapes.respond(shapes.state(snapshot))


@router.post("/{thread_id}/state")
async def update_state(service: Writing, thread_id: PathId, body: Edit) -> Response:
    """Write `values` through the reducers. At an old checkpoint, this starts a branch."""
    await service.check_free(thread_id)
    served = await off_loop(_graph_to_edit, service, thread_id, body)
    _settings.check_state(served, body.values)
    config = {"configurable": {"thread_id": thread_id, **body.place()}}
    try:
        edited = await found_at(served.graph, served.target).aupdate_state(config, body.values, body.as_node)
    except RetomaError:
        raise
    except Exception as error:  # a reducer's or a router's
        raise Refusal(
            "invalid", "The edit was not made. {error}: {message}".format(**shapes.error_of(error))
        ) from None
    await off_loop(service.threads.update, thread_id, {}, now())
    place = edited["configurable"]
    return shapes.respond(
        {"checkpoint": place, "configurable": place, "checkpoint_id": place["checkpoint_id"]}
    )


@router.post("/{thread_id}/history")
def get_history(service: Reading, thread_id: PathId, body: HistoryQuery) -> Response:
    """Checkpoints, newest first."""
    service.thread(thread_id)
    history = service.context.threads.history(
        thread_id,
        before=_checkpoint_id(body.before),
        metadata=body.metadata,
        limit=body.limit,
        **body.place(),
    )
    try:
        found = list(history)
    except ResumeError as error:
        raise Refusal("not_found", str(error)) from None
    served = service.context.graph_of(thread_id, found[0].thread.target) if found else None
    graph = served.graph if served else None
    return shapes.respond([shapes.state(snapshot_of(graph, made, latest=False)) for made in found])


def _exists(thread_id: str) -> Refusal:
    return Refusal("conflict", f"Thread {thread_id!r} exists already.")


def _checkpoint_id(before: str | Checkpoint | Config | None) -> Any:
    if isinstance(before, Config):
        return before.configurable.get("checkpoint_id")
    return before.checkpoint_id if isinstance(before, Checkpoint) else before


def _thread(service: Service, head: Head) -> dict[str, Any]:
    if head.journal is None:
        return shapes.thread(head)
    try:
        found = service.context.threads.read(head.journal)
    except CorruptJournalError as error:  # one damaged thread must not hide a page of others
        return {**shapes.thread(head), "status": "error", "error": shapes.error_of(error)}
    # Finding the graph costs a query, so a page of threads does it only for those that need it.
    served = service.context.graph_of(head.id, found.target) if found.needs_schema else None
    return shapes.thread(head, found, schema_of(served.graph) if served else None)


def _locate(service: Service, thread_id: str, place: dict[str, Any]) -> CheckpointView | None:
    try:
        return service.context.threads.checkpoint(thread_id, **place)
    except ResumeError as error:
        raise Refusal("not_found", str(error)) from None


def _graph_to_edit(service: Service, thread_id: str, body: Edit) -> Served:
    if "checkpoint_id" in body.place():
        _locate(service, thread_id, body.place())
    listed = service.thread(thread_id).journal
    target = service.context.threads.read(listed).target if listed else None
    if served := service.context.graph_of(thread_id, target):
        return served
    raise Refusal(
        "conflict",
        f"An edit needs the graph's reducers, and thread {thread_id!r} names no served graph. "
        "Set `graph_id` in its metadata.",
    )
