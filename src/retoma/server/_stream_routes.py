"""The routes that follow a whole thread, and the commands that go with its event stream."""

from __future__ import annotations

from typing import Annotated
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Header, Response
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter, ValidationError

from retoma._common.reporting import listed
from retoma._runs.live import off_loop
from retoma.errors import RetomaError
from retoma.server import _shapes as shapes
from retoma.server._bodies import PathId, Several
from retoma.server._channels import Subscriber, Subscription
from retoma.server._commands import COMMANDS, ThreadCommand
from retoma.server._errors import Refusal, as_refusal, invalid, not_supported
from retoma.server._long_response import LongResponse
from retoma.server._service import Reading
from retoma.server._thread_stream import ThreadMode, ThreadStream
from retoma.server._users import rule

router = APIRouter(prefix="/threads/{thread_id}", tags=["streams"])

_PROTOCOL_CODES = {"invalid": "invalid_argument", "not_supported": "not_supported"}


@router.get("/stream")
@rule("threads", "read")
async def join_thread(
    service: Reading,
    thread_id: PathId,
    stream_mode: Several = None,
    stream_modes: Several = None,
    last_event_id: Annotated[str | None, Header()] = None,
) -> Response:
    """The events of each of its runs, until the client leaves. `Last-Event-ID: -` starts at the first."""
    try:
        modes = TypeAdapter(list[ThreadMode]).validate_python(stream_mode or stream_modes or ["run_modes"])
    except ValidationError as error:
        raise Refusal("invalid", f"stream_mode: {error.errors()[0]['msg']}") from None
    stream = await off_loop(ThreadStream, service, thread_id, modes, last_event_id)
    rejoin_at = f"/threads/{quote(thread_id, safe='')}/stream?{urlencode({'stream_mode': modes}, doseq=True)}"
    return LongResponse(stream.events(), "text/event-stream", {"Location": rejoin_at})


@router.post("/stream/events")
@rule("threads", "read", may_be_new=True)
async def subscribe(service: Reading, thread_id: PathId, body: Subscription) -> Response:
    """The events of its latest run and of all later ones, by channel. The thread need not exist yet."""
    subscriber = Subscriber(service, thread_id, body)
    await off_loop(subscriber.find_start)
    return LongResponse(subscriber.events(), "text/event-stream", {})


@router.post("/commands")
@rule("threads", "read", may_be_new=True)
async def command(service: Reading, thread_id: PathId, body: ThreadCommand) -> Response:
    """Start a run, answer questions or read the state. A command that is refused gets a `type` of "error"."""
    if body.method not in COMMANDS:
        refusal = not_supported(f"The command {body.method!r}", f"The commands are {listed(COMMANDS)}.")
        return _refused(body, "unknown_command", refusal)
    try:
        result = await COMMANDS[body.method](service, thread_id, body.params)
    except ValidationError as error:
        problems = [{**problem, "loc": ("body", "params", *problem["loc"])} for problem in error.errors()]
        refusal = invalid(RequestValidationError(problems))
    except (Refusal, RetomaError) as error:
        refusal = as_refusal(error)
        if refusal.status not in (409, 422):  # who may do what, and outages, are for HTTP to say
            raise
    else:
        return shapes.respond({"type": "success", "id": body.id, "result": result})
    is_stale_answer = body.method == "input.respond" and refusal.code == "conflict"
    code = "no_such_interrupt" if is_stale_answer else _PROTOCOL_CODES.get(refusal.code, "unknown_error")
    return _refused(body, code, refusal)


def _refused(command: ThreadCommand, code: str, refusal: Refusal) -> Response:
    return shapes.respond({"type": "error", "id": command.id, "error": code, "message": refusal.detail})
