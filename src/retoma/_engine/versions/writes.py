"""Migrating what the finished tasks of an unfinished step wrote.

A migration knows states, and a write is no state: it may be one item for a list, or a sum to add. Nor can
the writes be merged in first, since the tasks that are left must not see them. But what they should come
to is known. It is the migration of the state with the old writes applied. So for each key a few readings
of the writes are tried, and one is taken only if the new reducer makes exactly that of it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, cast

from retoma._common.empty import EMPTY
from retoma._common.reporting import listed
from retoma._engine import drift
from retoma._engine.plan import Key, Plan
from retoma._engine.state import merge_key
from retoma._engine.task import Task
from retoma._engine.versions.conversion import Conversion, State
from retoma._journal.codec import encode
from retoma._journal.frame import StoredTask
from retoma._threads.values import load
from retoma.errors import MigrationError
from retoma.types import Overwrite


class _Write(NamedTuple):
    writer: int  # its task's place among those that wrote
    data: bytes
    overwrites: bool


def are_in_conflict(writers: Sequence[StoredTask], reduced: Collection[str]) -> bool:
    """Whether the earlier code could not apply these writes together."""
    return any(
        sum(write.overwrites or name not in reduced for write in writes) > 1
        for name, writes in _by_key(writers).items()
    )


def applied(
    conversion: Conversion,
    state: State,
    writers: Sequence[StoredTask],
    reduced: Collection[str] | None,
    shown: State | None,
) -> State:
    """The old state with the old writes. `reduced` has the keys that had a reducer, if they are known."""
    plan = conversion.plan
    have_reducers = plan.keys.keys() - plan.plain
    if reduced is None:
        reduced = have_reducers
    if shown is not None and not are_in_conflict(writers, reduced):
        return shown
    result = dict(state)
    for name, writes in _by_key(writers).items():
        data: bytes | None = None
        if name in have_reducers and (name in reduced or len(writes) > 1):
            data = _reduce(plan, plan.keys[name], state.get(name), writes)
        elif name not in reduced or name not in state or any(write.overwrites for write in writes):
            data = max(reversed(writes), key=lambda write: write.overwrites).data
        elif drift.are_lists(state[name], *(write.data for write in writes)):
            data = encode([*load(state[name]), *(item for write in writes for item in load(write.data))])
        if data is None:
            raise _refusal(conversion, writers, name)
        result[name] = data
    return result


def convert(
    conversion: Conversion,
    state: State,
    writers: Sequence[StoredTask],
    state_with_writes: State,
    rename: Callable[[State], State],
) -> State:
    """Replace the writes of each task, and return the new state that they are to be applied to."""
    plan, old = conversion.plan, _by_key(writers)

    def migrated(given: State) -> State:
        return rename(conversion.state(given))

    start, goal = migrated(state), migrated(state_with_writes)
    # The state with a task's writes in place of its values shows what the migration makes of those.
    alone: list[State] = []
    for task in writers:
        with suppress(MigrationError):  # a write need not have the shape of a value
            alone.append(migrated(state | {name: cast(bytes, data) for name, data, _ in task.writes or ()}))
    gone = sorted(old.keys() - goal.keys())

    def readings(name: str) -> Iterator[list[_Write]]:
        yield old.get(name, [])  # as they were written
        if len(alone) < len(writers):
            return
        made = {writer: after[name] for writer, after in enumerate(alone) if name in after}
        changing = {writer for writer, data in made.items() if data != start.get(name)}
        for source in (name, *gone):  # converted, and perhaps moved here from another key
            writes = old.get(source, [])
            if changing <= {write.writer for write in writes} <= made.keys():
                yield [write._replace(data=made[write.writer]) for write in writes]
        yield [_Write(writer, made[writer], False) for writer in sorted(changing)]  # derived from several

    def fits(name: str, writes: list[_Write]) -> bool:
        if not writes:
            return start.get(name) == goal.get(name)
        if name not in plan.keys:  # no reducer can tell, so it is only kept, as it is without a migration
            return writes == old.get(name)
        return _reduce(plan, plan.keys[name], start.get(name), writes) == goal.get(name)

    new: list[list[tuple[str, bytes, bool]]] = [[] for _ in writers]
    for name in start | goal:
        found = next((writes for writes in readings(name) if fits(name, writes)), None)
        if found is None:
            raise _refusal(conversion, writers, name)
        for writer, data, overwrites in found:
            new[writer].append((name, data, overwrites))
    for task, written in zip(writers, new, strict=True):
        task.writes = written
    return start


def _by_key(writers: Sequence[StoredTask]) -> dict[str, list[_Write]]:
    grouped: dict[str, list[_Write]] = {}
    for place, task in enumerate(writers):
        for name, data, overwrites in task.writes or ():
            grouped.setdefault(name, []).append(_Write(place, cast(bytes, data), overwrites))
    return grouped


def _reduce(plan: Plan, key: Key, stored: bytes | None, writes: Sequence[_Write]) -> bytes | None:
    """What a step would make of a key. None if it would fail."""
    start = key.default or key.zero
    nobody = Task(None, plan.entry, 0)  # type: ignore[arg-type]
    try:
        value = load(stored) if stored is not None else start() if start else EMPTY
        given = [Overwrite(load(write.data)) if write.overwrites else load(write.data) for write in writes]
        return encode(merge_key(key, value, [(nobody, write) for write in given]))
    except Exception:  # from the user's reducer, or a conflict
        return None


def _refusal(conversion: Conversion, writers: Sequence[StoredTask], name: str) -> MigrationError:
    nodes = listed(dict.fromkeys(task.node for task in writers))
    return conversion.refusal(
        f"{nodes} finished in a step that has not, and what that does to {name!r} cannot be carried over"
    )
