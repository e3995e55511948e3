"""Which errors of a tool go back to the model as a message, and in what words."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import UnionType
from typing import Any, TypeAlias, Union, get_args, get_origin

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import ToolException

from retoma._common.annotations import signature
from retoma._running.scope import is_fault
from retoma.graph._actions import hints

TOOL_CALL_ERROR_TEMPLATE = "Error: {error}\n Please fix your mistakes."

HandleErrors: TypeAlias = bool | str | type[Exception] | Sequence[type[Exception]] | Callable[..., Any]


class ToolInvocationError(ToolException):
    """The model called a tool with arguments that do not fit its schema."""

    def __init__(
        self,
        tool_name: str,
        source: Exception,
        tool_kwargs: dict[str, Any],
        filtered_errors: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self.tool_name, self.source, self.tool_kwargs = tool_name, source, tool_kwargs
        self.filtered_errors = filtered_errors
        problems = source if filtered_errors is None else "\n".join(map(_problem, filtered_errors))
        self.message = (
            f"Error invoking tool {tool_name!r} with kwargs {tool_kwargs} with error:\n {problems}\n"
            " Correct the arguments and call it again."
        )
        super().__init__(self.message)


def _problem(detail: Mapping[str, Any]) -> str:
    place = ".".join(map(str, detail["loc"]))
    return f"{place}: {detail['msg']}" if place else str(detail["msg"])


def blame_model(error: Any, name: str, args: dict[str, Any], hidden: Collection[str]) -> Exception | None:
    """A validation error as the model may see it; or None if there is nothing in it that it could fix."""
    details = [detail for detail in error.errors() if not (detail["loc"] and detail["loc"][0] in hidden)]
    return ToolInvocationError(name, error, args, details) if details and is_fault(error) else None


def report_arguments(error: ToolInvocationError) -> str:
    """The default of `handle_tool_errors`."""
    return error.message


def unknown_tool(call: ToolCall, known: Iterable[str]) -> ToolMessage:
    return _message(call, f"Error: {call['name']} is not a valid tool, try one of [{', '.join(known)}].")


def _message(call: ToolCall, content: Any) -> ToolMessage:
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], status="error")


class ErrorHandling:
    """`handle_tool_errors`, as the classes that it catches and the words for one of them."""

    def __init__(self, setting: HandleErrors) -> None:
        self.setting = setting
        self._caught: tuple[Any, ...] = (Exception,)
        self._words: Callable[[Exception], Any] = lambda e: TOOL_CALL_ERROR_TEMPLATE.format(error=repr(e))
        if not setting:
            self._caught = ()
        elif isinstance(setting, str):
            self._words = lambda error: setting
        elif isinstance(setting, tuple | list):
            self._caught = tuple(setting)
        elif callable(setting) and not isinstance(setting, type):
            self._caught, self._words = _declared(setting), setting
        elif setting is not True:
            self._caught = (setting,)
        for kind in self._caught:
            if not (isinstance(kind, type) and issubclass(kind, BaseException)):
                raise ValueError(
                    f"handle_tool_errors names {kind!r}, which is not an exception class. Give it a bool, "
                    "a text, exception classes, or a function whose parameter is annotated with those."
                )

    def answer(self, error: Exception, call: ToolCall) -> ToolMessage | None:
        """The message that stands in for an error. Pauses, budgets and bad answers always pass."""
        if isinstance(error, self._caught) and is_fault(error):
            return _message(call, self._words(error))
        return None


def _declared(handler: Callable[..., Any]) -> tuple[Any, ...]:
    if inspect.iscoroutinefunction(handler):
        raise TypeError("handle_tool_errors takes a plain function. To await, use awrap_tool_call.")
    hint = hints(handler).get(next(iter(signature(handler).parameters), ""), Any)
    if hint is Any:
        return (Exception,)
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
