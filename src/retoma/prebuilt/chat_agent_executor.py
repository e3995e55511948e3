"""An agent that calls its model and its tools in turn, until the model answers without a call."""

# Annotations are not postponed here: a TypedDict would then miss its NotRequired.

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NotRequired, TypeAlias

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from pydantic import BaseModel
from typing_extensions import TypedDict

from retoma._common.old_spellings import also_spelled
from retoma._common.reporting import listed
from retoma.constants import END, START
from retoma.graph._inside import add_schema, state_keys
from retoma.graph.message import add_messages
from retoma.graph.state import CompiledStateGraph, StateGraph
from retoma.managed import RemainingSteps
from retoma.prebuilt._model import Model, Reply, StructuredReply, as_prompt
from retoma.prebuilt._routing import Routes
from retoma.prebuilt._sent import following_edits
from retoma.prebuilt.tool_node import ToolNode
from retoma.store.base import BaseStore
from retoma.types import All, Checkpointer

__all__ = [
    "AgentState",
    "AgentStatePydantic",
    "AgentStateWithStructuredResponse",
    "AgentStateWithStructuredResponsePydantic",
    "StructuredResponse",
    "create_react_agent",
]

StructuredResponse: TypeAlias = dict[str, Any] | BaseModel
_STRUCTURED = "generate_structured_response"


class AgentState(TypedDict):
    """The agent's state. Subclass it to add keys."""

    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: NotRequired[RemainingSteps]


class AgentStatePydantic(BaseModel):
    """`AgentState` as a pydantic model."""

    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: RemainingSteps = 25


class AgentStateWithStructuredResponse(AgentState):
    """The state of an agent that has a `response_format`."""

    structured_response: StructuredResponse


class AgentStateWithStructuredResponsePydantic(AgentStatePydantic):
    """`AgentStateWithStructuredResponse` as a pydantic model."""

    structured_response: StructuredResponse | None = None


class _ModelInput(TypedDict):
    llm_input_messages: list[BaseMessage]


@also_spelled(context_schema="config_schema")
def create_react_agent(
    model: str | Runnable[Any, Any] | Callable[..., Any],
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | ToolNode,
    *,
    prompt: str | SystemMessage | Callable[..., Any] | Runnable[Any, Any] | None = None,
    response_format: Any = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
    state_schema: Any = None,
    context_schema: Any = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    interrupt_before: All | Sequence[str] | None = None,
    interrupt_after: All | Sequence[str] | None = None,
    debug: bool = False,
    version: Literal["v1", "v2"] = "v2",
    name: str | None = None,
) -> CompiledStateGraph:
    """A graph with the nodes "agent" and "tools", and one for each hook.

    `model` may be a function of `(state, runtime)` that returns a model with its tools bound. A dict among
    `tools` is one that the provider runs. `response_format`, a schema or `(instruction, schema)`, adds a
    last model call that fills `structured_response`. `version="v2"` makes each tool call a task, and
    "v1" runs a message's calls in one.
    """
    if version not in ("v1", "v2"):
        raise ValueError(f"version must be 'v1' or 'v2', not {version!r}.")
    tool_node, hosted = _split(tools)
    own = list(tool_node.tools_by_name.values())
    chat = Model(model, [*own, *hosted])
    routes = Routes(
        first="agent" if pre_model_hook is None else "pre_model_hook",
        last=END if response_format is None else _STRUCTURED,
        direct={tool.name for tool in own if tool.return_direct},
        task_per_call=version == "v2",
    )

    builder = _builder(state_schema, context_schema, structured=response_format is not None)
    builder.add_node("agent", Reply(chat, as_prompt(prompt), name)).add_edge(START, routes.first)
    if own:
        spec = builder.add_node("tools", tool_node).nodes["tools"]
        spec.action = following_edits(spec.action)
    if pre_model_hook is not None:
        builder.add_node("pre_model_hook", pre_model_hook).add_edge("pre_model_hook", "agent")
        add_schema(builder, _ModelInput)
    if post_model_hook is not None:
        builder.add_node("post_model_hook", post_model_hook).add_edge("agent", "post_model_hook")
    if response_format is not None:
        builder.add_node(_STRUCTURED, StructuredReply(chat, response_format)).add_edge(_STRUCTURED, END)
    _close_loop(builder, routes)
    return builder.compile(
        checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        debug=debug,
        name=name,
    )


def _split(tools: Any) -> tuple[ToolNode, list[dict[str, Any]]]:
    """The node for the tools that run here, and those that the provider runs."""
    if isinstance(tools, ToolNode):
        return tools, []
    if isinstance(tools, Runnable | str) or callable(tools):
        raise TypeError(f"tools takes a list of tools or a ToolNode, not a {type(tools).__name__}.")
    given = list(tools)
    return ToolNode([t for t in given if not isinstance(t, dict)]), [t for t in given if isinstance(t, dict)]


def _builder(schema: Any, context_schema: Any, *, structured: bool) -> StateGraph[Any]:
    default = AgentStateWithStructuredResponse if structured else AgentState
    builder: StateGraph[Any] = StateGraph(schema or default, context_schema)
    needed = ["messages", "structured_response"] if structured else ["messages"]
    if missing := [key for key in needed if key not in state_keys(builder)]:
        raise ValueError(
            f"Missing required key(s) {listed(missing)} in state_schema. Derive it from {default.__name__}."
        )
    return builder


def _close_loop(builder: StateGraph[Any], routes: Routes) -> None:
    hooked = "post_model_hook" in builder.nodes
    if "tools" not in builder.nodes:
        builder.add_edge("post_model_hook" if hooked else "agent", routes.last)
        return
    if hooked:
        builder.add_conditional_edges(
            "post_model_hook", routes.after_hook, [routes.first, "tools", routes.last]
        )
    else:
        builder.add_conditional_edges("agent", routes.after_model, ["tools", routes.last])
    if routes.direct:
        builder.add_conditional_edges("tools", routes.after_tools, [routes.first, END])
    else:
        builder.add_edge("tools", routes.first)
