"""Decides what kind of failure an error is, looking through wrappers and exception groups."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from retoma.errors import GraphBubbleUp, RetomaError
from retoma.retry import _evidence as evidence
from retoma.retry import _kinds as kinds
from retoma.retry._bodies import said
from retoma.retry._kinds import Kind, Verdict
from retoma.retry._reading import attribute, class_names

_GRAVEST_FIRST: tuple[Kind, ...] = ("bug", "permanent", "rate_limited", "overloaded", "transient", "unknown")


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """What `triage` made of an error."""

    kind: Kind
    """One of "overloaded", "rate_limited", "transient", "permanent", "bug" and "unknown"."""
    retryable: bool
    """Whether the default retry policy tries again."""
    retry_after: float | None = None
    """The seconds that the server asked to wait, if it did."""
    status: int | None = None
    """The HTTP status, if there was a response. An error inside a stream may have 200."""
    advice: str = ""
    """One sentence on what to do."""


def triage(error: BaseException) -> Diagnosis:
    """Say what kind of failure `error` is, and whether trying again can help. Never raises.

    It knows the errors of the SDKs of Anthropic, OpenAI, Google and AWS, and of LangChain, httpx, httpx2,
    requests and the standard library. An error raised from one of those is judged as that one. An
    exception group is retryable only if all its members are.
    """
    return examine(error)[0]


def examine(error: BaseException) -> tuple[Diagnosis, BaseException]:
    """The diagnosis, and the error in the chain that it rests on."""
    try:
        return _examine(error, frozenset())
    except Exception:  # a failure here must not hide the error that is being reported
        return _diagnosis(kinds.UNKNOWN), error


def _examine(error: BaseException, open_groups: frozenset[int]) -> tuple[Diagnosis, BaseException]:
    for link in _chain(error):
        if isinstance(link, BaseExceptionGroup):
            if id(link) in open_groups:  # a member that was raised again, out of its own group
                break
            return _gravest([_examine(member, open_groups | {id(link)}) for member in link.exceptions])
        if verdict := _recognise(link):
            verdict, source = _behind(verdict, link)
            return _with_response(verdict, source), source
    return _diagnosis(_by_builtin_class(error)), error


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error and those it stands for, outermost first."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        inner = evidence.cause(link)
        link = link.__context__ if inner is None and _wraps_its_context(link) else inner


def _wraps_its_context(error: BaseException) -> bool:
    """Whether an error raised in an `except` block, with no `from`, stands for the one being handled.

    A KeyError there is a mistake in the handler, and a ConnectionError is a failure of its own.
    """
    if error.__suppress_context__ or _by_class(error):
        return False
    return type(error) is RuntimeError or _by_builtin_class(error) is kinds.UNKNOWN


def _gravest(found: list[tuple[Diagnosis, BaseException]]) -> tuple[Diagnosis, BaseException]:
    gravest, source = min(found, key=lambda pair: _GRAVEST_FIRST.index(pair[0].kind))
    waits = [diagnosis.retry_after for diagnosis, _ in found if diagnosis.retry_after is not None]
    return replace(gravest, retry_after=max(waits, default=None)), source


def _recognise(error: BaseException) -> Verdict | None:
    """The verdict on an error that speaks for itself, whatever it wraps or is wrapped in."""
    if isinstance(error, RetomaError):
        return kinds.RUNTIME
    if isinstance(error, GraphBubbleUp) or not isinstance(error, Exception):
        return kinds.STOPPED
    return _by_response(error) or _by_class(error)


def _behind(verdict: Verdict, error: BaseException) -> tuple[Verdict, BaseException]:
    """Prefer a cause that knows more than an error which looks retryable by its class alone.

    A wrapper drops the response, and clients report a bad certificate or URL as a failure to connect.
    """
    if verdict.kind in kinds.RETRYABLE:
        for link in _chain(error):
            if by_response := _by_response(link):
                return by_response, link
            if (by_class := _by_class(link)) and by_class.kind == "permanent":
                return by_class, link
    return verdict, error


def _by_response(error: BaseException) -> Verdict | None:
    codes, status = evidence.codes(error), evidence.status(error)
    if verdict := _whatever_the_status(error, codes):
        return verdict
    by_code = next((kinds.BY_CODE[code] for code in codes if code in kinds.BY_CODE), None)
    if status is None or status < 300:  # the answer began well, so only its body tells what went wrong
        status = evidence.status_in_body(error)
    if status is None:
        return by_code
    if status in kinds.BY_STATUS:
        return kinds.BY_STATUS[status]
    if status >= 500:
        return kinds.OVERLOADED if by_code is kinds.OVERLOADED else kinds.TRANSIENT
    return by_code if by_code and by_code.kind == "permanent" else kinds.REJECTED


def _whatever_the_status(error: BaseException, codes: list[str]) -> Verdict | None:
    """A 429 may be one that no wait cures, and most of AWS throttles with a 400."""
    if not kinds.QUOTA_CODES.isdisjoint(codes):
        return kinds.QUOTA
    if evidence.daily_quota_is_spent(error):
        return kinds.DAILY_QUOTA
    if evidence.exceeds_whole_limit(error):
        return kinds.OVER_THE_LIMIT
    return kinds.BY_AWS_CODE.get(evidence.aws_code(error) or "")


def _by_class(error: BaseException) -> Verdict | None:
    names = class_names(error)
    reason = attribute(error, "reason")
    if "urllib.URLError" in names and str(reason).startswith(kinds.URLLIB_BAD_URL):
        return kinds.MALFORMED
    for name in names:
        if name in kinds.BY_CLASS:
            return kinds.BY_CLASS[name]
    if "langchain_core.ModelError" in names and attribute(error, "is_retryable"):
        return kinds.TRANSIENT
    if isinstance(error, OSError) and error.errno in kinds.NETWORK_ERRNOS:
        return kinds.CONNECTION
    return None


def _by_builtin_class(error: BaseException) -> Verdict:
    if isinstance(error, ValueError) and said(error).get("message"):  # a provider's, with a code new to us
        return kinds.UNKNOWN
    if isinstance(error, kinds.BUGS):
        return kinds.BUG
    return kinds.SYSTEM if isinstance(error, OSError) else kinds.UNKNOWN


def _with_response(verdict: Verdict, error: BaseException) -> Diagnosis:
    """Add what the response says. The server's `x-should-retry` outranks our reading of its status."""
    status = evidence.status(error)
    # On a stream that began well, the header was sent before the failure and says nothing about it.
    if status is not None and status >= 300 and verdict is not kinds.RUNTIME:
        should_retry = (evidence.header(error, "x-should-retry") or "").lower()
        if should_retry == "true" and verdict.kind not in kinds.RETRYABLE:
            verdict = kinds.TRANSIENT
        elif should_retry == "false" and verdict.kind in kinds.RETRYABLE:
            verdict = kinds.DECLINED
    return _diagnosis(verdict, evidence.retry_after(error), status)


def _diagnosis(verdict: Verdict, retry_after: float | None = None, status: int | None = None) -> Diagnosis:
    return Diagnosis(verdict.kind, verdict.kind in kinds.RETRYABLE, retry_after, status, verdict.advice)
