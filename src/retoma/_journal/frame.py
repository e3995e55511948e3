"""The stored state of one graph: its checkpoint, its encoded values and its pending tasks.

A frame holds values as bytes and never decodes them, so it needs neither the user's classes nor reducers.
Each piece of data is stored once. History needs what each task wrote, and the state needs what the
reducer made of that. Where the second follows from the first, a step records only the rule to apply
(`TAKE`, `EXTEND` or `PUSH`). Otherwise it records a patch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from retoma._journal import ids, patch
from retoma._journal.fields import Fields, from_fields, from_optional_fields, to_fields
from retoma._journal.progress import Progress
from retoma._journal.prompts import Kept
from retoma._journal.records import EXTEND, MIGRATION, TAKE, Patch, Step, Target, Write

Encoded = bytes | bytearray
"""A stored value. It becomes a bytearray when it is first patched, so that it can grow in place."""


class Checkpoint(NamedTuple):
    seq: int
    at: int
    source: str
    step: int
    parent: tuple[int, int] | None  # the `seq` and `at` of the nearest one that is not hidden
    hidden: bool
    metadata: dict[str, Any]

    def as_parent(self) -> tuple[int, int] | None:
        return self.parent if self.hidden else (self.seq, self.at)


class Undo(NamedTuple):
    """How to take back an edit that came with answers, should one of them be refused."""

    answers: Sequence[str]  # the keys of their questions
    values: dict[str, bytes | None]  # what the edited keys held before
    tasks: Sequence[int]  # those that were pending before
    deferred: Sequence[str]


@dataclass(slots=True)
class StoredTask:
    """A task of the next step, and how far it has got."""

    target: Target
    writes: Sequence[Write] | None = None  # None until its node has finished
    goto: Sequence[Target] = ()
    routed: bool = False  # its routers have finished too
    for_parent: bytes | None = None  # commands for the parent graph
    progress: Progress | None = None  # None until something has happened inside it
    started: int | None = None  # the time in µs at which its latest attempt is known to have begun

    @property
    def node(self) -> str:
        return self.target if isinstance(self.target, str) else self.target[0]

    def copy(self) -> StoredTask:
        return replace(self, progress=self.progress and self.progress.copy())

    def dump(self) -> Fields:
        return to_fields(self, progress=self.progress and self.progress.dump())

    @classmethod
    def load(cls, data: Fields) -> StoredTask:
        task = from_fields(cls, data)
        stored: Any = task.progress
        task.progress = stored and Progress.load(stored)
        return task


@dataclass(slots=True)
class Frame:
    """The root graph, or one call of a subgraph."""

    id: int
    checkpoint: Checkpoint | None = None
    values: dict[str, Encoded] = field(default_factory=dict)
    tasks: dict[int, StoredTask] = field(default_factory=dict)  # those of the next step, by number
    task_count: int = 0  # how many it has ever had
    joins: Sequence[tuple[str, Sequence[str], Sequence[str]]] = ()
    deferred: Sequence[str] = ()
    at_breakpoint: bool = False  # a breakpoint is due, and nobody has been told yet
    writers: Sequence[str] = ()  # the nodes whose writes made this checkpoint

    # The call that a subgraph's frame serves:
    key: str = ""
    parent: tuple[int, int, str] | None = None  # the calling frame, task and node
    suffix: str = ""
    name: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    has_input: bool = False

    reduced: Sequence[str] = ()  # the keys that are known to have had a reducer
    lists_reducers: bool = False  # a step has listed them, so `reduced` is complete
    undo: Undo | None = None
    shown: dict[str, Patch | None] | None = None  # see `shown_values`
    prompts: Kept = field(default_factory=dict)
    version: int = 1  # of the graph whose values and tasks these are

    @property
    def checkpoint_id(self) -> str | None:
        return self.checkpoint and ids.checkpoint_id(self.checkpoint.seq, self.id, self.checkpoint.at)

    @property
    def node(self) -> str | None:
        """For a subgraph, the node that called it."""
        return self.parent[2] if self.parent else None

    def task_key(self, number: int) -> str:
        return f"{self.key}.{number}"

    def progress(self, number: int) -> Progress | None:
        """Of a pending task; None if the task is gone, as when a thread outlives its node."""
        task = self.tasks.get(number)
        if task is None:
            return None
        if task.progress is None:
            task.progress = Progress(self.task_key(number))
        return task.progress

    def resolve(self, key: str, written: Patch) -> bytes:
        """The whole encoding of a value that may be stored as a patch on this frame's own."""
        if isinstance(written, bytes):
            return written
        value = bytearray(self.values[key])
        patch.apply(value, written)
        return bytes(value)

    def shown_values(self) -> dict[str, Encoded]:
        """The values, with the writes of the tasks that have finished in an unfinished step.

        Reducing those takes the user's code, so a run records the outcome as it ends. Where none has,
        as after a crash, `shown` is None and these are the values of the checkpoint.
        """
        values = dict(self.values)
        for key, change in (self.shown or {}).items():
            if change is None:
                values.pop(key, None)
            else:
                values[key] = self.resolve(key, change)
        return values

    # Taking a step

    def advance(self, step: Step) -> None:
        """Apply a step. The old dict of tasks is left with those that it did not carry over."""
        self.undo = self._undo_of(step) if step.answers else None
        self.joins = step.joins
        self.deferred = step.deferred
        self.at_breakpoint = step.at_breakpoint
        self.has_input = self.has_input or step.source != MIGRATION
        self.shown = None
        self.version = step.version or self.version
        if step.reduced is not None:
            self.reduced = step.reduced
            self.lists_reducers = True

        finished = self.tasks
        if step.task_writes is not None:
            (task,) = finished.values()
            task.writes = step.task_writes
            self.writers = (task.node,)
            if not step.changes:  # the usual step: one task, and no reducer
                for key, written, _ in step.task_writes:
                    self.change(key, written)
        elif step.writers is None:
            self.writers = [task.node for task in finished.values()]
        else:  # an edit, which finished tasks may outlast
            self.writers = step.writers
            self.pin_writes()

        for key, change in step.changes.items():
            if not self.lists_reducers:
                self._look_for_a_reducer(step, key)
            if isinstance(change, int):
                self._apply_rule(key, change)
            else:
                self.change(key, change)

        self.tasks = {}
        for target in step.next:
            if isinstance(target, int):
                kept = self.tasks[target] = finished.pop(target)
                if step.includes_finished and kept.writes:
                    kept.writes = ()
                if target in step.carried:
                    kept.target, kept.writes, kept.goto = step.carried[target]
            else:
                self.task_count += 1
                self.tasks[self.task_count] = StoredTask(target, step.input)

    def change(self, key: str, change: Patch | None) -> None:
        if isinstance(change, bytes):
            self.values[key] = change
        elif change is None:
            self.values.pop(key, None)
        else:
            patch.apply(self._buffer(key), change)

    def pin_writes(self) -> None:
        """Make pending writes independent of the values that they were patches on."""
        for task in self.tasks.values():
            if task.writes:
                task.writes = [(key, self.resolve(key, value), forced) for key, value, forced in task.writes]

    def _apply_rule(self, key: str, rule: int) -> None:
        writes = []
        for task in self.tasks.values():
            for write in task.writes or ():
                if write[0] == key:
                    writes.append(write)
        if rule == TAKE:
            taken = writes[-1]
            for write in writes:
                if write[2]:  # an Overwrite beats the last
                    taken = write
            self.change(key, taken[1])
            return
        # Resolved first, since they may be patches on the value that is about to grow.
        tails = []
        for _, written, _ in writes:
            tails.append(written if isinstance(written, bytes) else self.resolve(key, written))
        buffer = self._buffer(key)
        for tail in tails:
            patch.extend(buffer, tail if rule == EXTEND else patch.as_list(tail))

    def _buffer(self, key: str) -> bytearray:
        value = self.values[key]
        if isinstance(value, bytes):
            value = self.values[key] = bytearray(value)
        return value

    def _undo_of(self, edit: Step) -> Undo:
        before = {key: bytes(self.values[key]) if key in self.values else None for key in edit.changes}
        return Undo(edit.answers, before, tuple(self.tasks), self.deferred)

    def _look_for_a_reducer(self, step: Step, key: str) -> None:
        """Format 1 lists no reducers, but one shows where a step made something else of a write."""
        if key in self.reduced or step.source != "loop" or step.changes[key] in (None, TAKE):
            return
        if any(write[0] == key for task in self.tasks.values() for write in task.writes or ()):
            self.reduced = (*self.reduced, key)

    # Copies and snapshots

    def copy(self) -> Frame:
        values: dict[str, Encoded] = {key: bytes(value) for key, value in self.values.items()}
        tasks = {number: task.copy() for number, task in self.tasks.items()}
        prompts: Kept = {seq: bytes(prompt) for seq, prompt in self.prompts.items()}
        return replace(self, values=values, tasks=tasks, prompts=prompts)

    def dump(self) -> Fields:
        return to_fields(
            self,
            checkpoint=self.checkpoint and to_fields(self.checkpoint),
            tasks={number: task.dump() for number, task in self.tasks.items()},
            undo=self.undo and to_fields(self.undo),
        )

    @classmethod
    def load(cls, data: Fields) -> Frame:
        frame = from_fields(cls, data)
        stored: Any = frame  # its nested objects are still as they were read
        frame.checkpoint = from_optional_fields(Checkpoint, stored.checkpoint)
        frame.tasks = {number: StoredTask.load(task) for number, task in stored.tasks.items()}
        frame.undo = from_optional_fields(Undo, stored.undo)
        return frame
