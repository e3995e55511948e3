"""Watching the nodes and routers of one run: what each was given, changed, reused and returned."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from retoma._engine.plan import Plan
from retoma._engine.task import Task, task_of
from retoma._io.drivers import Program
from retoma._journal.codec import fingerprint
from retoma._running.effect_keys import EffectKeys
from retoma._running.hooks import Hook
from retoma._running.scope import Scope
from retoma.diagnostics._report import Finding, finding
from retoma.errors import SerializationError


@dataclass(slots=True)
class Attempt:
    task: Task
    key: str  # the task's, or its router's
    untracked: frozenset[str]  # the untracked keys that it was given
    mutated: dict[str, Any] = field(default_factory=dict)
    effects_reused: int = 0
    result: str | None = None  # a fingerprint, if it returned
    error: BaseException | None = None

    @property
    def node(self) -> str:
        return path_of(self.task)

    @property
    def is_router(self) -> bool:
        return self.key != self.task.key


class Watch(Hook):
    """The engine calls it with each attempt, and the audit hook with each deed outside an effect."""

    def __init__(self) -> None:
        self._in_company: WeakSet[Task] = WeakSet()  # the tasks that ran beside those of other nodes
        self.attempts: list[Attempt] = []
        """In the order in which they ended."""
        self.findings: list[Finding] = []
        self.scratch: dict[str, list[str]] = {}
        """By task, the temporary files and folders that it made, which a restart would make anew."""
        self._crowded: set[int] = set()
        self._muted: list[tuple[Plan, tuple[str, str]]] = []

    def takes_doubt(self, task: Task, message: str) -> bool:
        return True

    def step(self, tasks: Sequence[Task]) -> None:
        if len({task.name for task in tasks}) > 1:
            self._in_company.update(tasks)

    def attempt(self, scope: Scope, name: str, arg: Any, work: Program[Any]) -> Program[Any]:
        task = task_of(scope)
        plan = task.graph.plan
        self._mute(plan)
        attempt = Attempt(task, scope.key, plan.untracked.intersection(_fields(plan, arg)))
        if any(outer in self._in_company for outer in lineage(task)):  # they may have changed its input
            self._crowded.add(id(attempt))
        # The argument of a Send is the task's own, so only what it shares with the state counts.
        watched = task.graph.values if task.send and not attempt.is_router else _fields(plan, arg)
        before, recorded = _digests(plan, watched), dict(task.progress.effects)
        keys = scope.part(EffectKeys)  # now, since a scope that has finished lets go of its parts
        try:
            result = yield from work
        except (Exception, SystemExit) as error:
            attempt.error = error
            raise
        else:
            attempt.result, after = _digest(result), _digests(plan, watched)
            attempt.mutated = {k: watched.get(k) for k in before | after if before.get(k) != after.get(k)}
            return result
        finally:
            self._check_effects(attempt, scope, keys, recorded)
            self.attempts.append(attempt)

    def acted(self, scope: Scope, code: str, deed: str) -> None:
        message = f"It {deed} outside any effect, and does so again whenever it restarts."
        self.findings.append(finding(code, path_of(scope.task), message))  # type: ignore[arg-type]

    def mutations(self) -> Iterator[tuple[Attempt, str, bool]]:
        """Each key that was changed and not returned, with whether that attempt surely did it."""
        for attempt in self.attempts:
            for key, value in attempt.mutated.items():
                if attempt.is_router or not _is_returned(attempt.task, key, value):
                    yield attempt, key, id(attempt) not in self._crowded

    def close(self) -> None:
        for plan, about in self._muted:
            plan.warned.discard(about)

    def _mute(self, plan: Plan) -> None:
        """The drill reports mutations itself, and leaves their one warning for a real run."""
        muted = {("mutated", key) for key in plan.keys}
        for about in muted - plan.warned:
            plan.warned.add(about)
            self._muted.append((plan, about))

    def _check_effects(
        self, attempt: Attempt, scope: Scope, keys: EffectKeys, recorded: Mapping[str, Any]
    ) -> None:
        own = scope.task.progress.effects_of(scope.key)
        new = {effect.name for key, effect in own.items() if key not in recorded}
        for key in own.keys() & recorded.keys():
            effect = recorded[key]
            if keys.is_taken(key):
                attempt.effects_reused += effect.status == "finished"
            elif effect.status == "finished" and effect.name in new:
                message = (
                    f"After a restart it called effect {effect.name!r} with other arguments, so the "
                    "effect acted again although it had finished."
                )
                self.findings.append(finding("effect-repeated", attempt.node, message))


def path_of(task: Task) -> str:
    return "/".join(reversed([outer.name for outer in lineage(task)]))


def lineage(task: Task) -> Iterator[Task]:
    yield task
    if task.caller:
        yield from lineage(task.caller.task)  # type: ignore[arg-type]


def _fields(plan: Plan, state: Any) -> Mapping[str, Any]:
    """A live view of a node's input by state key, whatever its class."""
    if plan.root:
        return {plan.root: state}
    return state if isinstance(state, Mapping) else _Attributes(state, plan)


class _Attributes(Mapping[str, Any]):
    def __init__(self, state: Any, plan: Plan) -> None:
        self._state, self._names = state, [name for name in plan.keys if hasattr(state, name)]

    def __getitem__(self, name: str) -> Any:
        return getattr(self._state, name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _digests(plan: Plan, values: Mapping[str, Any]) -> dict[str, str]:
    tracked = plan.keys.keys() - plan.untracked
    return {key: _digest(value) for key, value in list(values.items()) if key in tracked}


def _digest(value: Any) -> str:
    try:
        return fingerprint(value, lenient=True)
    except (SerializationError, RuntimeError):  # it holds a cycle, or a sibling is changing it right now
        return ""


def _is_returned(task: Task, key: str, value: Any) -> bool:
    if task.for_parent:
        return True
    written = [write for name, write in task.writes or () if name == key]
    if task.graph.plan.keys[key].concatenates:  # only what is written gets stored, after the old items
        return any(write is value or write == value for write in written)
    return bool(written)
