"""From one graph's live tasks and values to records, storing each piece of data once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import is_
from time import time_ns
from typing import TYPE_CHECKING, Any

from retoma._engine import drift
from retoma._engine.mutations import IMMUTABLE, Mutations
from retoma._engine.plan import Key
from retoma._engine.task import Task
from retoma._journal import patch
from retoma._journal import records as r
from retoma._journal.codec import MAX_VALUE_BYTES, decode, encode
from retoma._journal.frame import Frame
from retoma._journal.log import Log
from retoma.channels.base import _EMPTY
from retoma.constants import START
from retoma.errors import SerializationError
from retoma.types import Overwrite, Send

if TYPE_CHECKING:
    from retoma._engine.scheduler import Scheduler

_WORTH_A_DIFF = 128


def encode_for(value: Any, who: str, where: str) -> bytes:
    try:
        return encode(value)
    except SerializationError as error:
        raise SerializationError(f"{who} gave {where} a value that cannot be stored. {error}") from None


class Recorder:
    def __init__(self, level: Scheduler, log: Log, frame: Frame) -> None:
        self._level, self._log, self._frame = level, log, frame
        self._plan, self._values = level.plan, level.values
        self.mutations = Mutations(level, log, frame)
        # What the next checkpoint has to take along, if the code has changed since the last:
        self._reduced = drift.reducers_to_record(self._plan, frame)
        self._strays = drift.stray_changes(self._plan, frame)

    def load_values(self) -> None:
        for name, data in self._frame.values.items():
            if name in self._plan.keys and name not in self._plan.untracked:
                self._values[name] = value = self._decode(name, data)
                last = max(len(value) - 1, 0) if type(value) is list else 0
                self.mutations.watch(name, value, newest=last)

    def _decode(self, name: str, data: bytes | bytearray) -> Any:
        try:
            return decode(data)
        except SerializationError as error:
            raise SerializationError(
                f"Cannot read key {name!r} of thread {self._log.fold.thread_id!r}. {error}"
            ) from None

    # Tasks

    def started(self, task: Task) -> None:
        self._log.starts[self._frame.id, task.number] = time_ns() // 1000

    def shown(self, values: dict[str, Any], finished: Sequence[Task]) -> dict[str, r.Patch | None] | None:
        """The changes that make `values` of the stored ones, in the keys that these tasks wrote."""
        changes: dict[str, r.Patch | None] = {}
        for name in {write[0] for task in finished for write in task.packed or ()}:
            stored = self._frame.values.get(name)
            try:
                data = encode(values[name]) if name in values else None
            except SerializationError:  # the step's own commit will report it
                return None
            changes[name] = _smallest(stored, data) if stored and data else data
        return changes

    def pack(self, task: Task) -> None:
        """Encode a task's result at once, so that no later mutation can reach it."""
        packed: list[r.Write] = []
        try:
            if task.goto:
                task.packed_goto = self.pack_targets(task, task.goto)
            for name, value in task.writes or ():
                if name in self._plan.untracked:
                    continue
                if forced := type(value) is Overwrite:
                    value = value.value
                try:
                    data: r.Patch = encode(value)
                except SerializationError:
                    data = encode_for(value, _who(task), f"key {name!r}")
                if len(data) >= _WORTH_A_DIFF and name in self._frame.values:
                    data = _smallest(self._frame.values[name], data)  # type: ignore[arg-type]
                packed.append((name, data, forced))
        except SerializationError:
            task.writes = task.preview = None
            raise
        task.packed = packed  # last: from here on, the task counts as worth saving

    def pack_targets(self, task: Task, targets: Sequence[str | Send]) -> Sequence[r.Target]:
        if len(targets) == 1 and isinstance(name := targets[0], str):
            return (name,)
        return [*map(self.pack_target, targets, repeat(_who(task)))] if targets else ()

    def pack_target(self, target: str | Send, who: str) -> r.Target:
        if not isinstance(target, Send):
            return target
        arg = target.arg
        if self._plan.untracked and isinstance(arg, dict):
            arg = {name: value for name, value in arg.items() if name not in self._plan.untracked}
        name = self._plan.nodes[target.node].name
        try:
            data = encode(arg)
        except SerializationError:
            data = encode_for(arg, who, f"node {name!r}")
        return name, data, encode(target.timeout) if target.timeout else None

    def done(self, task: Task) -> None:
        escape = encode_for(task.for_parent, _who(task), "the parent graph") if task.for_parent else None
        writes = None if task.recorded else task.packed
        started = self._log.starts.pop((self._frame.id, task.number), None)
        self._log.append(
            r.Done(self._frame.id, task.number, writes, task.packed_goto, task.routed, escape, started)
        )
        task.recorded = True

    # Checkpoints

    def step(self, finished: Sequence[Task], merged: dict[str, Any], following: Sequence[Any]) -> None:
        """Record a step whose new values, `merged`, have not replaced the old ones yet."""
        task, plan, mutations = finished[0], self._plan, self.mutations
        watched = mutations.watched
        lone = task.packed if len(finished) == 1 and not task.recorded else None
        changes: dict[str, r.Change] = {}
        if watched and not watched.keys() <= merged.keys() and not _ran_no_code(task):
            changes = mutations.find([name for name in watched if name not in merged])
        newest: dict[str, int] = {}  # for each list that grew, where its newest items begin
        if self._strays:
            changes |= self._take_strays()
        if lone is None or changes or not plan.lasting.issuperset(merged):
            for name, value in merged.items():
                if name in plan.untracked:
                    continue
                if name in plan.plain and value is not _EMPTY:
                    changes[name] = r.TAKE
                else:
                    changes[name] = self._change(plan.keys[name], value, finished, newest)
        if following and type(following[-1]) is not str:
            following = _with_packed_sends(following, finished)
        record = self._checkpoint("loop", changes, following, lone)
        if started := self._log.starts.pop((self._frame.id, task.number), None):
            record = record._replace(started=started)
        self._log.append(record)
        for name in changes or merged:
            if name in merged:
                if (name in watched or type(merged[name]) not in IMMUTABLE) and name not in plan.untracked:
                    mutations.watch(name, merged[name], newest.get(name, 0))
            elif name in watched:
                mutations.watch(name, self._values[name])

    def input(self, task: Task, changed: Iterable[str]) -> None:
        """Record new input, on top of the values that were `changed` to make way for it."""
        frame = self._frame
        changes = self._whole_changes({*changed, *(self._values.keys() - frame.values.keys())})
        strays = self._take_strays()
        if not any(stored.node == START for stored in frame.tasks.values()):
            changes |= strays
        if task.send:
            target = self.pack_target(task.send, "The input")
        else:
            target = task.name
            self.pack(task)
            task.packed = [  # a patch would be on a value that this very record replaces
                (name, frame.resolve(name, data) if name in changes else data, forced)
                for name, data, forced in task.packed or ()
            ]
        self._log.append(self._checkpoint("input", changes, [target], None, task.packed, ()))
        task.recorded = task.send is None

    def edit(
        self, keys: Iterable[str], writers: Sequence[str], *, hidden: bool, answers: Sequence[str] = ()
    ) -> None:
        """Record values and tasks that were set by hand, perhaps along with `answers`."""
        changes = self._whole_changes({*keys, *(self._values.keys() - self._frame.values.keys())})
        if not hidden:
            changes |= self._take_strays()
        targets: list[r.Target | int] = [
            task.number if task.stored else self.pack_target(task.send or task.name, "The edit")
            for task in self._level.tasks
        ]
        record = self._checkpoint("update", changes, targets, None, None, writers)
        self._log.append(record._replace(hidden=hidden, includes_finished=not hidden, answers=answers))
        for task in self._level.tasks:
            task.packed = task.stored.writes if task.stored else None

    def amend(self, keys: Iterable[str]) -> None:
        """Add values to the current checkpoint."""
        if changes := self._whole_changes(keys):
            self._log.append(r.Amended(self._frame.id, changes))
            for task in self._level.tasks:
                task.packed = task.stored.writes if task.stored else None

    def _take_strays(self) -> dict[str, r.Change]:
        strays, self._strays = self._strays, {}
        return strays

    def _checkpoint(
        self,
        source: str,
        changes: dict[str, r.Change],
        targets: Sequence[r.Target | int],
        lone: Sequence[r.Write] | None,
        input: Sequence[r.Write] | None = None,
        writers: Sequence[str] | None = None,
    ) -> r.Step:
        level, agenda = self._level, self._level.agenda
        joins, deferred = agenda.waiting() if agenda.joins or agenda.deferred else ((), ())
        reduced, self._reduced = self._reduced, None
        return r.Step(
            self._frame.id,
            source,
            level.step,
            changes,
            targets,
            lone,
            joins,
            deferred,
            level.at_breakpoint,
            input,
            writers,
            reduced=reduced,
        )

    def _change(self, key: Key, value: Any, finished: Sequence[Task], newest: dict[str, int]) -> r.Change:
        if value is _EMPTY:
            return None
        writes = [write for task in finished for write in task.packed or () if write[0] == key.name]
        if any(forced for _, _, forced in writes):
            return r.TAKE
        name, stored = key.name, self._frame.values.get(key.name)
        if stored is not None and (key.concatenates or key.appends) and len(stored) < MAX_VALUE_BYTES:
            written = [write for task in finished for to, write in task.writes or () if to == name]
            grown = self._concatenation if key.concatenates else self._appended
            change = grown(name, value, written, writes)
            if change is not None and self._only_grew(name, value, finished[0], newest):
                return change
        data = encode_for(value, "The reducer", f"key {name!r}")
        if len(writes) == 1 and writes[0][1] == data:
            return r.TAKE
        return data if stored is None else _smallest(stored, data)

    def _only_grew(self, name: str, value: Any, first: Task, newest: dict[str, int]) -> bool:
        """Whether what was appended is all that a step changed. If so, note where it begins in `newest`."""
        before = self.mutations.watched.get(name)
        if before is None:  # a string
            return True
        if _ran_no_code(first):
            newest[name] = before.start
            return True
        if not self.mutations.newest_are_stored(name, before):
            self.mutations.warn_if_mutated(name, before.stop)
            return False
        newest[name] = before.stop if len(value) > before.stop else before.start
        return True

    def _concatenation(self, name: str, value: Any, written: list[Any], _: object) -> r.Change:
        kind, old = type(value), self._values[name]
        if kind not in (list, str) or {type(old), *map(type, written)} != {kind}:
            return None
        before = self.mutations.watched.get(name)
        if before is None or before.stop + sum(map(len, written)) == len(value):
            return r.EXTEND
        if not any(write is old for write in written):
            self.mutations.warn(name)
        return None

    def _appended(self, name: str, value: Any, written: list[Any], writes: Sequence[r.Write]) -> r.Change:
        old, before = self._values[name], self.mutations.watched.get(name)
        if before is None:
            return None
        size = before.stop
        count = sum(len(write) if isinstance(write, list) else 1 for write in written)
        if len(old) != size or len(value) != size + count or not all(map(is_, old, value)):
            return None
        tail = encode_for(value[size:], "The reducer", f"key {name!r}")
        if (
            len(writes) == 1
            and isinstance(data := writes[0][1], bytes)
            and tail in (data, patch.as_list(data))
        ):
            return r.EXTEND if tail == data else r.PUSH
        return patch.extension(self._frame.values[name], tail)

    def _whole_changes(self, names: Iterable[str]) -> dict[str, r.Change]:
        changes: dict[str, r.Change] = {}
        for name in sorted(set(names) - self._plan.untracked):
            value = self._values.get(name, _EMPTY)
            if value is _EMPTY:
                changes[name] = None
            else:
                data, stored = encode_for(value, "The update", f"key {name!r}"), self._frame.values.get(name)
                changes[name] = data if stored is None else _smallest(stored, data)
            self.mutations.watch(name, value)
        return changes


def _ran_no_code(task: Task) -> bool:
    return task.node.name == START and not task.node.routers


def _with_packed_sends(targets: Sequence[str | Send], senders: Sequence[Task]) -> list[r.Target]:
    """The Sends come last, and were encoded by the tasks that sent them."""
    names: list[r.Target] = [target for target in targets if isinstance(target, str)]
    return names + [target for task in senders for target in task.packed_goto if not isinstance(target, str)]


def _smallest(stored: bytes | bytearray, data: bytes) -> r.Patch:
    splices = patch.diff(stored, data)
    return data if splices is None else splices


def _who(task: Task) -> str:
    return "The input" if task.is_input else f"Node {task.name!r}"
