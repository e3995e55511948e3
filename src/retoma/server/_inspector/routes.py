"""The page's files, and the routes that it reads. Those of one thread are in `thread_routes`."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response

from retoma._runs.finding import Position, Wanted
from retoma._threads.views import Data
from retoma._threads.watched import Watched
from retoma.checkpoint._inside import backend_of
from retoma.server._context import Context
from retoma.server._errors import Refusal
from retoma.server._inspector import drafts, operating, settings
from retoma.server._inspector.briefs import briefs
from retoma.server._inspector.lists import Lists, metadata_filter
from retoma.server._inspector.shapes import schemas
from retoma.server._inspector.thread_routes import Id, as_json, opened, run_routes, state_routes
from retoma.server._service import Service, Writing
from retoma.server._users import for_any_user, for_anyone, rule

_STATIC = Path(__file__).with_name("static")
# The system's own table is not asked, because on Windows it may call a script plain text.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_Time = Annotated[int, Query(ge=-(10**15), le=10**15)]  # in ms
_Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}\.[0-9]{1,18}$")]


def mount(app: FastAPI, context: Context) -> None:
    app.include_router(_files(), include_in_schema=False)
    watched = Watched(backend_of(context.saver))
    of_a_thread = (run_routes(context, watched), state_routes(context, watched), _draft_routes(watched))
    for router in (_list_routes(context), *of_a_thread):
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


async def _callers_service(request: Request) -> Service | None:
    """The journal alone can be inspected too, without threads' metadata and without crons."""
    service: Service | None = getattr(request.app.state, "service", None)
    return service and service.seen_with(request.scope["access"])


_Caller = Annotated[Service | None, Depends(_callers_service)]


def _position(cursor: str | None) -> Position | None:
    if cursor is None:
        return None
    updated, number = cursor.split(".")
    return int(updated), int(number)


def _list_routes(context: Context) -> APIRouter:
    router, known = APIRouter(), briefs(context)
    lists, overview = Lists(context, known), operating.Operating(context, known)

    @router.get("/server")
    @for_any_user
    def server() -> Data:
        return {"graphs": [{"name": name, **schemas(s)} for name, s in context.graphs.items()]}

    @router.get("/threads")
    @rule("threads", "search")
    def threads(
        service: _Caller,
        status: Id | None = None,
        part: Id = "",
        of: Id | None = None,
        meta: Annotated[list[str] | None, Query(max_length=8)] = None,
        since: _Time | None = None,
        until: _Time | None = None,
        before: _Cursor = None,
    ) -> Response:
        """By a `part` of the id, the graph that it is `of`, and each `meta` entry."""
        wanted = Wanted(
            status, part, since and since * 1000, until and until * 1000, metadata_filter(meta or (), of)
        )
        return as_json(lists.threads(service, wanted, _position(before)))

    @router.get("/inbox")
    @rule("threads", "search")
    def inbox(service: _Caller, before: _Cursor = None) -> Response:
        return as_json(lists.inbox(service, _position(before)))

    @router.get("/failures")
    @rule("threads", "search")
    def failures(service: _Caller) -> Response:
        return as_json(overview.failures(service))

    @router.get("/spending")
    @rule("threads", "search")
    def spending(service: _Caller, since: _Time) -> Response:
        return as_json(overview.spending(service, since * 1000))

    @router.get("/crons")
    @rule("crons", "search")
    def crons(service: _Caller) -> Response:
        return as_json(operating.crons(service))

    return router


def _draft_routes(watched: Watched) -> APIRouter:
    """What the page needs before it acts."""
    router = APIRouter()

    @router.get("/settings")
    @rule("threads", "read")
    def last_settings(service: Writing, thread: Id, graph: str) -> Response:
        served = service.graph(graph)
        if runs := service.runs.of_thread(thread, None, 1):
            found = settings.of_request(runs[0].request)
        else:
            with opened(watched, thread) as (_, trace):
                found = settings.of_journal(trace, served)
        return as_json({**found, "context": schemas(served)["context"]})

    @router.get("/editable")
    @rule("threads", "read")
    def editable(service: Writing, thread: Id, graph: str) -> Response:
        with opened(watched, thread) as (report, _):
            return as_json(drafts.editable(service.graph(graph), report))

    return router
