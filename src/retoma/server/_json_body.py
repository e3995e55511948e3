"""Reads a request's body for the API, and refuses one that is not JSON, or is too costly to hold."""

from __future__ import annotations

import json
import math
import re
from itertools import islice
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retoma.server._errors import Refusal

MAX_DEPTH = 64
# In memory each value takes tens of bytes, however short its text. So the size alone does not bound the cost.
_BYTES_PER_VALUE = 8
_FEWEST_VALUES = 100_000
_BEFORE_A_VALUE = "[{:,"
_STRING_OR_SIGN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([\[{:,])', re.DOTALL)


class JsonBody:
    def __init__(self, app: ASGIApp, max_body: int) -> None:
        self._app, self._most_values = app, max(max_body // _BYTES_PER_VALUE, _FEWEST_VALUES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            receive = replaying(await _read(Request(scope, receive), self._most_values), receive)
        except ClientDisconnect:
            return None
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send)
        return await self._app(scope, receive, send)


async def _read(request: Request, most_values: int) -> bytes:
    if body := await request.body():
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal("bad_request", "Send the body as `Content-Type: application/json`.", status=415)
        _check_json(body, most_values)
    return body


def _check_count(text: str, most: int) -> None:
    if sum(map(text.count, _BEFORE_A_VALUE)) <= most:  # which also counts those inside strings
        return
    signs = (found for found in _STRING_OR_SIGN.finditer(text) if found.lastindex)
    if next(islice(signs, most, None), None):
        raise Refusal("too_large", f"The body has over {most} keys and values. --max-body raises the limit.")


def _check_json(body: bytes, most_values: int) -> None:
    too_deep = Refusal("invalid", f"The body is nested more than {MAX_DEPTH} levels deep.")
    try:
        text = body.decode(json.detect_encoding(body), "surrogatepass")
        _check_count(text, most_values)
        level: list[Any] = [json.loads(text, parse_constant=_finite, parse_float=_finite)]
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


def replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
