"""What to tell a program that reaches for a part of LangGraph that retoma does not have."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

_INSTEAD = {
    "AnyValue": "a reducer",
    "AsyncShallowPostgresSaver": "AsyncPostgresSaver, and its prune",
    "JsonPlusSerializer": "retoma.register_type",
    "MessageGraph": "StateGraph(MessagesState)",
    "NamedBarrierValue": "a join: add_edge([...], node)",
    "NodeBuilder": "StateGraph",
    "Pregel": "StateGraph, and CompiledStateGraph in annotations",
    "RemoteGraph": "retoma.install(), and then langgraph.pregel.remote.RemoteGraph,",
    "NodeInterrupt": "retoma.types.interrupt",
    "ShallowPostgresSaver": "PostgresSaver, and its prune",
    "StateUpdate": "one update_state call for each update",
    "empty_checkpoint": "the graph's update_state",
    "push_message": "the custom stream: get_stream_writer()",
    "ValidationNode": "ToolNode",
    "transformers": "stream modes, or astream_events",
}
# Names that programs import from a module of LangGraph's which merely happens to have them.
_ELSEWHERE = {
    "AnyMessage": "langchain_core.messages",
    "Command": "retoma.types",
    "Interrupt": "retoma.types",
    "RunnableConfig": "langchain_core.runnables",
    "Send": "retoma.types",
}

WITHOUT_EFFECT: set[str] = set()
"""Keywords that are passed over. The import hook adds to them."""


def missing_name(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`."""

    def find(name: str) -> Any:
        if name in _ELSEWHERE:
            return getattr(import_module(_ELSEWHERE[name]), name)
        if name in _INSTEAD:  # an AttributeError would lose its message on the way to `from ... import`
            raise ImportError(f"retoma has no {name}. {advice_for(name)}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


def refuse_keywords(names: Iterable[str]) -> None:
    for name in sorted(set(names) - WITHOUT_EFFECT):
        raise TypeError(f"Unexpected keyword argument {name!r}. {advice_for(name)}".rstrip())


def advice_for(name: str) -> str:
    return f"Use {_INSTEAD[name]} instead." if name in _INSTEAD else ""
