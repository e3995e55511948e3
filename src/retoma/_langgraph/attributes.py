"""Attributes of LangGraph's classes that libraries read. Importing this gives them to retoma's classes.

They are added to the classes themselves, and not to subclasses, since retoma makes graphs of its own,
as `create_react_agent` does, and libraries read those too.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

from retoma._common import left_out
from retoma._common.importing import after_import
from retoma._common.reporting import issue_warning, listed
from retoma._engine.plan import Node
from retoma._engine.request import RunRequest
from retoma._langgraph.bulk_updates import abulk_update_state, bulk_update_state
from retoma._langgraph.config import CONFIG_KEY_RUNTIME, adopt_runtime
from retoma._langgraph.spare_keys import allow_spare_keys
from retoma._running.hooks import PREPARERS
from retoma._running.scope import CONFIG_EXTRAS, Scope
from retoma._threads.values import INTERRUPT
from retoma.constants import START
from retoma.graph._actions import is_runnable
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import plan_of, schema_channels, state_keys, subgraphs_of
from retoma.graph.state import StateGraph
from retoma.types import GraphOutput

_UNSUPPORTED = {
    "step_timeout": "Give nodes a timeout=, or the run a retoma.Budget(seconds=).",
    "retry_policy": "Call the builder's set_node_defaults(retry_policy=) instead.",
    "cache_policy": "Call the builder's set_node_defaults(cache_policy=) instead.",
}
_AGENT_CHECK = "agent guards"  # made once for each graph


def _give_methods(cls: type, **methods: Callable[..., Any]) -> None:
    for name, method in methods.items():
        setattr(cls, name, method)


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


def _validate(builder: StateGraph[Any], interrupt: Sequence[str] | None = None) -> StateGraph[Any]:
    builder.compile(interrupt_before=interrupt)
    return builder


async def _asubgraphs(graph: CompiledGraph, **options: Any) -> AsyncIterator[Any]:
    for found in subgraphs_of(graph, **options):
        yield found


def _alone(node: Node) -> Any:
    """A node outside its graph, as a unit test calls it."""
    from retoma._langgraph.callable import RunnableCallable

    if is_runnable(node.bound):
        return node.bound
    return RunnableCallable(node.action.sync, node.action.awaitable, name=node.name)


def _unsupported(name: str, advice: str) -> property:
    """A setting that programs assign to a compiled graph, where it would otherwise do nothing."""

    def refuse(graph: CompiledGraph, value: Any) -> None:
        if value:
            raise AttributeError(f"retoma has no {name} for a compiled graph. {advice}")

    return property(lambda graph: None, refuse)


def _output_item(output: GraphOutput[Any], key: str) -> Any:
    """A result of version 2, read as one of version 1."""
    if key == INTERRUPT and output.interrupts:
        return output.interrupts
    return (output.value if isinstance(output.value, Mapping) else vars(output.value))[key]


def _output_has(output: GraphOutput[Any], key: str) -> bool:
    try:
        _output_item(output, key)
    except (KeyError, TypeError):
        return False
    return True


def _warn_of_idle_overrides(request: RunRequest) -> None:
    """A subclass of a saver may count on these to copy, filter or check what is stored."""
    saver = type(request.checkpointer)
    if idle := [name for name in ("put", "aput", "put_writes", "aput_writes") if hasattr(saver, name)]:
        issue_warning(
            f"{saver.__name__} defines {listed(idle)}, which retoma never calls: it appends to a journal. "
            "To watch checkpoints, stream with stream_mode='checkpoints'."
        )


def _warn_of_an_unguarded_agent(request: RunRequest) -> None:
    """A later LangChain may build its agent in a way that `agent_loop` does not know."""
    plan = request.plan
    if "jump_to" not in plan.keys or _AGENT_CHECK in plan.warned:
        return
    plan.warned.add(_AGENT_CHECK)
    # A user's own graph may have the agent's state too, but only `create_agent` labels its runs so.
    is_labelled = request.config.get("metadata", {}).get("ls_integration") == "langchain_create_agent"
    has_its_code = any(_is_langchains(node.bound) for node in plan.nodes.values())
    if has_its_code or (is_labelled and not request.caller):
        from retoma._langgraph.agent_loop import is_guarded

        if not is_guarded(plan):
            issue_warning(
                f"retoma does not know how this release of LangChain builds the agent {plan.name!r}. So a "
                "structured response that was cut off may be accepted, and a paused turn, a broken tool call "
                "or a tool's error may end the agent in silence. Upgrade retoma, or use an earlier langchain."
            )


def _is_langchains(node: Any) -> bool:
    return str(getattr(getattr(node, "func", None), "__module__", "")).startswith("langchain.")


_give_methods(GraphOutput, __getitem__=_output_item, __contains__=_output_has)
_give(StateGraph, schemas=schema_channels, channels=_channels)
_give_methods(StateGraph, validate=_validate)
_give(
    CompiledGraph,
    input_channels=lambda graph: START,
    output_channels=lambda graph: plan_of(graph).root or list(plan_of(graph).output_keys),
    stream_channels=_stream_channels,
    stream_channels_asis=_stream_channels,
    stream_channels_list=lambda graph: list(plan_of(graph).keys),
)
_give_methods(CompiledGraph, get_subgraphs=subgraphs_of, aget_subgraphs=_asubgraphs)
_give_methods(CompiledGraph, bulk_update_state=bulk_update_state, abulk_update_state=abulk_update_state)
_give(Node, invoke=lambda node: _alone(node).invoke, ainvoke=lambda node: _alone(node).ainvoke)
for _name, _advice in _UNSUPPORTED.items():
    setattr(CompiledGraph, _name, _unsupported(_name, _advice))
after_import("retoma.prebuilt", _extend_tool_node)
PREPARERS.extend([adopt_runtime, _warn_of_idle_overrides, _warn_of_an_unguarded_agent])
CONFIG_EXTRAS[CONFIG_KEY_RUNTIME] = Scope.runtime
allow_spare_keys()

# `Mock(spec=CompiledStateGraph)` has only what the class has.
for _name in ("name", "checkpointer", "store", "cache", "config"):
    setattr(CompiledGraph, _name, None)

# `create_agent` always passes some. They act only on version 3 event streams, and asking for one is an error.
left_out.WITHOUT_EFFECT.add("transformers")
