"""A react agent's tool calls between being sent and being run, while a person may edit the history."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from retoma._engine.task import Task, task_of
from retoma._io.drivers import Program
from retoma._running.action import Action, Call
from retoma._running.scope import Scope
from retoma.prebuilt._shapes import unpack


def following_edits(tools: Action) -> Action:
    """A Send keeps the call as the model made it. What runs is the call as the history has it now."""

    def program(scope: Scope, input: Any) -> Program[Any]:
        if (task := task_of(scope)).send:
            messages, (sent, _) = task.graph.values.get("messages", ()), unpack(input, "messages")
            calls = [call for one in sent if (call := _as_it_stands(one, messages, task))]
            if not calls:
                return None
            input = input if calls == sent else calls
        if tools.program:
            return (yield from tools.program(scope, input))
        return (yield Call(tools, scope, (input,)))

    action = Action(tools.name, program=program)
    action.acts_by_effects = tools.acts_by_effects
    return action


def _as_it_stands(sent: ToolCall, messages: Sequence[Any], task: Task) -> ToolCall | None:
    answers = 0
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            answers += message.tool_call_id == sent["id"]
        elif isinstance(message, AIMessage):
            same = [call for call in message.tool_calls if call["id"] == sent["id"]]
            if len(same) > answers:  # some models give several calls one id
                return sent if sent in same else same[0]
            if same:
                break
    task.run.warn(
        f"The tool call {sent['name']} ({sent['id']}) was not run: an edit has answered or removed it.",
        task.name,
    )
    return None
