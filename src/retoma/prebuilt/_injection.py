"""The arguments of a tool that come from the run, and never from the model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, ForwardRef, Union, get_args, get_origin

from langchain_core.tools import BaseTool, InjectedToolArg
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.pydantic import get_fields

from retoma._common.annotations import evaluate, is_named_type, meaning_of, signature
from retoma.prebuilt._request import ToolCallRequest, ToolRuntime
from retoma.prebuilt._shapes import read_key

_ABSENT = object()


class InjectedState(InjectedToolArg):
    """`Annotated[T, InjectedState]` gives a tool the graph's state, and `InjectedState("key")` one key."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(InjectedToolArg):
    """`Annotated[BaseStore, InjectedStore]` gives a tool the graph's store."""


class Injection:
    """One tool's hidden parameters, read once from its schema and its function."""

    def __init__(self, tool: BaseTool, messages_key: str) -> None:
        self.tool, self._messages_key = tool, messages_key
        self.hidden: dict[str, Any] = {}
        self._optional: set[str] = set()
        runtime_hints = []
        for name, hint, has_default in _parameters(tool):
            if (marker := _marker(hint)) is not None:
                self.hidden[name] = marker
            if has_default:
                self._optional.add(name)
            if name == "runtime":
                runtime_hints.append(hint)
        # One with a type of its own, such as a film's `runtime: int`, is the model's to give.
        if runtime_hints and all(map(_fits_runtime, runtime_hints)):
            self.hidden["runtime"] = ToolRuntime

    def visible(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """A call's arguments, less any that the model made up for a hidden parameter."""
        return {name: value for name, value in args.items() if name not in self.hidden}

    def values(self, request: ToolCallRequest) -> dict[str, Any]:
        found = {name: self._value(name, marker, request) for name, marker in self.hidden.items()}
        return {name: value for name, value in found.items() if value is not _ABSENT}

    def _value(self, name: str, marker: Any, request: ToolCallRequest) -> Any:
        if _is_a(marker, ToolRuntime):
            return request.runtime
        if _is_a(marker, InjectedState):
            return self._from_state(name, getattr(marker, "field", None), request.state)
        if not _is_a(marker, InjectedStore):
            return _ABSENT
        if request.runtime.store is None:
            raise ValueError(
                f"Tool {self.tool.name!r} takes a store as {name!r}, but the graph has none. "
                "Compile it with store=."
            )
        return request.runtime.store

    def _from_state(self, name: str, key: str | None, state: Any) -> Any:
        if isinstance(state, list):
            state = {self._messages_key: state}
        value = state if key is None else read_key(state, key, _ABSENT)
        if value is _ABSENT and name not in self._optional:
            raise KeyError(
                f"Tool {self.tool.name!r} takes the state's {key!r}, which has no value. "
                f"Write that key first, or give the parameter {name!r} a default."
            )
        return value


def _parameters(tool: BaseTool) -> Iterator[tuple[str, Any, bool]]:
    """Name, annotation and whether there is a default. An explicit schema may leave hidden ones out."""
    if isinstance(schema := tool.args_schema, type):
        fields: Mapping[str, Any] = get_fields(schema)
        for name, hint in get_all_basemodel_annotations(schema).items():
            field = fields[name]
            yield name, hint, not (field.is_required() if hasattr(field, "is_required") else field.required)
    fn = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    try:
        parameters = signature(fn).parameters
    except ValueError:  # a builtin
        return
    for name, parameter in parameters.items():
        bare = name == "runtime" and parameter.annotation is parameter.empty
        yield (
            name,
            ToolRuntime if bare else _resolve(parameter.annotation, fn),
            parameter.default is not parameter.empty,
        )


def _resolve(hint: Any, fn: Callable[..., Any]) -> Any:
    if not isinstance(hint, str):
        return hint
    try:
        return evaluate(hint, fn, include_extras=True)
    except NameError:  # imported only for type checkers, so the schema has to say what it is
        return ForwardRef(hint)


def _fits_runtime(hint: Any) -> bool:
    """Whether a parameter of this type can take the runtime, and asks for nothing else."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return not _is_a(_marker(hint), InjectedState | InjectedStore) and _fits_runtime(parts[0])
    if origin in (Union, UnionType):
        return any(map(_fits_runtime, parts))
    if isinstance(hint, ForwardRef):
        return "ToolRuntime" in hint.__forward_arg__
    return hint in (Any, object, ToolRuntime)


def _marker(hint: Any, within: tuple[Any, ...] = ()) -> Any:
    """What marks an annotation as injected, if anything does."""
    origin, parts = get_origin(hint), get_args(hint)
    if _is_a(origin or hint, ToolRuntime):
        return ToolRuntime
    if is_named_type(hint) and hint not in within:
        with suppress(NameError):
            return _marker(meaning_of(hint), (*within, hint))
    if origin is Annotated:
        return next((part for part in parts[1:] if _is_a(part, InjectedToolArg)), None) or _marker(
            parts[0], within
        )
    if origin in (Union, UnionType):
        return next(filter(None, (_marker(part, within) for part in parts)), None)
    return None


def _is_a(marker: Any, kind: type | UnionType) -> bool:
    """Markers are written both as classes and as instances."""
    return issubclass(marker if isinstance(marker, type) else type(marker), kind)
