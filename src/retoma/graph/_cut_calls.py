"""Refusing a tool call that the model had not finished, whoever is about to run it.

LangChain closes the open JSON of a reply that was stopped, so such a call looks valid, with 12 in the place
of 12500. Only the reply's stop reason gives it away. So the call is traced back to its reply: by its id, or,
where a node passes a tool only the arguments, by those.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.utils.json import parse_partial_json

from retoma._common import stop_reasons
from retoma._engine.task import task_of
from retoma._running import replies
from retoma._running.scope import Scope
from retoma.errors import RetomaError

_MOST_CUTS_IN_A_ROW = 3  # a limit that is too low cuts every attempt, and each is paid for


def refusal(call: Mapping[str, Any], messages: Sequence[Any], scope: Scope) -> str | None:
    """What to tell the model in place of running a call, if it may have only a part of its arguments.

    `messages` is the history that came with the call, if any did.
    """
    for history in _histories(messages, scope):
        if reply := _reply_that_made(call, history):
            return _refusal(call, reply, history, scope)
    return None


def _histories(given: Sequence[Any], scope: Scope) -> Iterator[Sequence[Any]]:
    """Where a call may have come from, the likeliest place first."""
    yield given
    for outer in scope.outwards():
        if outer.parent is None:
            task = task_of(outer)
            yield replies.given_to(outer)
            sent = task.send.arg if task.send else None
            values = [*(sent.values() if isinstance(sent, dict) else [sent]), *task.graph.values.values()]
            yield from (_open_turn(value if isinstance(value, list) else [value]) for value in values)


def _open_turn(values: list[Any]) -> list[Any]:
    """If these are messages: the latest reply, and the replies just before it that were cut off."""
    found: list[Any] = []
    for value in reversed(values):
        if isinstance(value, AIMessage) and (not found or stop_reasons.cut_off_by(value.response_metadata)):
            found.append(value)
        elif not isinstance(value, ToolMessage):
            break
    return found[::-1]


def _reply_that_made(call: Mapping[str, Any], messages: Sequence[Any]) -> AIMessage | None:
    for message in reversed(messages):
        if isinstance(message, AIMessage) and any(_is_same(call, made) for made in message.tool_calls):
            return message
    return None


def _is_same(call: Mapping[str, Any], made: Mapping[str, Any]) -> bool:
    if call["id"] is None:
        return bool(call["name"] == made["name"] and call["args"] == made["args"])
    return bool(call["id"] == made["id"])


def _refusal(call: Mapping[str, Any], reply: AIMessage, history: Sequence[Any], scope: Scope) -> str | None:
    last = reply.tool_calls[-1]  # the model had finished the others, and begun another
    if (reason := _cut_in_last_call(reply)) is None or not _is_same(call, last):
        return None
    what = (
        f"The tool call {last['name']} ({last['id']}) was not run: the model's reply was cut off ({reason})."
    )
    advice = "If that is its token limit, raise max_tokens."
    if (cuts := _cuts_in_a_row(history)) >= _MOST_CUTS_IN_A_ROW:
        raise RetomaError(f"{what} That makes {cuts} in a row. {advice} Then go on with a new message.")
    scope.task.run.warn(f"{what} {advice}", scope.task.name)
    return (
        f"Error: this call was not run, since your reply was cut off ({reason}) and its arguments may be "
        "incomplete. Call it again, with shorter arguments or in several parts."
    )


def _cut_in_last_call(reply: AIMessage) -> str | None:
    reason = stop_reasons.cut_off_by(reply.response_metadata)
    # Where nothing closes open JSON, the call that was cut is among the broken, and the others are whole.
    if reason is None or any(_is_open_json(call["args"]) for call in reply.invalid_tool_calls):
        return None
    return reason


def _is_open_json(text: str | None) -> bool:
    """Whether a text is no JSON object, but would have passed for one in a stream."""
    try:
        json.loads(text or "{}")
    except ValueError:
        try:
            return isinstance(parse_partial_json(text or ""), dict)
        except ValueError:
            return False
    return False


def _cuts_in_a_row(messages: Sequence[Any]) -> int:
    cuts = 0
    for message in reversed(messages):
        if isinstance(message, AIMessage) and stop_reasons.cut_off_by(message.response_metadata):
            cuts += 1
        elif isinstance(message, AIMessage | HumanMessage):
            break
    return cuts
