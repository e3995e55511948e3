"""Reads facts off the errors of HTTP clients and provider SDKs, without importing any of them."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator
from datetime import UTC
from typing import Any

from retoma.retry._bodies import details, said
from retoma.retry._reading import attribute, class_names, entry

LONGEST_WAIT = 365 * 86400.0
"""Waits are cut to this, so that each is fit for a timer and a calendar."""

_STATUS_IN_CODE = frozenset({"urllib.HTTPError", "google.APIError"})
_LIMIT_AND_REQUEST = re.compile(r"Limit (\d{1,15}), (?:Used \d+, )?Requested ~?(\d{1,15})")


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
    found = [
        attribute(error, "status_code"),
        attribute(error, "response", "status_code"),
        _aws(error, "ResponseMetadata", "HTTPStatusCode"),
    ]
    if attribute(error, "headers") is not None:  # urllib and aiohttp; alone, `status` could mean anything
        found.append(attribute(error, "status"))
    elif _STATUS_IN_CODE.intersection(class_names(error)):
        found.append(attribute(error, "code"))
    return next((int(value) for value in found if isinstance(value, int) and 100 <= value <= 599), None)


def status_in_body(error: BaseException) -> int | None:
    """The status that a gateway gives as the error's code, since it has already answered 200."""
    code = str(said(error).get("code"))
    return int(code) if re.fullmatch("[45][0-9][0-9]", code) else None


def codes(error: BaseException) -> list[str]:
    """The provider's names for the failure, most specific first."""
    body = said(error)
    found = [
        *(attribute(error, name) for name in ("error_code", "code", "type")),
        entry(body, "details", "error_code"),
        *(detail.get("reason") for detail in details(error, "ErrorInfo")),
        *(body.get(name) for name in ("code", "type", "status")),
        aws_code(error),
    ]
    return [code for code in found if isinstance(code, str) and code]


def aws_code(error: BaseException) -> str | None:
    """botocore's name for the failure. Inside a stream, AWS writes the same names with a small initial."""
    code = _aws(error, "Error", "Code")
    return code[:1].upper() + code[1:] if isinstance(code, str) else None


def exceeds_whole_limit(error: BaseException) -> bool:
    """Whether this one request is more than the rate limit ever allows. OpenAI says so only in words."""
    message = str(said(error).get("message"))
    if found := _LIMIT_AND_REQUEST.search(message):
        return int(found[2]) > int(found[1])
    return message.startswith("Request too large for ")


def daily_quota_is_spent(error: BaseException) -> bool:
    """Gemini gives this the status of a passing limit, and often a wait of seconds that will not help."""
    lists = [failure.get("violations") for failure in details(error, "QuotaFailure")]
    violations = [each for found in lists if isinstance(found, list) for each in found]
    return any("PerDay" in str(entry(violation, "quotaId")) for violation in violations)


def request_id(error: BaseException) -> str | None:
    """What the provider's support needs to find the request."""
    value = attribute(error, "request_id") or header(error, "request-id") or header(error, "x-request-id")
    value = value or _aws(error, "ResponseMetadata", "RequestId")
    return value if isinstance(value, str) else None


def header(error: BaseException, name: str) -> str | None:
    """A header of the response behind the error. `name` is in lower case."""
    return (
        _lookup(attribute(error, "response", "headers"), name)
        or _lookup(attribute(error, "headers"), name)
        or _lookup(_aws(error, "ResponseMetadata", "HTTPHeaders"), name)
    )


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked us to wait."""
    for name in ("retry-after-ms", "x-amz-retry-after"):
        if (milliseconds := _number(header(error, name))) is not None:
            return min(milliseconds / 1000, LONGEST_WAIT)
    value = header(error, "retry-after")
    if (seconds := _number(value)) is not None:
        return min(seconds, LONGEST_WAIT)
    if (moment := _timestamp(value)) is not None:
        # The server's own clock, where it gives it, keeps a difference between clocks out of the wait.
        now = _timestamp(header(error, "date")) or time.time()
        return min(max(moment - now, 0.0), LONGEST_WAIT)
    for advice in details(error, "RetryInfo"):  # Google's is in the body, written like "37.5s"
        if (seconds := _number(str(advice.get("retryDelay")).removesuffix("s"))) is not None:
            return min(seconds, LONGEST_WAIT)
    return None


def sdk_retries(error: BaseException) -> int:
    """How many times the SDK of Anthropic, OpenAI or AWS tried again by itself before it raised."""
    count = _number(_lookup(attribute(error, "request", "headers"), "x-stainless-retry-count"))
    return int(count or _number(str(_aws(error, "ResponseMetadata", "RetryAttempts"))) or 0)


def _aws(error: BaseException, *path: str) -> Any:
    """botocore's `response` is a dict: the parsed body, and the facts of HTTP under "ResponseMetadata"."""
    return entry(attribute(error, "response"), *path)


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
