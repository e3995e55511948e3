"""The chat models' replies that a node has been given, for whatever runs their tool calls.

A loop that is written by hand passes a tool only the call, or only its arguments. Whether the call is whole
shows in its reply alone, so each reply with calls is kept here until the node's attempt ends.
"""

from __future__ import annotations

import sys
from typing import Any

from retoma._running.scope import Scope


class Replies(list[Any]):
    """Oldest first."""

    def __init__(self, scope: Scope) -> None:
        super().__init__()


def keep_if_a_reply(scope: Scope, result: Any) -> None:
    """`result` is an effect's: a model's own, or that of an `@task` which a restart does not enter."""
    messages = sys.modules.get("langchain_core.messages.ai")
    # Not `isinstance`, which is slow for pydantic's classes, and every effect comes by here.
    if getattr(messages, "AIMessage", None) in type(result).__mro__ and result.tool_calls:
        given_to(scope).append(result)


def given_to(scope: Scope) -> Replies:
    """Those of the whole attempt, since one effect may get a reply and another run its calls."""
    while scope.parent:
        scope = scope.parent
    return scope.part(Replies)
