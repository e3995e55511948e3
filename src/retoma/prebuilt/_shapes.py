"""The forms in which tool calls reach a node, and in which their results leave it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, RemoveMessage, ToolCall, ToolMessage, convert_to_messages

from retoma.graph.message import REMOVE_ALL_MESSAGES
from retoma.types import Command, Overwrite

Output: TypeAlias = ToolMessage | Command[Any] | list[ToolMessage | Command[Any]]
"""What one tool call results in."""


def read_key(state: Any, key: str, default: Any = None) -> Any:
    return state.get(key, default) if isinstance(state, Mapping) else getattr(state, key, default)


def history(state: Any, key: str) -> Sequence[Any]:
    """The state's messages, which are none if it has no such key."""
    return (state if isinstance(state, list) else read_key(state, key)) or ()


def messages_of(state: Any, key: str) -> Sequence[Any]:
    if not (messages := history(state, key)):
        raise ValueError(
            f"No messages found under {key!r}. Pass a state with messages, or name their key in messages_key."
        )
    return messages


def last_reply(messages: Sequence[Any]) -> int | None:
    """Where the model's latest message is."""
    return next((i for i in reversed(range(len(messages))) if isinstance(messages[i], AIMessage)), None)


def is_bare(input: Any) -> bool:
    """Whether a node's input is a list of tool calls, with no state around them."""
    last = input[-1] if isinstance(input, list) and input else None
    return isinstance(last, dict) and last.get("type", "tool_call") == "tool_call" and "args" in last


def unpack(input: Any, key: str) -> tuple[Sequence[ToolCall], Any]:
    """The calls in a node's input, and the state that came with them, if any."""
    if reply := whole_reply(input, key):
        return reply.tool_calls, input
    return (input, None) if is_bare(input) else ([input["tool_call"]], input["state"])


def whole_reply(input: Any, key: str) -> AIMessage | None:
    """The reply that a node is to answer, or None if the node was sent only some of its calls."""
    if is_bare(input) or (isinstance(input, dict) and input.get("__type") == "tool_call_with_context"):
        return None
    messages = messages_of(input, key)
    if (place := last_reply(messages)) is None:
        raise ValueError(f"No AIMessage found under {key!r}, so there are no tool calls to run.")
    reply: AIMessage = messages[place]
    return reply


@dataclass(frozen=True, slots=True)
class Updates:
    """How a graph takes messages: under `key`, or with None as a state that is a plain list."""

    key: str | None

    def of(self, outputs: Sequence[Output]) -> Any:
        """The node's result: one update, unless a tool returned a Command."""
        parts = [part for output in outputs for part in as_parts(output)]
        if not any(isinstance(part, Command) for part in parts):
            return self._update(parts)
        return [part if isinstance(part, Command) else self._update([part]) for part in parts]

    def as_commands(self, output: Output) -> list[Command[Any]]:
        return [p if isinstance(p, Command) else Command(update=self._update([p])) for p in as_parts(output)]

    def check(self, output: Any, call: ToolCall) -> None:
        """A call that is left without its answer would make the provider refuse the next request."""
        check_type(output, f"Tool {call['name']!r}")
        if isinstance(output, ToolMessage):
            return
        written = [message for part in as_parts(output) for message in self._messages(part, call)]
        answers = [m for m in written if isinstance(m, ToolMessage) and m.tool_call_id == call["id"]]
        for answer in answers:
            answer.name = call["name"]
        if len(answers) != 1 and not (isinstance(output, Command) and _is_excused(output, written)):
            raise ValueError(
                f"Tool {call['name']!r} returned {len(answers)} messages bound to tool_call_id "
                f"{call['id']!r}, and must return one. Put a ToolMessage(content, "
                "tool_call_id=runtime.tool_call_id) among the messages of its update."
            )

    def _update(self, messages: list[Any]) -> Any:
        return messages if self.key is None else {self.key: messages}

    def _messages(self, part: ToolMessage | Command[Any], call: ToolCall) -> Sequence[Any]:
        if isinstance(part, ToolMessage):
            return [part]
        if not isinstance(update := part.update, dict | list):
            return []
        if isinstance(update, list) != (self.key is None):
            raise ValueError(
                f"Tool {call['name']!r} returned a Command whose update is a {type(update).__name__}, "
                f"but this state takes {'a list of messages' if self.key is None else 'a dict of keys'}."
            )
        written = update.get(self.key, []) if isinstance(update, dict) else update
        written = written.value if isinstance(written, Overwrite) else written
        return convert_to_messages(written if isinstance(written, list) else [written])


def _is_excused(command: Command[Any], written: Sequence[Any]) -> bool:
    """Whether a Command need not answer its call: it leaves the graph, only routes, or clears the history."""
    return (
        command.graph is not None
        or not isinstance(command.update, dict | list)
        or any(isinstance(m, RemoveMessage) and m.id == REMOVE_ALL_MESSAGES for m in written)
    )


def as_parts(output: Output) -> list[ToolMessage | Command[Any]]:
    return output if isinstance(output, list) else [output]


def check_type(output: Any, who: str) -> None:
    if not all(isinstance(part, ToolMessage | Command) for part in as_parts(output)):
        raise TypeError(
            f"{who} must return a ToolMessage, a Command or a list of those, not {output!r:.200}."
        )
