"""Rules for the user's own classes: dataclasses, named tuples, enums, and what `register_type` names.

An object is rebuilt from its attributes. Its `__init__` and `__post_init__` ran when it was first made,
and running them again could change it or repeat a side effect.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping
from enum import Enum, Flag
from functools import cached_property
from types import MemberDescriptorType
from typing import Any, NamedTuple

from retoma._journal.codec.classes import (
    ClassCache,
    Reference,
    Registration,
    is_model,
    name_of,
    namers,
    registered_classes,
    resolve,
    short_name,
)
from retoma._journal.codec.tags import Parts, Refusal, Splitter, Tag
from retoma.errors import SerializationError

NO_DEFAULT: Any = dataclasses.MISSING
NO_DETAILS: Mapping[str, Any] = {}


class Layout(NamedTuple):
    """Only names: anything more could refer to the class, and keep it alive in the cache."""

    fields: dict[str, None]
    slots: tuple[str, ...]
    derived: frozenset[str]
    """Attributes that are not stored, because they come back some other way or say nothing of the value."""


def _layout(cls: Any) -> Layout:
    members = [member for base in cls.__mro__ for member in vars(base).items()]
    slots = tuple(name for name, member in members if isinstance(member, MemberDescriptorType))
    if is_model(cls):
        fields, slots = list(cls.model_fields), ()
    elif dataclasses.is_dataclass(cls):
        fields = [field.name for field in dataclasses.fields(cls)]
    else:
        fields = cls._fields if is_named_tuple(cls) else []
    cached = {name for name, member in members if isinstance(member, cached_property)}
    derived = frozenset({"__orig_class__", "__pydantic_private__", *cached}.difference(fields))
    return Layout(dict.fromkeys(fields), slots, derived)


layouts = ClassCache(_layout)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_field_defaults")


def is_all_attributes(cls: type) -> bool:
    """Whether its attributes are all there is to an instance, with no builtin base that holds more."""
    new = next(vars(base)["__new__"] for base in cls.__mro__ if _is_native_new(vars(base).get("__new__")))
    return new is object.__new__


def _is_native_new(new: object) -> bool:
    return type(new) is type(object.__new__)


def _attributes(value: Any, layout: Layout) -> dict[str, Any]:
    attributes = dict(getattr(value, "__dict__", ()))
    for name in layout.slots:
        try:
            attributes[name] = object.__getattribute__(value, name)
        except AttributeError:
            continue
    for name in layout.derived:
        attributes.pop(name, None)
    return attributes


def _restore(value: Any, attributes: Mapping[str, Any], layout: Layout) -> Any:
    """Goes around `__setattr__` and properties, which may refuse, validate or convert a second time."""
    for name, item in attributes.items():
        if name in layout.slots:
            object.__setattr__(value, name, item)
        else:
            value.__dict__[name] = item
    return value


def sort_attributes(attributes: dict[str, Any], layout: Layout) -> tuple[dict[str, Any], dict[str, Any]]:
    """An object's fields, and the details of how its attributes differ from them."""
    fields = {name: attributes[name] for name in layout.fields if name in attributes}
    details: dict[str, Any] = {}
    if len(fields) < len(attributes):
        others = {k: v for k, v in attributes.items() if k not in fields and k not in layout.derived}
        if others:
            details["attributes"] = others
    if len(fields) < len(layout.fields):
        details["absent"] = [name for name in layout.fields if name not in fields]
    return fields, details


def misfit(reference: Reference, problem: str) -> SerializationError:
    return SerializationError(
        f"Cannot rebuild a stored {short_name(reference)}: the class {reference!r} changed, and {problem}. "
        "Make the class fit what was stored (a new field needs a default), or start a new thread."
    )


def fit(
    reference: Reference,
    stored: dict[str, Any],
    layout: Layout,
    absent: Collection[str],
    default: Callable[[str], Any],
) -> dict[str, Any]:
    """The stored fields as today's class wants them: in its order, with defaults for its new ones."""
    for name in stored:
        if name not in layout.fields:
            raise misfit(reference, f"it no longer has the field {name!r}")
    fields = {}
    for name in layout.fields:
        if name not in absent:
            fields[name] = stored[name] if name in stored else default(name)
            if fields[name] is NO_DEFAULT:
                raise misfit(reference, f"its new field {name!r} has no default")
    return fields


def dataclass_splitter(cls: type) -> Splitter:
    marker, name, layout = Tag.DATACLASS.marker, namers.of(cls), layouts.of(cls)

    def split(value: Any) -> Parts:
        attributes = _attributes(value, layout)
        for field in layout.fields.keys() - attributes.keys():
            if hasattr(value, field):  # a default left on the class, or a descriptor
                attributes[field] = getattr(value, field)
        fields, details = sort_attributes(attributes, layout)
        return [marker, name(), fields, details] if details else [marker, name(), fields]

    return split


def build_dataclass(
    reference: Reference, fields: dict[str, Any], details: Mapping[str, Any] = NO_DETAILS
) -> Any:
    cls = resolve(reference)
    if not hasattr(cls, "__dataclass_fields__"):
        raise misfit(reference, "it is no longer a dataclass")
    layout = layouts.of(cls)
    if fields.keys() != layout.fields.keys():
        fields = fit(reference, fields, layout, details.get("absent", ()), lambda name: _default(cls, name))
    return _restore(object.__new__(cls), fields | details.get("attributes", {}), layout)


def _default(cls: Any, name: str) -> Any:
    if name in getattr(cls, "__pydantic_fields__", ()):
        return pydantic_default(cls.__pydantic_fields__[name], {})
    field = cls.__dataclass_fields__[name]
    return field.default if field.default_factory is NO_DEFAULT else field.default_factory()


def pydantic_default(field: Any, others: dict[str, Any]) -> Any:
    if field.is_required():
        return NO_DEFAULT
    if getattr(field, "default_factory_takes_validated_data", False):
        return field.default_factory(others)
    return field.get_default(call_default_factory=True)


def named_tuple_splitter(cls: type) -> Splitter:
    marker, name, layout = Tag.NAMED_TUPLE.marker, namers.of(cls), layouts.of(cls)

    def split(value: Any) -> Parts:
        parts = [marker, name(), dict(zip(layout.fields, tuple.__iter__(value), strict=True))]
        attributes = _attributes(value, layout)
        return [*parts, {"attributes": attributes}] if attributes else parts

    return split


def build_named_tuple(
    reference: Reference, fields: dict[str, Any], details: Mapping[str, Any] = NO_DETAILS
) -> Any:
    cls = resolve(reference)
    if not is_named_tuple(cls):
        raise misfit(reference, "it is no longer a named tuple")
    layout = layouts.of(cls)
    fields = fit(reference, fields, layout, (), lambda name: cls._field_defaults.get(name, NO_DEFAULT))
    return _restore(tuple.__new__(cls, fields.values()), details.get("attributes", {}), layout)


def enum_splitter(cls: type) -> Splitter:
    marker, name = Tag.ENUM.marker, namers.of(cls)

    def split(member: Any) -> Parts:
        if type(member).__members__.get(member._name_) is not member:
            raise Refusal(f"a {type(member).__name__} that is not one of its members", "Store its value.")
        shown = member._value_ if type(member._value_) in (str, int, float, bool) else None
        return [marker, name(), member._name_, shown]

    return split


def build_enum(reference: Reference, name: str, _shown: object = None) -> Any:
    cls = resolve(reference)
    if not issubclass(cls, Enum) or name not in cls.__members__:
        raise misfit(reference, f"it no longer has the member {name!r}")
    return cls.__members__[name]


def flag_splitter(cls: type) -> Splitter:
    marker, name = Tag.FLAG.marker, namers.of(cls)

    def split(flag: Any) -> Parts:
        names, rest = [], flag._value_
        for member in type(flag):
            if member._value_ & rest:
                names.append(member._name_)
                rest &= ~member._value_
        return [marker, name(), names, rest]

    return split


def build_flag(reference: Reference, names: list[str], bits: int) -> Any:
    cls = resolve(reference)
    if not issubclass(cls, Flag):
        raise misfit(reference, "it is no longer a flag")
    for name in names:
        bits |= build_enum(reference, name)._value_
    return cls(bits)


def object_splitter(cls: type) -> Splitter:
    marker, name, layout = Tag.OBJECT.marker, namers.of(cls), layouts.of(cls)
    return lambda value: [marker, name(), _attributes(value, layout)]


def build_object(reference: Reference, attributes: dict[str, Any]) -> Any:
    cls = _registration(reference).cls
    return _restore(object.__new__(cls), attributes, layouts.of(cls))


def custom_splitter(name: str, encode: Callable[[Any], Any]) -> Splitter:
    marker = Tag.CUSTOM.marker
    return lambda value: [marker, name, encode(value)]


def build_custom(reference: Reference, payload: Any) -> Any:
    decode = _registration(reference).decode
    if decode is None:
        raise misfit(reference, "it is no longer registered with `encode` and `decode`")
    return decode(payload)


def _registration(reference: Reference) -> Registration:
    cls = resolve(reference)
    if cls not in registered_classes:
        raise SerializationError(
            f"Cannot rebuild a stored {short_name(reference)}: {name_of(cls)!r} is not registered. "
            "Call `retoma.register_type` on it before reading the thread."
        )
    return registered_classes[cls]
