"""What every request passes before it reaches a route: Host, Origin, token, and the body's size and depth."""

from __future__ import annotations

import hmac
import ipaddress
import json
import math
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retoma.server._errors import Refusal
from retoma.server._users import OPERATOR

MAX_DEPTH = 64
_PUBLIC = ("/", "/ok", "/favicon.ico")
_PUBLIC_FOLDER = "/static/"
"""These need no token, so they must hold no data: the health route, and the inspector's own files."""
_HEADERS = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY", "Cache-Control": "no-store"}


@dataclass(frozen=True)
class Safety:
    token: str | None = None
    hosts: tuple[str, ...] = ()  # beside localhost and addresses
    origins: tuple[str, ...] = ()  # beside the server's own
    max_body: int = 10 << 20


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Guard:
    def __init__(self, app: ASGIApp, safety: Safety) -> None:
        self._app, self._safety = app, safety

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope, receive)
        try:
            self._check_host(request.headers)
            self._check_origin(request.headers)
            self._check_token(request)
            body = await self._read(request)
        except ClientDisconnect:
            return None
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send_with_headers)
        scope["access"] = OPERATOR
        return await self._app(_with_whole_ids(scope), _replaying(body, receive), send_with_headers)

    def _check_host(self, headers: Headers) -> None:
        """A page can point a name of its own at this machine, but not an address."""
        try:
            host = urlsplit(f"//{headers.get('host', '')}").hostname or ""
        except ValueError:
            host = ""
        if not (is_loopback(host) or host in self._safety.hosts or (self._safety.token and _address(host))):
            raise Refusal(
                "forbidden", f"This server does not answer to the host {host!r}. Allow it with --allow-host."
            )

    def _check_origin(self, headers: Headers) -> None:
        origin, host = headers.get("origin"), headers["host"]
        if origin not in (None, f"http://{host}", f"https://{host}", *self._safety.origins):
            raise Refusal(
                "forbidden",
                f"Pages from {origin!r} may not call this server. Allow them with --allow-origin.",
            )

    def _check_token(self, request: Request) -> None:
        token, path = self._safety.token, request.scope["path"]
        is_public = path in _PUBLIC or path.startswith(_PUBLIC_FOLDER)
        if token is None or (is_public and request.method in ("GET", "HEAD")):
            return
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        offered = (bearer.strip() if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", ""))
        if not any(hmac.compare_digest(given.encode(), token.encode()) for given in offered):
            raise Refusal("unauthorized", "Send this server's token as `Authorization: Bearer TOKEN`.")

    async def _read(self, request: Request) -> bytes:
        body, limit = bytearray(), self._safety.max_body
        async for piece in request.stream():
            body += piece
            if len(body) > limit:
                raise Refusal("too_large", f"The body is over {limit} bytes. --max-body sets the limit.")
        if body:
            if (
                request.headers.get("content-type", "").partition(";")[0].strip().lower()
                != "application/json"
            ):
                raise Refusal("bad_request", "Send the body as `Content-Type: application/json`.", status=415)
            _check_json(body)
        return bytes(body)


def _check_json(body: bytearray) -> None:
    too_deep = Refusal("invalid", f"The body is nested more than {MAX_DEPTH} levels deep.")
    try:
        level: list[Any] = [json.loads(body, parse_constant=_finite, parse_float=_finite)]
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Refusal("bad_request", f"The body is not valid JSON: {error}.") from None
    for _ in range(MAX_DEPTH):
        containers = (v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list))
        level = [item for items in containers for item in items if isinstance(item, dict | list)]
    if level:
        raise too_deep


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _with_whole_ids(scope: Scope) -> Scope:
    """An id may hold a slash, so the API's routes see it still quoted, and unquote it themselves."""
    if not scope["path"].startswith(("/threads/", "/assistants/")):
        return scope
    parts = (unquote(part) for part in scope["raw_path"].decode("latin-1").split("/"))
    return {**scope, "path": "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)}
