"""Gives the loop of LangChain's `create_agent` the guards that `create_react_agent` has.

Its tools run in our `ToolNode`, which refuses a call that was cut off. Its model node and its routers are
LangChain's own functions, which reach us as `RunnableCallable`s. They are wrapped here, from outside, and
are known by their places in the graph, since their names are private. A run warns if that fails.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from retoma._common.current import CURRENT
from retoma._engine.plan import Node, Plan
from retoma._engine.task import task_of
from retoma._io.drivers import Program
from retoma._running.action import Action, Call
from retoma._running.scope import Scope
from retoma.prebuilt import ToolNode, _faulty_calls, _turns
from retoma.prebuilt._routing import has_failed_call
from retoma.prebuilt._shapes import last_reply
from retoma.types import Command


def guarded(action: Action) -> Action:
    """`action` calls a function that `create_agent` has made."""
    if action.name == "model":  # the node's name is public: streams and breakpoints go by it
        # The functions stay on it, since what they close over tells one agent from another.
        return Action(action.name, action.sync, action.awaitable, program=partial(_model_turn, action))
    if action.sync and not action.awaitable:  # a router
        router = Action(action.name, _back_to_model_on_failure(action.sync), inject=action.inject)
        router.only_looks = not action.inject  # it is given nothing to act with
        return router
    return action


def is_guarded(plan: Plan) -> bool:
    """Whether an agent has each guard that it needs."""
    nodes = plan.nodes.values()
    after_tools = [router.action.sync for node in nodes if _runs_tools(node) for router in node.routers]
    has_turn = any(getattr(node.action.program, "func", None) is _model_turn for node in nodes)
    return has_turn and all(hasattr(router, "is_guarded") for router in after_tools)


def _runs_tools(node: Node) -> bool:
    return isinstance(node.bound, ToolNode)


def _model_turn(node: Action, scope: Scope, state: Any) -> Program[Any]:
    # LangChain answers broken calls itself, on the next turn. Its agent ends on them, so that is only said.
    history = _faulty_calls.with_every_call_answered(state["messages"], scope, broken_too=False)
    earlier: list[Command[Any]] = []
    paused: list[BaseMessage] = []
    while True:
        result = yield Call(node, scope, ({**state, "messages": [*history, *paused]},))
        # The first command has the reply, and the others are from middleware. Early releases return a dict.
        commands = result if isinstance(result, list) else [Command(update=result)]
        update: Any = commands[0].update
        if (place := last_reply(update["messages"])) is None:
            break
        reply = update["messages"][place]
        _faulty_calls.warn_of_broken_calls(reply, scope)
        if update.get("structured_response") is not None:
            _refuse_if_cut_off(update, reply, history, scope)
        more = _turns.follow_up(reply, paused, scope) if _turns.is_paused(reply) else None
        if more is None:
            break
        paused += more
        earlier += commands
    return _as_one_result([*earlier, *commands], scope) if earlier else result


def _refuse_if_cut_off(
    update: dict[str, Any], reply: AIMessage, history: Sequence[Any], scope: Scope
) -> None:
    """The tool of a `response_format` is answered in the model's node, and never reaches the `ToolNode`."""
    answer = update["messages"][-1]
    for call in reply.tool_calls:
        is_answered = isinstance(answer, ToolMessage) and answer.tool_call_id == call["id"]
        if is_answered and (refusal := _faulty_calls.refuse_if_cut_off(call, [*history, reply], scope)):
            update.update(messages=[*update["messages"][:-1], refusal], structured_response=None)


def _as_one_result(commands: list[Command[Any]], scope: Scope) -> list[Command[Any]]:
    """A key with no reducer takes one write in a step, so only the last is kept."""
    plain = task_of(scope).graph.plan.plain
    overwritten: set[str] = set()
    kept = []
    for command in reversed(commands):
        if isinstance(update := command.update, dict):
            command = replace(command, update={k: v for k, v in update.items() if k not in overwritten})
            overwritten.update(key for key in update if key in plain)
        kept.append(command)
    return kept[::-1]


def _back_to_model_on_failure(route: Callable[..., Any]) -> Callable[..., Any]:
    """The error of a `return_direct` tool is no answer for the user."""

    @wraps(route)
    def router(state: Any, **injected: Any) -> Any:
        follows_tools = _runs_tools(task_of(CURRENT.get()).node)
        if follows_tools and state.get("structured_response") is None and has_failed_call(state["messages"]):
            state = {**state, "messages": []}  # with no reply to look at, it names the model's node
        return route(state, **injected)

    router.is_guarded = True  # type: ignore[attr-defined]
    return router
