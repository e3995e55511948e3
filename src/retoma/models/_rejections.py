"""Letting go of a reply that its caller has rejected, so that the next attempt asks for another.

A node that cannot parse a reply raises, and is retried. Given the recorded reply again, it would fail the
same way for good. But a node that fails for any other reason must keep its replies. The error tells which:

    the error is                                  the model is asked again
    a parser's or a validator's                   by any later attempt
    another that bad data causes, as ValueError   by a retry, or once a resume has failed alike
    of no known kind, as RuntimeError             by a retry, once a replay has failed alike
    a service's or the network's                  never

The reply at fault is the one that the error points to, or else the latest. One that was followed by other
work, or by a person's answer, is kept: what rests on it would be done twice.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from traceback import walk_tb
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from retoma._journal.records import Failed
from retoma._running.run import Run
from retoma._running.scope import Scope
from retoma.retry import triage

_OF_PARSERS = ("OutputParserException", "StructuredOutputError", "ValidationError", "JSONDecodeError")
_OF_BAD_DATA = (ValueError, LookupError, TypeError, AttributeError, AssertionError, SyntaxError)


class _Failure(NamedTuple):
    error: dict[str, Any]
    rejected: list[str]  # the keys of the calls that a retry is to make again


_LATEST_FAILURES: weakref.WeakKeyDictionary[Run, dict[str, _Failure]] = weakref.WeakKeyDictionary()
"""By the key of a node, a router or an effect."""


class TakenReplies:
    """The replies that one attempt has been given."""

    model_error: Exception | None = None  # the latest that a model itself raised

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._replies: dict[str, BaseMessage] = {}
        self._replayed: set[str] = set()
        self._before = _LATEST_FAILURES.get(scope.task.run, {}).pop(scope.key, None)
        if self._before:
            self._let_go(self._before)
        scope.on_fault = self._judge

    def add(self, key: str, reply: BaseMessage, *, replayed: bool) -> None:
        self._replies[key] = reply
        if replayed:
            self._replayed.add(key)

    def _judge(self, error: Exception) -> None:
        scope, causes = self._scope, list(_causes(error))
        run = scope.task.run
        is_a_parsers = any(kind.__name__ in _OF_PARSERS for cause in causes for kind in type(cause).__mro__)
        if self.model_error in causes or not (is_a_parsers or triage(error).kind in ("bug", "unknown")):
            return
        with run.lock:
            failure = _Failure(run.describe(error), self._at_fault(causes))
            is_bad_data = isinstance(error, _OF_BAD_DATA)
            earlier = self._before.error if self._before else scope.task.progress.error
            is_alike = earlier is not None and earlier["class"] == failure.error["class"]
            if is_a_parsers or (is_bad_data and is_alike):
                self._let_go(failure)
            if not (is_bad_data or (is_alike and self._before)):
                failure = failure._replace(rejected=[])
            _LATEST_FAILURES.setdefault(run, {})[scope.key] = failure

    def _at_fault(self, causes: list[BaseException]) -> list[str]:
        scope = self._scope
        progress = scope.task.progress
        effects = progress.effects_of(scope.key)
        others = [e.began for e in effects.values() if not e.model_call and e.status == "finished"]
        last_work = max([0, *others, *(call.began for call in progress.subgraphs_of(scope.key))])
        calls = {
            key: effects[key]
            for key in self._replies
            if key in effects and not (scope.answered and key in self._replayed)
        }
        if named := [key for key in calls if _points_to(causes, self._replies[key])]:
            return [key for key in named if calls[key].ended > last_work]
        # Of calls that ran side by side, any may be the one.
        last_start = max([last_work, *(call.began for call in calls.values())])
        return [key for key, call in calls.items() if call.ended > last_start]

    def _let_go(self, failure: _Failure) -> None:
        task = self._scope.task
        for key in failure.rejected:
            effect = task.progress.effects.get(key)
            if effect and effect.status == "finished":
                error = {**failure.error, "advice": "The caller rejected this reply, so it will ask again."}
                task.run.note(Failed(*task.place, key, effect.name, "failed", error), task.progress)


def _causes(error: BaseException) -> Iterator[BaseException]:
    found = [error]
    for link in found:  # grows
        yield link
        inner = link.exceptions if isinstance(link, BaseExceptionGroup) else [link.__cause__]
        found += [cause for cause in inner if cause is not None and cause not in found]


def _points_to(causes: list[BaseException], reply: BaseMessage) -> bool:
    """Whether an error quotes the reply, or came from one of LangChain's parsers while that held it."""
    text = reply.text
    for error in causes:
        if text and (text == getattr(error, "doc", None) or repr(str(text)) in str(error)):
            return True
        for frame, _ in walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").startswith("langchain") and any(
                value is reply for value in frame.f_locals.values()
            ):
                return True
    return False
