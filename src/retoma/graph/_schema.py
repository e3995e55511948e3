"""Reading a state schema: its keys, their channels, and how to build it for a node."""

from __future__ import annotations

import collections.abc
import copy
import dataclasses
import inspect
import operator
import typing
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args, get_origin

from retoma._engine.plan import Key, Read
from retoma._journal.codec import note_types
from retoma.channels import BaseChannel, BinaryOperatorAggregate, LastValue
from retoma.graph.message import _Appender, _prepared, add_messages
from retoma.managed.is_last_step import _Managed

ROOT = "__root__"
_CONCRETE = {
    collections.abc.Sequence: list,
    collections.abc.MutableSequence: list,
    collections.abc.Set: set,
    collections.abc.MutableSet: set,
    collections.abc.Mapping: dict,
    collections.abc.MutableMapping: dict,
}


class Schema:
    """A TypedDict, dataclass or pydantic model; or any other type, held whole under one key."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, dict) or is_model(type(source)) or dataclasses.is_dataclass(type(source)):
            raise TypeError(f"A schema is a class, such as a TypedDict, and not a value: {source!r:.100}.")
        self.source = source
        self.keys: dict[str, Key] = {}
        self.managed: dict[str, Callable[[int], object]] = {}
        self._class: Any = get_origin(source) if has_fields(get_origin(source)) else source
        self.is_root = not has_fields(self._class)
        self.is_class = is_model(self._class) or dataclasses.is_dataclass(self._class)
        hints = {ROOT: source} if self.is_root else field_hints(self._class)
        defaults = {} if self.is_root else _defaults(self._class)
        for name, hint in hints.items():
            base, extras = unwrap(hint)
            if managed := next((extra for extra in extras if isinstance(extra, _Managed)), None):
                self.managed[name] = managed.read
            else:
                self.keys[name] = _key(name, base, extras, defaults.get(name))
        note_types(source)

    def reader(self, every_key: collections.abc.Set[str]) -> Read:
        """How to build this schema from the values of a state that has `every_key`."""
        if self.is_root:
            return lambda values: values.get(ROOT)
        names, kind = (*self.keys, *self.managed), self._class
        pick: Read = dict.copy if every_key == set(names) else lambda v: {n: v[n] for n in names if n in v}
        if is_model(kind):
            aliased = any(field.alias for field in kind.model_fields.values())
            validate = partial(kind.model_validate, by_name=True) if aliased else kind.model_validate
            return lambda values: validate(pick(values))
        if dataclasses.is_dataclass(kind):
            late = [field.name for field in dataclasses.fields(kind) if not field.init]
            return lambda values: _build_dataclass(kind, pick(values), late)
        return pick if issubclass(kind, dict) else lambda values: kind(**pick(values))


def _build_dataclass(kind: Any, values: dict[str, Any], late: list[str]) -> Any:
    stored = {name: values.pop(name) for name in late if name in values}
    instance = kind(**values)
    for name, value in stored.items():
        object.__setattr__(instance, name, value)
    return instance


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_validate") and hasattr(kind, "model_fields")


def has_fields(kind: Any) -> bool:
    if not isinstance(kind, type) or kind.__module__ == "builtins":
        return False
    return any(inspect.get_annotations(base) for base in kind.__mro__)


def field_hints(kind: type) -> dict[str, Any]:
    if is_model(kind):
        fields = kind.model_fields.items()  # type: ignore[attr-defined]
        return {n: Annotated[f.annotation, *f.metadata] if f.metadata else f.annotation for n, f in fields}
    try:
        hints = typing.get_type_hints(kind, include_extras=True)
    except NameError as error:
        raise NameError(
            f"The state schema {kind.__qualname__} has an annotation that cannot be resolved: {error}. "
            "Names in annotations must be importable at the top level of the schema's module."
        ) from None
    if dataclasses.is_dataclass(kind):
        return {field.name: hints[field.name] for field in dataclasses.fields(kind)}
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not typing.ClassVar}


def _defaults(kind: type) -> dict[str, Callable[[], Any]]:
    """The declared defaults, but for None, which no reducer expects."""
    found: dict[str, Callable[[], Any]] = {}
    if is_model(kind):
        for name, info in kind.model_fields.items():  # type: ignore[attr-defined]
            if not info.is_required() and info.default is not None:
                found[name] = partial(info.get_default, call_default_factory=True, validated_data={})
    elif dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            if field.default_factory is not dataclasses.MISSING:
                found[field.name] = field.default_factory
            elif field.default is not dataclasses.MISSING and field.default is not None:
                found[field.name] = partial(copy.deepcopy, field.default)
    return found


def unwrap(hint: Any) -> tuple[Any, list[Any]]:
    extras: list[Any] = []
    while (origin := get_origin(hint)) is Annotated or getattr(origin, "_name", "") in _QUALIFIERS:
        hint, *more = get_args(hint)
        extras = more + extras
    return hint, extras


_QUALIFIERS = ("Required", "NotRequired", "ReadOnly")


def _key(name: str, base: Any, extras: list[Any], default: Callable[[], Any] | None) -> Key:
    channel = _channel(name, base, extras)
    if not channel._reduces:
        return Key(name, channel)
    reducer = getattr(channel, "operator", None)
    messages = getattr(reducer, "func", reducer) is add_messages
    return Key(
        name,
        channel,
        zero=_zero(base),
        default=default,
        prepare=_prepared if messages else None,
        concatenates=reducer in (operator.add, operator.iadd, operator.concat, operator.iconcat),
        appends=messages,
        remembering=_Appender if reducer is add_messages else None,
    )


def _channel(name: str, base: Any, extras: list[Any]) -> BaseChannel:
    for extra in reversed(extras):
        kind = get_origin(extra) or extra
        if isinstance(kind, type) and issubclass(kind, BaseChannel):
            extra = kind(base)
        if isinstance(extra, BaseChannel):
            if not type(extra).__module__.startswith("retoma.") and hasattr(extra, "update"):
                raise TypeError(
                    f"Key {name!r} has the custom channel {type(extra).__name__}, which retoma cannot store. "
                    "Use a reducer, or DeltaChannel for one that takes a step's writes together."
                )
            return extra
        if callable(extra) and not (isinstance(extra, type) and extra is not extras[-1]):
            _check_reducer(name, extra)
            return BinaryOperatorAggregate(base, extra)
    return LastValue(base)


def _check_reducer(name: str, reducer: Callable[..., Any]) -> None:
    try:
        signature = inspect.signature(reducer)
    except ValueError:  # a builtin such as max
        return
    try:
        signature.bind(None, None)
    except TypeError:
        raise ValueError(
            f"Invalid reducer signature for key {name!r}: it must take (value, write), but takes {signature}."
        ) from None


def _zero(base: Any) -> Callable[[], Any] | None:
    kind = get_origin(base) or base
    kind = _CONCRETE.get(kind, kind)
    try:
        kind()
    except Exception:  # Optional, Any, or a class with required arguments: the first write is the start
        return None
    return kind
