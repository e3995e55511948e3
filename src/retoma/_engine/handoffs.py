"""What a step gives to the parent graph when a task in it returns `Command(graph=PARENT)`.

Only those commands leave, and the step's other writes end with the subgraph. But a model may call a tool
beside a handoff, and that tool has acted. The handoff was written without seeing its result, so the result
is put into the history that the handoff carries. What cannot go along is named in a warning.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from retoma._common.reporting import listed
from retoma._engine.task import Task
from retoma.types import Command


def commands_for_parent(tasks: Sequence[Task]) -> list[Command[Any]]:
    commands = [command for task in tasks for command in task.for_parent or ()]
    for task in tasks:
        writes = task.writes or ()
        answers = [(key, item) for key, value in writes for item in _as_list(value) if _call_answered(item)]
        if not answers:
            continue
        lost = [_call_answered(answer) for key, answer in answers if not _carry(commands, key, answer)]
        if lost:
            _warn(task, f"the results of the tool calls {listed(lost)}")
        if other_keys := sorted({key for key, _ in writes} - {key for key, _ in answers}):
            _warn(task, f"what its tools wrote to {listed(other_keys)}")
    return commands


def _carry(commands: list[Command[Any]], key: str, answer: Any) -> bool:
    """Put a tool's message into the first command that has a place for it, if there is one."""
    call_id = _call_answered(answer)
    for index, command in enumerate(commands):
        if not isinstance(command.update, dict):
            continue
        messages = _as_list(command.update.get(key))
        if (place := _place_for(call_id, messages)) is None:
            continue
        if call_id not in map(_call_answered, messages[place:]):
            carried = [*messages[:place], answer, *messages[place:]]
            commands[index] = replace(command, update={**command.update, key: carried})
        return True
    return False


def _place_for(call_id: str | None, messages: list[Any]) -> int | None:
    """Right after the reply that made the call, as providers demand. The handoff's own answer stays last."""
    for place in reversed(range(len(messages))):
        if calls := _field(messages[place], "tool_calls"):
            return place + 1 if any(call.get("id") == call_id for call in calls) else None
    # A handoff that brings its answer and not the reply counts on the parent to have that.
    return next((place for place, message in enumerate(messages) if _call_answered(message)), None)


def _warn(task: Task, what: str) -> None:
    task.run.warn(
        f"Node {task.name!r} ran beside a handoff to the parent graph, which does not get {what}. Have the "
        "model call one tool at a time, with parallel_tool_calls=False.",
        task.name,
    )


def _call_answered(message: Any) -> str | None:
    call_id: str | None = _field(message, "tool_call_id")
    return call_id


def _field(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, dict) else getattr(message, name, None)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
