"""The routes for threads, their states and their histories."""

from __future__ import annotations

import re
from typing import Annotated, Any
from uuid import uuid4

from fastapi import APIRouter, Header, Response

from retoma._common.containment import contains
from retoma._common.reporting import listed
from retoma._io import drivers
from retoma._runs.graphs import Served
from retoma._runs.live import off_loop
from retoma._runs.queued_run import as_input
from retoma._runs.thread_table import Head, Search, now
from retoma._threads.views import CheckpointView
from retoma.constants import START
from retoma.errors import CorruptJournalError, ResumeError, RetomaError
from retoma.graph._factories import EDITING
from retoma.graph._inside import at_revision, edit_from_json, found_at, refusing_lost_edits
from retoma.graph._reading import schema_of, snapshot_of
from retoma.server import _deleting as deleting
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
    Pruning,
    Several,
    StateQuery,
    Superstep,
    ThreadFilter,
    ThreadPatch,
    ThreadSearch,
)
from retoma.server._errors import Refusal, not_supported
from retoma.server._service import Reading, Service, Writing
from retoma.server._users import for_any_user, rule
from retoma.types import Command

router = APIRouter(prefix="/threads", tags=["threads"])

_FROM_RECORDS = {"values", "interrupts", "waits", "error", "warnings", "revision"}
_FROM_LAST_RUN = {"config", "context"}


@router.post("")
@rule("threads", "create")
async def create_thread(service: Writing, body: NewThread) -> Response:
    """With `supersteps`, its first state is written by the graph that `graph_id` in its metadata names."""
    thread_id = body.thread_id or str(uuid4())
    metadata = _settings.masked(service.access.stamped(body.metadata))
    graphs = service.context.graphs
    served = graphs.get(str(metadata.get("graph_id")))
    if body.supersteps and not served:
        raise Refusal("invalid", f"`supersteps` need a `graph_id`. The graphs are: {listed(graphs)}.")
    # Before its first run, a thread of no graph has a project's time to live only if all agree on it.
    defaults = {one.ttl for one in ([served] if served else graphs.values())}
    ttl = body.time_to_live() or (defaults.pop() if len(defaults) == 1 else None)
    if head := await drivers.arun(service.threads.create(thread_id, metadata, ttl)):
        if not body.supersteps and service.access.sees_thread(head):
            return shapes.respond(shapes.thread(head))
        await _write_supersteps(service, thread_id, body.supersteps)
    else:
        taken = await off_loop(service.threads.get, thread_id)
        if body.if_exists == "raise" or not (taken and service.access.sees_thread(taken)):
            raise _exists(thread_id)
    return await off_loop(get_thread, service, thread_id)


@router.post("/search")
@rule("threads", "search")
def search_threads(service: Reading, body: ThreadSearch) -> Response:
    """Most recently updated first. A `select` of only ids, times, status and metadata reads no records."""
    search = _search(service, body)._replace(
        ids=body.ids, sort_by=body.sort_by, descending=body.sort_order == "desc"
    )
    heads = service.threads.search(search, body.limit + 1, body.offset)
    page = [_found(service, head, body) for head in heads[: body.limit]]
    return shapes.page(page, body.offset, has_more=len(heads) > body.limit)


@router.post("/count")
@rule("threads", "search")
def count_threads(service: Reading, body: ThreadFilter) -> Response:
    return shapes.respond(service.threads.count(_search(service, body)))


@router.post("/prune")
@for_any_user  # each thread is asked about
async def prune_threads(service: Writing, body: Pruning) -> Response:
    """Delete threads or, with `keep_latest`, their history. Those that do not exist are not counted."""
    return shapes.respond({"pruned_count": await deleting.prune(service, body.thread_ids, body.strategy)})


@router.get("/{thread_id}")
@rule("threads", "read")
def get_thread(service: Reading, thread_id: PathId, include: Several = None) -> Response:
    """`include=ttl` adds its time to live."""
    if unknown := {*(include or ())} - {"ttl"}:
        raise not_supported(f"Including {listed(sorted(unknown))}", "A thread can include 'ttl'.")
    thread = _thread(service, service.thread(thread_id))
    if include:
        thread["ttl"] = shapes.ttl(service.dispatcher.sweeper.expiry_of(thread_id))
    return shapes.respond(thread)


@router.patch("/{thread_id}")
@rule("threads", "update")
def update_thread(
    service: Writing, thread_id: PathId, body: ThreadPatch, prefer: Annotated[str, Header()] = ""
) -> Response:
    """Merge into its metadata. A `ttl` counts from now."""
    metadata = _settings.masked(service.access.stamped(body.metadata))
    service.threads.update(thread_id, metadata, service.thread(thread_id).created, body.time_to_live())
    return Response(status_code=204) if "return=minimal" in prefer else get_thread(service, thread_id)


@router.delete("/{thread_id}", status_code=204)
@rule("threads", "delete")
async def delete_thread(service: Writing, thread_id: PathId) -> None:
    """With its runs. One with a run that has not ended is refused, except in a LangGraph project."""
    await deleting.clear_for_deletion(service, thread_id)
    await service.context.saver.adelete_thread(thread_id)


@router.post("/{thread_id}/copy")
@rule("threads", "read")
async def copy_thread(service: Writing, thread_id: PathId, body: Copy | None = None) -> Response:
    """Fork it, whole or up to a checkpoint. The copy's pending tasks call their effects again."""
    source, body = await off_loop(service.thread, thread_id), body or Copy()
    target = body.thread_id or str(uuid4())
    access = await service.access.ask("threads", "create", {"thread_id": target, "metadata": source.metadata})
    return await off_loop(_copy, service.seen_with(access), source, target, body.checkpoint_id)


@router.get("/{thread_id}/state")
@rule("threads", "read")
def get_state(
    service: Reading, thread_id: PathId, subgraphs: bool = False, select: Several = None
) -> Response:
    return get_state_at(service, thread_id, StateQuery(subgraphs=subgraphs, select=select))


@router.get("/{thread_id}/state/{checkpoint_id}")
@rule("threads", "read")
def get_state_by_id(
    service: Reading,
    thread_id: PathId,
    checkpoint_id: PathId,
    subgraphs: bool = False,
    select: Several = None,
) -> Response:
    query = StateQuery(checkpoint_id=checkpoint_id, subgraphs=subgraphs, select=select)
    return get_state_at(service, thread_id, query)


@router.post("/{thread_id}/state/checkpoint")
@rule("threads", "read")
def get_state_at(service: Reading, thread_id: PathId, body: StateQuery) -> Response:
    """The state at a checkpoint, which may be a subgraph's."""
    service.thread(thread_id)
    if (made := _locate(service, thread_id, body.place())) is None:
        return shapes.respond(shapes.selected_of_state(shapes.empty_state(thread_id), body.select))
    served = service.context.graph_of(thread_id, made.thread.target)
    latest = made.is_head and "checkpoint_id" not in body.place()
    snapshot = snapshot_of(served.graph if served else None, made, latest=latest, subgraphs=body.subgraphs)
    return shapes.respond(shapes.selected_of_state(shapes.state(snapshot), body.select))


@router.post("/{thread_id}/state")
@rule("threads", "update")
async def update_state(service: Writing, thread_id: PathId, body: Edit) -> Response:
    """Write `values` through the reducers. At an old checkpoint, this starts a branch."""
    await service.check_free(thread_id)
    place = await _edit(service, thread_id, body)
    return shapes.respond(
        {"checkpoint": place, "configurable": place, "checkpoint_id": place["checkpoint_id"]}
    )


@router.post("/{thread_id}/history")
@rule("threads", "read")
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
    states = (shapes.state(snapshot_of(graph, made, latest=False)) for made in found)
    return shapes.respond([shapes.selected_of_state(state, body.select) for state in states])


def _copy(service: Service, source: Head, target: str, checkpoint_id: str | None) -> Response:
    thread_id, metadata = source.id, service.access.stamped(source.metadata)
    if service.threads.get(target):
        raise _exists(target)
    if source.journal and source.journal.is_queued:
        raise Refusal(
            "busy", f"A run is about to begin on thread {thread_id!r}. Copy it once that has begun."
        )
    if checkpoint_id:
        _locate(service, thread_id, {"checkpoint_id": checkpoint_id})
    served = service.context.graph_of(thread_id, None)
    if not drivers.run(service.threads.create(target, metadata, served.ttl if served else None)):
        raise _exists(target)
    if source.journal:
        service.context.threads.fork(thread_id, checkpoint_id, target)
        service.threads.update(target, {}, now())
    return get_thread(service, target)


async def _edit(service: Service, thread_id: str, body: Edit) -> dict[str, Any]:
    """Gives the place of the new checkpoint."""
    served = await off_loop(_graph_to_edit, service, thread_id, body)
    _settings.check_state(served, body.values.update if isinstance(body.values, Command) else body.values)
    last = await off_loop(service.runs.last_begun, thread_id)
    if last and last.graph == served.name:
        request = last.request
    else:
        request = (await off_loop(service.assistant, served.name)).request(thread_id)
    config = {"configurable": {"thread_id": thread_id, **body.place()}}
    async with service.graph_for(request, EDITING) as graph:
        graph = at_revision(found_at(graph, served.recorded), body.if_revision)
        graph = graph if body.force else refusing_lost_edits(graph)
        at = await off_loop(_locate, service, thread_id, body.place())
        try:
            is_a_persons = body.if_revision is not None
            values = await off_loop(edit_from_json, graph, body.values, at, is_a_persons)
            edited = await graph.aupdate_state(config, values, body.as_node)
        except RetomaError:
            raise
        except Exception as error:  # a reducer's or a router's
            raise Refusal(
                "invalid", "The edit was not made. {error}: {message}".format(**shapes.error_of(error))
            ) from None
    await off_loop(service.threads.update, thread_id, {}, now())
    return dict(edited["configurable"])


async def _write_supersteps(service: Service, thread_id: str, supersteps: list[Superstep]) -> None:
    """Each update is an edit. If one fails, the new thread is not kept."""
    try:
        for update in (update for step in supersteps for update in step.updates):
            command = update.command.model_dump(exclude_unset=True) if update.command else None
            if command:
                command.setdefault("update", update.values)
            as_node = START if update.as_node == "__input__" else update.as_node
            await _edit(
                service, thread_id, Edit(values=as_input(update.values, command), as_node=as_node, force=True)
            )
    except (Refusal, RetomaError):
        await service.context.saver.adelete_thread(thread_id)
        raise


def _search(service: Service, wanted: ThreadFilter) -> Search:
    def allows(head: Head) -> bool:
        if not service.access.sees_thread(head):
            return False
        return not wanted.values or contains(_thread(service, head)["values"], wanted.values)

    narrows = wanted.values or service.access.user is not None
    metadata = service.access.searched(wanted.metadata)
    return Search(metadata=metadata, status=wanted.status, allows=allows if narrows else None)


def _found(service: Service, head: Head, search: ThreadSearch) -> dict[str, Any]:
    roots = {re.split(r"[.\[]", path)[0] for path in search.extract.values()}
    needed = {*(search.select or _FROM_RECORDS), *roots}
    thread = _thread(service, head) if needed & _FROM_RECORDS else shapes.thread(head)
    if needed & _FROM_LAST_RUN:
        last = service.runs.last_begun(head.id)
        thread |= {name: (getattr(last.request, name) if last else None) or {} for name in _FROM_LAST_RUN}
    shapes.selected(thread, sorted(roots))  # to refuse a path that no thread has
    parts = {alias: shapes.extracted(thread, path) for alias, path in search.extract.items()}
    return shapes.selected(thread, search.select) | ({"extracted": parts} if parts else {})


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
    journal = service.thread(thread_id).journal
    target = service.context.threads.read(journal).target if journal else None
    if served := service.context.graph_of(thread_id, target):
        return served
    raise Refusal(
        "conflict",
        f"An edit needs the graph's reducers, and thread {thread_id!r} names no served graph. "
        "Set `graph_id` in its metadata.",
    )
