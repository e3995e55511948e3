"""What libraries take from the inside of `langgraph.prebuilt`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from langchain_core.messages import SystemMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable
from pydantic import BaseModel
from typing_extensions import TypedDict

from retoma.prebuilt._model import needs_tools
from retoma.prebuilt.tool_node import ToolCallRequest
from retoma.types import Command

Prompt = SystemMessage | str | Callable[[Any], Any] | Runnable[Any, Any]
StateSchemaType = type[Any]
StructuredResponseSchema = dict[str, Any] | type[BaseModel]

_Result = ToolMessage | Command[Any]
ToolCallWrapper = Callable[[ToolCallRequest, Callable[[ToolCallRequest], _Result]], _Result]
AsyncToolCallWrapper = Callable[
    [ToolCallRequest, Callable[[ToolCallRequest], Awaitable[_Result]]], Awaitable[_Result]
]

ToolCallWithContext = TypedDict(
    "ToolCallWithContext", {"__type": Literal["tool_call_with_context"], "tool_call": ToolCall, "state": Any}
)


def _should_bind_tools(model: Any, tools: Sequence[Any]) -> bool:
    return needs_tools(model, tools)
