"""The routes for runs. A run that names no thread gets a new one, which is kept."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal
from urllib.parse import urlencode
from uuid import uuid4

from fastapi import APIRouter, Header, Query, Response
from pydantic import TypeAdapter, ValidationError

from retoma._runs import queue
from retoma._runs.live import off_loop
from retoma._runs.queue import QueuedRun
from retoma._runs.request import JOURNALED
from retoma.server import _following as following
from retoma.server import _shapes as shapes
from retoma.server._bodies import Limit, Modes, Offset, PathId, RunBody, RunStatus
from retoma.server._errors import Refusal, not_supported
from retoma.server._following import Cursor, locations, long_response
from retoma.server._service import Reading, Service, Writing

router = APIRouter(tags=["runs"])

_RUNS, _RUN = "/threads/{thread_id}/runs", "/threads/{thread_id}/runs/{run_id}"
_Several = Annotated[list[str] | None, Query()]


@router.post(_RUNS)
async def create_run(service: Writing, thread_id: PathId, body: RunBody) -> Response:
    """Start, answer or continue a thread. The run is in the database before the reply."""
    run = await service.accept(thread_id, body)
    # Clients expect a new run to be pending, however soon it begins.
    return shapes.respond(shapes.run(run._replace(status=queue.RunStatus.PENDING)), locations(run))


@router.post(f"{_RUNS}/wait")
async def wait_for_run(service: Writing, thread_id: PathId, body: RunBody) -> Response:
    """Create a run, and reply with its output, its `__interrupt__` or its `__error__`."""
    return _result(service, await service.accept(thread_id, body), body.on_disconnect == "cancel")


@router.post(f"{_RUNS}/stream")
async def stream_run(service: Writing, thread_id: PathId, body: RunBody) -> Response:
    """Create a run, and reply with its server-sent events."""
    run = await service.accept(thread_id, body)
    return _stream(service, run, [*body.stream_mode], Cursor(), body.on_disconnect == "cancel")


@router.post("/runs")
async def create_run_on_new_thread(service: Writing, body: RunBody) -> Response:
    return await create_run(service, *_on_new_thread(body))


@router.post("/runs/wait")
async def wait_for_run_on_new_thread(service: Writing, body: RunBody) -> Response:
    return await wait_for_run(service, *_on_new_thread(body))


@router.post("/runs/stream")
async def stream_run_on_new_thread(service: Writing, body: RunBody) -> Response:
    return await stream_run(service, *_on_new_thread(body))


@router.get(_RUNS)
def list_runs(
    service: Reading,
    thread_id: PathId,
    limit: Limit = 10,
    offset: Offset = 0,
    status: RunStatus | None = None,
    select: _Several = None,
) -> Response:
    """Those that came through the API, newest first."""
    service.thread(thread_id)
    runs = service.runs.of_thread(thread_id, status, limit, offset)
    return shapes.respond([shapes.selected(shapes.run(run), select) for run in runs])


@router.get(_RUN)
def get_run(service: Reading, thread_id: PathId, run_id: PathId) -> Response:
    return shapes.respond(shapes.run(service.run(thread_id, run_id)))


@router.get(f"{_RUN}/join")
async def join_run(service: Reading, thread_id: PathId, run_id: PathId) -> Response:
    """Wait for it, and reply with its output, its `__interrupt__` or its `__error__`."""
    return _result(service, await off_loop(service.run, thread_id, run_id), False)


@router.get(f"{_RUN}/stream")
async def join_stream(
    service: Reading,
    thread_id: PathId,
    run_id: PathId,
    stream_mode: _Several = None,
    cancel_on_disconnect: bool = False,
    last_event_id: Annotated[str | None, Header()] = None,
) -> Response:
    """Its events from the first, or those after `Last-Event-ID`."""
    run = await off_loop(service.run, thread_id, run_id)
    modes = _modes_to_join(run, [mode for mode in stream_mode or () if mode])
    return _stream(service, run, modes, Cursor.parse(last_event_id), cancel_on_disconnect)


@router.post(f"{_RUN}/cancel", status_code=204)
async def cancel_run(
    service: Writing,
    thread_id: PathId,
    run_id: PathId,
    wait: bool = False,
    action: Literal["interrupt", "rollback"] = "interrupt",
) -> None:
    """Stop it. Its finished work is kept, and the thread can be resumed."""
    if action == "rollback":
        raise not_supported("action=rollback", "Cancel the run, and go on from an earlier checkpoint.")
    run = await off_loop(service.run, thread_id, run_id)
    if not run.active:
        raise Refusal("conflict", f"Run {run_id} has ended already, with the status {run.status.value!r}.")
    await _cancel(service, [run], wait)


@router.post("/threads/{thread_id}/cancel", status_code=204)
async def cancel_thread(service: Writing, thread_id: PathId, wait: bool = False) -> None:
    """Cancel the thread's runs, and its wait for a time or an event."""
    await off_loop(service.thread, thread_id)
    # The wait first, so that no run can be started to end it after the others have been listed.
    waited = await service.dispatcher.end_wait(thread_id)
    if runs := await off_loop(service.runs.open_on, thread_id):
        await _cancel(service, runs, wait)
    elif not (await service.dispatcher.cancel_submitted(thread_id) or waited):
        raise Refusal(
            "conflict",
            f"Thread {thread_id!r} has no run that a server or a worker could cancel. "
            "A run in another process is stopped there.",
        )


async def _cancel(service: Service, runs: list[QueuedRun], wait: bool) -> None:
    await service.dispatcher.cancel(runs)
    for run in runs if wait else ():
        await service.dispatcher.wait(run)


def _on_new_thread(body: RunBody) -> tuple[str, RunBody]:
    return str(uuid4()), body.model_copy(update={"if_not_exists": "create"})


def _modes_to_join(run: QueuedRun, asked: list[str]) -> list[str]:
    offered = list(run.request.stream_modes)
    try:
        modes: list[str] = [*TypeAdapter(Modes).validate_python(asked)]
    except ValidationError as error:
        raise Refusal("invalid", f"stream_mode: {error.errors()[0]['msg']}") from None
    if missing := sorted({*modes} - JOURNALED - {*offered}):
        raise Refusal("invalid", f"Run {run.id} was not created with the stream mode {missing[0]!r}.")
    return modes or offered


def _result(service: Service, run: QueuedRun, cancels: bool) -> Response:
    pieces = following.result(service, run)
    return long_response(
        pieces, "application/json", locations(run, "join"), _canceller(service, run, cancels)
    )


def _stream(service: Service, run: QueuedRun, modes: list[str], cursor: Cursor, cancels: bool) -> Response:
    pieces = following.events(service, run, modes, cursor)
    # A client that rejoins by itself asks for this location as it stands, with none of its own options.
    headers = locations(run, f"stream?{urlencode({'stream_mode': modes}, doseq=True)}")
    return long_response(pieces, "text/event-stream", headers, _canceller(service, run, cancels))


def _canceller(service: Service, run: QueuedRun, cancels: bool) -> Callable[[object], Awaitable[None]] | None:
    async def cancel(_: object) -> None:
        if not service.dispatcher.stopping:  # then it is the server that hangs up
            await service.dispatcher.cancel([run])

    return cancel if cancels and not service.context.read_only else None
