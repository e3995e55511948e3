"""The live values of one graph, and how writes change them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from copy import deepcopy
from itertools import chain
from typing import TYPE_CHECKING, Any

from retoma._engine.plan import Key, Plan
from retoma._reporting import listed
from retoma.channels import BinaryOperatorAggregate
from retoma.channels.base import _EMPTY
from retoma.errors import InvalidUpdateError
from retoma.types import Overwrite

if TYPE_CHECKING:
    from retoma._engine.task import Task

Writes = Sequence[tuple[str, Any]]


def start_values(
    plan: Plan, values: dict[str, Any], *, defaults: bool = True, but: Collection[str] = ()
) -> None:
    """Give each reducer key that has no value its starting one."""
    for key in plan.keys.values():
        if (
            key.name not in values
            and key.name not in but
            and (make := (defaults and key.default) or key.zero)
        ):
            values[key.name] = make()


def preview(plan: Plan, values: dict[str, Any], task: Task, *, shared: bool = False) -> dict[str, Any]:
    """The new value of each key that one task wrote. If other tasks read `values`, they stay untouched."""
    grouped: dict[str, list[tuple[Task, Any]]] = {}
    for name, value in task.writes or ():
        grouped.setdefault(name, []).append((task, value))
    merged = {}
    for name, writes in grouped.items():
        if name in plan.plain and len(writes) == 1 and type(writes[0][1]) is not Overwrite:
            merged[name] = writes[0][1]
        else:
            old = values.get(name, _EMPTY)
            merged[name] = _merge_key(plan.keys[name], copy_containers(old) if shared else old, writes)
    return merged


def merge(plan: Plan, values: dict[str, Any], tasks: Sequence[Task]) -> dict[str, Any]:
    """The new value of each key that these tasks wrote, taking their writes in order."""
    grouped: dict[str, list[tuple[Task, Any]]] = {}
    for task in tasks:
        for name, value in task.writes or ():
            grouped.setdefault(name, []).append((task, value))
    merged = {}
    for name, writes in grouped.items():
        key, old, first = plan.keys[name], values.get(name, _EMPTY), writes[0][0]
        if (
            first.preview is not None
            and _is_stepwise(key)
            and not key.concatenates  # adding again costs less than checking that the value is the same
            and not any(type(w) is Overwrite for _, w in writes)
        ):
            # A router has seen the first task's writes reduced already.
            old, writes = first.preview[name], [write for write in writes if write[0] is not first]
        merged[name] = _merge_key(key, old, writes)
    return merged


def with_writes(plan: Plan, values: dict[str, Any], tasks: Sequence[Task]) -> dict[str, Any]:
    """For display: the state as it would be if these tasks were the whole step."""
    if not tasks:
        return values
    written = {name for task in tasks for name, _ in task.writes or ()}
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
        if value is _EMPTY:
            values.pop(name, None)
        else:
            values[name] = value


def _is_stepwise(key: Key) -> bool:
    return isinstance(key.channel, BinaryOperatorAggregate)


def _merge_key(key: Key, value: Any, writes: list[tuple[Task, Any]]) -> Any:
    channel = key.channel
    overwrites = [(task, write.value) for task, write in writes if type(write) is Overwrite]
    if len(overwrites) > 1:
        raise _conflict(key, overwrites, "Overwrite value", "Let only one of them overwrite it.")
    if len(writes) > 1 and channel._exclusive:
        fix = f"Give it a reducer, as in `{key.name}: Annotated[list, operator.add]`, or use two keys."
        raise _conflict(key, writes, "value", fix)
    if overwrites:
        return overwrites[0][1]
    if not _is_stepwise(key):
        return channel._merge(value, [write for _, write in writes])
    if (
        len(writes) > 1
        and key.concatenates
        and {type(value), *(type(write) for _, write in writes)} == {list}
    ):
        return list(chain(value, *(write for _, write in writes)))  # one copy for a wide fan-in
    for task, write in writes:
        try:
            value = channel._merge(value, [write])
        except Exception as error:
            error.add_note(f"While the reducer of {key.name!r} took what node {task.name!r} wrote")
            task.rejected = error
            raise
    return value


def _conflict(key: Key, writes: list[tuple[Task, Any]], what: str, fix: str) -> InvalidUpdateError:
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
        return value if kind in _ATOMS or value is _EMPTY else deepcopy(value)
    except Exception:  # it holds a lock, say, so a reducer is unlikely to change it
        return value


_NESTED = {list, dict, set}
_ATOMS = {type(None), bool, int, float, str, bytes}
