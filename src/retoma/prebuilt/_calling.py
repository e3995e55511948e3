"""One tool call: through its wrapper, into the tool, and out as a message or a Command."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool
from pydantic import ValidationError
from pydantic.v1 import ValidationError as ValidationErrorV1

from retoma._common.current import SCOPE_KEY
from retoma._io.drivers import Program, arun, run
from retoma._journal.codec import fingerprint
from retoma._running.action import Action
from retoma._running.effect import EffectCall, Rules
from retoma._running.scope import Scope
from retoma.errors import GraphInterrupt
from retoma.prebuilt._cancelling import outermost
from retoma.prebuilt._faulty_calls import refuse_if_cut_off
from retoma.prebuilt._injection import Injection
from retoma.prebuilt._request import ToolCallRequest, ToolRuntime
from retoma.prebuilt._shapes import Output, Updates, check_type, history
from retoma.prebuilt._tool_errors import ErrorHandling, blame_model, unknown_tool


class Toolbox:
    """What a ToolNode was made with."""

    def __init__(
        self, tools: dict[str, BaseTool], errors: ErrorHandling, wrapper: Action | None, messages_key: str
    ) -> None:
        self.tools, self.errors, self.wrapper, self.messages_key = tools, errors, wrapper, messages_key
        self._injections = {name: Injection(tool, messages_key) for name, tool in tools.items()}

    def injection(self, tool: BaseTool) -> Injection:
        """A wrapper may bring a tool of its own."""
        known = self._injections.get(tool.name)
        return known if known and known.tool is tool else Injection(tool, self.messages_key)


@dataclass(slots=True)
class Caller:
    """Runs the calls that one input holds."""

    box: Toolbox
    state: Any
    config: Mapping[str, Any]
    updates: Updates
    is_async: bool

    def admit(self, scope: Scope, call: ToolCall) -> EffectCall:
        return _effect(scope, self.box.wrapper.name if self.box.wrapper else call["name"], call)

    def body(self, call: ToolCall, scope: Scope) -> Program[Output]:
        # Before the wrapper, which might ask a person to approve the call, or run it in its own way.
        if refusal := refuse_if_cut_off(call, history(self.state, self.box.messages_key), scope):
            return refusal
        scope.metadata = {"lc_tool_call_id": call["id"]}
        scope.sequential = True
        # The call belongs to a message in the state, which a wrapper's edits must not reach.
        own: ToolCall = {**call, "args": dict(call["args"]), "type": "tool_call"}
        request = ToolCallRequest(
            own, self.box.tools.get(call["name"]), self.state, self._runtime(call, scope)
        )
        wrapper = self.box.wrapper
        if wrapper:
            return (yield from self._wrapped(wrapper, request, scope))
        return (yield from self._answered(request, scope))

    def _runtime(self, call: ToolCall, scope: Scope) -> ToolRuntime:
        runtime = scope.runtime()
        return ToolRuntime(
            self.state,
            runtime.context,
            _config_in(scope, self.config),
            runtime.stream_writer,
            call["id"],
            runtime.store,
            list(self.box.tools.values()),
            runtime.execution_info,
            runtime.server_info,
        )

    def _wrapped(self, wrapper: Action, request: ToolCallRequest, scope: Scope) -> Program[Output]:
        unhandled: list[Exception] = []

        def execution(asked: ToolCallRequest) -> Program[Output]:
            try:
                return (yield from self._execute(asked, scope))
            except Exception as error:
                unhandled.append(error)
                raise

        awaited = self.is_async and wrapper.awaitable is not None
        drive: Any = arun if awaited else run
        try:
            arguments = (request, lambda asked: drive(execution(asked)))
            output: Output = yield from outermost(wrapper, scope, *arguments)
        except Exception as error:
            if error in unhandled or (answer := self.box.errors.answer(error, request.tool_call)) is None:
                raise
            return answer
        check_type(output, "awrap_tool_call" if awaited else "wrap_tool_call")
        return output

    def _execute(self, request: ToolCallRequest, outer: Scope) -> Program[Output]:
        """An effect of its own, so that a wrapper which pauses or fails afterwards does not repeat it."""
        if outer.questions is not None:  # the wrapper took a pause for a failure, and is trying again
            raise GraphInterrupt(tuple(question.interrupt for question in outer.questions))
        check_call(request.tool_call)

        def body(scope: Scope) -> Program[Output]:
            scope.metadata, scope.sequential = outer.metadata, True
            config = _config_in(scope, request.runtime.config)
            runtime = replace(request.runtime, state=request.state, config=config)
            return self._answered(replace(request, runtime=runtime), scope)

        name = request.tool.name if request.tool else request.tool_call["name"]
        output: Output = yield from _effect(outer, name, request.tool_call).perform(body)
        return output

    def _answered(self, request: ToolCallRequest, scope: Scope) -> Program[Output]:
        """Errors become messages inside the effect, so a call that was answered with one is finished too."""
        call = request.tool_call
        if request.tool is None:
            return unknown_tool(call, self.box.tools)
        injection = self.box.injection(request.tool)
        injected = injection.values(request)
        try:
            output = yield from _invoke(injection, injected, request, scope)
            self.updates.check(output, call)
        except Exception as error:
            if (answer := self.box.errors.answer(error, call)) is None:
                raise
            return answer
        return output


def check_call(call: Any, *, needs_id: bool = True) -> None:
    parts: dict[str, Any] = {"name": str, "args": dict, "id": str if needs_id else str | None}
    if not (isinstance(call, dict) and all(isinstance(call.get(key, ...), parts[key]) for key in parts)):
        raise ValueError(f"A tool call needs a name, a dict of args and an id, but got {call!r:.200}.")


def _effect(scope: Scope, name: str, call: ToolCall) -> EffectCall:
    rules = Rules(name, can_race=False, tool_call=call["id"] if name == call["name"] else None)
    effect = EffectCall(scope, rules, arguments_digest(call))
    effect.arguments = (), call["args"]
    return effect


def arguments_digest(call: ToolCall) -> str:
    return fingerprint((call["id"], call["name"], call["args"]), lenient=True)


def _config_in(scope: Scope, config: Mapping[str, Any]) -> Any:
    return {
        **config,
        "metadata": {**config.get("metadata", {}), **(scope.metadata or {})},
        "configurable": {**config.get("configurable", {}), SCOPE_KEY: scope},
    }


def _invoke(
    injection: Injection, injected: dict[str, Any], request: ToolCallRequest, scope: Scope
) -> Program[Output]:
    tool, call, args = injection.tool, request.tool_call, injection.visible(request.tool_call["args"])
    scope.tool = tool
    action = Action(tool.name, tool.invoke, None if _only_blocks(tool) else tool.ainvoke)
    whole = {**call, "args": {**args, **injected}, "type": "tool_call"}
    try:
        output: Output = yield from outermost(action, scope, whole, request.runtime.config)
    except (ValidationError, ValidationErrorV1) as error:
        if blamed := blame_model(error, tool.name, args, injection.hidden):
            raise blamed from error
        raise
    if isinstance(output, ToolMessage) and not _is_content(output.content):
        output.content = json.dumps(output.content, ensure_ascii=False, default=str)
    return output


def _is_content(content: str | list[Any]) -> bool:
    """LangChain passes a list of strings as content blocks, but a tool that returns one means data."""
    return isinstance(content, str) or all(isinstance(block, dict) and "type" in block for block in content)


def _only_blocks(tool: BaseTool) -> bool:
    """Whether `ainvoke` would just use asyncio's own threads, whose number depends on the cores."""
    kind = type(tool)
    if kind.ainvoke in (StructuredTool.ainvoke, Tool.ainvoke):
        return getattr(tool, "coroutine", None) is None
    return all(getattr(kind, name) is getattr(BaseTool, name) for name in ("ainvoke", "arun", "_arun"))
