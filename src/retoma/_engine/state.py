"""How writes change a graph's values: channels, reducers and `Overwrite`.

A reducer runs once for each write. A router must see its own node's writes and not its siblings', so those
are reduced first, as the task's *preview*. The step reuses that for a key's first writer, and reduces the
later writers' in order on top of it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from copy import deepcopy
from itertools import chain
from typing import Any

from retoma._common.empty import EMPTY
from retoma._common.reporting import listed
from retoma._engine.plan import Key, Plan
from retoma._engine.task import Task
from retoma.channels import BinaryOperatorAggregate
from retoma.errors import InvalidUpdateError
from retoma.types import Overwrite

_KeyWrites = list[tuple[Task, Any]]
"""The writes to one key, in order, each with its writer."""


def start_values(
    plan: Plan, values: dict[str, Any], *, defaults: bool = True, but: Collection[str] = ()
) -> None:
    """Give each reducer key that has no value its starting one."""
    for key in plan.keys.values():
        make = (defaults and key.default) or key.zero
        if make and key.name not in values and key.name not in but:
            values[key.name] = make()


def preview(plan: Plan, values: dict[str, Any], task: Task, *, shared: bool = False) -> dict[str, Any]:
    """The new value of each key that one task wrote. If other tasks read `values`, they stay untouched."""
    merged = {}
    for name, writes in _by_key((task,)).items():
        _, first = writes[0]
        if name in plan.plain and len(writes) == 1 and type(first) is not Overwrite:
            merged[name] = first
        else:
            old = values.get(name, EMPTY)
            merged[name] = merge_key(plan.keys[name], copy_containers(old) if shared else old, writes)
    return merged


def merge(plan: Plan, values: dict[str, Any], tasks: Sequence[Task]) -> dict[str, Any]:
    """The new value of each key that these tasks wrote, taking their writes in order."""
    merged = {}
    for name, writes in _by_key(tasks).items():
        key = plan.keys[name]
        old = values.get(name, EMPTY)
        first, _ = writes[0]
        if first.preview is not None and _can_build_on_a_preview(key, writes):
            old = first.preview[name]
            writes = [(task, write) for task, write in writes if task is not first]
        merged[name] = merge_key(key, old, writes)
    return merged


def with_writes(plan: Plan, values: dict[str, Any], tasks: Sequence[Task]) -> dict[str, Any]:
    """For display: the state as it would be if these tasks were the whole step."""
    if not tasks:
        return values
    written = _by_key(tasks)
    shown = {name: copy_containers(value) if name in written else value for name, value in values.items()}
    for task in tasks:
        task.preview = None
    try:
        update(shown, merge(plan, shown, tasks))
    except Exception:  # the step's own commit reports it
        return values
    return shown


def update(values: dict[str, Any], merged: dict[str, Any]) -> None:
    for name, value in merged.items():
        if value is EMPTY:
            values.pop(name, None)
        else:
            values[name] = value


def _by_key(tasks: Sequence[Task]) -> dict[str, _KeyWrites]:
    grouped: dict[str, _KeyWrites] = {}
    for task in tasks:
        for name, value in task.writes or ():
            grouped.setdefault(name, []).append((task, value))
    return grouped


def _can_build_on_a_preview(key: Key, writes: _KeyWrites) -> bool:
    if key.concatenates:  # adding again costs less than checking that the value is still the same
        return False
    takes_one_at_a_time = isinstance(key.channel, BinaryOperatorAggregate)
    return takes_one_at_a_time and not any(type(write) is Overwrite for _, write in writes)


def merge_key(key: Key, value: Any, writes: _KeyWrites) -> Any:
    overwrites = []
    for task, write in writes:
        if type(write) is Overwrite:
            overwrites.append((task, write.value))
    if len(overwrites) > 1:
        raise _conflict(key, overwrites, "Overwrite value", "Let only one of them overwrite it.")
    if len(writes) > 1 and key.rules.is_exclusive:
        fix = f"Give it a reducer, as in `{key.name}: Annotated[list, operator.add]`, or use two keys."
        raise _conflict(key, writes, "value", fix)
    if overwrites:
        return overwrites[0][1]
    if not isinstance(key.channel, BinaryOperatorAggregate):  # it takes a step's writes together
        value = key.rules.merge(value, [write for _, write in writes])
        return key.prepare(value) if key.prepare else value  # the reducer may have made messages of dicts
    if (
        len(writes) > 1
        and key.concatenates
        and {type(value), *(type(write) for _, write in writes)} == {list}
    ):
        return list(chain(value, *(write for _, write in writes)))  # one copy for a wide fan-in
    for task, write in writes:
        try:
            value = key.rules.merge(value, [write])
        except Exception as error:
            error.add_note(f"While the reducer of {key.name!r} took what node {task.name!r} wrote")
            task.rejected = error
            raise
    return value


def _conflict(key: Key, writes: _KeyWrites, what: str, fix: str) -> InvalidUpdateError:
    return InvalidUpdateError(
        f"At key {key.name!r}: Can receive only one {what} per step, but nodes "
        f"{listed(task.name for task, _ in writes)} each wrote one. {fix}"
    )


def copy_containers(value: Any) -> Any:
    """Deep enough that a reducer which works in place changes nothing that others can see."""
    kind = type(value)
    if kind is list:
        return list(map(copy_containers, value)) if _NESTED & set(map(type, value)) else value.copy()
    if kind is dict:
        return {name: copy_containers(item) for name, item in value.items()}
    if kind is set:
        return value.copy()
    try:
        return value if kind in _ATOMS or value is EMPTY else deepcopy(value)
    except Exception:  # it holds a lock, say, so a reducer is unlikely to change it
        return value


_NESTED = {list, dict, set}
_ATOMS = {type(None), bool, int, float, str, bytes}
