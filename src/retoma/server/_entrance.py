"""The way from a connection to a route, when the project has routes and middleware of its own (`http.app`).

CORS, then `Guard`    the host, the origin and the body's declared size
`_Fork`               to the project's application or to the API. Either way, in the project's order:
its middleware        and `Gate`, which finds out who calls
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Match, Mount
from starlette.types import ASGIApp, Receive, Scope, Send

from retoma.server._errors import Refusal
from retoma.server._json_body import JsonBody
from retoma.server._project import Protection
from retoma.server._safety import Guard, Safety, with_whole_ids
from retoma.server._users.gate import Gate

_EXPOSED = ["Location", "Content-Location", "X-Pagination-Next"]
_NEVER_REPLACED = ("/ok", "/openapi.json")


def entrance(api: FastAPI, safety: Safety, protection: Protection) -> ASGIApp:
    http, custom = protection.http, protection.custom_app
    own = list(custom.user_middleware) if custom else []

    def layers(app: Starlette) -> list[Middleware]:
        gate = Middleware(Gate, safety.token, protection, _finder(app), app is api)
        return [gate, *own] if http.middleware_order == "auth_first" else [*own, gate]

    api.user_middleware = [*layers(api), Middleware(JsonBody, safety.max_body)]
    if custom and http.enable_custom_route_auth:
        custom.user_middleware = layers(custom)
    app: ASGIApp = Guard(_Fork(api, protection), safety, http.cors, has_users=bool(protection.handlers))
    cors = http.cors
    if not (safety.origins or cors.allow_origins or cors.allow_origin_regex):
        return app
    return CORSMiddleware(
        app,
        allow_origins=[*safety.origins, *cors.allow_origins],
        allow_origin_regex=cors.allow_origin_regex.pattern if cors.allow_origin_regex else None,
        allow_methods=cors.allow_methods,
        allow_headers=cors.allow_headers,
        allow_credentials=cors.allow_credentials,
        expose_headers=[*_EXPOSED, *cors.expose_headers],
        max_age=cors.max_age,
    )


class _Fork:
    def __init__(self, api: FastAPI, protection: Protection) -> None:
        self._api, self._custom = api, protection.custom_app
        self._disabled = protection.http.disabled_paths()
        self._in_api = _finder(api)
        self._in_custom = _finder(self._custom) if self._custom else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for_api = with_whole_ids(scope)
        is_disabled = bool(self._disabled and self._disabled.match(for_api["path"]))
        if self._custom and self._is_custom(scope, None if is_disabled else for_api):
            await self._custom(scope, receive, send)
        elif is_disabled:
            refusal = Refusal("not_found", 'This route is turned off by "http" in langgraph.json.')
            await refusal.response()(scope, receive, send)
        else:
            await self._api(for_api, receive, send)

    def _is_custom(self, scope: Scope, for_api: Scope | None) -> bool:
        """The project's route replaces the API's, unless it is one that takes whatever is left."""
        assert self._in_custom
        if scope["path"] in _NEVER_REPLACED or (found := self._in_custom(scope)) is None:
            return False
        return not (found["takes_all"] and for_api and self._in_api(for_api))


def _finder(app: Starlette) -> Callable[[Scope], Scope | None]:
    """Finds what the application's router will, before it does: the endpoint and the path's parameters."""
    routes: Sequence = list(iter_route_contexts(app.routes))  # type: ignore[type-arg]

    def find(scope: Scope) -> Scope | None:
        for route in routes:
            match, found = route.matches(dict(scope))
            if match == Match.FULL:
                takes_all = isinstance(route.original_route, Mount) or ":path}" in (route.path or "")
                return {**found, "takes_all": takes_all}
        return None

    return find
