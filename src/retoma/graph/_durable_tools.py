"""Journaling the LangChain tools that a program calls by itself, in a run that has `durable_models`.

Many agents have no `ToolNode`: a node gathers `tool.ainvoke(args)` for each call of the model. Every way to
call a tool comes down to `run` or `arun`, so importing this wraps those methods of `BaseTool`. Two kinds of
call have a record already: a `ToolNode`'s own, and one inside an `@effect`, whose author chose its rules.

The wrappers also refuse a call that was cut off, as a `ToolNode` does.
"""

from __future__ import annotations

from functools import partial, wraps
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools.base import BaseTool

from retoma._common.current import CURRENT, LENT, SCOPE_KEY, about_to_use
from retoma._io.drivers import Program, arun, run
from retoma._journal.codec import fingerprint
from retoma._running import user_threads
from retoma._running.action import Action, Call
from retoma._running.effect import EffectCall, Rules
from retoma._running.scope import Scope
from retoma.errors import SerializationError
from retoma.graph import _cut_calls
from retoma.graph._durable_models import is_journaled, is_node_code, is_on


def _scope_of(config: Any) -> Scope | None:
    scope: Scope | None = CURRENT.get() or LENT.get() or user_threads.scope_in(config)
    return scope


def _refusal(tool: BaseTool, input: Any, keywords: dict[str, Any]) -> ToolMessage | str | None:
    """In the form that the tool's own result would have: a message for a call, and else only the text."""
    scope = _scope_of(keywords.get("config"))
    if scope is None or scope.has_returned or not is_on(scope):
        return None
    if _is_in_tool_call(scope):  # that call has been let through
        return None
    call_id = keywords.get("tool_call_id")
    text = _cut_calls.refusal({"id": call_id, "name": tool.name, "args": input}, (), scope)
    if text is None or call_id is None:
        return text
    return ToolMessage(text, name=tool.name, tool_call_id=call_id, status="error")


def _is_in_tool_call(scope: Scope) -> bool:
    """Whether this is the code of a tool, or of a `ToolNode`'s wrapper."""
    return scope.tool is not None or "lc_tool_call_id" in (scope.metadata or ())


def _scope_to_record_in(tool: BaseTool, config: Any) -> Scope | None:
    scope = _scope_of(config)
    if scope and scope.tool is not tool:
        needs_a_record = is_node_code(scope) or _is_in_tool_call(scope)
        if needs_a_record and is_journaled(scope):
            return scope
    if not (scope and scope.parent):
        about_to_use("a tool", scope)
    return None


def _wrap_methods() -> None:
    plain_run, plain_arun = BaseTool.run, BaseTool.arun

    @wraps(plain_run)
    def blocking(self: BaseTool, tool_input: Any, *args: Any, **keywords: Any) -> Any:
        if refusal := _refusal(self, tool_input, keywords):
            return refusal
        call = partial(plain_run, self, tool_input, *args)
        if scope := _scope_to_record_in(self, keywords.get("config")):
            return run(_recorded(scope, self, Action(self.name, call), tool_input, keywords))
        return call(**keywords)

    @wraps(plain_arun)
    async def awaitable(self: BaseTool, tool_input: Any, *args: Any, **keywords: Any) -> Any:
        if refusal := _refusal(self, tool_input, keywords):
            return refusal
        call = partial(plain_arun, self, tool_input, *args)
        if scope := _scope_to_record_in(self, keywords.get("config")):
            return await arun(_recorded(scope, self, Action(self.name, None, call), tool_input, keywords))
        return await call(**keywords)

    BaseTool.run, BaseTool.arun = blocking, awaitable  # type: ignore[method-assign]


def _recorded(
    scope: Scope, tool: BaseTool, action: Action, input: Any, keywords: dict[str, Any]
) -> Program[Any]:
    def report(error: SerializationError) -> None:
        scope.doubt(
            f"The result of the tool {tool.name!r} in node {scope.task.name!r} cannot be stored, so a "
            f"restart of the node will call it again. {error}"
        )

    def body(inner: Scope) -> Call:
        inner.tool = tool
        config = keywords.get("config") or {}
        own = {**config, "configurable": {**config.get("configurable", {}), SCOPE_KEY: inner}}
        return Call(action, inner, (), {**keywords, "config": own})

    call_id = keywords.get("tool_call_id")
    digest = fingerprint((call_id, input), lenient=True)
    effect = EffectCall(scope, Rules(tool.name, tool_call=call_id), digest)
    effect.arguments = (input,), {}
    effect.on_unstorable = report
    return effect.perform(body)


_wrap_methods()
