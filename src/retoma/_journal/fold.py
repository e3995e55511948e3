"""From records to the state of a thread. Writers and readers use this same fold; it runs no user code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import astuple
from typing import Any

from retoma._journal import ids
from retoma._journal import records as r
from retoma._journal.frame import Checkpoint, Frame, StoredTask
from retoma._journal.inbox import Inbox
from retoma._journal.progress import Spent, Subgraph
from retoma._journal.records import ROOT

_NO_RUN, _EMPTY_INBOX = r.Begin({}, "sync"), Inbox()
_WARNINGS_KEPT = 100


class Fold:
    """A thread as of its record number `seq`."""

    def __init__(self, thread_id: str, salt: str) -> None:
        self.thread_id, self.salt = thread_id, salt
        self.seq = self.at = 0
        self.frames = {ROOT: Frame(ROOT)}
        self.answers: dict[str, bytes] = {}
        self.branch = 0  # the record that last took the thread back in time
        self.run = _NO_RUN
        self.began = 0
        self.end: r.End | None = None
        self.spent = Spent()
        self.inbox = _EMPTY_INBOX
        self.warnings: dict[str, tuple[int, str | None]] = {}
        """The latest warnings, oldest first: by message, its time and its node."""

    @property
    def root(self) -> Frame:
        return self.frames[ROOT]

    @property
    def seed(self) -> str:
        return f"{self.salt}.{self.branch}"

    @property
    def seconds(self) -> float:
        """The time spent in runs since the last new input, up to the last record."""
        return self.spent.seconds + max(0, self.at - self.began) / 1e6

    def namespace(self, frame: Frame) -> str:
        if frame.name is not None or frame.parent is None:
            return frame.name or ""
        parent_id, number, node = frame.parent
        parent = self.frames[parent_id]
        task_id = ids.task_id(self.seed, parent.task_key(number))
        return ids.namespace(self.namespace(parent), node, task_id) + frame.suffix

    def find(self, namespace: str) -> Frame | None:
        return next((f for f in self.frames.values() if self.namespace(f) == namespace), None)

    def ancestors(self, frame: Frame) -> Iterator[Frame]:
        """The frames whose pending tasks lead to this one, nearest first."""
        while (
            frame.parent and (parent := self.frames.get(frame.parent[0])) and frame.parent[1] in parent.tasks
        ):
            yield (frame := parent)

    def is_active(self, frame: Frame) -> bool:
        """Whether the run would reach this frame again if it went on."""
        return frame.id == ROOT or any(parent.id == ROOT for parent in self.ancestors(frame))

    def subgraphs(self, task: StoredTask) -> list[Frame]:
        calls = task.progress.subgraphs.values() if task.progress else ()
        return [frame for call in calls if (frame := self.frame_of(call))]

    def frame_of(self, call: Subgraph) -> Frame | None:
        """None if the call keeps no steps, or if a later call has taken over its lasting state."""
        frame = None if call.frame is None else self.frames.get(call.frame)
        return frame if frame and frame.key == call.key else None

    def open_questions(self, task: StoredTask) -> list[r.Asked]:
        asked = task.progress.asked if task.progress and not task.routed else ()
        return [question for question in asked if question[0] not in self.answers]

    def would_replace(self, frame: Frame, record: r.Record) -> bool:
        """Whether a record ends the stay of `frame` at its checkpoint."""
        if isinstance(record, r.Step):
            inner = frame
            while inner.id != record.frame:  # a step also drops the subgraphs of the tasks that it ends
                if inner.name is not None or inner.parent is None:
                    return False
                if inner.parent[0] == record.frame and inner.parent[1] in record.next:
                    return False
                inner = self.frames[inner.parent[0]]
            return True
        return isinstance(record, r.Restored) and record.origin is not None

    def foresee(self, record: r.Record) -> None:
        """Take from a step only what it tells about the checkpoint before it: a lone task's result."""
        if isinstance(record, r.Step) and record.lone is not None and record.frame in self.frames:
            next(iter(self.frames[record.frame].tasks.values())).writes = record.lone

    def apply(self, seq: int, at: int, record: r.Record) -> None:
        _RULES[type(record)](self, seq, at, record)
        self.seq, self.at = seq, at

    def _begin(self, seq: int, at: int, record: r.Begin) -> None:
        if record.fresh:
            self.spent = Spent()
        else:
            self.spent.seconds = self.seconds
            record = record._replace(
                budget=self.run.budget if record.budget is None else record.budget,
                target=record.target or self.run.target,
            )
        self.run, self.began, self.end = record, at, None
        self.inbox = self.inbox.after_begin(record)

    def _end(self, seq: int, at: int, record: r.End) -> None:
        if record.submission or record.verdict:
            self.began += at - self.at  # no run was going since the last record, so no time was spent
        if record.submission:
            self.inbox = self.inbox.add(seq, r.Submission(*record.submission))
            return
        self.end, self.inbox = record, self.inbox.after_end(seq, record)
        for frame in self.frames.values():
            if frame.checkpoint and frame.checkpoint.hidden:
                frame.checkpoint = frame.checkpoint._replace(hidden=False)
            if record.status == "paused":
                frame.gate = False
            for task in frame.tasks.values():
                if task.progress:
                    task.progress.end_run(failed=record.status == "failed")

    def _step(self, seq: int, at: int, record: r.Step) -> None:
        frame = self.frames.get(record.frame)
        if frame is None:
            return
        before, run, source = frame.checkpoint, self.run, record.source
        if source == "loop" and before is not None and before.source != "input":
            self.spent.steps += 1
        metadata = {**run.metadata, **frame.metadata} if frame.metadata else run.metadata
        hidden = record.hidden or run.durability == "exit"
        parent = None if before is None else before.as_parent()
        frame.checkpoint = r.build(Checkpoint, (seq, at, source, record.step, parent, hidden, metadata))
        left = frame.tasks
        frame.advance(record)
        if len(self.frames) > 1:
            self._drop_subgraphs(left.values())
            if frame.parent and not frame.tasks:
                self._finish_subgraph(frame)
        if self.answers and frame.id == ROOT and source != "update":
            self.answers.clear()

    def _finish_subgraph(self, frame: Frame) -> None:
        assert frame.parent is not None
        parent_id, number, _ = frame.parent
        if (parent := self.frames.get(parent_id)) and (progress := parent.progress(number)):
            progress.finish_subgraph(frame.key)

    def _drop_subgraphs(self, tasks: Iterable[StoredTask]) -> None:
        for task in tasks:
            for frame in self.subgraphs(task) if task.progress else ():
                if frame.name is None:
                    self._drop_subgraphs(frame.tasks.values())
                    del self.frames[frame.id]

    def _done(self, seq: int, at: int, record: r.Done) -> None:
        if (frame := self.frames.get(record.frame)) and (task := frame.tasks.get(record.task)):
            if record.writes is not None:
                task.writes = record.writes
            task.goto, task.routed, task.escape = record.goto, record.routed, record.escape

    def _inside_task(self, seq: int, at: int, record: Any) -> None:
        self.spent.take(record)
        if (frame := self.frames.get(record.frame)) and (progress := frame.progress(record.task)):
            progress.take(record)
            if type(record) is r.Failed and record.fate == "rejected":
                task = frame.tasks[record.task]
                task.writes, task.goto, task.routed = None, (), False

    def _answered(self, seq: int, at: int, record: r.Answered) -> None:
        if record.answer is None:
            self.answers.pop(record.key, None)
        else:
            self.answers[record.key] = record.answer

    def _opened(self, seq: int, at: int, record: r.Opened) -> None:
        parent = self.frames.get(record.frame)
        if parent is None or (progress := parent.progress(record.task)) is None:
            return
        if not record.keeps_steps:
            progress.open_subgraph(record, None)
            return
        frame = (record.name and self.named(record.name)) or Frame(seq, name=record.name)
        self._drop_subgraphs(frame.tasks.values())
        frame.parent = (record.frame, record.task, parent.tasks[record.task].node)
        frame.key, frame.suffix, frame.metadata, frame.fed = record.key, record.suffix, record.metadata, False
        self.frames[frame.id] = frame
        progress.open_subgraph(record, frame.id)

    def named(self, name: str) -> Frame | None:
        return next((frame for frame in self.frames.values() if frame.name == name), None)

    def _amended(self, seq: int, at: int, record: r.Amended) -> None:
        if frame := self.frames.get(record.frame):
            frame.pin_writes()
            for key, change in record.changes.items():
                frame.change(key, change)

    def _warned(self, seq: int, at: int, record: r.Warned) -> None:
        self.warnings.pop(record.message, None)
        self.warnings[record.message] = (at, record.node)
        if len(self.warnings) > _WARNINGS_KEPT:
            del self.warnings[next(iter(self.warnings))]

    def _restored(self, seq: int, at: int, record: r.Restored) -> None:
        if record.origin is None:
            self.load(record.state)
            return
        past = Fold(self.thread_id, self.salt)
        past.load(record.state)
        self.frames, self.answers, self.branch = past.frames, past.answers, seq
        for frame in self.frames.values():
            frame.gate = False
            if old := frame.checkpoint:
                hidden = record.hidden or self.run.durability == "exit"
                metadata = {**old.metadata, **self.run.metadata}
                frame.checkpoint = Checkpoint(
                    seq, at, "fork", old.step + (not record.hidden), old.as_parent(), hidden, metadata
                )

    def copy(self) -> Fold:
        twin = copy(self)
        twin.frames = {number: frame.copy() for number, frame in self.frames.items()}
        twin.answers, twin.spent = dict(self.answers), copy(self.spent)
        twin.warnings = dict(self.warnings)
        return twin

    def dump(self) -> bytes:
        """The whole state. `Restored` records hold this, so it is part of the storage format."""
        frames = [frame.dump() for frame in self.frames.values()]
        run = (self.run, self.began, self.end, astuple(self.spent), self.inbox, self.warnings)
        return r.pack((self.seq, self.at, frames, self.answers, self.branch, *run))

    def load(self, data: bytes | memoryview) -> None:
        self.seq, self.at, frames, self.answers, self.branch, *rest = r.unpack(data)
        run, self.began, end, spent, *later = rest
        self.inbox = Inbox.load(later[0]) if later else Inbox()
        self.warnings = later[1] if len(later) > 1 else {}
        self.frames = {frame[0]: Frame.load(frame) for frame in frames}
        self.run, self.end, self.spent = r.Begin(*run), end and r.End(*end), Spent(*spent)


_RULES: dict[type, Callable[[Fold, int, int, Any], None]] = {
    r.Begin: Fold._begin,
    r.End: Fold._end,
    r.Step: Fold._step,
    r.Done: Fold._done,
    r.Failed: Fold._inside_task,
    r.Paused: Fold._inside_task,
    r.EffectStarted: Fold._inside_task,
    r.EffectFinished: Fold._inside_task,
    r.Usage: Fold._inside_task,
    r.InputChanged: Fold._inside_task,
    r.Charged: Fold._inside_task,
    r.Answered: Fold._answered,
    r.Opened: Fold._opened,
    r.Amended: Fold._amended,
    r.Restored: Fold._restored,
    r.Warned: Fold._warned,
}
