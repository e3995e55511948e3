"""What a tool, and a wrapper around it, are told about one call."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Generic

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.tools.base import _DirectlyInjectedToolArg
from pydantic_core import core_schema
from typing_extensions import TypeVar

from retoma._common.current import SCOPE_KEY
from retoma.runtime import ExecutionInfo
from retoma.store.base import BaseStore
from retoma.types import StreamWriter

_Context = TypeVar("_Context", default=Any)
_State = TypeVar("_State", default=Any)


@dataclass
class ToolRuntime(_DirectlyInjectedToolArg, Generic[_Context, _State]):
    """Given to a tool's parameter of this type. The base class is what hides it from the model."""

    state: _State
    context: _Context
    config: RunnableConfig
    stream_writer: StreamWriter
    tool_call_id: str | None
    store: BaseStore | None
    tools: list[BaseTool] = field(default_factory=list)
    execution_info: ExecutionInfo | None = None
    server_info: Any = None

    def emit_output_delta(self, delta: Any) -> None:
        """Send a part of the tool's output to the `tools` stream."""
        if scope := self.config.get("configurable", {}).get(SCOPE_KEY):
            scope.touch()
            scope.task.emit(
                "tools", {"event": "tool-output-delta", "tool_call_id": self.tool_call_id, "delta": delta}
            )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        # LangChain validates and dumps a tool's arguments, which would walk the whole state on each call.
        return core_schema.any_schema(
            serialization=core_schema.plain_serializer_function_ser_schema(lambda runtime: None)
        )


@dataclass
class ToolCallRequest:
    """One call, as `wrap_tool_call` sees it. `tool` is None if the node has no tool of that name."""

    tool_call: ToolCall
    tool: BaseTool | None
    state: Any
    runtime: ToolRuntime

    def override(self, **changes: Any) -> ToolCallRequest:
        """A copy with some fields replaced."""
        return replace(self, **changes)
