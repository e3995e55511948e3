"""Finds out who calls: the operator by the token, or a user by the program's handler. Nobody else passes."""

from __future__ import annotations

import hmac
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from starlette.authentication import AuthCredentials
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from retoma.server._errors import Refusal
from retoma.server._json_body import replaying
from retoma.server._users.access import OPERATOR, Access
from retoma.server._users.rules import rule_of

if TYPE_CHECKING:
    from retoma.server._project import Protection


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        protection: Protection,
        find_route: Callable[[Scope], Scope | None],
        is_api: bool,
    ) -> None:
        self._app, self._token, self._find_route, self._is_api = app, token, find_route, is_api
        self._handlers, self._headers = protection.handlers, protection.http.configurable_headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        access: Access | None  # None on a route that is open to anyone
        try:
            if self._is_operator(headers):
                access = OPERATOR
            else:
                access, receive = await self._admit(scope, receive)
        except ClientDisconnect:
            return None
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send)
        if access and self._headers.includes:
            chosen = {name: value for name, value in headers.items() if self._headers.has(name)}
            access = replace(access, headers=chosen, is_header=self._headers.has)
        scope["access"] = access
        if access and access.user:  # where Starlette's `request.user` and `request.auth` look
            scope["user"], scope["auth"] = access.user, AuthCredentials(access.user.permissions)
        return await self._app(scope, receive, send)

    def _is_operator(self, headers: Headers) -> bool:
        if self._token is None:
            return self._handlers is None
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = (bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        return any(hmac.compare_digest(given.encode(), self._token.encode()) for given in offered)

    async def _admit(self, scope: Scope, receive: Receive) -> tuple[Access | None, Receive]:
        route = self._find_route(scope) or {}
        stated = rule_of(route.get("endpoint")) if self._is_api else None
        if stated and stated.who == "anyone":
            return None, receive
        if self._handlers is None:
            raise Refusal("unauthorized", "Send this server's token as `Authorization: Bearer TOKEN`.")
        request = Request({**scope, "path_params": route.get("path_params", {})}, receive)
        if self._handlers.reads_body:
            receive = replaying(await request.body(), receive)
        return Access(await self._handlers.authenticate(request), self._handlers), receive
