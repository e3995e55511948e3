"""Journaling the LangChain tools that a node calls by itself, in a run that has `durable_models`.

Many agents have no `ToolNode`: a node gathers `tool.ainvoke(args)` for each call of the model. Every way to
call a tool comes down to `run` or `arun`, so importing this wraps those methods of `BaseTool`. A tool that
is called inside an effect, as a `ToolNode` does, is part of that effect and gets no record of its own.
"""

from __future__ import annotations

from functools import partial, wraps
from typing import Any

from langchain_core.tools.base import BaseTool

from retoma._common.current import CURRENT, LENT, SCOPE_KEY, about_to_use
from retoma._io.drivers import Program, arun, run
from retoma._journal.codec import fingerprint
from retoma._running import user_threads
from retoma._running.action import Action, Call
from retoma._running.effect import EffectCall, Rules
from retoma._running.scope import Scope
from retoma.errors import SerializationError
from retoma.graph._durable_models import is_on_in_node


def _scope_to_record_in(config: Any) -> Scope | None:
    scope: Scope | None = CURRENT.get() or LENT.get() or user_threads.scope_in(config)
    if scope and is_on_in_node(scope):
        return scope
    about_to_use("a tool", scope)
    return None


def _wrap_methods() -> None:
    plain_run, plain_arun = BaseTool.run, BaseTool.arun

    @wraps(plain_run)
    def blocking(self: BaseTool, tool_input: Any, *args: Any, **keywords: Any) -> Any:
        call = partial(plain_run, self, tool_input, *args)
        if scope := _scope_to_record_in(keywords.get("config")):
            return run(_recorded(scope, Action(self.name, call), tool_input, keywords))
        return call(**keywords)

    @wraps(plain_arun)
    async def awaitable(self: BaseTool, tool_input: Any, *args: Any, **keywords: Any) -> Any:
        call = partial(plain_arun, self, tool_input, *args)
        if scope := _scope_to_record_in(keywords.get("config")):
            return await arun(_recorded(scope, Action(self.name, None, call), tool_input, keywords))
        return await call(**keywords)

    BaseTool.run, BaseTool.arun = blocking, awaitable  # type: ignore[method-assign]


def _recorded(scope: Scope, tool: Action, input: Any, keywords: dict[str, Any]) -> Program[Any]:
    def report(error: SerializationError) -> None:
        scope.doubt(
            f"The result of the tool {tool.name!r} in node {scope.task.name!r} cannot be stored, so a "
            f"restart of the node will call it again. {error}"
        )

    def body(inner: Scope) -> Call:
        config = keywords.get("config") or {}
        own = {**config, "configurable": {**config.get("configurable", {}), SCOPE_KEY: inner}}
        return Call(tool, inner, (), {**keywords, "config": own})

    call_id = keywords.get("tool_call_id")
    digest = fingerprint((call_id, input), lenient=True)
    effect = EffectCall(scope, Rules(tool.name, tool_call=call_id), digest)
    effect.arguments = (input,), {}
    effect.on_unstorable = report
    return effect.perform(body)


_wrap_methods()
