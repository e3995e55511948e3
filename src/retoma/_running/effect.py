"""One call of an effect: who it is, whether it has already happened, and its records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from retoma._io.drivers import Program, Request
from retoma._journal import ids
from retoma._journal.codec import decode, encode
from retoma._journal.progress import Effect
from retoma._journal.records import EffectFinished, EffectStarted, Failed
from retoma._running.answers import Checked
from retoma._running.attempts import attempts
from retoma._running.scope import Scope, is_fault
from retoma.errors import EffectMismatchError, GraphDrained, GraphInterrupt, RetomaError, SerializationError
from retoma.retry import RateLimit, RetryPolicy

Body = Callable[[Scope], Request | Program[Any]]
"""Given the scope of one attempt, the work to do in it."""


@dataclass(frozen=True, slots=True)
class Rules:
    name: str
    policies: Sequence[RetryPolicy] = ()
    limit: RateLimit | None = None
    ask: bool = False  # in doubt, ask a person rather than call again
    model_call: bool = False
    is_task: bool = False
    has_key: bool = False  # its author has said what identifies a call
    provider: str | None = None  # of a model, for observers
    tool_call: str | None = None  # the id of the tool call that it answers, for observers


class EffectCall:
    """Takes its identity when it is made, so that the order of later threads and tasks cannot matter.

    `perform` must then be run, or `flight.end()` called.
    """

    replayed = finished = False

    def __init__(self, scope: Scope, rules: Rules, arguments: str) -> None:
        self.scope, self.rules = scope, rules
        self._equal_calls = f"{scope.key}/{rules.name}/{arguments}"
        while True:
            self._occurrence = scope.count(self._equal_calls)
            self.key = ids.digest(f"{self._equal_calls}/{self._occurrence}", 10)
            if scope.claim(self.key):
                break
        if not rules.has_key and self.key not in scope.task.progress.effects:
            scope.count(f"new {rules.name}")
        if rules.ask:
            self._check_askable()
        self.flight = scope.begin_call(f"Effect {rules.name!r}")

    def _check_askable(self) -> None:
        scope, name, run = self.scope, self.rules.name, self.scope.task.run
        if run.log is None or run.durability == "exit":
            raise RetomaError(
                f'Effect {name!r} has on_doubt="ask", so its start must reach the disk before it acts. '
                'Compile the graph with a checkpointer, and do not use durability="exit".'
            )
        if self.key in (effects := scope.task.progress.effects):
            return
        for key, effect in list(effects.items()):
            if effect[:2] == (name, scope.key) and effect.status != "failed" and not scope.has_claimed(key):
                raise EffectMismatchError(
                    f"Node {scope.task.name!r} called effect {name!r} with other arguments than before it "
                    "restarted, and calling it could act twice. Keep timestamps and random values out of "
                    "its arguments, produce them in an effect, or identify the call with key=."
                )

    def perform(self, body: Body) -> Program[Any]:
        try:
            return (yield from self.outcome(body))
        except GraphInterrupt:
            self.scope.halt()
            raise
        finally:
            self.flight.end()

    def outcome(self, body: Body) -> Program[Any]:
        """The recorded result, or else that of the work. The flight is left for the caller to end."""
        work, observer = self._outcome(body), self.scope.task.run.observer
        try:
            return (yield from observer.effect(self, work) if observer else work)
        except GraphInterrupt:
            raise
        except BaseException as error:
            # The next equal call is this one again, with the same key. Otherwise the replay of a
            # hand-written retry loop would repeat its first try, and never reach the one that succeeded.
            self.scope.rewind(self.key)
            self.scope.rewind(self._equal_calls, self._occurrence)
            if isinstance(error, GraphDrained):
                self.scope.end_in(error)
            raise

    def _outcome(self, body: Body) -> Program[Any]:
        task, rules = self.scope.task, self.rules
        before = task.progress.effects.get(self.key)
        if before and before.status == "finished":
            self.replayed = True
            return decode(before.result) if isinstance(before.result, bytes) else before.result[0]
        if before and before.status == "started" and rules.ask and (found := self._settle_doubt(before)):
            result = found[0]
        else:
            try:
                result = yield from attempts(
                    task, self.key, rules.name, rules.policies, rules.limit, lambda n: self._attempt(body, n)
                )
            except Exception as error:  # a cancellation is no Exception, and leaves the call in doubt
                yield from self._fail(error)
                raise
        yield from self._record(EffectFinished(*task.place, self.key, self._freeze(result)))
        self.finished = True
        return result

    def _attempt(self, body: Body, number: int) -> Program[Any]:
        scope, rules = self.scope, self.rules
        task, run = scope.task, scope.task.run
        with run.lock:  # checking and reserving are one act, so parallel tasks cannot overshoot
            if rules.model_call:
                run.check_budget("model_calls")
            run.note(
                EffectStarted(*task.place, self.key, rules.name, scope.key, rules.model_call, rules.is_task),
                task.progress,
            )
        if sent := run.commit(urgent=True):
            yield sent
        inner = scope.child(self.key, rules.name, number)
        return (yield from inner.guard(body(inner)))

    def _fail(self, error: Exception) -> Program[None]:
        task = self.scope.task
        if is_fault(error):
            yield from self._record(
                Failed(*task.place, self.key, self.rules.name, "failed", task.run.describe(error))
            )
        elif (effect := task.progress.effects.get(self.key)) and effect.status == "started":
            yield from self._record(Failed(*task.place, self.key, self.rules.name, "paused", None))

    def _record(self, record: EffectFinished | Failed) -> Program[None]:
        task = self.scope.task
        self.scope.touch()
        task.run.note(record, task.progress)
        if sent := task.run.commit(urgent=True):
            yield sent

    def _freeze(self, result: Any) -> bytes | list[Any]:
        try:
            return encode(result)
        except SerializationError as error:
            if self.scope.task.run.log is None:
                return [result]
            raise SerializationError(
                f"Effect {self.rules.name!r} in node {self.scope.task.name!r} ran, but its result cannot be "
                f"stored, so it stays in doubt. {error}"
            ) from None

    def _settle_doubt(self, before: Effect) -> list[Any]:
        """The result that a person found out, in a list; or an empty list to call again."""
        question = {
            "question": f"Effect {self.rules.name!r} was cut off, and may or may not have happened. "
            'Answer "retry" to call it again, or {"result": value} if it did happen.',
            "effect": self.rules.name,
            "node": self.scope.task.name,
            "idempotency_key": ids.public_id(self.scope.task.run.seed, self.key),
        }
        return self.scope.ask(question, _DOUBT, f"{self.key}?doubt{before.starts}")  # type: ignore[no-any-return]


def _read_verdict(answer: Any) -> list[Any]:
    if isinstance(answer, dict) and answer.keys() == {"result"}:
        return [answer["result"]]
    if isinstance(answer, str) and answer == "retry":
        return []
    raise ValueError(f'An effect in doubt takes the answer "retry" or {{"result": value}}, not {answer!r}.')


_DOUBT = Checked({"anyOf": [{"const": "retry"}, {"type": "object", "required": ["result"]}]}, _read_verdict)
