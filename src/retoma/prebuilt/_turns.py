"""A model's turn, which may take several replies.

A reply with no call to run usually ends the agent. Two kinds are no answer, and go back to the model: one
that the provider paused, and one whose only calls are broken. That happens inside the model's node, so the
graph has no further edge, and hooks and routers see the last reply only.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from retoma._common import stop_reasons
from retoma._running.scope import Scope
from retoma.prebuilt._faulty_calls import answers_to_broken_calls

# Each reply is paid for, and `recursion_limit` does not count these.
_MOST_PAUSES = 20
_MOST_CORRECTIONS = 2


def is_unfinished(reply: Any) -> bool:
    if not isinstance(reply, AIMessage) or reply.tool_calls:
        return False
    return is_paused(reply) or bool(answers_to_broken_calls(reply))


def is_paused(reply: Any) -> bool:
    return isinstance(reply, AIMessage) and stop_reasons.is_paused(reply.response_metadata)


def follow_up(reply: AIMessage, earlier: Sequence[BaseMessage], scope: Scope) -> list[BaseMessage] | None:
    """The messages to send after `earlier` to have the turn go on, or None if it ends with this reply."""
    if not is_unfinished(reply):
        return None
    paused = is_paused(reply)
    alike = sum(isinstance(message, AIMessage) and is_paused(message) == paused for message in earlier)
    if alike < (_MOST_PAUSES if paused else _MOST_CORRECTIONS):
        return [reply, *answers_to_broken_calls(reply)]
    what = "were paused by the provider" if paused else "had only broken tool calls"
    scope.task.run.warn(
        f"The agent ends without an answer: {alike + 1} replies in one turn {what}. Send a message to go on.",
        scope.task.name,
    )
    return None
