"""The routes for runs. A run that names no thread gets a new one."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Body, Header, Query, Response
from pydantic import TypeAdapter, ValidationError

from retoma._runs import queued_run
from retoma._runs.admission import NoSuchThread
from retoma._runs.live import off_loop
from retoma._runs.queued_run import QueuedRun
from retoma._runs.request import JOURNALED, Ttl
from retoma.errors import RetomaError
from retoma.server import _following as following
from retoma.server import _shapes as shapes
from retoma.server._bodies import (
    MAX_PAGE,
    BatchedRun,
    Limit,
    Modes,
    Offset,
    PathId,
    RunBody,
    RunChoice,
    RunStatus,
    Several,
)
from retoma.server._errors import Refusal, as_refusal
from retoma.server._following import Cursor, locations
from retoma.server._long_response import LongResponse
from retoma.server._service import Reading, Service, Writing
from retoma.server._users import for_any_user, rule
from retoma.types import Command

router = APIRouter(tags=["runs"])

_RUNS, _RUN = "/threads/{thread_id}/runs", "/threads/{thread_id}/runs/{run_id}"
_Several = Annotated[list[str] | None, Query()]
_NEW_THREAD: Any = None
_Action = Literal["interrupt", "rollback"]


@router.post(_RUNS)
@rule("threads", "create_run")
async def create_run(service: Writing, thread_id: PathId, body: RunBody) -> Response:
    """Start, answer or continue a thread. The run is in the database before the reply."""
    run = await service.accept(thread_id, body)
    return shapes.respond(_new(run, body), locations(run))


@router.post(f"{_RUNS}/wait")
@rule("threads", "create_run")
async def wait_for_run(service: Writing, thread_id: PathId, body: RunBody) -> Response:
    """Create a run, and reply with its output, its `__interrupt__` or its `__error__`."""
    return _result(service, await service.accept(thread_id, body), body.on_disconnect == "cancel")


@router.post(f"{_RUNS}/stream")
@rule("threads", "create_run")
async def stream_run(service: Writing, thread_id: PathId, body: RunBody) -> Response:
    """Create a run, and reply with its server-sent events."""
    run = await service.accept(thread_id, body)
    return _stream(service, run, [*body.stream_mode], Cursor(), body.on_disconnect == "cancel")


@router.post("/runs")
@rule("threads", "create_run")
async def create_run_on_new_thread(service: Writing, body: RunBody) -> Response:
    return await create_run(service, _NEW_THREAD, body)


@router.post("/runs/wait")
@rule("threads", "create_run")
async def wait_for_run_on_new_thread(service: Writing, body: RunBody) -> Response:
    return await wait_for_run(service, _NEW_THREAD, body)


@router.post("/runs/stream")
@rule("threads", "create_run")
async def stream_run_on_new_thread(service: Writing, body: RunBody) -> Response:
    return await stream_run(service, _NEW_THREAD, body)


@router.post("/runs/batch")
@rule("threads", "create_run")
async def create_runs(
    service: Writing, bodies: Annotated[list[BatchedRun], Body(max_length=MAX_PAGE)]
) -> Response:
    """All are checked first. If a thread then refuses one, the error names the runs that were created."""
    requests = [await service.prepare(body.thread_id, body) for body in bodies]
    runs: list[QueuedRun] = []
    for request in requests:
        try:
            runs.append(await service.admit(request))
        except (Refusal, RetomaError) as error:
            refusal, made = as_refusal(error), ", ".join(f"{run.id} on {run.thread!r}" for run in runs)
            detail = f"Run {len(runs) + 1} of the batch, and any after it, was not created. {refusal.detail}"
            raise Refusal(
                refusal.code, f"{detail} Created: {made or 'none'}.", status=refusal.status
            ) from None
    return shapes.respond([_new(run, body) for run, body in zip(runs, bodies, strict=True)])


@router.get(_RUNS)
@rule("threads", "read")
def list_runs(
    service: Reading,
    thread_id: PathId,
    limit: Limit = 10,
    offset: Offset = 0,
    status: RunStatus | None = None,
    select: Several = None,
) -> Response:
    """Those that came through the API, newest first."""
    service.thread(thread_id)
    runs = service.runs.of_thread(thread_id, status, limit, offset)
    return shapes.respond([shapes.selected(_shown(service, run), select) for run in runs])


@router.get(_RUN)
@rule("threads", "read")
def get_run(service: Reading, thread_id: PathId, run_id: PathId) -> Response:
    return shapes.respond(_shown(service, service.run(thread_id, run_id)))


@router.delete(_RUN, status_code=204)
@rule("threads", "delete")
def delete_run(service: Writing, thread_id: PathId, run_id: PathId) -> None:
    """Forget a run that has ended. What it did stays in its thread."""
    if (run := service.run(thread_id, run_id)).active:
        raise Refusal("busy", f"Run {run_id} has not ended. Cancel it first.")
    service.runs.delete(run)


@router.get(f"{_RUN}/join")
@rule("threads", "read")
async def join_run(
    service: Reading, thread_id: PathId, run_id: PathId, cancel_on_disconnect: bool = False
) -> Response:
    """Wait for it, and reply with its output, its `__interrupt__` or its `__error__`."""
    return _result(service, await off_loop(service.run, thread_id, run_id), cancel_on_disconnect)


@router.get(f"{_RUN}/stream")
@rule("threads", "read")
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
@rule("threads", "update")
async def cancel_run(
    service: Writing,
    thread_id: PathId,
    run_id: PathId,
    wait: bool = False,
    action: _Action = "interrupt",
) -> None:
    """Stop it. Its finished work is kept, and the thread can be resumed, unless it is rolled back."""
    run = await off_loop(service.run, thread_id, run_id)
    if not run.active:
        raise Refusal("conflict", f"Run {run_id} has ended already, with the status {run.status.value!r}.")
    await service.cancel([run], wait=wait, action=action)


@router.post("/runs/cancel", status_code=204)
@for_any_user  # each thread is asked about
async def cancel_runs(service: Writing, body: RunChoice, action: _Action = "interrupt") -> None:
    """Stop those that have not ended. The others are left as they are."""
    if body.thread_id:
        service = await service.allowed_to("update", body.thread_id)
    runs = [run for run in await off_loop(_chosen, service, body) if body.status in (None, "all", run.status)]
    allowed = set()
    for thread_id in {run.thread for run in runs}:
        with suppress(NoSuchThread, Refusal):
            await service.allowed_to("update", thread_id)
            allowed.add(thread_id)
    await service.cancel([run for run in runs if run.thread in allowed], wait=False, action=action)


@router.post("/threads/{thread_id}/cancel", status_code=204)
@rule("threads", "update")
async def cancel_thread(
    service: Writing, thread_id: PathId, wait: bool = False, if_revision: str | None = None
) -> None:
    """Cancel the thread's runs, and its wait for a time or an event. `if_revision` spares a later run."""
    await off_loop(service.thread, thread_id)
    if if_revision and (thread := await off_loop(service.context.threads.open, thread_id)):
        thread.check_same_run(if_revision)
    # The wait first, so that no run can be started to end it after the others have been listed.
    waited = await service.dispatcher.end_wait(thread_id)
    if runs := await off_loop(service.runs.open_on, thread_id):
        await service.cancel(runs, wait=wait)
    elif not (await service.dispatcher.cancel_submitted(thread_id) or waited):
        raise Refusal(
            "conflict",
            f"Thread {thread_id!r} has no run that a server or a worker could cancel. "
            "A run in another process is stopped there.",
        )


def _new(run: QueuedRun, body: RunBody) -> shapes.Json:
    """Clients expect a new run to be pending, however soon it begins."""
    return shapes.run(run._replace(status=queued_run.RunStatus.PENDING), body.input)


def _shown(service: Service, run: QueuedRun) -> shapes.Json:
    with suppress(KeyError):  # it has just ended
        if run.active and not isinstance(input := service.runs.input_of(run.id), Command):
            return shapes.run(run, input)
    return shapes.run(run)


def _chosen(service: Service, choice: RunChoice) -> list[QueuedRun]:
    if choice.run_ids is None:
        return service.runs.open_on(choice.thread_id) if choice.thread_id else service.runs.all_open()
    if choice.thread_id:
        return [service.run(choice.thread_id, run_id) for run_id in choice.run_ids]
    return [run for run in map(service.runs.get, choice.run_ids) if run]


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
    pieces = _then_discarding(service, run, following.result(service, run))
    return LongResponse(pieces, "application/json", locations(run, "join"), _canceller(service, run, cancels))


def _stream(service: Service, run: QueuedRun, modes: list[str], cursor: Cursor, cancels: bool) -> Response:
    pieces = _then_discarding(service, run, following.events(service, run, modes, cursor))
    # A client that rejoins by itself asks for this location as it stands, with none of its own options.
    headers = locations(run, f"stream?{urlencode({'stream_mode': modes}, doseq=True)}")
    return LongResponse(pieces, "text/event-stream", headers, _canceller(service, run, cancels))


async def _then_discarding(
    service: Service, run: QueuedRun, pieces: AsyncGenerator[bytes, None]
) -> AsyncGenerator[bytes, None]:
    """A temporary thread goes once its caller has had everything. Otherwise the sweeper deletes it."""
    async with aclosing(pieces):
        async for piece in pieces:
            yield piece
    if run.request.ttl == Ttl(Ttl.TEMPORARY):
        with suppress(RetomaError):
            await off_loop(service.dispatcher.sweeper.discard, run.thread)


def _canceller(service: Service, run: QueuedRun, cancels: bool) -> Callable[[], Awaitable[None]] | None:
    async def cancel() -> None:
        if not service.dispatcher.stopping:  # then it is the server that hangs up
            await service.dispatcher.cancel([run])

    return cancel if cancels and not service.context.read_only else None
