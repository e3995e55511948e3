"""The stored state of one graph: its checkpoint, its encoded values and its pending tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, NamedTuple

from retoma._journal import ids, patch
from retoma._journal.progress import Progress
from retoma._journal.records import EXTEND, TAKE, Change, Patch, Step, Target, Write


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
    target: Target
    writes: Sequence[Write] | None = None  # None until its node has finished
    goto: Sequence[Target] = ()
    routed: bool = False
    escape: bytes | None = None
    progress: Progress | None = None

    @property
    def node(self) -> str:
        return self.target if isinstance(self.target, str) else self.target[0]

    def dump(self) -> tuple[Any, ...]:
        return (
            self.target,
            self.writes,
            self.goto,
            self.routed,
            self.escape,
            self.progress and self.progress.dump(),
        )

    @classmethod
    def load(cls, data: Sequence[Any]) -> StoredTask:
        target, writes, goto, routed, escape, progress = data
        return cls(target, writes, goto, routed, escape, progress and Progress.load(progress))


@dataclass(slots=True)
class Frame:
    id: int
    checkpoint: Checkpoint | None = None
    values: dict[str, bytes | bytearray] = field(default_factory=dict)
    tasks: dict[int, StoredTask] = field(default_factory=dict)
    numbered: int = 0  # how many tasks it has had
    joins: Sequence[tuple[str, Sequence[str], Sequence[str]]] = ()
    deferred: Sequence[str] = ()
    gate: bool = False  # a breakpoint is due, and nobody has been told yet
    writers: Sequence[str] = ()  # the nodes whose writes made this checkpoint
    # The rest describes the call that a subgraph's frame serves.
    key: str = ""
    parent: tuple[int, int, str] | None = None  # the calling frame, task and node
    suffix: str = ""
    name: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    fed: bool = False  # the call's input has been recorded
    # Fields are stored in order, so later ones come last.
    reduced: Sequence[str] = ()  # the keys that are known to have had a reducer
    undo: Sequence[Any] | None = None  # an `Undo`, which is read back as a plain tuple
    lists_reducers: bool = False  # a step has listed them, so `reduced` is complete

    @property
    def checkpoint_id(self) -> str | None:
        return self.checkpoint and ids.checkpoint_id(self.checkpoint.seq, self.id, self.checkpoint.at)

    def task_key(self, number: int) -> str:
        return f"{self.key}.{number}"

    def progress(self, number: int) -> Progress | None:
        """Of a pending task; None if the task is gone, as when a thread outlives its node."""
        if (task := self.tasks.get(number)) is None:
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

    def advance(self, record: Step) -> None:
        """Apply a step. The old dict of tasks is left with those that it did not carry over."""
        changes, lone, writers = record.changes, record.lone, record.writers
        old = self.tasks
        self.undo = self._undo_of(record) if record.answers else None
        self.joins, self.deferred, self.gate = record.joins, record.deferred, record.gate
        if record.reduced is not None:
            self.reduced, self.lists_reducers = record.reduced, True
        if lone is not None:
            (task,) = old.values()
            task.writes, self.writers = lone, (task.node,)
            for key, written, _ in () if changes else lone:
                if type(written) is bytes:
                    self.values[key] = written
                else:
                    self.change(key, written)
        elif writers is None:
            self.writers = [task.node for task in old.values()]
        else:
            self.writers = writers
            self.pin_writes()
        for key, change in changes.items():
            if not self.lists_reducers and key not in self.reduced and self._shows_reducer(record, key):
                self.reduced = (*self.reduced, key)
            self.change(key, change)
        self.tasks = tasks = {}
        for target in record.next:
            if type(target) is int:
                kept = tasks[target] = old.pop(target)
                if record.absorbed and kept.writes:
                    kept.writes = ()
            else:
                self.numbered = number = self.numbered + 1
                tasks[number] = StoredTask(target, record.input)  # type: ignore[arg-type]
        self.fed = True

    def _undo_of(self, edit: Step) -> Undo:
        before = {key: bytes(self.values[key]) if key in self.values else None for key in edit.changes}
        return Undo(edit.answers, before, tuple(self.tasks), self.deferred)

    def _shows_reducer(self, step: Step, key: str) -> bool:
        """In a journal that lists no reducers, one shows where a step made something else of a write."""
        if step.source != "loop" or step.changes[key] in (None, TAKE):
            return False
        return any(write[0] == key for task in self.tasks.values() for write in task.writes or ())

    def change(self, key: str, change: Change) -> None:
        if isinstance(change, int):
            writes = []
            for task in self.tasks.values():
                for write in task.writes or ():
                    if write[0] == key:
                        writes.append(write)
            if change != TAKE:
                self._extend(key, writes, as_elements=change != EXTEND)
                return
            change = (writes[0] if len(writes) == 1 else max(reversed(writes), key=itemgetter(2)))[1]
        if isinstance(change, bytes):
            self.values[key] = change
        elif change is None:
            self.values.pop(key, None)
        else:
            patch.apply(self._buffer(key), change)

    def _extend(self, key: str, writes: Sequence[Write], *, as_elements: bool) -> None:
        tails = [self.resolve(key, write[1]) for write in writes]  # first: they may be patches on the value
        buffer = self._buffer(key)
        for tail in tails:
            patch.extend(buffer, patch.as_list(tail) if as_elements else tail)

    def _buffer(self, key: str) -> bytearray:
        value = self.values[key]
        if isinstance(value, bytes):
            value = self.values[key] = bytearray(value)
        return value

    def pin_writes(self) -> None:
        """Make pending writes independent of the values that they were patches on."""
        for task in self.tasks.values():
            if task.writes:
                task.writes = [(key, self.resolve(key, value), forced) for key, value, forced in task.writes]

    def copy(self) -> Frame:
        values: dict[str, bytes | bytearray] = {key: bytes(value) for key, value in self.values.items()}
        return replace(
            self, values=values, tasks={n: StoredTask.load(t.dump()) for n, t in self.tasks.items()}
        )

    def dump(self) -> list[Any]:
        data = [getattr(self, name) for name in self.__slots__]
        data[3] = {number: task.dump() for number, task in self.tasks.items()}
        return data

    @classmethod
    def load(cls, data: Sequence[Any]) -> Frame:
        number, checkpoint, values, tasks, *rest = data
        tasks = {n: StoredTask.load(task) for n, task in tasks.items()}
        return cls(number, checkpoint and Checkpoint(*checkpoint), values, tasks, *rest)
