"""Attributes of LangGraph's classes that libraries read. Importing this gives them to retoma's classes.

They are added to the classes themselves, and not to subclasses, since retoma makes graphs of its own,
as `create_react_agent` does, and libraries read those too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from retoma._common import left_out
from retoma._common.importing import after_import
from retoma._langgraph.config import adopt_runtime
from retoma._running.hooks import PREPARERS
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import plan_of, schema_channels, state_keys
from retoma.graph.state import StateGraph


def _give(cls: type, **getters: Callable[[Any], Any]) -> None:
    for name, getter in getters.items():
        setattr(cls, name, property(getter))


def _extend_tool_node() -> None:
    from retoma.prebuilt import ToolNode
    from retoma.prebuilt._inside import toolbox_of

    _give(
        ToolNode,
        _handle_tool_errors=lambda node: toolbox_of(node).errors.setting,
        _tools_by_name=lambda node: node.tools_by_name,
        _messages_key=lambda node: toolbox_of(node).messages_key,
    )


def _stream_channels(graph: CompiledGraph) -> Any:
    plan = plan_of(graph)
    return plan.root or list(plan.keys)


def _channels(builder: StateGraph[Any]) -> dict[str, Any]:
    """The first schema to name a key says how it takes its writes."""
    schemas = reversed(schema_channels(builder).values())
    return {name: schema[name] for schema in schemas for name in schema if name in state_keys(builder)}


_give(StateGraph, schemas=schema_channels, channels=_channels)
_give(CompiledGraph, stream_channels=_stream_channels)
after_import("retoma.prebuilt", _extend_tool_node)
PREPARERS.append(adopt_runtime)

# `create_agent` always passes some. They act only on version 3 event streams, and asking for one is an error.
left_out.WITHOUT_EFFECT.add("transformers")
