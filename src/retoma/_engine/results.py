"""From what a node or a router returned to checked writes and targets."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from retoma._common.reporting import listed, nearest
from retoma._engine.aliases import by_name
from retoma._engine.foreign import are_foreign_questions, foreign_pause
from retoma._engine.plan import Plan, Router
from retoma._engine.task import Task
from retoma.constants import END, START
from retoma.errors import InvalidUpdateError
from retoma.types import UNSET, Command, Overwrite, Send

INTERRUPT = "__interrupt__"
_WRAPPERS = frozenset({Overwrite, dict})  # a dict may be an Overwrite written as JSON

SPARE_KEYS: set[tuple[str, str]] = set()
"""The writers and keys that are dropped with no warning. The import hook adds to them."""


def take_result(plan: Plan, task: Task, result: Any) -> None:
    """Set the task's writes, its targets and its commands for the parent graph."""
    if task.node.as_update:
        result = task.node.as_update(result)
        task.writes = list(result.items())
    elif type(result) is dict and not (task.is_input or plan.root):
        writes = []
        for name, value in result.items():
            if name not in plan.plain or type(value) in _WRAPPERS:
                task.writes = checked_writes(plan, task, result)
                break
            writes.append((name, value))
        else:  # the usual result, which has nothing to check, unwrap or reduce
            task.writes = writes
            task.preview = result.copy()
    elif isinstance(result, Command):
        _take_commands(plan, task, [result])
    elif isinstance(result, Send):
        _take_commands(plan, task, [Command(goto=result)])
    elif isinstance(result, list | tuple) and any(isinstance(part, Command) for part in result):
        _take_commands(plan, task, result)
    else:
        task.writes = checked_writes(plan, task, result)

    if task.sent:
        # A replayed write may be to a key that a deploy has removed.
        sent = [(write.key, write.value) for write in task.sent if write.key in plan.keys]
        task.writes = [*sent, *(task.writes or ())]
        task.preview = None


def _take_commands(plan: Plan, task: Task, result: Iterable[Any]) -> None:
    """`result` may have plain updates among its commands."""
    writes: list[tuple[str, Any]] = []
    goto: list[str | Send] = []
    for_parent: list[Command[Any]] = []
    for part in result:
        if not isinstance(part, Command):
            writes += checked_writes(plan, task, part)
        elif part.resume is not UNSET and task.name != START and not task.recorded:
            raise InvalidUpdateError(
                f"Node {task.name!r} returned Command(resume=...). An answer is given to invoke instead."
            )
        elif part.graph == Command.PARENT:
            for_parent.append(dataclasses.replace(part, graph=None))
        elif part.graph is None:
            writes += checked_writes(plan, task, part.update)
            goto += _targets(plan, f"The Command from {_source(task)}", _as_list(part.goto))
        else:
            raise InvalidUpdateError(f"Command(graph=...) takes None or Command.PARENT, not {part.graph!r}.")
    task.writes = writes
    task.goto = goto
    task.for_parent = for_parent or None


def routes(plan: Plan, task: Task, router: Router, result: Any) -> list[str | Send]:
    if type(result) is str:
        name = result if router.ends is None else router.ends.get(result)
        if name == END or name in plan.nodes:
            return [] if name == END else [name]
    who = f"Router {router.action.name!r} after node {task.name!r}"
    chosen = _as_list(result)
    if (ends := router.ends) is not None:
        for index, choice in enumerate(chosen):
            if isinstance(choice, Send):
                continue
            try:
                chosen[index] = ends[choice]
            except (KeyError, TypeError):
                raise UnknownTargetError(
                    f"{who} returned {choice!r}, which is not among its targets: {listed(ends)}."
                ) from None
    return _targets(plan, who, chosen)


class UnknownTargetError(InvalidUpdateError, ValueError):
    """Also a ValueError, which is what programs expect of a router that returns None."""


def _as_list(targets: Any) -> list[Any]:
    return list(targets) if isinstance(targets, list | tuple | set | frozenset) else [targets]


def _targets(plan: Plan, who: str, chosen: Iterable[Any]) -> list[str | Send]:
    targets: list[str | Send] = []
    for choice in chosen:
        name = choice.node if isinstance(choice, Send) else choice
        if isinstance(name, Enum):
            name = name.value
        if name == END and not isinstance(choice, Send):
            continue
        if not isinstance(name, str) or name not in plan.nodes:
            valid = [node for node in plan.nodes if not node.startswith("__error_handler__")]
            raise UnknownTargetError(
                f"{who} leads to {name!r}, which is not a node.{nearest(name, valid)} "
                f"The valid targets are {listed([*valid, END])}."
            )
        targets.append(choice if isinstance(choice, Send) else plan.nodes[name].name)
    return targets


def _source(task: Task) -> str:
    return "the input" if task.name == START else f"node {task.name!r}"


def checked_writes(plan: Plan, task: Task, update: Any) -> list[tuple[str, Any]]:
    if update is None:
        return []
    if plan.root:
        pairs: Iterable[tuple[str, Any]] = [(plan.root, update)]
    else:
        pairs = update.items() if type(update) is dict else _fields(task, update)
    # A subgraph returns its own keys, which may share a word with an alias by chance.
    if plan.aliases and not (task.node.action.program and task.node.subgraph()):
        pairs = by_name(pairs, plan.aliases, plan.input_keys if task.is_input else plan.keys)
    keys, writes = plan.keys, []
    for name, value in pairs:
        if (key := keys.get(name)) is None or (task.is_input and name not in plan.input_keys):
            if name == INTERRUPT and not task.is_input and are_foreign_questions(value):
                raise foreign_pause(task.name)
            _report_unknown(plan, task, name)
            continue
        if type(value) is dict and len(value) == 1 and "__overwrite__" in value:
            value = Overwrite(value["__overwrite__"])
        if key.prepare:
            value = Overwrite(key.prepare(value.value)) if type(value) is Overwrite else key.prepare(value)
        writes.append((name, value))
    return writes


def _fields(task: Task, update: Any) -> Iterable[tuple[str, Any]]:
    """The keys that an object writes: all of them, but for a None that was left at its default."""
    kind = type(update)
    if isinstance(update, Mapping):
        return update.items()
    if dataclasses.is_dataclass(kind):
        # In a pydantic dataclass, the default may be inside a `Field(...)`.
        declared = getattr(kind, "__pydantic_fields__", {})
        found = [
            (f.name, getattr(update, f.name), declared.get(f.name, f).default is None)
            for f in dataclasses.fields(kind)
        ]
        return [
            (n, v) for n, v, optional in found if v is not None or not optional or _cleared(task, update, n)
        ]
    if isinstance(model_fields := getattr(kind, "model_fields", None), dict):
        return [
            (name, value)
            for name, field in model_fields.items()
            if (value := getattr(update, name)) is not None
            or field.default is not None
            or name in update.model_fields_set
        ]
    if isinstance(update, list | tuple) and update and all(_is_pair(item) for item in update):
        return update
    if inspect.isawaitable(update):
        raise InvalidUpdateError(
            f"Expected dict, got {update!r:.200} from {_source(task)}. Is an await missing?"
        )
    raise InvalidUpdateError(
        f"Expected dict, got {update!r:.200} from {_source(task)}. An update is a dict of state keys, "
        "an instance of the state class, a Command or None."
    )


def _cleared(task: Task, update: Any, name: str) -> bool:
    """Whether the node set a field of its own input to None, and returned that input."""
    return update is task.received and task.graph.values.get(name) is not None


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)


def _report_unknown(plan: Plan, task: Task, name: Any) -> None:
    # A subgraph and its parent pass each other their whole states, and share only some keys.
    crossing = task.caller is not None if task.is_input else task.node.subgraph() is not None
    if crossing or name in plan.managed or name == INTERRUPT:
        return
    if (START if task.recorded else task.name, name) in SPARE_KEYS:  # an edit is recorded from its start
        return
    known = plan.input_keys if task.is_input else plan.keys
    schema = "input schema" if name in plan.keys else "state"
    task.graph.warn_once(
        (task.name, name),
        f"The key {name!r} from {_source(task)} is not in the {schema}, and was dropped."
        + nearest(name, known),
    )
