"""From one graph's live tasks and values to records, storing each piece of data once."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from itertools import repeat
from operator import is_
from typing import TYPE_CHECKING, Any

from retoma._engine.plan import Key
from retoma._engine.task import Task
from retoma._journal import patch
from retoma._journal import records as r
from retoma._journal.codec import MAX_VALUE_BYTES, decode, encode
from retoma._journal.frame import Frame
from retoma._journal.log import Log
from retoma.channels.base import _EMPTY
from retoma.errors import SerializationError
from retoma.types import Overwrite, Send

if TYPE_CHECKING:
    from retoma._engine.scheduler import Scheduler

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})
_SIZED = (list, dict, set, deque)
_SMALL = 512  # values up to this many bytes are compared whole after every step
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
        self._watched: dict[str, int] = {}
        """The stored values that code could mutate, each with its length, or -1 if it has none."""

    def load_values(self) -> None:
        for name, data in self._frame.values.items():
            if name in self._plan.keys and name not in self._plan.untracked:
                self._values[name] = value = self._decode(name, data)
                self._watch(name, value)

    def _decode(self, name: str, data: bytes | bytearray) -> Any:
        try:
            return decode(data)
        except SerializationError as error:
            raise SerializationError(
                f"Cannot read key {name!r} of thread {self._log.fold.thread_id!r}. {error}"
            ) from None

    # Tasks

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
        escape = encode_for(task.escape, _who(task), "the parent graph") if task.escape else None
        writes = None if task.recorded else task.packed
        self._log.append(r.Done(self._frame.id, task.number, writes, task.packed_goto, task.routed, escape))
        task.recorded = True

    # Checkpoints

    def step(self, finished: Sequence[Task], merged: dict[str, Any], following: Sequence[Any]) -> None:
        """Record a step whose new values, `merged`, have not replaced the old ones yet."""
        task, watched, plan = finished[0], self._watched, self._plan
        lone = task.packed if len(finished) == 1 and not task.recorded else None
        unwritten = watched and not watched.keys() <= merged.keys()
        changes = self._mutations(skip=merged, thorough=False) if unwritten else {}
        if lone is None or changes or not plan.lasting.issuperset(merged):
            for name, value in merged.items():
                if name not in plan.untracked:
                    taken = name in plan.plain and value is not _EMPTY
                    changes[name] = r.TAKE if taken else self._change(plan.keys[name], value, finished)
        if following and type(following[-1]) is not str:
            following = _with_packed_sends(following, finished)
        self._log.append(self._checkpoint("loop", changes, following, lone))
        for name in changes or merged:
            value = merged[name] if name in merged else self._values[name]
            if (name in watched or type(value) not in _IMMUTABLE) and name not in plan.untracked:
                self._watch(name, value)

    def input(self, task: Task) -> None:
        unstored = self._values.keys() - self._frame.values.keys()
        changes = self._whole_changes(unstored) if unstored else {}
        if task.send:
            target = self.pack_target(task.send, "The input")
        else:
            target = task.name
            self.pack(task)
        self._log.append(self._checkpoint("input", changes, [target], None, task.packed, ()))
        task.recorded = task.send is None

    def edit(self, keys: Iterable[str], writers: Sequence[str], *, hidden: bool) -> None:
        """Record values and tasks that were set by hand."""
        changes = self._whole_changes(
            {*keys, *(name for name in self._values if name not in self._frame.values)}
        )
        targets: list[r.Target | int] = [
            task.number if task.stored else self.pack_target(task.send or task.name, "The edit")
            for task in self._level.tasks
        ]
        record = self._checkpoint("update", changes, targets, None, None, writers)
        self._log.append(record._replace(hidden=hidden, absorbed=not hidden))
        for task in self._level.tasks:
            task.packed = task.stored.writes if task.stored else None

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
        frame, step, gate = self._frame.id, level.step, level.gate
        return r.build(
            r.Step,
            (
                frame,
                source,
                step,
                changes,
                targets,
                lone,
                joins,
                deferred,
                gate,
                input,
                writers,
                False,
                False,
                None,
                (),
            ),
        )

    def _change(self, key: Key, value: Any, finished: Sequence[Task]) -> r.Change:
        if value is _EMPTY:
            return None
        writes = [write for task in finished for write in task.packed or () if write[0] == key.name]
        if any(forced for _, _, forced in writes):
            return r.TAKE
        name, stored = key.name, self._frame.values.get(key.name)
        if stored is not None and (key.concatenates or key.appends) and len(stored) < MAX_VALUE_BYTES:
            written = [write for task in finished for to, write in task.writes or () if to == name]
            grown = self._concatenation if key.concatenates else self._appended
            if (change := grown(name, value, written, writes)) is not None:
                return change
        data = encode_for(value, "The reducer", f"key {name!r}")
        if len(writes) == 1 and writes[0][1] == data:
            return r.TAKE
        return data if stored is None else _smallest(stored, data)

    def _concatenation(self, name: str, value: Any, written: list[Any], _: object) -> r.Change:
        kind, old = type(value), self._values[name]
        if kind not in (list, str) or {type(old), *map(type, written)} != {kind}:
            return None
        if kind is str or self._watched[name] + sum(map(len, written)) == len(value):
            return r.EXTEND
        if not any(write is old for write in written):
            self._warn_of_mutation(name)
        return None

    def _appended(self, name: str, value: Any, written: list[Any], writes: Sequence[r.Write]) -> r.Change:
        old, size = self._values[name], self._watched.get(name, -1)
        count = sum(len(write) if isinstance(write, list) else 1 for write in written)
        if (
            type(old) is not list
            or len(old) != size
            or len(value) != size + count
            or not all(map(is_, old, value))
        ):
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
            self._watch(name, value)
        return changes

    # Mutations that no node returned

    def _watch(self, name: str, value: Any) -> None:
        if type(value) in _IMMUTABLE or value is _EMPTY:
            self._watched.pop(name, None)
        else:
            self._watched[name] = len(value) if isinstance(value, _SIZED) else -1

    def _mutated(self, name: str, *, thorough: bool) -> bytes | None:
        """A key's encoding if that is not the stored one. Unless `thorough`, only if that is quick to see."""
        value, stored, size = self._values[name], self._frame.values[name], self._watched[name]
        if not thorough and len(stored) > _SMALL and (size < 0 or size == len(value)):
            return None
        data = encode_for(value, "A mutation", f"key {name!r}")
        # A class that has gained a field encodes differently although nobody touched the value.
        return None if data == stored or data == encode(decode(stored)) else data

    def _mutations(self, *, skip: Collection[str], thorough: bool) -> dict[str, r.Change]:
        changes: dict[str, r.Change] = {}
        for name in self._watched:
            if name not in skip and (data := self._mutated(name, thorough=thorough)):
                changes[name] = _smallest(self._frame.values[name], data)
                self._warn_of_mutation(name)
        return changes

    def _warn_of_mutation(self, name: str) -> None:
        self._level.warn_once(
            ("mutated", name),
            f"State key {name!r} was mutated in place and not returned. The change is stored, but a crash "
            "could lose one like it, and a node that restarts could repeat it. Return a new value instead.",
        )

    def undo_mutations(self) -> list[str]:
        """Put back the keys that the current step is seen to have mutated, since it will run again."""
        names = [name for name in self._watched if self._differs(name)]
        for name in names:
            self._values[name] = decode(self._frame.values[name])
        return names

    def _differs(self, name: str) -> bool:
        try:
            return self._mutated(name, thorough=False) is not None
        except SerializationError:
            return True

    def check_everything(self, unfinished: Sequence[Task]) -> None:
        """When a run pauses or ends: store whatever was mutated by nodes that will not run again."""
        if not self._watched:
            return
        # A reducer may have worked in place on a key whose step was never committed.
        skip = {name for task in unfinished for name, _, _ in task.packed or ()}
        for name in skip & self._watched.keys():
            self._values[name] = decode(self._frame.values[name])
        if unfinished and not any(task.writes is not None for task in unfinished):
            self.undo_mutations()
        if changes := self._mutations(skip=skip, thorough=True):
            self._log.append(r.Amended(self._frame.id, changes))


def _with_packed_sends(targets: Sequence[str | Send], senders: Sequence[Task]) -> list[r.Target]:
    """The Sends come last, and were encoded by the tasks that sent them."""
    names: list[r.Target] = [target for target in targets if isinstance(target, str)]
    return names + [target for task in senders for target in task.packed_goto if not isinstance(target, str)]


def _smallest(stored: bytes | bytearray, data: bytes) -> r.Patch:
    splices = patch.diff(stored, data)
    return data if splices is None else splices


def _who(task: Task) -> str:
    return "The input" if task.is_input else f"Node {task.name!r}"
