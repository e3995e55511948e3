"""Reading a state schema: its keys, their channels, and how to build it for a node."""

from __future__ import annotations

import collections.abc
import copy
import dataclasses
import operator
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, ForwardRef, get_args, get_origin

from retoma._common.annotations import (
    Missing,
    annotations_of,
    class_hints,
    is_named_type,
    meaning_of,
    signature,
)
from retoma._common.reporting import warn
from retoma._engine.plan import Factory, Key, Read
from retoma._journal.codec import note_types
from retoma.channels import BaseChannel, BinaryOperatorAggregate, DeltaChannel, LastValue
from retoma.channels._rules import rules_of
from retoma.graph._pydantic import aliases_of, fields_of, from_names, is_model, takes
from retoma.graph.message import _prepared, _with_ids, add_messages
from retoma.managed.is_last_step import Managed

ROOT = "__root__"
_CONTAINERS = (
    list,
    dict,
    set,
    frozenset,
    tuple,
    collections.deque,
    collections.Counter,
    collections.OrderedDict,
)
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
        self.aliases = aliases_of(self._class)
        for name, hint in hints.items():
            base, extras = unwrap(hint)
            _refuse_missing_names(name, extras)
            if managed := next((extra for extra in extras if isinstance(extra, Managed)), None):
                self.managed[name] = managed.read
            else:
                self.keys[name] = _key(name, base, extras, defaults.get(name))
                self.keys[name].hint = hint if self.keys[name].rules.is_plain else base
        note_types(source)

    def reader(self, every_key: collections.abc.Set[str]) -> Read:
        """How to build this schema from the values of a state that has `every_key`."""
        if self.is_root:
            return lambda values: values.get(ROOT)
        names, kind = (*self.keys, *self.managed), self._class
        pick: Read = dict.copy if every_key == set(names) else lambda v: {n: v[n] for n in names if n in v}
        if is_model(kind):
            validate = from_names(kind) if self.aliases else kind.model_validate
            return lambda values: validate(pick(values))
        if dataclasses.is_dataclass(kind):
            late = [field.name for field in dataclasses.fields(kind) if not field.init]
            build = from_names(kind) if self.aliases else partial(_by_keywords, kind)
            return lambda values: _build_dataclass(build, pick(values), late)
        return pick if issubclass(kind, dict) else lambda values: kind(**pick(values))

    def factories(self, every_key: collections.abc.Set[str]) -> list[Factory]:
        """The default factories whose result may differ from call to call."""
        read = self.reader(every_key)
        return [
            Factory(name, make, read, partial(takes, self._class, name))
            for name, make in _factories(self._class).items()
            if name in self.keys and not (_is_empty_container(make) or self.keys[name].rules.is_fleeting)
        ]


def _by_keywords(kind: Any, values: dict[str, Any]) -> Any:
    return kind(**values)


def _build_dataclass(build: Read, values: dict[str, Any], late: list[str]) -> Any:
    stored = {name: values.pop(name) for name in late if name in values}
    instance = build(values)
    for name, value in stored.items():
        object.__setattr__(instance, name, value)
    return instance


def has_fields(kind: Any) -> bool:
    if not isinstance(kind, type) or kind.__module__ == "builtins":
        return False
    return any(annotations_of(base) for base in kind.__mro__)


def field_hints(kind: type) -> dict[str, Any]:
    if is_model(kind):
        fields = fields_of(kind).items()
        return {n: Annotated[f.annotation, *f.metadata] if f.metadata else f.annotation for n, f in fields}
    try:
        hints = class_hints(kind)
    except NameError as error:
        raise NameError(
            f"The state schema {kind.__qualname__} has an annotation that cannot be resolved: {error}. "
            "Names in annotations must be importable at the top level of the schema's module."
        ) from None
    if dataclasses.is_dataclass(kind):
        return {field.name: hints[field.name] for field in dataclasses.fields(kind)}
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not typing.ClassVar}


def _factories(kind: Any) -> dict[str, Callable[[], Any] | None]:
    """Each field's `default_factory`, or None for one that takes the validated data."""
    if fields := fields_of(kind):
        return {
            name: None if info.default_factory_takes_validated_data else info.default_factory
            for name, info in fields.items()
            if info.default_factory
        }
    return {
        field.name: field.default_factory
        for field in (dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ())
        if field.default_factory is not dataclasses.MISSING
    }


def _is_empty_container(factory: Any) -> bool:
    """As in `default_factory=list`, which is only Python's way to write a constant default."""
    return (get_origin(factory) or factory) in _CONTAINERS


def _defaults(kind: type) -> dict[str, Callable[[], Any]]:
    """The constant defaults, but for None, which no reducer expects."""
    factories = _factories(kind)
    found = {name: make for name, make in factories.items() if make and _is_empty_container(make)}
    if fields := fields_of(kind):
        for name, info in fields.items():
            if name not in factories and not info.is_required() and info.default is not None:
                found[name] = info.get_default
    elif dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            if field.default is not dataclasses.MISSING and field.default is not None:
                found[field.name] = partial(copy.deepcopy, field.default)
    return found


def unwrap(hint: Any, within: tuple[Any, ...] = ()) -> tuple[Any, list[Any]]:
    """A key's type, and what `Annotated` adds to it, from the innermost to the outermost.

    A named type is opened only if something is added behind it. `within` are those being opened.
    """
    origin = get_origin(hint)
    if origin is Annotated or getattr(origin, "_name", "") in _QUALIFIERS:
        inner, *added = get_args(hint)
        base, extras = unwrap(inner, within)
        return base, extras + added
    if is_named_type(hint) and hint not in within:
        try:
            base, extras = unwrap(meaning_of(hint), (*within, hint))
        except NameError as error:
            warn(
                f"The type {hint} cannot be read: {error}. If it holds a reducer, that is ignored. "
                "Define or import the name before building the graph."
            )
            return hint, []
        if extras:
            return base, [extra for extra in extras if not _is_marker(hint, extra)]
    return hint, []


def _is_marker(named: Any, extra: Any) -> bool:
    """Named types are shared with other libraries, so a callable in one need not be meant as a reducer."""
    kind = get_origin(extra) or extra
    if not callable(extra) or (isinstance(kind, type) and issubclass(kind, BaseChannel)) or _takes_two(extra):
        return False
    if not isinstance(kind, type):
        warn(f"{extra!r} in the type {named} is not used as a reducer, as it does not take (value, write).")
    return True


def _refuse_missing_names(name: str, extras: list[Any]) -> None:
    """A key's type may be unknown at run time, but not what may be its reducer."""
    for extra in extras:
        if isinstance(extra, ForwardRef | Missing):
            text = extra.__name__ if isinstance(extra, Missing) else extra.__forward_arg__
            raise NameError(
                f"Key {name!r} may have a reducer in `{text}`, which cannot be resolved. "
                "Import its names outside `if TYPE_CHECKING:`."
            )


_QUALIFIERS = ("Required", "NotRequired", "ReadOnly")


def _key(name: str, base: Any, extras: list[Any], default: Callable[[], Any] | None) -> Key:
    channel = _channel(name, base, extras)
    if isinstance(base, Missing) and type(channel) is LastValue:
        warn(
            f"Key {name!r} has the type {base.__name__}, which is not defined at run time. If that holds a "
            "reducer, it is ignored. Import the name outside `if TYPE_CHECKING:`."
        )
    if not rules_of(channel).reduces:
        return Key(name, channel)
    reducer = getattr(channel, "operator", None)
    messages = getattr(reducer, "func", reducer) is add_messages
    otherwise = _with_ids if isinstance(channel, DeltaChannel) else None
    return Key(
        name,
        channel,
        zero=_zero(base, reducer),
        default=default,
        prepare=_prepared if messages else otherwise,
        concatenates=reducer in (operator.add, operator.iadd, operator.concat, operator.iconcat),
        appends=messages,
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
    if not _takes_two(reducer):
        raise ValueError(
            f"Invalid reducer signature for key {name!r}: it must take (value, write), "
            f"but takes {signature(reducer)}."
        )


def _takes_two(fn: Callable[..., Any]) -> bool:
    try:
        signature(fn).bind(None, None)
    except ValueError:  # a builtin such as max, which has no signature
        return True
    except TypeError:
        return False
    return True


def _zero(base: Any, reducer: Any) -> Callable[[], Any] | None:
    """What a reducer starts from: its type's empty value."""
    if not is_named_type(base):
        return _empty(base)
    opened = []
    while is_named_type(base) and base not in opened:
        opened.append(base)
        with suppress(NameError):  # `unwrap` has warned of it
            base = meaning_of(base)
    # A named number, such as a price under `min`, starts from its first write, and not from 0.
    empty = _empty(base)
    return empty if empty in (list, dict) or reducer is operator.add else None


def _empty(base: Any) -> Callable[[], Any] | None:
    kind = get_origin(base) or base
    if isinstance(kind, Missing):
        return None
    kind = _CONCRETE.get(kind, kind)
    try:
        kind()
    except Exception:  # Optional, Any, or a class with required arguments: the first write is the start
        return None
    return kind
