"""A journal, arranged by what the graph's code did: stretches of steps, and what each task did in them.

New input, an edit, a fork, a migration and pruning each set the state from outside. They are never
replayed. They end one *stretch*, and the next starts from the state that they left. Within a stretch,
every change is the code's own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from retoma._journal import patch
from retoma._journal import records as r
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.progress import Progress
from retoma._journal.reader import Entry

Error = dict[str, Any]


class Ending(Enum):
    """How far a task had got by the end of its stretch."""

    UNTOUCHED = auto()  # it left no record, so all of it is past the cut
    UNDER_WAY = auto()
    PAUSED = auto()
    FAILED = auto()
    FINISHED = auto()


@dataclass(slots=True)
class RecordedTask:
    key: str
    stored: StoredTask
    began: int  # when its latest attempt did, at the earliest
    ending: Ending = Ending.UNTOUCHED
    writes: list[tuple[str, bytes]] | None = None  # if they have a record of their own
    inherited: frozenset[str] = frozenset()  # the calls and questions that it made on an earlier state
    retries: int = 0
    starts: dict[str, int] = field(default_factory=dict)  # by effect, the record that last started it
    errors: dict[str, Error] = field(default_factory=dict)  # by effect, the last that it raised
    raised: dict[str, list[Error]] = field(default_factory=dict)  # the same, but all of the latest attempt
    paused: set[str] = field(default_factory=set)  # the effects whose latest attempt ended in a pause
    _restart: int | None = None  # when its attempt was over, if it has done nothing since

    @property
    def progress(self) -> Progress:
        return self.stored.progress or Progress(self.key)

    def stop(self, at: int) -> None:
        if self.writes is None:  # otherwise only its routers start again
            self._restart = at

    def go_on(self) -> None:
        self.ending = Ending.UNDER_WAY
        if self._restart is not None:
            self.began, self._restart, self.raised = self._restart, None, {}

    def take(self, entry: Entry, frame: Frame) -> None:
        match record := entry.record:
            case r.EffectStarted():
                self.starts[record.key] = entry.seq
                self.paused.discard(record.key)
            case r.Paused():
                self.ending = Ending.PAUSED
            case r.Done():
                if record.writes is not None:
                    self.writes = [(key, frame.resolve(key, data)) for key, data, _ in record.writes]
                if record.routed:
                    self.ending = Ending.FINISHED
            case r.Failed():
                self._fail(record, entry.at)

    def _fail(self, record: r.Failed, at: int) -> None:
        self.retries += record.outcome == "retry"
        if record.key == self.key:
            if record.outcome in ("failed", "rejected"):
                self.ending = Ending.FAILED
            if record.outcome != "handled":
                self.stop(at)
        elif record.outcome == "paused":
            self.paused.add(record.key)
        elif record.outcome == "failed" and record.error:
            self.errors[record.key] = record.error
            # A reply that its caller rejected had been returned, and so raised nothing.
            effect = self.progress.effects.get(record.key)
            if effect and effect.status != "finished":
                self.raised.setdefault(record.key, []).append(record.error)


@dataclass(slots=True)
class RecordedStep:
    tasks: dict[int, RecordedTask]
    version: int
    run: r.Begin  # the last that worked on it
    # Only a step of the root has these:
    answers: dict[str, bytes] = field(default_factory=dict)
    timed_out: dict[str, tuple[int, bytes | None]] = field(default_factory=dict)
    # If it finished:
    end: int | None = None  # the record that says so
    changes: dict[str, r.Patch | None] = field(default_factory=dict)  # to the values of the step before
    following: Sequence[r.Target] = ()


@dataclass(slots=True)
class Stretch:
    start: int  # the record that set its state
    steps: dict[str, list[RecordedStep]] = field(default_factory=lambda: defaultdict(list))
    """By the key of a subgraph's call, or "" for the root."""


def stretches(entries: Sequence[Entry]) -> Iterator[Stretch]:
    fold, builder = Fold("", ""), None
    for entry in entries:
        if _sets_the_state(fold, entry.record):
            if builder:
                yield builder.close()
            fold.apply(*entry[:3])
            builder = _Builder(fold, is_first=builder is None)
        elif builder:
            builder.take(entry)
        else:
            fold.apply(*entry[:3])
    if builder:
        yield builder.close()


def _sets_the_state(fold: Fold, record: r.Record) -> bool:
    if not isinstance(record, r.Step) or (frame := fold.frames.get(record.frame)) is None:
        return isinstance(record, r.Restored)
    if record.source == "input":  # a subgraph's input comes from the code that calls it
        return frame is fold.root
    return record.source != "loop" or frame.checkpoint is None  # the latter was imported


class _Builder:
    def __init__(self, fold: Fold, *, is_first: bool) -> None:
        self._fold = fold
        self._stretch = Stretch(fold.seq)
        self._pending: dict[str, RecordedStep] = {}
        self._values: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        for frame in filter(fold.is_active, fold.frames.values()):
            for task in self._open(frame).tasks.values():
                progress = task.progress
                if not is_first:
                    task.inherited = frozenset(
                        [*progress.effects, *progress.questions, *progress.subgraphs, *progress.waits]
                    )
                elif task.stored.progress:  # pruned, so this is all that is known of it
                    task.ending = Ending.PAUSED if progress.waiting else Ending.UNDER_WAY

    def take(self, entry: Entry) -> None:
        fold, record = self._fold, entry.record
        frame = fold.frames.get(getattr(record, "frame", -1))
        if isinstance(record, r.Begin):
            for step in self._pending.values():
                for task in step.tasks.values():
                    task.stop(entry.at)
        elif frame and isinstance(record, r.Step):
            self._take_step(entry, frame, is_input=record.source == "input")
            return
        elif frame and (found := self._touch(frame, getattr(record, "task", 0))):
            found.take(entry, frame)
        fold.apply(*entry[:3])

    def close(self) -> Stretch:
        for key, step in self._pending.items():
            for task in step.tasks.values():
                task.stored = task.stored.copy()  # the fold may carry it on
            if not key:
                paused = [task for task in step.tasks.values() if task.ending is Ending.PAUSED]
                unused = {question[0] for task in paused for question in task.progress.asked}
                step.answers = {k: answer for k, answer in self._fold.answers.items() if k not in unused}
                step.timed_out = dict(self._fold.timed_out)
        return self._stretch

    def _take_step(self, entry: Entry, frame: Frame, *, is_input: bool) -> None:
        step = self._pending.pop(frame.key, None)
        if step is None or is_input:
            self._touch(frame, 0)
            self._fold.apply(*entry[:3])
            self._open(frame)
            return
        for task in step.tasks.values():
            if task.ending is not Ending.FINISHED:
                task.go_on()
                task.ending = Ending.FINISHED
        self._touch(frame, 0)
        step.run = self._fold.run
        if frame is self._fold.root:
            step.answers, step.timed_out = dict(self._fold.answers), dict(self._fold.timed_out)
        self._fold.apply(*entry[:3])
        step.end = entry.seq
        step.changes = _changes(self._values[frame.key], frame)
        step.following = [task.target for task in frame.tasks.values()]
        self._open(frame)

    def _open(self, frame: Frame) -> RecordedStep:
        fold = self._fold
        tasks = {n: RecordedTask(frame.task_key(n), stored, fold.at) for n, stored in frame.tasks.items()}
        step = RecordedStep(tasks, frame.version, fold.run)
        if tasks:
            self._pending[frame.key] = step
            self._stretch.steps[frame.key].append(step)
        else:
            self._values.pop(frame.key, None)
        return step

    def _touch(self, frame: Frame, number: int) -> RecordedTask | None:
        """Note that a task is at work, and so are those that called its graph."""
        if frame.parent and (outer := self._fold.frames.get(frame.parent[0])):
            self._touch(outer, frame.parent[1])
        step = self._pending.get(frame.key)
        task = step.tasks.get(number) if step else None
        if step and task:
            step.run = self._fold.run
            task.go_on()
        return task


def _changes(values: dict[str, bytes], frame: Frame) -> dict[str, r.Patch | None]:
    """What makes the frame's values of `values`, which are brought up to date."""
    changes: dict[str, r.Patch | None] = dict.fromkeys(values.keys() - frame.values.keys())
    for key in changes:
        del values[key]
    for key, data in frame.values.items():
        if (before := values.get(key)) != data:
            values[key] = bytes(data)
            changes[key] = patch.smallest(before, values[key])
    return changes
