"""The node that runs a model's tool calls, and the router that leads to it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as make_tool

from retoma._common.current import CURRENT, SCOPE_KEY, langchain_config
from retoma._common.reporting import warn
from retoma._engine.options import merge_configs
from retoma._engine.results import INTERRUPT
from retoma._engine.task import Task
from retoma._io.drivers import Program, arun, run
from retoma._io.requests import Either
from retoma._running.action import Action, is_async, only_looks
from retoma._running.scope import Scope
from retoma.constants import START
from retoma.errors import GraphInterrupt
from retoma.graph.state import StateGraph
from retoma.prebuilt._batch import run_calls
from retoma.prebuilt._calling import Caller, Toolbox
from retoma.prebuilt._faulty_calls import answers_to_broken_calls, broken_calls_warning, warn_of_broken_calls
from retoma.prebuilt._injection import InjectedState, InjectedStore
from retoma.prebuilt._request import ToolCallRequest, ToolRuntime
from retoma.prebuilt._shapes import Updates, is_bare, messages_of, unpack, whole_reply
from retoma.prebuilt._tool_errors import (
    TOOL_CALL_ERROR_TEMPLATE,
    ErrorHandling,
    HandleErrors,
    ToolInvocationError,
    report_arguments,
)
from retoma.prebuilt._turns import is_paused
from retoma.runtime import Runtime

__all__ = [
    "TOOL_CALL_ERROR_TEMPLATE",
    "InjectedState",
    "InjectedStore",
    "ToolCallRequest",
    "ToolInvocationError",
    "ToolNode",
    "ToolRuntime",
    "tools_condition",
]

# Subclasses written for LangGraph override these, often to check permissions. Nothing here would call them.
_FOREIGN_HOOKS = ("_func", "_afunc", "_run_one", "_arun_one", "_parse_input", "_inject_tool_args")


class ToolNode(Runnable[Any, Any]):
    """Runs the tool calls of the last AI message side by side, each as an effect with its own interrupts.

    Its input is a state with messages, a list of messages, or a list of tool calls as a `Send` carries.
    `handle_tool_errors` says which errors go back to the model; by default, only invalid arguments do.
    `wrap_tool_call(request, execute)` runs around each call, and may change, repeat or replace it.
    """

    name: str

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        handle_tool_errors: HandleErrors = report_arguments,
        messages_key: str = "messages",
        wrap_tool_call: Callable[[ToolCallRequest, Callable[..., Any]], Any] | None = None,
        awrap_tool_call: Callable[[ToolCallRequest, Callable[..., Any]], Awaitable[Any]] | None = None,
    ) -> None:
        self.name, self.tags = name, tags
        wrapper = _wrapper(wrap_tool_call, awrap_tool_call)
        self._box = Toolbox(_by_name(tools), ErrorHandling(handle_tool_errors), wrapper, messages_key)

    def __init_subclass__(cls, **more: Any) -> None:
        super().__init_subclass__(**more)
        if hook := next((name for name in _FOREIGN_HOOKS if hasattr(cls, name)), None):
            raise TypeError(
                f"{cls.__name__} defines {hook}, which ToolNode never calls. "
                "Override invoke and ainvoke, or pass wrap_tool_call."
            )

    @property
    def tools_by_name(self) -> dict[str, BaseTool]:
        return self._box.tools

    def invoke(
        self, input: Any, config: RunnableConfig | None = None, *, runtime: Any = None, **unused: Any
    ) -> Any:
        """Run the calls as part of the node that is running; or, outside a graph, with no journal.

        Outside a graph, the tools get the context and the store of `runtime`.
        """
        return run(self._called(input, config, runtime, False))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, *, runtime: Any = None, **unused: Any
    ) -> Any:
        return await arun(self._called(input, config, runtime, True))

    def _as_action(self, name: str) -> Action:
        if (type(self).invoke, type(self).ainvoke) != (ToolNode.invoke, ToolNode.ainvoke):
            return Action(name, self.invoke, self.ainvoke, inject={"config": Scope.config})
        action = Action(name, program=self._as_node)
        action.acts_by_effects = True
        return action

    def _as_node(self, scope: Scope, input: Any) -> Program[Any]:
        # A generator, so that the config is read only once the task's callbacks are in it.
        is_async = _task(scope).graph.request.is_async
        return (yield from self._answer(scope, input, scope.config(), is_async, is_node=True))

    def _called(
        self, input: Any, config: RunnableConfig | None, runtime: Any, is_async: bool
    ) -> Program[Any]:
        given = merge_configs(config)
        scope: Scope | None = CURRENT.get() or given["configurable"].get(SCOPE_KEY)
        if scope is None or scope.has_returned:
            return _Detached(self, input).run(config, runtime or Runtime())
        variable = langchain_config()
        merged = merge_configs((variable and variable.get()) or scope.config(), given)
        return self._answer(scope, input, merged, is_async)

    def _answer(
        self, scope: Scope, input: Any, config: Mapping[str, Any], is_async: bool, *, is_node: bool = False
    ) -> Program[Any]:
        box = self._box
        if box.wrapper and box.wrapper.sync is None and not is_async:
            raise TypeError(
                f"ToolNode {self.name!r} has only awrap_tool_call, which a sync run cannot call. "
                "Use ainvoke or astream, or give it wrap_tool_call too."
            )
        calls, state = unpack(input, box.messages_key)
        if is_bare(input):
            state = _graph_state(_task(scope), input)
        # A run's id and name are its own, and cannot be shared among the tools.
        shared = merge_configs({**config, "run_id": None, "run_name": None}, {"tags": self.tags})
        updates = Updates(None if isinstance(state, list) else box.messages_key)
        reply = whole_reply(input, box.messages_key)
        warn_of_broken_calls(reply, scope)
        ready = answers_to_broken_calls(reply) if reply else []
        return run_calls(Caller(box, state, shared, updates, is_async), calls, scope, ready, is_node=is_node)


@only_looks
def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: to the node "tools" if the last message has tool calls, and else to END."""
    last = messages_of(state, messages_key)[-1]
    if getattr(last, "tool_calls", None):
        return "tools"
    if warning := broken_calls_warning(last):
        warn(warning)
    elif is_paused(last):
        warn("The run ends on a reply that the provider paused. Route it back to the model to have it go on.")
    return "__end__"


class _Detached:
    """A ToolNode called outside a graph runs as the only node of one, so its tools find a runtime."""

    def __init__(self, node: ToolNode, input: Any) -> None:
        self._node, self._input = node, input

    def run(self, config: RunnableConfig | None, runtime: Runtime[Any]) -> Program[Any]:
        builder: StateGraph[Any] = StateGraph(dict).add_node("tools", self).add_edge(START, "tools")
        graph = builder.compile(name=self._node.name, store=runtime.store)
        ended = yield Either(graph.invoke, graph.ainvoke, {}, config, context=runtime.context)
        if INTERRUPT in ended:
            raise GraphInterrupt(ended[INTERRUPT])
        return self._result

    def _as_action(self, name: str) -> Action:
        return Action(name, program=self._program)

    def _program(self, scope: Scope, state: Any) -> Program[None]:
        self._result = yield from self._node._as_node(scope, self._input)


def _task(scope: Scope) -> Task:
    assert isinstance(scope.task, Task)
    return scope.task


def _graph_state(task: Task, calls: Any) -> Any:
    """The state that an edge would have brought. A node that was sent something else has no such schema."""
    graph = task.graph
    reader = task.node if task.send is None or task.send.arg is calls else graph.plan.entry
    return reader.read(graph.readable())


def _by_name(tools: Sequence[BaseTool | Callable[..., Any]]) -> dict[str, BaseTool]:
    if isinstance(tools, BaseTool | str) or callable(tools):
        raise TypeError("ToolNode takes a list of tools. Put a single one in a list.")
    found: dict[str, BaseTool] = {}
    for given in tools:
        if not (isinstance(given, BaseTool) or callable(given)):
            raise TypeError(f"A tool is a LangChain tool or a function with a docstring, not {given!r:.100}.")
        tool = given if isinstance(given, BaseTool) else make_tool(given)
        if found.get(tool.name, tool) is not tool:
            warn(f"Two tools are named {tool.name!r}, and only the last can be called. Rename one of them.")
        found[tool.name] = tool
    return found


def _wrapper(sync: Callable[..., Any] | None, awaitable: Callable[..., Any] | None) -> Action | None:
    if sync is not None and is_async(sync):
        raise TypeError("wrap_tool_call takes a plain function. Pass an async one as awrap_tool_call.")
    return Action("wrap_tool_call", sync, awaitable) if sync or awaitable else None
