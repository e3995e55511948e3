"""Ready-made parts for agents that call LangChain tools."""

from typing import TYPE_CHECKING

from retoma._common.reporting import install_hint

try:
    import langchain_core  # noqa: F401
except ImportError as error:
    raise ImportError("retoma.prebuilt needs langchain-core. " + install_hint("langchain")) from error

from retoma.prebuilt.chat_agent_executor import create_react_agent
from retoma.prebuilt.tool_node import InjectedState, InjectedStore, ToolNode, ToolRuntime, tools_condition

__all__ = [
    "InjectedState",
    "InjectedStore",
    "ToolNode",
    "ToolRuntime",
    "create_react_agent",
    "tools_condition",
]

_LEFT_OUT = {
    "ValidationNode": "Use ToolNode, which answers invalid arguments with an error message.",
    "ToolCallTransformer": 'Use stream_mode="tools".',
}

if not TYPE_CHECKING:  # a type checker would take it to mean that every name exists

    def __getattr__(name: str) -> object:
        if name in _LEFT_OUT:
            raise ImportError(f"retoma has no {name}. {_LEFT_OUT[name]}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
