"""Where a react agent goes after its model, and after its tools."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from retoma._common.reporting import listed, warn
from retoma._running.action import only_looks
from retoma.constants import END
from retoma.prebuilt._shapes import last_reply, read_key
from retoma.types import Send


@dataclass(frozen=True)
class Routes:
    first: str  # the node that starts a turn
    last: str  # where to go once the model has answered
    direct: Collection[str]  # the tools whose result is the answer
    task_per_call: bool

    @only_looks
    def after_model(self, state: Any) -> str | list[Send]:
        reply = read_key(state, "messages")[-1]
        if not (isinstance(reply, AIMessage) and reply.tool_calls):
            return self.last
        return self._send(reply.tool_calls) if self.task_per_call else "tools"

    @only_looks
    def after_hook(self, state: Any) -> str | list[Send]:
        """The hook may have answered calls itself, or removed the reply."""
        messages = read_key(state, "messages")
        if calls := _unanswered(messages):
            return self._send(calls)
        return self.first if messages and isinstance(messages[-1], ToolMessage) else self.last

    @only_looks
    def after_tools(self, state: Any) -> str:
        """Every call of the reply counts, because a task cannot see its siblings' results."""
        messages = read_key(state, "messages")
        if has_failed_call(messages, self.direct):  # its error is no answer for the user
            return self.first
        calls = () if (place := last_reply(messages)) is None else messages[place].tool_calls
        return END if any(call["name"] in self.direct for call in calls) else self.first

    def _send(self, calls: list[ToolCall]) -> list[Send]:
        """A Send is stored, so it holds only its calls. The tool node reads the state for itself."""
        return [Send("tools", [call]) for call in calls] if self.task_per_call else [Send("tools", calls)]


def has_failed_call(messages: Sequence[Any], tools: Collection[str] | None = None) -> bool:
    """Whether an error answers a call of the latest reply, to one of `tools` if those are given."""
    if (place := last_reply(messages)) is None:
        return False
    failed = {m.tool_call_id for m in messages[place:] if isinstance(m, ToolMessage) and m.status == "error"}
    calls = messages[place].tool_calls
    return any(call["id"] in failed and (tools is None or call["name"] in tools) for call in calls)


def _unanswered(messages: Sequence[Any]) -> list[ToolCall]:
    if (place := last_reply(messages)) is None:
        return []
    answered = _answered(messages[place:])
    calls = [call for call in messages[place].tool_calls if call["id"] not in answered]
    earlier = _answered(messages[:place]) if calls else set()
    if reused := [call["id"] for call in calls if call["id"] in earlier]:
        warn(
            f"The tool calls {listed(reused)} were not run: the history already answers calls with those ids."
        )
    return [call for call in calls if call["id"] not in earlier]


def _answered(messages: Sequence[Any]) -> set[str]:
    return {message.tool_call_id for message in messages if isinstance(message, ToolMessage)}
