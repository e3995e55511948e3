"""What every request passes first, whoever sends it: its Host, its Origin, and the size of its body."""

from __future__ import annotations

import ipaddress
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retoma.server._errors import Refusal
from retoma.server._project import Cors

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


@lru_cache(64)  # parsing is slow, and every request names a host
def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Guard:
    def __init__(self, app: ASGIApp, safety: Safety, cors: Cors, *, has_users: bool) -> None:
        self._app, self._safety, self._cors = app, safety, cors
        self._asks_who = has_users or bool(safety.token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        headers = Headers(scope=scope)
        try:
            self._check_host(headers)
            self._check_origin(headers)
            if int(headers.get("content-length", 0)) > self._safety.max_body:
                raise self._too_large()
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send_with_headers)
        return await self._pass_on(scope, receive, send_with_headers)

    def _check_host(self, headers: Headers) -> None:
        """A page can point a name of its own at this machine, but not an address."""
        try:
            host = urlsplit(f"//{headers.get('host', '')}").hostname or ""
        except ValueError:
            host = ""
        if not (is_loopback(host) or host in self._safety.hosts or (self._asks_who and _address(host))):
            raise Refusal(
                "forbidden", f"This server does not answer to the host {host!r}. Allow it with --allow-host."
            )

    def _check_origin(self, headers: Headers) -> None:
        origin, host = headers.get("origin"), headers["host"]
        known = (f"http://{host}", f"https://{host}", *self._safety.origins)
        if not (origin is None or origin in known or self._cors.allows(origin)):
            raise Refusal(
                "forbidden",
                f"Pages from {origin!r} may not call this server. Allow them with --allow-origin.",
            )

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A body of no declared size is counted. Past the limit, the route sees its client leave."""
        seen, has_replied = 0, False

        async def counting() -> Message:
            nonlocal seen
            if seen <= self._safety.max_body:
                message = await receive()
                seen += len(message.get("body", b""))
                if seen <= self._safety.max_body:
                    return message
                if not has_replied:
                    await self._too_large().response()(scope, receive, send)
            return {"type": "http.disconnect"}

        async def unless_refused(message: Message) -> None:
            nonlocal has_replied
            if seen <= self._safety.max_body:
                has_replied = True
                await send(message)

        with suppress(ClientDisconnect):
            await self._app(scope, counting, unless_refused)

    def _too_large(self) -> Refusal:
        return Refusal(
            "too_large", f"The body is over {self._safety.max_body} bytes. --max-body sets the limit."
        )


def with_whole_ids(scope: Scope) -> Scope:
    """An id may hold a slash, so the API's routes see it still quoted, and unquote it themselves."""
    if not scope["path"].startswith(("/threads/", "/assistants/")):
        return scope
    parts = (unquote(part) for part in scope["raw_path"].decode("latin-1").split("/"))
    return {**scope, "path": "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)}
