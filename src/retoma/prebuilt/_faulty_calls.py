"""Tool calls that must not run, or never got a result, and the messages that answer them.

- *Cut off*: the reply was stopped in the middle of the call. See `graph/_cut_calls.py`.
- *Broken*: its arguments are not JSON. LangChain keeps these apart, in `invalid_tool_calls`.
- *Abandoned*: a run was cancelled or paused on it, and the thread went on with a new message.

Providers refuse a history in which any call lacks an answer, so each gets an error message.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise, repeat
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from retoma._common import stop_reasons
from retoma._common.reporting import listed
from retoma._running.scope import Scope
from retoma.graph import _cut_calls

_BROKEN = "Error: this call was not run, since its arguments are not valid JSON. Correct them and call again."
_ABANDONED = "Error: this call was interrupted and has no result. It may or may not have taken effect."
_NEWS = frozenset({"human", "system"})  # the types of message that can overtake a call


def refuse_if_cut_off(call: ToolCall, messages: Sequence[Any], scope: Scope) -> ToolMessage | None:
    """The answer to give in place of running a call, if it may have only a part of its arguments."""
    refusal = _cut_calls.refusal(call, messages, scope)
    return _error(call, refusal) if refusal else None


def broken_calls_warning(reply: Any) -> str | None:
    if not isinstance(reply, AIMessage):
        return None
    if not reply.invalid_tool_calls:
        dropped = stop_reasons.dropped_a_call(reply.response_metadata)
        return (
            "A tool call was not run: the provider could not parse it, and left it out." if dropped else None
        )
    cut = stop_reasons.cut_off_by(reply.response_metadata)
    why = f"the model's reply was cut off ({cut})" if cut else "their arguments are not valid JSON"
    return f"The tool calls {listed(map(_named, reply.invalid_tool_calls))} were not run: {why}."


def warn_of_broken_calls(reply: Any, scope: Scope) -> None:
    if warning := broken_calls_warning(reply):
        scope.task.run.warn(warning, scope.task.name)


def answers_to_broken_calls(reply: AIMessage) -> list[ToolMessage]:
    """One that has no id cannot be answered."""
    return [_error(call, _BROKEN) for call in reply.invalid_tool_calls if call["id"]]


def with_every_call_answered(messages: Sequence[Any], scope: Scope, *, broken_too: bool = True) -> Any:
    """A history for the model to read. The state keeps its own, since no reducer can insert a message."""
    gaps = _gaps(messages, broken_too)
    if not gaps:
        return messages
    repaired = list(messages)
    for place, answers in reversed(gaps.items()):
        repaired[place:place] = answers

    # Each later turn finds the same gaps, so only one that no reply has followed is news.
    place, answers = gaps.popitem()
    abandoned = [f"{each.name} ({each.tool_call_id})" for each in answers if each.content == _ABANDONED]
    if abandoned and not any(isinstance(message, AIMessage) for message in messages[place:]):
        scope.task.run.warn(
            f"The tool calls {listed(abandoned)} had no result when a new message came. The model is told "
            "that they were interrupted.",
            scope.task.name,
        )
    return repaired


def _gaps(messages: Sequence[Any], broken_too: bool) -> dict[int, list[ToolMessage]]:
    """The answers that are missing, by the place where they belong: after those that their reply has."""
    # This reads the whole history on each turn, and `type` is much quicker than isinstance on a message.
    kinds = list(map(getattr, messages, repeat("type"), repeat(None)))
    if "ai" not in kinds:
        return {}
    since_first_reply = kinds[kinds.index("ai") :]
    if not broken_too and _NEWS.isdisjoint(since_first_reply):  # no call can have been overtaken
        return {}
    replies = [place for place, kind in enumerate(kinds) if kind == "ai"]
    gaps = {}
    for place, next_reply in pairwise([*replies, len(messages)]):
        reply = messages[place]
        overtaken = reply.tool_calls if kinds[next_reply - 1] in _NEWS else ()
        has_broken = broken_too and reply.invalid_tool_calls
        if not (overtaken or has_broken):
            continue
        after = range(place + 1, next_reply)
        answered = {messages[each].tool_call_id for each in after if kinds[each] == "tool"}
        missing = [_error(call, _ABANDONED) for call in overtaken if call["id"] not in answered]
        if has_broken:
            missing += [each for each in answers_to_broken_calls(reply) if each.tool_call_id not in answered]
        if missing:
            gaps[next((each for each in after if kinds[each] != "tool"), next_reply)] = missing
    return gaps


def _error(call: Mapping[str, Any], text: str) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def _named(call: Mapping[str, Any]) -> str:
    return f"{call['name']} ({call['id']})"
