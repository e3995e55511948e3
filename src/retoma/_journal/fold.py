"""From records to the state of a thread.

A thread is its records, and all that is known of it is a fold of them. A run appends a record and applies
it here in one act, and a reader applies the same records to the same code, so the two cannot disagree.
The fold runs no user code and decodes no value, which is why the command line works without the graph.

It only moves forward. Going back in time appends the past state as a `Restored` record, and pruning
replaces the whole log by one. It keeps only what a run may still need: a subgraph's frame and a task's
effects are dropped when the step that holds them ends.

A record may name a task that is gone, because a sync node can outlive its step. Such a record is ignored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

from retoma._journal import ids, prompts
from retoma._journal import records as r
from retoma._journal.events import Taken
from retoma._journal.fields import Fields, from_fields, to_fields
from retoma._journal.frame import Checkpoint, Frame, StoredTask
from retoma._journal.inbox import Inbox
from retoma._journal.progress import Progress, Spent, Subgraph
from retoma._journal.records import ROOT
from retoma._journal.rows import pack, record_from_fields, record_to_fields, unpack

_NO_RUN = r.Begin({}, "sync")
_EMPTY_INBOX = Inbox()
_WARNINGS_KEPT = 100
_NONE_TAKEN = Taken()
_TIMEOUTS_KEPT = 20  # of the steps that have ended, to tell a late answer what was decided


class _Saved(NamedTuple):
    """A fold, as snapshots and `Restored` records hold it."""

    seq: int
    at: int
    frames: Sequence[Fields]
    answers: dict[str, bytes]
    branch: int
    run: Fields
    began: int
    end: Fields | None
    spent: Fields
    inbox: Fields = ()
    warnings: Mapping[str, tuple[int, str | None]] = {}
    timed_out: Mapping[str, tuple[int, bytes | None]] = {}
    went_unanswered: str | None = None
    events_taken: Mapping[str, Fields] = {}  # by the salt of their thread, so that a copy passes over them


class Fold:
    """A thread as of its record number `seq`, which was written at the time `at`, in µs."""

    def __init__(self, thread_id: str, salt: str) -> None:
        self.thread_id = thread_id
        self.salt = salt
        self.seq = 0
        self.at = 0
        self.frames = {ROOT: Frame(ROOT)}
        self.answers: dict[str, bytes] = {}  # to the questions of the current step, by key
        self.branch = 0  # the record that last took the thread back in time
        self.run = _NO_RUN  # how the latest run began
        self.began = 0  # and when
        self.end: r.End | None = None  # how it ended; None while it runs, and after a crash
        self.spent = Spent()
        self.inbox = _EMPTY_INBOX
        self.warnings: dict[str, tuple[int, str | None]] = {}  # the latest, by message: time and node
        self.timed_out: dict[str, tuple[int, bytes | None]] = {}  # by key: when, and the default, if any
        self.went_unanswered: str | None = None  # the last question to be settled, if it timed out
        self.events_taken = _NONE_TAKEN  # going back in time does not give them back

    @property
    def root(self) -> Frame:
        return self.frames[ROOT]

    @property
    def seed(self) -> str:
        """Makes keys into ids that no other thread, and no other branch of this one, has."""
        return f"{self.salt}.{self.branch}"

    @property
    def seconds(self) -> float:
        """The time spent in runs since the last new input, up to the last record."""
        return self.spent.seconds + max(0, self.at - self.began) / 1e6

    # Frames

    def namespace(self, frame: Frame) -> str:
        if frame.name is not None or frame.parent is None:
            return frame.name or ""
        parent_id, number, node = frame.parent
        parent = self.frames[parent_id]
        task_id = ids.task_id(self.seed, parent.task_key(number))
        return ids.namespace(self.namespace(parent), node, task_id) + frame.suffix

    def find(self, namespace: str) -> Frame | None:
        return next((frame for frame in self.frames.values() if self.namespace(frame) == namespace), None)

    def named(self, name: str) -> Frame | None:
        """The frame of a subgraph that keeps its state from call to call."""
        return next((frame for frame in self.frames.values() if frame.name == name), None)

    def ancestors(self, frame: Frame) -> Iterator[Frame]:
        """The frames whose pending tasks lead to this one, nearest first."""
        while frame.parent:
            parent_id, number, _ = frame.parent
            parent = self.frames.get(parent_id)
            if parent is None or number not in parent.tasks:
                return
            yield parent
            frame = parent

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

    # For readers of history, who stop just before a checkpoint is replaced

    def would_replace(self, frame: Frame, record: r.Record) -> bool:
        """Whether a record ends the stay of `frame` at its checkpoint."""
        if not isinstance(record, r.Step):
            return isinstance(record, r.Restored) and record.origin is not None
        # A step also drops the subgraphs of the tasks that it ends.
        while frame.id != record.frame:
            if frame.name is not None or frame.parent is None:
                return False
            parent_id, number, _ = frame.parent
            if parent_id == record.frame and number in record.next:
                return False
            frame = self.frames[parent_id]
        return True

    def foresee(self, record: r.Record) -> None:
        """Take from a step only what it tells about the checkpoint before it: its only task's result."""
        if isinstance(record, r.Step) and record.task_writes is not None and record.frame in self.frames:
            (task,) = self.frames[record.frame].tasks.values()
            task.writes = record.task_writes

    # One rule for each kind of record

    def apply(self, seq: int, at: int, record: r.Record) -> None:
        _RULES[type(record)](self, seq, at, record)
        self.seq = seq
        self.at = at

    def _begin(self, seq: int, at: int, record: r.Begin) -> None:
        if record.fresh:
            self.spent = Spent()
            self.went_unanswered = None
        else:  # it continues the run before it, and keeps what it does not set anew
            self.spent.seconds = self.seconds
            record = record._replace(
                budget=self.run.budget if record.budget is None else record.budget,
                target=record.target or self.run.target,
                outputs=record.outputs or self.run.outputs,
            )
        self.run = record
        self.began = at
        self.end = None
        self.inbox = self.inbox.after_begin(record)

    def _end(self, seq: int, at: int, record: r.End) -> None:
        if record.submission or record.verdict:
            self.began += at - self.at  # no run was going since the last record, so no time was spent
        if record.submission:
            self.inbox = self.inbox.add(seq, record.submission)
            return
        if record.shown is not None:
            self.root.shown = record.shown
            record = record._replace(shown=None)
        self.end = record
        self.inbox = self.inbox.after_end(seq, record)
        for frame in self.frames.values():
            if frame.checkpoint and frame.checkpoint.hidden:  # where a run ends, history has an entry
                frame.checkpoint = frame.checkpoint._replace(hidden=False)
            if record.status == "paused":  # someone has now been told of the breakpoint
                frame.at_breakpoint = False
            for task in frame.tasks.values():
                if task.progress and record.status != "sleeping":  # that run is not over
                    task.progress.end_run(failed=record.status == "failed")

    def _step(self, seq: int, at: int, record: r.Step) -> None:
        frame = self.frames.get(record.frame)
        if frame is None:
            return
        before = frame.checkpoint
        if record.source == "loop" and before is not None and before.source != "input":
            self.spent.steps += 1  # taking the input is not a step that a budget counts
        frame.checkpoint = Checkpoint(
            seq,
            at,
            record.source,
            record.step,
            before and before.as_parent(),
            record.hidden or self.run.durability == "exit",
            {**self.run.metadata, **frame.metadata} if frame.metadata else self.run.metadata,
        )
        ended = frame.tasks
        frame.advance(record)
        if record.source == r.MIGRATION:  # every task goes on
            return
        if len(self.frames) > 1:
            self._drop_subgraphs(ended.values())
            if frame.parent and not frame.tasks and (caller := self._progress(*frame.parent[:2])):
                caller.finish_subgraph(frame.key)
        if self.answers and frame.id == ROOT and record.source != "update":
            self.answers.clear()
            self.timed_out = dict(list(self.timed_out.items())[-_TIMEOUTS_KEPT:])

    def _started(self, seq: int, at: int, record: r.Started) -> None:
        for frame, number, started in record.tasks:
            if task := self._task(frame, number):
                task.started = started

    def _done(self, seq: int, at: int, record: r.Done) -> None:
        task = self._task(record.frame, record.task)
        if task is None:
            return
        if record.writes is not None:
            task.writes = record.writes
        task.goto = record.goto
        task.routed = record.routed
        task.for_parent = record.for_parent
        task.started = record.started or task.started
        self.frames[record.frame].shown = None

    def _inside_task(self, seq: int, at: int, record: Any) -> None:
        self.spent.take(record)
        if progress := self._progress(record.frame, record.task):
            progress.take(record)

    def _effect_started(self, seq: int, at: int, record: r.EffectStarted) -> None:
        self._inside_task(seq, at, record)
        if record.prompt and (frame := self.frames.get(record.frame)):
            prompts.keep(frame.prompts, seq, record.prompt)

    def _failed(self, seq: int, at: int, record: r.Failed) -> None:
        self._inside_task(seq, at, record)
        if record.outcome == "rejected" and (task := self._task(record.frame, record.task)):
            # A reducer refused its writes, so its node has to run again.
            task.writes = None
            task.goto = ()
            task.routed = False
            self.frames[record.frame].shown = None

    def _answered(self, seq: int, at: int, record: r.Answered) -> None:
        if record.answer is None:
            self.answers.pop(record.key, None)
        else:
            self.answers[record.key] = record.answer
        if record.timed_out:
            self.timed_out[record.key] = (at, record.answer if record.timed_out == "default" else None)
        if record.event is None:
            self.went_unanswered = record.key if record.timed_out else None
        elif record.salt == self.salt:
            self.events_taken = self.events_taken.after(record.event, record.number)

    def _opened(self, seq: int, at: int, record: r.Opened) -> None:
        caller = self._progress(record.frame, record.task)
        if caller is None:
            return
        if not record.keeps_steps:
            caller.open_subgraph(record, None)
            return
        frame = (record.name and self.named(record.name)) or Frame(seq, name=record.name)
        self._drop_subgraphs(frame.tasks.values())
        frame.parent = (record.frame, record.task, self.frames[record.frame].tasks[record.task].node)
        frame.key = record.key
        frame.suffix = record.suffix
        frame.metadata = record.metadata
        frame.has_input = False
        self.frames[frame.id] = frame
        caller.open_subgraph(record, frame.id)

    def _amended(self, seq: int, at: int, record: r.Amended) -> None:
        if frame := self.frames.get(record.frame):
            frame.pin_writes()
            frame.shown = None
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
        self.frames = past.frames
        self.answers = past.answers
        self.timed_out = past.timed_out
        self.went_unanswered = past.went_unanswered
        self.branch = seq
        hidden = record.hidden or self.run.durability == "exit"
        for frame in self.frames.values():
            frame.at_breakpoint = False
            if old := frame.checkpoint:
                step = old.step if record.hidden else old.step + 1
                metadata = {**old.metadata, **self.run.metadata}
                frame.checkpoint = Checkpoint(seq, at, "fork", step, old.as_parent(), hidden, metadata)

    def _skipped(self, seq: int, at: int, record: r.Skipped) -> None:
        pass

    def _task(self, frame_id: int, number: int) -> StoredTask | None:
        frame = self.frames.get(frame_id)
        return frame.tasks.get(number) if frame else None

    def _progress(self, frame_id: int, number: int) -> Progress | None:
        frame = self.frames.get(frame_id)
        return frame.progress(number) if frame else None

    def _drop_subgraphs(self, tasks: Iterable[StoredTask]) -> None:
        for task in tasks:
            for frame in self.subgraphs(task) if task.progress else ():
                if frame.name is None:
                    self._drop_subgraphs(frame.tasks.values())
                    del self.frames[frame.id]

    # Copies and snapshots

    def copy(self) -> Fold:
        twin = copy(self)
        twin.frames = {number: frame.copy() for number, frame in self.frames.items()}
        twin.answers = dict(self.answers)
        twin.timed_out = dict(self.timed_out)
        twin.spent = copy(self.spent)
        twin.warnings = dict(self.warnings)
        return twin

    def size(self) -> int:
        """The bytes of its values, which is the least that a snapshot takes."""
        return sum(len(value) for frame in self.frames.values() for value in frame.values.values())

    def dump(self) -> bytes:
        saved = _Saved(
            seq=self.seq,
            at=self.at,
            frames=[frame.dump() for frame in self.frames.values()],
            answers=self.answers,
            branch=self.branch,
            run=record_to_fields(self.run),
            began=self.began,
            end=self.end and record_to_fields(self.end),
            spent=to_fields(self.spent),
            inbox=self.inbox.dump(),
            warnings=self.warnings,
            timed_out=self.timed_out,
            went_unanswered=self.went_unanswered,
            events_taken={self.salt: to_fields(self.events_taken)} if self.events_taken.total else {},
        )
        return pack(to_fields(saved))

    def load(self, data: bytes | memoryview) -> None:
        saved = from_fields(_Saved, unpack(data))
        self.frames = {frame.id: frame for frame in map(Frame.load, saved.frames)}
        self.seq = saved.seq
        self.at = saved.at
        self.answers = saved.answers
        self.branch = saved.branch
        self.run = record_from_fields(r.Begin, saved.run)
        self.began = saved.began
        self.end = None if saved.end is None else record_from_fields(r.End, saved.end)
        self.spent = from_fields(Spent, saved.spent)
        self.inbox = Inbox.load(saved.inbox)
        self.warnings = dict(saved.warnings)
        self.timed_out = dict(saved.timed_out)
        self.went_unanswered = saved.went_unanswered
        self.events_taken = from_fields(Taken, saved.events_taken.get(self.salt, {}))


_RULES: dict[type, Callable[[Fold, int, int, Any], None]] = {
    r.Begin: Fold._begin,
    r.End: Fold._end,
    r.Step: Fold._step,
    r.Started: Fold._started,
    r.Done: Fold._done,
    r.Failed: Fold._failed,
    r.Paused: Fold._inside_task,
    r.Answered: Fold._answered,
    r.Waiting: Fold._inside_task,
    r.Waited: Fold._inside_task,
    r.EffectStarted: Fold._effect_started,
    r.EffectFinished: Fold._inside_task,
    r.Usage: Fold._inside_task,
    r.Opened: Fold._opened,
    r.InputChanged: Fold._inside_task,
    r.Charged: Fold._inside_task,
    r.Amended: Fold._amended,
    r.Restored: Fold._restored,
    r.Warned: Fold._warned,
    r.Skipped: Fold._skipped,
}
