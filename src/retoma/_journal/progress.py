"""What has happened inside an unfinished task, and what a run has spent.

A task that restarts finds here the effects, subgraph calls and questions of its earlier attempts. A run
with no journal folds the same records into these, so effects and budgets have one set of rules.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from retoma._journal import records as r
from retoma._journal.fields import Fields, from_fields, to_fields


class Effect(NamedTuple):
    name: str
    parent: str  # the key of the task or effect that called it
    status: str  # started, failed or finished
    starts: int
    result: Any = None
    meaning: str = ""
    origin: Sequence[str] = ()
    model_call: bool = False
    changed_arguments: bool = False
    # When it was first started, and when it finished, by `Progress.clock`. 0 if unknown.
    began: int = 0
    ended: int = 0
    has_failed: bool = False  # once, whatever its status is now
    has_key: bool = False
    sent: bytes | None = None


class Subgraph(NamedTuple):
    frame: int | None  # None if it keeps no steps
    key: str
    caller: str
    input: str
    position: int | None = None
    input_changes: bool = False  # a restart has been seen to give it another input
    began: int = 0
    ended: int = 0
    graph: str = ""
    marks: Mapping[str, str] | None = None


class Wait(NamedTuple):
    """See `records.Waiting`."""

    kind: str
    until: float | None = None
    event: str | None = None
    default: bytes | None = None
    length: float = 0.0
    site: str = ""
    ended: int = 0  # by `Progress.clock`. Only a sleep has one; the others end in an answer


@dataclass(slots=True)
class Spent:
    """Since the last new input."""

    model_calls: int = 0
    tokens: int = 0
    usd: float = 0.0
    seconds: float = 0.0  # in the runs before the latest, less the time spent waiting
    steps: int = 0

    def take(self, record: r.Record) -> None:
        if isinstance(record, r.EffectStarted):
            self.model_calls += record.model_call
        elif isinstance(record, r.Usage):
            self.tokens += record.input_tokens + record.output_tokens
            self.usd += record.usd or 0.0
        elif isinstance(record, r.Waited):
            self.seconds -= record.seconds

    def add(self, record: r.Charged) -> None:
        self.model_calls += record.model_calls
        self.tokens += record.tokens
        self.usd += record.usd
        self.seconds += record.seconds
        self.steps += record.steps


@dataclass(slots=True)
class Progress:
    """Of one task, over all its attempts."""

    key: str
    effects: dict[str, Effect] = field(default_factory=dict)
    retries: dict[str, tuple[int, float]] = field(default_factory=dict)  # failed attempts, next one's time
    subgraphs: dict[str, Subgraph] = field(default_factory=dict)
    asked: Sequence[r.Asked] = ()  # the questions of its latest pause
    waiting: bool = False  # its last attempt ended on the questions in `asked`
    error: dict[str, Any] | None = None
    handling: dict[str, Any] | None = None  # the error that was passed to the node's error handler
    questions: dict[str, bytes] = field(default_factory=dict)  # the value of each that it has ever asked
    subgraph_spent: dict[str, Spent] = field(default_factory=dict)  # by each call that has its own budget
    clock: int = 0  # counts the starts and ends of calls, so that a restart can keep their order
    waits: dict[str, Wait] = field(default_factory=dict)
    wakes_at: float | None = None  # the time in its latest pause
    has_let_go: bool = False  # it has paused, and begun no wait since
    # Derived, so that a caller finds its own calls without reading everyone's:
    calls_by_caller: dict[str, list[str]] = field(default_factory=dict, init=False)

    def take(self, record: r.Record) -> None:
        if isinstance(record, r.EffectStarted):
            self._start_effect(record)
        elif isinstance(record, r.EffectFinished):
            self._finish_effect(record)
        elif isinstance(record, r.Paused):
            self.remember_questions(record.questions)
            self.waiting = True
            self.wakes_at = record.until
            self.has_let_go = bool(self.waits)
            self.error = None
        elif isinstance(record, r.Waiting):
            self._start_wait(record)
        elif isinstance(record, r.Waited) and record.key in self.waits:
            self.waits[record.key] = self.waits[record.key]._replace(ended=self._tick())
        elif isinstance(record, r.Failed):
            self._fail(record)
        elif isinstance(record, r.InputChanged):
            self.subgraphs[record.key] = self.subgraphs[record.key]._replace(input_changes=True)
        elif isinstance(record, r.Charged):
            self.subgraph_spent.setdefault(record.key, Spent()).add(record)

    def effects_of(self, caller: str) -> dict[str, Effect]:
        keys = self.calls_by_caller.get(caller, ())
        return {key: self.effects[key] for key in keys if key in self.effects}

    def subgraphs_of(self, caller: str) -> list[Subgraph]:
        keys = self.calls_by_caller.get(caller, ())
        return [self.subgraphs[key] for key in keys if key in self.subgraphs]

    def remember_questions(self, questions: Sequence[r.Asked]) -> None:
        self.asked = questions
        self.questions.update((key, value) for key, value, _ in questions)

    def open_subgraph(self, record: r.Opened, frame: int | None) -> None:
        if record.key not in self.subgraphs:
            self.calls_by_caller.setdefault(record.caller, []).append(record.key)
        self.subgraphs[record.key] = Subgraph(
            frame,
            record.key,
            record.caller,
            record.input,
            record.position,
            began=self._tick(),
            graph=record.graph,
            marks=record.marks,
        )

    def finish_subgraph(self, key: str) -> None:
        if call := self.subgraphs.get(key):
            self.subgraphs[key] = call._replace(ended=self._tick())

    def forget_attempts(self) -> bool:
        """Make the task as new, but for its questions and subgraphs. Says whether that changed anything."""
        had_any = bool(self.effects or self.retries or self.error)
        self.effects = {}
        self.retries = {}
        self.error = self.handling = None
        self._index_calls()
        return had_any

    def end_run(self, *, failed: bool) -> None:
        """A failed run resumes with fresh counts. Any other keeps those of the retries under way."""
        self.retries = {} if failed else {key: retry for key, retry in self.retries.items() if retry[1]}

    def _tick(self) -> int:
        self.clock += 1
        return self.clock

    def _start_wait(self, record: r.Waiting) -> None:
        self.waits[record.key] = Wait(
            record.kind, record.until, record.event, record.default, record.length, record.site
        )
        self.has_let_go = False
        if record.value is not None:
            self.questions[record.key] = record.value

    def _start_effect(self, record: r.EffectStarted) -> None:
        before = self.effects.get(record.key)
        if before is None:
            self.calls_by_caller.setdefault(record.parent, []).append(record.key)
        self.effects[record.key] = Effect(
            record.name,
            record.parent,
            "started",
            starts=before.starts + 1 if before else 1,
            meaning=record.meaning,
            origin=record.origin,
            model_call=record.model_call,
            began=before.began if before else self._tick(),
            has_failed=before is not None and before.has_failed,
            has_key=record.has_key,
        )

    def _finish_effect(self, record: r.EffectFinished) -> None:
        if effect := self.effects.get(record.key):
            self.effects[record.key] = effect._replace(
                status="finished",
                result=record.result,
                changed_arguments=record.changed_arguments,
                sent=record.sent,
                ended=self._tick(),
            )

    def _fail(self, record: r.Failed) -> None:
        if effect := self.effects.get(record.key):
            has_failed = effect.has_failed or record.outcome == "failed"  # and was not just retried or paused
            self.effects[record.key] = effect._replace(status="failed", result=None, has_failed=has_failed)
        if record.retry_at is not None:
            self.retries[record.key] = (record.attempt, record.retry_at)
        elif record.outcome == "paused":  # the attempt is made again, and those before it still count
            pass
        elif (before := self.retries.pop(record.key, None)) and record.outcome == "failed":
            self.retries[record.key] = (before[0] + 1, 0.0)  # used up, which a crash must not undo
        if record.key == self.key:
            self.error = record.error
            self.waiting = False
            if record.outcome == "handled":
                self.handling = record.error

    def _index_calls(self) -> None:
        self.calls_by_caller = {}
        for key, effect in self.effects.items():
            self.calls_by_caller.setdefault(effect.parent, []).append(key)
        for key, call in self.subgraphs.items():
            self.calls_by_caller.setdefault(call.caller, []).append(key)

    def copy(self) -> Progress:
        return Progress.load(self.dump())

    def dump(self) -> Fields:
        return to_fields(
            self,
            effects={key: to_fields(effect) for key, effect in self.effects.items()},
            waits={key: to_fields(wait) for key, wait in self.waits.items()},
            subgraphs=[to_fields(call) for call in self.subgraphs.values()],
            subgraph_spent={key: to_fields(spent) for key, spent in self.subgraph_spent.items()},
        )

    @classmethod
    def load(cls, data: Fields) -> Progress:
        progress = from_fields(cls, data)
        stored: Any = progress  # its nested objects are still as they were read
        calls = [from_fields(Subgraph, call) for call in stored.subgraphs]
        progress.subgraphs = {call.key: call for call in calls}
        progress.effects = {key: from_fields(Effect, effect) for key, effect in stored.effects.items()}
        progress.subgraph_spent = {
            key: from_fields(Spent, item) for key, item in stored.subgraph_spent.items()
        }
        progress.waits = {key: from_fields(Wait, wait) for key, wait in stored.waits.items()}
        progress.retries = dict(progress.retries)
        progress.questions = dict(progress.questions)
        progress.remember_questions(progress.asked)  # format 1 kept only those
        progress._index_calls()
        return progress
