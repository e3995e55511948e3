"""The page's files, and its read routes. A thread's id travels in the query, where any text fits."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Response

from retoma._threads.report import Report
from retoma._threads.trace import Trace
from retoma._threads.views import Data
from retoma._threads.watched import Watched
from retoma.checkpoint._inside import backend_of
from retoma.server._context import Context
from retoma.server._errors import Refusal
from retoma.server._inspector import pages, settings, state
from retoma.server._inspector.lists import Lists
from retoma.server._inspector.overview import overview, version
from retoma.server._inspector.shapes import schemas
from retoma.server._service import OfUser, Writing
from retoma.server._users import for_any_user, for_anyone, rule

_STATIC = Path(__file__).with_name("static")
# The system's own table is not asked, because on Windows it may call a script plain text.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_Id = Annotated[str, Query(pattern="^[^\\x00]+$")]
_Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}\.[0-9]{1,18}$")]


def mount(app: FastAPI, context: Context) -> None:
    app.include_router(_files(), include_in_schema=False)
    watched = Watched(backend_of(context.saver))
    for router in (_list_routes(context), _thread_routes(context, watched), _draft_routes(watched)):
        app.include_router(router, prefix="/inspector", include_in_schema=False)


def _files() -> APIRouter:
    router = APIRouter()
    files = {path.relative_to(_STATIC).as_posix(): path for path in _STATIC.rglob("*") if path.is_file()}

    @router.get("/static/{name:path}")
    @for_anyone
    def file(name: str) -> Response:
        if (path := files.get(name)) is None:
            raise Refusal("not_found", f"The inspector has no file {name!r}.")
        headers = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "no-referrer"}
        return Response(path.read_bytes(), headers=headers, media_type=_TYPES.get(path.suffix, "text/plain"))

    @router.get("/")
    @for_anyone
    def page() -> Response:
        return file("index.html")

    return router


def _json(data: Any) -> Response:
    """In ASCII, so that a lone surrogate in an error's message cannot fail the whole page."""
    return Response(json.dumps(data, separators=(",", ":")), media_type="application/json")


@contextmanager
def _open(watched: Watched, thread_id: str) -> Iterator[tuple[Report, Trace]]:
    with watched.open(thread_id) as found:
        if found is None:
            raise Refusal("not_found", f"Nothing has run on a thread with the id {thread_id!r}.")
        yield found


def _list_routes(context: Context) -> APIRouter:
    router, lists = APIRouter(), Lists(context)

    @router.get("/server")
    @for_any_user
    def server() -> Data:
        return {"graphs": [{"name": name, **schemas(s)} for name, s in context.graphs.items()]}

    @router.get("/threads")
    @rule("threads", "search")
    def threads(service: OfUser, status: _Id | None = None, before: _Cursor = None) -> Response:
        return _json(lists.threads(service, status, before))

    @router.get("/inbox")
    @rule("threads", "search")
    def inbox(service: OfUser, before: _Cursor = None) -> Response:
        return _json(lists.inbox(service, before))

    return router


def _thread_routes(context: Context, watched: Watched) -> APIRouter:
    router, threads = APIRouter(), context.threads

    @router.get("/thread")
    @rule("threads", "read")
    def standing(thread: _Id, unless: str | None = None, graph: str | None = None) -> Response:
        with _open(watched, thread) as (report, trace):
            if version(context, report) == unless:
                return Response(status_code=204)
            return _json(overview(context, report, trace, graph))

    @router.get("/timeline")
    @rule("threads", "read")
    def timeline(
        thread: _Id, end: int | None = None, node: str | None = None, errors: bool = False
    ) -> Response:
        with _open(watched, thread) as (report, trace):
            return _json(pages.timeline(report, trace, end, node, errors))

    @router.get("/checkpoints")
    @rule("threads", "read")
    def checkpoints(thread: _Id, checkpoint: str | None = None) -> Response:
        with _open(watched, thread) as (_, trace):
            return _json(pages.checkpoints(trace, checkpoint))

    @router.get("/step")
    @rule("threads", "read")
    def at_step(thread: _Id, step: int) -> Response:
        with _open(watched, thread) as (_, trace):
            checkpoint = pages.at_step(trace, step)
        if checkpoint is None:
            raise Refusal("not_found", f"Thread {thread!r} has no checkpoint at step {step}.")
        return _json({"checkpoint": checkpoint})

    @router.get("/state")
    @rule("threads", "read")
    def state_at(thread: _Id, checkpoint: str | None = None) -> Response:
        with _open(watched, thread) as (_, trace):
            checkpoint = checkpoint or pages.at_step(trace, None)
        return _json(state.at(threads, thread, checkpoint) if checkpoint else {})

    @router.get("/value")
    @rule("threads", "read")
    def value(thread: _Id, checkpoint: str, key: str) -> Response:
        return _json({"value": state.value(threads, thread, checkpoint, key)})

    return router


def _draft_routes(watched: Watched) -> APIRouter:
    """What the page needs before it acts."""
    router = APIRouter()

    @router.get("/settings")
    @rule("threads", "read")
    def last_settings(service: Writing, thread: _Id, graph: str) -> Response:
        served = service.graph(graph)
        if runs := service.runs.of_thread(thread, None, 1):
            found = settings.of_request(runs[0].request)
        else:
            with _open(watched, thread) as (_, trace):
                found = settings.of_journal(trace, served)
        return _json({**found, "context": schemas(served)["context"]})

    @router.get("/editable")
    @rule("threads", "read")
    def editable(service: Writing, thread: _Id, graph: str) -> Response:
        with _open(watched, thread) as (report, _):
            return _json(state.editable(service.graph(graph), report.checkpoint))

    return router
