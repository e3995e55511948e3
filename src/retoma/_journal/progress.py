"""What has happened inside an unfinished task, and what a run has spent.

A run with no journal folds the same records into these, so effects and budgets have one set of rules.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from retoma._journal.records import Asked, EffectFinished, EffectStarted, Failed, Paused, Record, Usage


class Effect(NamedTuple):
    name: str
    parent: str
    status: str  # started, failed or finished
    starts: int
    result: Any = None


class Subgraph(NamedTuple):
    frame: int
    key: str
    caller: str
    input: str


@dataclass(slots=True)
class Progress:
    key: str
    effects: dict[str, Effect] = field(default_factory=dict)
    retries: dict[str, tuple[int, float]] = field(default_factory=dict)  # failed attempts, next one's time
    subgraphs: list[Subgraph] = field(default_factory=list)
    asked: Sequence[Asked] = ()
    waiting: bool = False  # its last attempt ended on the questions in `asked`
    error: dict[str, Any] | None = None
    handling: dict[str, Any] | None = None  # the error that was passed to the node's error handler

    def take(self, record: Record) -> None:
        if isinstance(record, EffectStarted):
            before = self.effects.get(record.key)
            starts = before.starts + 1 if before else 1
            self.effects[record.key] = Effect(record.name, record.parent, "started", starts)
        elif isinstance(record, EffectFinished):
            self._settle(record.key, "finished", record.result)
        elif isinstance(record, Paused):
            self.asked, self.waiting, self.error = record.questions, True, None
        elif isinstance(record, Failed):
            self._fail(record)

    def _settle(self, key: str, status: str, result: Any = None) -> None:
        if effect := self.effects.get(key):
            self.effects[key] = Effect(effect.name, effect.parent, status, effect.starts, result)

    def _fail(self, record: Failed) -> None:
        self._settle(record.key, "failed")
        if record.retry_at is not None:
            self.retries[record.key] = (record.attempt, record.retry_at)
        elif (before := self.retries.pop(record.key, None)) and record.fate == "failed":
            self.retries[record.key] = (before[0] + 1, 0.0)  # used up, which a crash must not undo
        if record.key == self.key:
            self.error, self.waiting = record.error, False
            if record.fate == "handled":
                self.handling = record.error

    def end_run(self, *, failed: bool) -> None:
        """A failed run resumes with fresh counts. Any other keeps those of the retries under way."""
        self.retries = {} if failed else {key: retry for key, retry in self.retries.items() if retry[1]}

    def dump(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self.__slots__)

    @classmethod
    def load(cls, data: Sequence[Any]) -> Progress:
        key, effects, retries, subgraphs, *rest = data
        effects = {name: Effect(*effect) for name, effect in effects.items()}
        return cls(key, effects, dict(retries), [Subgraph(*call) for call in subgraphs], *rest)


@dataclass(slots=True)
class Spent:
    """Since the last new input."""

    model_calls: int = 0
    tokens: int = 0
    usd: float = 0.0
    seconds: float = 0.0  # in the runs before the latest
    steps: int = 0

    def take(self, record: Record) -> None:
        if isinstance(record, EffectStarted):
            self.model_calls += record.model_call
        elif isinstance(record, Usage):
            self.tokens += record.input_tokens + record.output_tokens
            self.usd += record.usd or 0.0
