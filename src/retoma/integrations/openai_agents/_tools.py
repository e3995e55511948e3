"""The SDK's function tools, with each call an effect."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

from agents import FunctionTool, Tool
from agents.tool_context import ToolContext

from retoma._common.current import current
from retoma._io.drivers import arun
from retoma._journal.codec import fingerprint
from retoma._running.action import Action, Call
from retoma._running.effect import EffectCall, Rules
from retoma._running.scope import is_fault
from retoma.errors import RetomaError

_FAILED = "_function_tool_default_failure_handled"
"""On a call's context: the output is an error message, which the SDK holds to no output schema."""


def durable_tool(tool: Tool) -> Tool:
    """A copy of a function tool. Other kinds of tool stay as they are."""
    if not isinstance(tool, FunctionTool) or isinstance(tool.on_invoke_tool, _Invoker):
        return tool
    if getattr(tool, "_is_agent_tool", False):
        raise RetomaError(
            f"The tool {tool.name!r} was made by Agent.as_tool, whose calls cannot be recorded or charged. "
            "Write a function tool that awaits run_agent instead."
        )
    twin = copy(tool)
    invoke: Any = twin.on_invoke_tool
    if invoke is not tool.on_invoke_tool and (report := getattr(invoke, "_on_handled_error", None)):
        invoke._on_handled_error = partial(_report_only_faults, report)
    twin.on_invoke_tool = _Invoker(tool.name, invoke)
    return twin


def _report_only_faults(report: Callable[..., None], tool: Tool, error: Exception, *rest: Any) -> None:
    """The SDK turns any exception into a message for the model. A pause or a spent budget must get out."""
    if not is_fault(error):
        raise error
    report(tool, error, *rest)


class _Invoker:
    """Goes around the SDK's handling of errors, so a call that was answered with one is finished too."""

    def __init__(self, name: str, invoke: Any) -> None:
        self._name, self._invoke = name, invoke

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The SDK checks arguments before it approves a call only if the invoker is of its own class."""
        return type(self._invoke)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # such as the SDK's hook for copies, which would drop this wrapper
            raise AttributeError(name)
        return getattr(self._invoke, name)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        rules = Rules(self._name, can_race=False, tool_call=context.tool_call_id)
        call = EffectCall(current(f"Tool {self._name!r}"), rules, fingerprint((rules.tool_call, arguments)))
        action = Action(self._name, None, self._answer)
        output, failed = await arun(call.perform(lambda inner: Call(action, inner, (context, arguments))))
        setattr(context, _FAILED, failed)
        return output

    async def _answer(self, context: ToolContext[Any], arguments: str) -> tuple[Any, bool]:
        return await self._invoke(context, arguments), getattr(context, _FAILED, False)
