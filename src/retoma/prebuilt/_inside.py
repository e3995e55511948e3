"""What the layers above may ask of a `ToolNode`, beyond its public methods."""

from __future__ import annotations

from typing import Any

from retoma._running.effect_keys import effect_key
from retoma.prebuilt._calling import Toolbox, arguments_digest
from retoma.prebuilt._shapes import unpack
from retoma.prebuilt.tool_node import ToolNode


def toolbox_of(node: ToolNode) -> Toolbox:
    return node._box


def wraps_one_call(node: ToolNode, input: Any) -> bool:
    """Whether an input has a single tool call, which runs inside a wrapper."""
    calls, _ = unpack(input, node._box.messages_key)
    return len(calls) == 1 and node._box.wrapper is not None


def key_of_only_call(node: ToolNode, input: Any, task_key: str) -> str | None:
    """The key of the effect that answers an input's tool call. None if there are several, or a wrapper."""
    calls, _ = unpack(input, node._box.messages_key)
    if len(calls) != 1 or node._box.wrapper:
        return None
    return effect_key(task_key, calls[0]["name"], arguments_digest(calls[0]), 0)
