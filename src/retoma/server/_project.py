"""The keys of a langgraph.json that say who may reach the server, and how. Each is honoured or refused.

The models below list what is honoured. Any other key in these sections might protect something, so it stops
the server from starting.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.applications import Starlette

from retoma import _loading
from retoma._loading import hooking
from retoma._loading.project import Project
from retoma.graph import _targets
from retoma.graph._targets import TargetError
from retoma.server._users.handlers import Handlers

_CREDENTIALS = ("authorization", "x-api-key", "cookie")
_ROUTES = {
    "disable_assistants": r"/assistants",
    "disable_threads": r"/threads(?!/[^/]+/runs)|/inspector",
    "disable_runs": r"(/threads/[^/]+)?/runs|/threads/[^/]+/(commands|stream|cancel)|/inspector",
    "disable_store": r"/store",
    "disable_meta": r"/openapi\.json|/info|/metrics",
    "disable_ui": r"/inspector|/static|/$",
}


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Cors(_Section):
    allow_origins: list[str] = []
    allow_origin_regex: re.Pattern[str] | None = None
    allow_methods: list[str] = ["*"]
    allow_headers: list[str] = ["*"]
    allow_credentials: bool = False
    expose_headers: list[str] = []
    max_age: int = 600

    def allows(self, origin: str) -> bool:
        is_listed = origin in self.allow_origins or "*" in self.allow_origins
        return is_listed or bool(self.allow_origin_regex and self.allow_origin_regex.fullmatch(origin))


class HeaderChoice(_Section):
    includes: list[str] = []
    excludes: list[str] = []

    def has(self, name: str) -> bool:
        """Credentials are included only by their own name, never by a pattern."""
        name, includes = name.lower(), [pattern.lower() for pattern in self.includes]
        if any(fnmatchcase(name, pattern.lower()) for pattern in self.excludes):
            return False
        return name in includes or (name not in _CREDENTIALS and any(fnmatchcase(name, p) for p in includes))


class Http(_Section):
    app: str | None = None
    enable_custom_route_auth: bool = True
    middleware_order: Literal["auth_first", "middleware_first"] = "middleware_first"
    cors: Cors = Cors()
    configurable_headers: HeaderChoice = HeaderChoice()
    disable_assistants: bool = False
    disable_threads: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_meta: bool = False
    disable_ui: bool = False
    disable_webhooks: bool = False
    # These hold whatever they say: there are no such routes, and no header is ever logged.
    disable_mcp: bool = False
    disable_a2a: bool = False
    logging_headers: HeaderChoice = HeaderChoice()

    def disabled_paths(self) -> re.Pattern[str] | None:
        patterns = [pattern for key, pattern in _ROUTES.items() if getattr(self, key)]
        return re.compile(f"({'|'.join(patterns)})(/|$)") if patterns else None


class Auth(_Section):
    path: str
    openapi: dict[str, Any] = {}
    # These hold too: there is no way in for Studio, and every request is authenticated afresh.
    disable_studio_auth: bool = False
    cache: dict[str, Any] = {}


class _Sections(BaseModel):
    auth: Auth | None = None
    http: Http | None = None


class Protection(NamedTuple):
    http: Http = Http()
    handlers: Handlers | None = None
    custom_app: Starlette | None = None
    openapi: dict[str, Any] | None = None


def load(arguments: Sequence[str]) -> Protection:
    """Call it once the graphs are loaded, since that sets up the project's environment."""
    entries = [entry for argument in arguments for entry in _loading.each(argument)]
    projects = {entry.project.path.resolve(): entry.project for entry in entries if entry.project}
    stating = [project for project in projects.values() if _without_nulls(project.server_settings)]
    if len(stating) > 1:
        raise TargetError(
            f'Both {stating[0].path} and {stating[1].path} have "auth" or "http", and a server can follow '
            "only one. Serve them apart."
        )
    return _protection(stating[0]) if stating else Protection()


def _protection(project: Project) -> Protection:
    sections = _parse(project)
    auth, http = sections.auth, sections.http or Http()
    try:
        handlers = Handlers(_find(project, auth.path)) if auth else None
    except ValueError as error:
        raise TargetError(f'Cannot use the "auth" of {project.path}: {error}.') from None
    app = _find(project, http.app) if http.app else None
    if http.app and not isinstance(app, Starlette):
        raise TargetError(f'"http.app" in {project.path} must name a Starlette or FastAPI application.')
    return Protection(http, handlers, app, auth.openapi if auth else None)


def _parse(project: Project) -> _Sections:
    if project.server_settings.get("webhooks"):
        raise TargetError(
            f'"webhooks" in {project.path} is not supported, and serving without it could open what it '
            "protects. Remove it, and list the addresses with --allow-webhook."
        )
    try:
        return _Sections.model_validate(_without_nulls(project.server_settings))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] != "extra_forbidden":
            raise TargetError(f'"{key}" in {project.path} cannot be used: {problem["msg"]}.') from None
        raise TargetError(
            f'"{key}" in {project.path} is not supported, and serving without it could open what it protects.'
        ) from None


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: _without_nulls(item) for name, item in value.items() if item is not None}


def _find(project: Project, path: str) -> Any:
    target = _targets.absolute(project.locate(path))
    with hooking.if_needed(target):
        return _targets.find(target)
