"""Reads a request's body for the API, and refuses one that is not JSON, or is too costly to hold."""

from __future__ import annotations

import json
import math
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retoma.server._errors import Refusal
from retoma.server._json_cost import costs_more

MAX_DEPTH = 64
# What a parsed body may take in memory, as a multiple of --max-body. A run holds three or four such copies.
_MEMORY_PER_BYTE = 8
_LEAST_MEMORY = 16 << 20


class JsonBody:
    def __init__(self, app: ASGIApp, max_body: int) -> None:
        self._app, self._most_memory = app, max(max_body * _MEMORY_PER_BYTE, _LEAST_MEMORY)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            receive = replaying(await _read(Request(scope, receive), self._most_memory), receive)
        except ClientDisconnect:
            return None
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send)
        return await self._app(scope, receive, send)


async def _read(request: Request, most_memory: int) -> bytes:
    if body := await request.body():
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal("bad_request", "Send the body as `Content-Type: application/json`.", status=415)
        _check_json(body, most_memory)
    return body


def _check_json(body: bytes, most_memory: int) -> None:
    too_deep = Refusal("invalid", f"The body is nested more than {MAX_DEPTH} levels deep.")
    try:
        text = body.decode(json.detect_encoding(body), "surrogatepass")
        if costs_more(text, most_memory):
            raise Refusal(
                "too_large",
                f"The body has so many lists, objects and strings that it would take over "
                f"{most_memory >> 20} MiB of memory. --max-body raises the limit.",
            )
        level: list[Any] = [_parse(text)]
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Refusal("bad_request", f"The body is not valid JSON: {error}.") from None
    for _ in range(MAX_DEPTH):
        containers = (v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list))
        level = [item for items in containers for item in items if isinstance(item, dict | list)]
        if not level:
            return
    raise too_deep


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


_parse = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).decode


def replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
