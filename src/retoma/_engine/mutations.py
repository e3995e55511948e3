"""Noticing that code has changed the state in place, and deciding what becomes of the change.

Nodes get the live values, not copies. The journal holds the same values encoded, so a mutation shows as
a difference between the two. What a difference means depends on when it is found:

- After a step has finished, it is finished work. It is stored, with a warning.
- When a task has to start again, it may be that task's own, and would be made twice. It is undone.
  If finished work may have had a part in it, that is said.

So each step compares the values, and the next one starts from exactly what is stored. The exception is a
list that grows by appending, which must not cost a chat its whole history at each step. Of such a list a
step compares the length and the newest items. The older ones wait until the run stops or a task restarts.
A dict of texts that grows is compared in full, but with its `Twin`; and a chat that a run has loaded, or
that a user's reducer keeps, by its `imprint`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from retoma._common.empty import EMPTY
from retoma._engine.loading import templates_of
from retoma._engine.running import RunningGraph
from retoma._engine.task import FINISHED, Task
from retoma._engine.twins import NotText, Twin
from retoma._journal import patch
from retoma._journal import records as r
from retoma._journal.codec import decode, encode, imprint
from retoma._journal.codec.imprints import Imprint
from retoma._journal.codec.models import is_chat
from retoma._journal.frame import Frame
from retoma._journal.log import Log
from retoma._journal.rows import LARGE_BYTES
from retoma.constants import START
from retoma.errors import SerializationError

IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})


class _LoadedChat(NamedTuple):
    """The messages that a run found, which have stayed at the start of the stored list."""

    length: int
    size: int  # of their encodings
    imprint: Imprint

    def has_only_grown(self, messages: list[Any], stored: bytes | bytearray) -> bool:
        """Whether they are as they were, and the rest of `messages` is the rest of what is `stored`."""
        if imprint(messages[: self.length]) != self.imprint:
            return False
        added = stored[patch.header_size(stored) + self.size :]
        return patch.elements_of(encode(messages[self.length :])) == added


class Mutations:
    def __init__(self, graph: RunningGraph, log: Log, frame: Frame) -> None:
        self._graph = graph
        self._log = log
        self._frame = frame
        self._plan = graph.plan
        self._values = graph.values
        self.watched: dict[str, range | None] = {}
        """The stored values that code could mutate. For a growing list, the places of its newest items."""
        self._partly_compared: set[str] = set()  # lists whose older items a finished step may have mutated
        self._reencoded: dict[str, bytes] = {}
        self.twins: dict[str, Twin] = {}
        self._loaded: dict[str, _LoadedChat] = {}
        self._imprints: dict[str, Imprint] = {}  # of whole chats under users' reducers

    def watch_loaded(self, name: str, value: Any) -> None:
        """`value` has just been decoded."""
        last = max(len(value) - 1, 0) if type(value) is list else 0
        templates = templates_of(self._graph)
        known = templates.imprint(name) if templates else None
        if known:
            self._imprints[name] = known
        self.watch(name, value, newest=last)
        if last and self.watched[name] and (found := known or imprint(value)):
            stored = self._frame.values[name]
            self._loaded[name] = _LoadedChat(len(value), len(stored) - patch.header_size(stored), found)

    def watch(self, name: str, value: Any, newest: int = 0, *, as_written: bool = False) -> None:
        """Take `value` as equal to what is stored. If it has only grown, it did so from `newest` on.

        One that is stored `as_written` may have been mutated since, which an imprint taken now would hide.
        """
        if not newest:
            self._partly_compared.discard(name)
            self._loaded.pop(name, None)
        self._reencoded.pop(name, None)
        earlier = self._imprints.pop(name, None)
        twin = self.twins.pop(name, None)
        if newest and type(value) is dict:
            with suppress(NotText, RecursionError):
                twin = twin or Twin()
                twin.catch_up(value)
                self.twins[name] = twin
        key = self._plan.keys[name]
        if type(value) in IMMUTABLE or value is EMPTY:
            self.watched.pop(name, None)
        elif type(value) is list and (key.appends or key.concatenates):
            self.watched[name] = range(newest, len(value))
        else:
            self.watched[name] = None
            takes_imprint = key.rules.reduces and not as_written and is_chat(value)
            if takes_imprint and (found := imprint(value, earlier if newest else None)):
                self._imprints[name] = found

    # Comparing

    def is_stored_chat(self, name: str, messages: Any) -> bool:
        """False also where only encoding them can tell."""
        return name in self._imprints and type(messages) is list and imprint(messages) == self._imprints[name]

    def newest_are_stored(self, name: str, newest: range) -> bool:
        """Whether a growing list's stored form still ends with these items of it."""
        if newest.start:
            self._partly_compared.add(name)
        try:
            data = encode(self._values[name][newest.start : newest.stop])
        except SerializationError:
            return False
        return self._frame.values[name].endswith(patch.elements_of(data))

    def _difference(self, name: str, value: Any) -> bytes | None:
        """The value's encoding, if that is not the stored one."""
        stored = self._frame.values[name]
        if self.is_stored_chat(name, value):
            return None
        try:
            if name in self._loaded and self._loaded[name].has_only_grown(value, stored):
                return None
            if type(value) is list and len(stored) > LARGE_BYTES and _is_stored_list(value, stored):
                return None
            data = encode(value, stored)
        except SerializationError as error:
            raise SerializationError(
                f"A mutation gave key {name!r} a value that cannot be stored. {error}"
            ) from None
        if data == stored:
            return None
        # A class that has gained a field encodes differently although nobody touched the value.
        if name not in self._reencoded:
            self._reencoded[name] = encode(decode(stored))
        return None if data == self._reencoded[name] else data

    # Keeping those of finished work

    def find(self, names: Iterable[str], *, whole: Collection[str] = ()) -> dict[str, r.Change]:
        """The changes that would store these keys' mutations. Those in `whole` are encoded in full."""
        changes: dict[str, r.Change] = {}
        for name in names:
            value, newest = self._values[name], self.watched[name]
            if name not in whole:
                if newest is not None and len(value) == newest.stop and self.newest_are_stored(name, newest):
                    continue
                if name in self.twins and self.twins[name].equals(value):
                    continue
            if data := self._difference(name, value):
                changes[name] = patch.diff(self._frame.values[name], data) or data
                self.warn(name)
        return changes

    def keep(self, names: Iterable[str]) -> None:
        """While no task is at work: store these keys' mutations in the current checkpoint."""
        watched = self.watched.keys() & names
        if watched and (changes := self.find(sorted(watched))):
            self._amend(changes)

    def keep_all(self) -> None:
        if changes := self.find(self.watched, whole={*self._partly_compared, *self.twins}):
            self._amend(changes)

    def _amend(self, changes: dict[str, r.Change]) -> None:
        self._log.append(r.Amended(self._frame.id, changes))
        for name in changes:
            self.watch(name, self._values[name])

    def outdate_previews(self, previewed: set[str]) -> bool:
        """Whether a sibling may have mutated one of these keys since a copy was reduced for a router."""
        for name in self.watched.keys() & (previewed - self._plan.plain):
            newest = self.watched[name]
            if newest is None:
                if self._is_mutated(name):
                    return True
            elif len(self._values[name]) != newest.stop:  # a copy of a history shares its messages
                return True
        return False

    def warn_if_mutated(self, name: str, length: int) -> None:
        """For a growing list that is about to be stored whole, and that had this length."""
        if self._difference(name, self._values[name][:length]):
            self.warn(name)

    def warn(self, name: str) -> None:
        self._graph.warn_once(
            ("mutated", name),
            f"State key {name!r} was mutated in place and not returned. The change is stored, but a crash "
            "or a node that restarts could lose one like it. Return a new value instead.",
        )

    # Undoing those of a task that starts again

    def before_retry(self, task: Task, *, alone: bool) -> None:
        """Give a task that failed the state that its step found."""
        graph = self._graph
        with graph.run.lock:  # its siblings may be at this too
            doubtful = set(self._partly_compared if alone else self.watched)
            put_back = self._undo(self.watched)
            self._partly_compared.clear()
        for name in put_back:
            if name in doubtful:
                graph.doubt(undone(name, graph, task), task.name)

    def after_stop(self, tasks: Sequence[Task], ran: Sequence[Task], *, may_raise: bool) -> None:
        """The run is leaving a step unfinished. Of its `tasks`, those in `ran` got to run."""
        graph = self._graph
        restarting = [task for task in ran if task.phase is not FINISHED]
        written = {name for task in tasks for name, _, _ in task.packed or ()} if ran else set()
        doubtful = set(self._partly_compared)
        if any(task.writes is not None and not task.reused and task.name != START for task in ran):
            doubtful.update(self.watched)
        doubtful -= {name for name in doubtful & written if self._is_written(name, tasks)}
        if restarting:
            put_back = self._undo(self.watched)
        else:
            put_back = self._undo(self.watched.keys() & written)  # their reducers will run again
            self._partly_compared.update(self.watched if ran else ())
            self.keep_all()
        say = graph.doubt if may_raise else graph.run.warn
        for name in put_back:
            if name in doubtful:
                say(undone(name, graph, (restarting or ran)[0]))

    def _is_written(self, name: str, tasks: Sequence[Task]) -> bool:
        """Whether the step's writes account for a key's live value, so that undoing it loses nothing."""
        writes = [write for task in tasks for write in task.packed or () if write[0] == name]
        key, value = self._plan.keys[name], self._values[name]
        if not self._is_mutated(name):
            return True
        try:
            if name in self._plan.plain or any(forced for _, _, forced in writes):
                # Another value replaces it, mutation and all. The same one may have changed since its write.
                live = [write for task in tasks for to, write in task.writes or () if to == name]
                if not any(write is value for write in live):
                    return True
                return encode(value) == self._frame.resolve(name, writes[-1][1])
            # Its reducer may have worked in place.
            written = [decode(self._frame.resolve(name, data)) for _, data, _ in writes]
            return encode(value) == encode(key.rules.merge(decode(self._frame.values[name]), written))
        except Exception:  # from the reducer, or a value that cannot be stored
            return False

    def _undo(self, names: Iterable[str]) -> list[str]:
        mutated = [name for name in sorted(names) if self._is_mutated(name)]
        for name in mutated:
            self._graph.put_back(name, decode(self._frame.values[name]))
            self.watch(name, self._values[name])
        return mutated

    def _is_mutated(self, name: str) -> bool:
        try:
            return self._difference(name, self._values[name]) is not None
        except (SerializationError, RuntimeError):  # the latter: a thread is changing it right now
            return True


def _is_stored_list(items: list[Any], stored: bytes | bytearray) -> bool:
    """A tenth at a time, since encoding a value takes twice its size."""
    if patch.length(stored) != len(items):
        return False
    place, step = patch.header_size(stored), len(items) // 10 + 1
    for start in range(0, len(items), step):
        part = patch.elements_of(encode(items[start : start + step]))
        if not stored.startswith(part, place):
            return False
        place += len(part)
    return True


def undone(name: str, graph: RunningGraph, task: Task) -> str:
    thread = graph.thread_id
    where = f"State key {name!r}" if thread is None else f"State key {name!r} of thread {thread!r}"
    return (
        f"{where} was mutated in place. The change is undone, so that node {task.name!r} cannot make it "
        "twice. If another node made it and did not return it, it is lost. Return a new value instead of "
        "mutating the state."
    )
