"""The routes for the events that `wait_for` takes. For the operator, the thread need not exist yet."""

from __future__ import annotations

from fastapi import APIRouter, Response

from retoma.server import _shapes as shapes
from retoma.server._bodies import Limit, NewEvent, Offset, PathId
from retoma.server._errors import Refusal
from retoma.server._service import Reading, Writing
from retoma.server._users import rule

router = APIRouter(prefix="/threads/{thread_id}/events", tags=["events"])


@router.post("")
@rule("threads", "update")
def send_event(service: Writing, thread_id: PathId, body: NewEvent) -> Response:
    """The event is in the database before the reply, and wakes the thread if that waits for it."""
    try:
        is_new = service.context.threads.send(thread_id, body.name, body.payload, body.key)
    except ValueError as error:
        raise Refusal("invalid", str(error)) from None
    return shapes.respond({"thread_id": thread_id, "name": body.name, "repeated": not is_new})


@router.get("")
@rule("threads", "read")
def list_events(service: Reading, thread_id: PathId, limit: Limit = 100, offset: Offset = 0) -> Response:
    """Those that nobody has taken, oldest first."""
    return shapes.respond(service.context.threads.events(thread_id)[offset : offset + limit])
