"""Finding the shortest way to record what a step's reducer made of a key.

The writes are stored anyway, for history. If the new value is just the old one with the writes appended, a
rule says so in one byte, and nothing of the old value has to be encoded. Otherwise the whole value is
encoded and compared with the stored one, which is slower but needs no knowledge of the reducer.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import is_
from typing import Any

from retoma._common.empty import EMPTY
from retoma._engine.mutations import Mutations
from retoma._engine.plan import Key
from retoma._engine.task import Task
from retoma._engine.twins import Twin
from retoma._journal import patch
from retoma._journal import records as r
from retoma._journal.codec import MAX_VALUE_BYTES, encode_for
from retoma._journal.frame import Frame
from retoma.constants import START


class Changes:
    def __init__(self, values: dict[str, Any], frame: Frame, mutations: Mutations) -> None:
        self._old = values  # the step's new values have not replaced these yet
        self._frame = frame
        self._mutations = mutations

    def of(self, key: Key, value: Any, finished: Sequence[Task]) -> tuple[r.Change, int]:
        """A key's change and, for a list or a dict that grew, where its newest items begin."""
        if value is EMPTY:
            return None, 0
        name = key.name
        packed: list[r.Patch] = []
        written: list[Any] = []
        for task in finished:
            for to, data, overwrites in task.packed or ():
                if to == name and overwrites:
                    return r.TAKE, 0
                if to == name:
                    packed.append(data)
            for to, write in task.writes or ():
                if to == name:
                    written.append(write)
        stored = self._frame.values.get(name)
        if stored is not None and (key.concatenates or key.appends) and len(stored) < MAX_VALUE_BYTES:
            if key.concatenates:
                growth = self._concatenation(name, value, written)
            else:
                growth = self._appended(name, value, written, packed)
            if growth is not None and (newest := self._newest_items(name, value, finished[0])) is not None:
                return growth, newest
        if stored and type(value) is list and len(stored) < MAX_VALUE_BYTES:
            had = patch.length(stored) or 0
            if had < len(value) and self._mutations.is_stored_chat(name, value[:had]):
                return self._extension(name, value[had:], packed), had
        twin = self._mutations.twins.get(name)
        if twin and stored and (growth := self._added_entries(name, value, written, twin)) is not None:
            return growth, len(twin)
        whole = encode_for(value, "The reducer", f"key {name!r}")
        if packed == [whole]:
            return r.TAKE, 0
        had = patch.grown_from(stored, whole) if stored and type(value) is dict and not twin else 0
        return patch.smallest(stored, whole), had

    def _added_entries(self, name: str, value: Any, written: list[Any], twin: Twin) -> r.Change:
        """For a dict. None unless its old entries are as they were, and all that was written is new."""
        stored = self._frame.values[name]
        if type(value) is not dict or len(stored) >= MAX_VALUE_BYTES or not twin.begins(value):
            return None
        added = twin.lacking(value)
        # An entry that was written again may equal the old one and still differ, as an enum does from a str.
        if not all(type(write) is dict and write.keys() <= added.keys() for write in written):
            return None
        return patch.extension(stored, encode_for(added, "The reducer", f"key {name!r}"))

    def _concatenation(self, name: str, value: Any, written: list[Any]) -> r.Change:
        """For `+`. None unless the old value and the writes are all lists, or all strings."""
        old = self._old[name]
        if type(value) not in (list, str) or {type(old), *map(type, written)} != {type(value)}:
            return None
        before = self._mutations.watched.get(name)
        if before is None or before.stop + sum(map(len, written)) == len(value):
            return r.EXTEND
        if not any(write is old for write in written):  # a node has grown the old list in place
            self._mutations.warn(name)
        return None

    def _appended(self, name: str, value: Any, written: list[Any], packed: list[r.Patch]) -> r.Change:
        """For `add_messages`. None unless every written message was added at the end."""
        old = self._old[name]
        before = self._mutations.watched.get(name)
        if before is None or len(old) != before.stop:
            return None
        added = sum(len(write) if isinstance(write, list) else 1 for write in written)
        if len(value) != len(old) + added or not all(map(is_, old, value)):
            return None
        return self._extension(name, value[len(old) :], packed)

    def _extension(self, name: str, added: list[Any], packed: list[r.Patch]) -> r.Change:
        """For a list that has gained these items, and is otherwise as it is stored."""
        tail = encode_for(added, "The reducer", f"key {name!r}")
        only_write = packed[0] if len(packed) == 1 else None
        if only_write == tail:
            return r.EXTEND
        if isinstance(only_write, bytes) and patch.as_list(only_write) == tail:
            return r.PUSH
        return patch.extension(self._frame.values[name], tail)  # the reducer has converted what was written

    def _newest_items(self, name: str, value: Any, first: Task) -> int | None:
        """Where the items to watch next begin. None if the step has also mutated those watched so far."""
        before = self._mutations.watched.get(name)
        if before is None:  # a string
            return 0
        if ran_no_code(first):
            return before.start
        if not self._mutations.newest_are_stored(name, before):
            self._mutations.warn_if_mutated(name, before.stop)
            return None
        return before.stop if len(value) > before.stop else before.start


def ran_no_code(task: Task) -> bool:
    """Whether the task only applied the input, and so cannot have mutated anything."""
    return task.node.name == START and not task.node.routers
