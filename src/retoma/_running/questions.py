"""Getting each answer to the question that it was given for.

A node that restarts asks its questions again, but not always the same ones: a loop over open refunds no
longer asks about the one that it has paid. So a question first looks for an earlier one with an equal
value. If there is none it takes the next in line, since many questions hold a timestamp or a model's
draft and are never equal twice. That is a guess, and is announced as one.

Questions from other threads or asyncio tasks have no line to stand in, and go by their value alone.

A wait for an event is a question too, which the event answers. Those of one name go by their order.

An imported thread may hold a question that names only its task, since LangGraph does not say whether a
tool or its wrapper asked. The first of them to open with those very words takes it.
"""

from __future__ import annotations

import reprlib
from collections import Counter, defaultdict, deque
from typing import Any

from retoma._common.clock import Timeout
from retoma._journal import ids
from retoma._journal.codec import decode, decode_plain, fingerprint
from retoma._journal.codec.hashing import fingerprints
from retoma._journal.events import check_label
from retoma._journal.records import Answered
from retoma._running import answers, deadlines
from retoma._running.scope import Question, Scope
from retoma.errors import GraphInterrupt, RetomaError, SerializationError, WaitTimeoutError
from retoma.types import Interrupt

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200
_short.maxdict = _short.maxlist = 12


def wait_for(scope: Scope, name: str, timeout: Timeout | None) -> Any:
    """The payload of an event, or else a pause until there is one."""
    check_label("name", name)
    run = scope.task.run
    if run.log is None:
        raise RetomaError(
            f"Node {scope.task.name!r} called wait_for({name!r}), but events are sent to a thread. "
            "Compile the graph with a checkpointer."
        )
    scope.check_may_act("wait_for()")  # an attempt that is over must not use up an event
    with run.lock:
        waits: Counter[str] = scope.shared("events", Counter)
        key = f"{scope.key}?@{name}/{waits[name]}"
        waits[name] += 1
    return ask(scope, {"event": name}, key=key, timeout=timeout, event=name)


def ask(
    scope: Scope,
    value: Any,
    schema: Any = None,
    key: str | None = None,
    *,
    timeout: Timeout | None = None,
    event: str | None = None,
) -> Any:
    """The answer to a question, or else a pause on it."""
    run = scope.task.run
    key = key or scope.part(QuestionKeys).take(scope, value)
    for hook in run.hooks:
        hook.question(scope, key, value)
    if run.log and key not in run.log.fold.answers:
        deadlines.settle(scope, run.log, key, value, timeout, event)
    stored = run.log.fold.answers.get(key) if run.log else None
    if run.log is None or stored is None:
        shown = Interrupt(value, ids.public_id(run.seed, key), response_schema=answers.json_schema(schema))
        scope.halt()
        scope.pause([Question(key, shown)])
        raise GraphInterrupt((shown,))
    for outer in scope.outwards():
        outer.answered = outer.task.answered = True
    if timed_out := run.log.fold.timed_out.get(key):
        _, default = timed_out
        if default is None:
            awaited = f"event {event!r}" if event else f"answer to {_short.repr(value)}"
            raise WaitTimeoutError(
                f"Node {scope.task.name!r} got no {awaited} in time. Give the wait a default=, or catch this."
            )
        return decode(default)
    if event:  # one that cannot be read is kept, unlike an answer, which a person can give again
        return decode(stored)
    try:
        return answers.validate(decode(stored), schema)
    except (ValueError, TypeError) as error:
        run.log.append(Answered(key, None))
        error._retoma_invalid_resume = True  # type: ignore[union-attr]
        scope.end_in(error)
        raise


def unplaced_key(task_key: str) -> str:
    """The key of an imported question whose asker is not known."""
    return f"{task_key}?*"


class QuestionKeys:
    """The questions of one attempt. Those that come in order are numbered from 0."""

    def __init__(self, scope: Scope) -> None:
        task = scope.task
        self._prefix = f"{scope.key}?"
        self._managed = task.managed
        self._answers = task.run.log.fold.answers if task.run.log else {}
        self._earlier: list[bytes | None] = []  # each value; None where a pruned format 1 has lost it
        asked = task.progress.questions
        while (key := f"{self._prefix}{len(self._earlier)}") in asked or key in self._answers:
            self._earlier.append(asked.get(key))
        self._by_value: defaultdict[str, deque[int]] = defaultdict(deque)
        for number, stored in enumerate(self._earlier):
            if stored is not None:
                self._by_value[self._stored_digest(stored)].append(number)
        self._taken: set[int] = set()
        self._next_in_line = 0
        self._asked_again: tuple[Any, deque[int]] | None = None  # the latest question, and its later equals
        self._out_of_order: Counter[str] = Counter()
        self._unplaced = asked.get(unplaced_key(scope.key))  # only a task's own scope can have one

    def take(self, scope: Scope, value: Any) -> str:
        if not scope.is_in_order():
            digest = fingerprint(value, lenient=True)
            with scope.task.run.lock:
                self._out_of_order[digest] += 1
                return f"{self._prefix}{digest}/{self._out_of_order[digest] - 1}"
        with scope.task.run.lock:
            number, doubt = self._choose(value)
            self._taken.add(number)
            self._next_in_line = number + 1
            if number == 0 and self._takes_unplaced(scope, value):
                return unplaced_key(scope.task.key)
        if doubt:
            scope.doubt(f"Node {scope.task.name!r} restarted and asked {_short.repr(value)}, {doubt}")
        return f"{self._prefix}{number}"

    def check_before_new_work(self, scope: Scope, name: str) -> None:
        """Questions in the same words go by position, which holds only while the restart does as before."""
        if self._asked_again is None:
            return
        value, numbers = self._asked_again
        self._asked_again = None
        if any(n not in self._taken and f"{self._prefix}{n}" in self._answers for n in numbers):
            scope.doubt(
                f"Node {scope.task.name!r} asked {_short.repr(value)} more than once, and after a restart it "
                f"follows an earlier answer with a new call of {name!r}. That answer may have been about "
                "something else. Say in each question what it is about."
            )

    def is_same(self, stored: bytes, value: Any) -> bool:
        return self._stored_digest(stored) == self._digest(value)

    def _takes_unplaced(self, scope: Scope, value: Any) -> bool:
        outermost = next(outer for outer in scope.outwards() if outer.parent is None).part(QuestionKeys)
        if outermost._unplaced is None or self._stored_digest(outermost._unplaced) != self._digest(value):
            return False
        outermost._unplaced = None
        return True

    def _choose(self, value: Any) -> tuple[int, str | None]:
        """A question's number, and why that may be another question's."""
        in_line = self._next_in_line
        while in_line in self._taken:
            in_line += 1
        equal = self._find_equal(value) if self._earlier else None
        if in_line < len(self._earlier) and self._earlier[in_line] is None:
            doubt = "which equals a later question. It takes the answer that was given in its position."
            return in_line, None if equal is None else doubt
        if equal is not None:
            return equal, None
        if in_line >= len(self._earlier):
            return in_line, None
        return in_line, self._difference(in_line)

    def _find_equal(self, value: Any) -> int | None:
        numbers = self._by_value[self._digest(value)]
        while numbers and numbers[0] in self._taken:
            numbers.popleft()
        self._asked_again = (value, numbers)
        return numbers[0] if numbers else None

    def _difference(self, number: int) -> str:
        before = _short.repr(decode_plain(self._earlier[number] or b""))
        if f"{self._prefix}{number}" in self._answers:
            outcome = "It takes the answer that was given to that."
        else:
            outcome = "It keeps that question's id, so an answer to the old wording would reach it."
        return (
            f"where it had asked {before}. {outcome} To have a question asked in the same words each time, "
            "produce what varies in an effect."
        )

    def _digest(self, value: Any) -> str:
        return fingerprints(value, lenient=True, without=self._managed)[1]

    def _stored_digest(self, stored: bytes) -> str:
        try:
            return self._digest(decode(stored))
        except SerializationError:  # its class has changed, so nothing can equal it
            return ""
