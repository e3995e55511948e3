"""Reads facts off the errors of HTTP clients and provider SDKs, without importing any of them.

Errors and headers come from outside, so any attribute may be missing, raise or hold nonsense.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from datetime import UTC
from typing import Any

LONGEST_WAIT = 365 * 86400.0
"""Waits are cut to this, so that each is fit for a timer and a calendar."""


def attribute(owner: object, *path: str) -> Any:
    """The attribute at `path`, or None. Some are properties that raise, as httpx's `request` does."""
    try:
        for name in path:
            owner = getattr(owner, name)
    except Exception:
        return None
    return owner


def class_names(error: BaseException) -> list[str]:
    """The error's classes as "package.Class", most specific first. httpx2 counts as httpx."""
    return [
        f"{str(cls.__module__).partition('.')[0].removesuffix('2')}.{cls.__name__}"
        for cls in type(error).__mro__
    ]


def cause(error: BaseException) -> BaseException | None:
    """The error that this one wraps on purpose. urllib and requests keep it in an attribute."""
    for inner in (error.__cause__, attribute(error, "reason"), *error.args[:1]):
        if isinstance(inner, BaseException):
            return inner
    return None


def related(error: BaseException) -> Iterator[BaseException]:
    """The error, and all that it wraps, groups or was raised while handling, nearest first."""
    seen, pending = {id(error)}, [error]
    for current in pending:  # grows as links are followed
        yield current
        members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        for inner in (cause(current), *members, current.__context__):
            if inner is not None and id(inner) not in seen:
                seen.add(id(inner))
                pending.append(inner)


def status(error: BaseException) -> int | None:
    """The HTTP status of the response behind the error."""
    found = [attribute(error, "status_code"), attribute(error, "response", "status_code")]
    if attribute(error, "headers") is not None:  # urllib and aiohttp; alone, `status` could mean anything
        found.append(attribute(error, "status"))
    elif "urllib.HTTPError" in class_names(error):
        found.append(attribute(error, "code"))
    return next((int(value) for value in found if isinstance(value, int) and 100 <= value <= 599), None)


def codes(error: BaseException) -> list[str]:
    """The provider's names for the failure, most specific first."""
    found = [attribute(error, name) for name in ("error_code", "code", "type")]
    body = _body(error)
    inner = _entry(body, "error") or body
    found += [_entry(_entry(inner, "details"), "error_code"), _entry(inner, "code"), _entry(inner, "type")]
    return [code for code in found if isinstance(code, str) and code]


def request_id(error: BaseException) -> str | None:
    """What the provider's support needs to find the request."""
    value = attribute(error, "request_id") or header(error, "request-id") or header(error, "x-request-id")
    return value if isinstance(value, str) else None


def header(error: BaseException, name: str) -> str | None:
    """A header of the response behind the error. `name` is in lower case."""
    return _lookup(attribute(error, "response", "headers"), name) or _lookup(
        attribute(error, "headers"), name
    )


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked us to wait."""
    if (milliseconds := _number(header(error, "retry-after-ms"))) is not None:
        return min(milliseconds / 1000, LONGEST_WAIT)
    value = header(error, "retry-after")
    if (seconds := _number(value)) is not None:
        return min(seconds, LONGEST_WAIT)
    if (moment := _timestamp(value)) is not None:
        # The server's own clock, where it gives it, keeps a difference between clocks out of the wait.
        now = _timestamp(header(error, "date")) or time.time()
        return min(max(moment - now, 0.0), LONGEST_WAIT)
    return None


def sdk_retries(error: BaseException) -> int:
    """How many times the Anthropic or OpenAI SDK tried again by itself before it raised."""
    count = _number(_lookup(attribute(error, "request", "headers"), "x-stainless-retry-count"))
    return int(count or 0)


def _body(error: BaseException) -> object:
    if (body := attribute(error, "body")) is not None:
        return body
    # httpx and requests keep a body that has arrived here. Their public accessors may read the network.
    content = attribute(error, "response", "_content")
    if not isinstance(content, bytes) or len(content) > 65536:
        return None
    import json

    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def _entry(data: object, key: str) -> object:
    return data.get(key) if isinstance(data, dict) else None


def _lookup(headers: Any, name: str) -> str | None:
    if headers is None:
        return None
    try:
        return next((str(value).strip() for key, value in headers.items() if key.lower() == name), None)
    except Exception:
        return None


def _number(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def _timestamp(text: str | None) -> float | None:
    if not text:
        return None
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError, IndexError):
        return None
