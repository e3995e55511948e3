"""The routes for crons. Whatever would keep a cron's runs from being accepted is refused when it is made."""

from __future__ import annotations

from typing import Any
from uuid import uuid4

from fastapi import APIRouter, Response

from retoma._common.containment import contains
from retoma._common.reporting import listed
from retoma._runs.crons.table import Cron, Definition, History
from retoma._runs.graphs import assistant_id
from retoma._runs.live import off_loop
from retoma._runs.request import WorkRequest
from retoma._runs.thread_table import now
from retoma._threads.configs import timestamp
from retoma.server import _settings
from retoma.server import _shapes as shapes
from retoma.server._bodies import Json, PathId
from retoma.server._cron_bodies import CronFilter, CronPatch, CronSearch, NewCron, run_body
from retoma.server._errors import Refusal
from retoma.server._service import Reading, Service, Writing
from retoma.server._users import rule

router = APIRouter(tags=["crons"])

_CRONS, _CRON = "/runs/crons", "/runs/crons/{cron_id}"


@router.post(_CRONS)
@rule("crons", "create")
async def create_cron(service: Writing, body: NewCron) -> Response:
    """Each of its runs gets a new thread."""
    return await _create(service, None, body)


@router.post(f"/threads/{{thread_id}}{_CRONS}")
@rule("crons", "create")
async def create_cron_on_thread(service: Writing, thread_id: PathId, body: NewCron) -> Response:
    """Its runs take their turns on this thread, and it is deleted with the thread."""
    await service.allowed_to("read", thread_id)
    return await _create(service, thread_id, body)


@router.post(f"{_CRONS}/search")
@rule("crons", "search")
def search_crons(service: Reading, body: CronSearch) -> Response:
    def order(cron: Json) -> tuple[bool, Any]:
        return cron[body.sort_by] is None, cron[body.sort_by]

    found = sorted(map(shown, _matching(service, body)), key=order, reverse=body.sort_order == "desc")
    end = body.offset + body.limit
    page = [
        shapes.selected(cron | {"now": timestamp(now())}, body.select) for cron in found[body.offset : end]
    ]
    return shapes.page(page, body.offset, has_more=end < len(found))


@router.post(f"{_CRONS}/count")
@rule("crons", "search")
def count_crons(service: Reading, body: CronFilter) -> int:
    return len(_matching(service, body))


@router.get(_CRON)
@rule("crons", "read")
def get_cron(service: Reading, cron_id: PathId) -> Response:
    return shapes.respond(shown(_find(service, cron_id)))


@router.patch(_CRON)
@rule("crons", "update")
async def update_cron(service: Writing, cron_id: PathId, body: CronPatch) -> Response:
    """If its times change, or it is enabled again, its next firing is the first from now on."""
    while True:  # a firing or another edit may come in between
        before = await off_loop(_find, service, cron_id)
        cron = before._replace(definition=_patched(service, before, body), updated=now())
        if body.payload():
            await _check_run(service, cron)
        if _timing(cron.definition) != _timing(before.definition):
            cron = await _rescheduled(service, cron)
        if await off_loop(service.crons.table.edit, cron):
            return shapes.respond(shown(cron))


@router.delete(_CRON, status_code=204)
@rule("crons", "delete")
async def delete_cron(service: Writing, cron_id: PathId) -> None:
    """The runs that it has made go on."""
    await off_loop(_find, service, cron_id)
    await service.crons.delete(cron_id)


async def _create(service: Service, thread_id: str | None, body: NewCron) -> Response:
    definition = Definition(
        assistant_id=body.assistant_id,
        schedule=body.schedule,
        timezone=body.timezone,
        end_time=body.end_time.timestamp() if body.end_time else None,
        enabled=body.enabled,
        on_run_completed=None if thread_id else body.on_run_completed,
        payload={"assistant_id": body.assistant_id, **body.payload()},
        metadata=_settings.masked(service.access.stamped(body.metadata)),
        user=service.access.stored_user(),
    )
    created = now()
    cron = Cron(str(uuid4()), "", thread_id, created, created, None, 0, History(), definition)
    request = await _check_run(service, cron)
    definition = definition._replace(assistant_id=request.labels["assistant_id"])
    cron = await _rescheduled(service, cron._replace(graph=request.labels["graph_id"], definition=definition))
    await off_loop(service.crons.table.add, cron)
    return shapes.respond(shown(cron))


def _patched(service: Service, cron: Cron, body: CronPatch) -> Definition:
    was = cron.definition
    changes = body.model_dump(include={"schedule", "timezone", "enabled"}, exclude_unset=True)
    if "end_time" in body.model_fields_set:
        changes["end_time"] = body.end_time.timestamp() if body.end_time else None
    if "on_run_completed" in body.model_fields_set and cron.thread is None:
        changes["on_run_completed"] = body.on_run_completed
    if body.payload():  # nobody may have a run of their own wording made with another's rights
        changes["user"] = service.access.stored_user() or was.user
    metadata = {**was.metadata, **_settings.masked(service.access.stamped(body.metadata))}
    return was._replace(**changes, payload={**was.payload, **body.payload()}, metadata=metadata)


def _timing(definition: Definition) -> tuple[object, ...]:
    return definition.schedule, definition.timezone, definition.end_time, definition.enabled


async def _rescheduled(service: Service, cron: Cron) -> Cron:
    try:
        return await off_loop(service.crons.rescheduled, cron)
    except ValueError as error:
        raise Refusal("invalid", str(error)) from None


async def _check_run(service: Service, cron: Cron) -> WorkRequest:
    secrets: list[str] = []
    for name in ("config", "context"):
        _settings.without_secrets(cron.definition.payload.get(name), name, secrets)
    if secrets:
        raise Refusal(
            "invalid",
            f"A cron is stored, and secrets are not, so its runs would lack {listed(secrets)}. "
            "Give that to the server in its environment.",
        )
    return await service.prepare(cron.thread, run_body(cron))


def _find(service: Service, cron_id: str) -> Cron:
    cron = service.crons.table.get(cron_id)
    if cron is None or not service.access.sees("crons", cron.definition.metadata):
        raise Refusal("not_found", f"There is no cron {cron_id!r}.")
    return cron


def _matching(service: Service, wanted: CronFilter) -> list[Cron]:
    """In Python, since a cron's definition may be encrypted."""
    metadata, named = service.access.searched(wanted.metadata), wanted.assistant_id
    return [
        cron
        for cron in service.crons.table.all(wanted.thread_id)
        if service.access.sees("crons", cron.definition.metadata)
        and contains(cron.definition.metadata, metadata)
        and wanted.enabled in (None, cron.definition.enabled)
        and (named is None or cron.definition.assistant_id in (named, assistant_id(named)))
    ]


def shown(cron: Cron) -> Json:
    def time_of(seconds: float | None) -> str | None:
        return None if seconds is None else timestamp(round(seconds * 10**6))

    definition = cron.definition
    return {
        "cron_id": cron.id,
        "assistant_id": definition.assistant_id,
        "thread_id": cron.thread,
        "schedule": definition.schedule,
        "timezone": definition.timezone,
        "enabled": definition.enabled,
        "next_run_date": time_of(cron.due),
        "end_time": time_of(definition.end_time),
        "on_run_completed": definition.on_run_completed,
        "payload": {**definition.payload, "metadata": definition.metadata},
        "metadata": definition.metadata,
        "user_id": definition.user and definition.user["identity"],
        "created_at": timestamp(cron.created),
        "updated_at": timestamp(cron.updated),
        **cron.history._asdict(),
    }
