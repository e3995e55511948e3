"""Which rule splits a value of each type, and which rebuilds each tag."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from enum import Enum, Flag
from typing import Any, TypeVar

from retoma._journal.codec import arrays, classes, models, objects, standard
from retoma._journal.codec.classes import ClassCache, Registration, registered_classes, registered_names
from retoma._journal.codec.tags import KEEP_IT_OUT, Parts, Refusal, Splitter, Tag, new_packer

T = TypeVar("T")

_NATIVE = (type(None), bool, int, float, str, bytes, bytearray, memoryview, list, dict, set, frozenset, tuple)

BUILDERS: dict[Tag, Callable[..., Any]] = {
    **{rule.tag: rule.rebuild for rule in standard.STANDARD},
    Tag.DATACLASS: objects.build_dataclass,
    Tag.NAMED_TUPLE: objects.build_named_tuple,
    Tag.OBJECT: objects.build_object,
    Tag.CUSTOM: objects.build_custom,
    Tag.ENUM: objects.build_enum,
    Tag.FLAG: objects.build_flag,
    Tag.MODEL: models.build_model,
    Tag.URL: models.build_url,
    Tag.MESSAGE: models.build_message,
    Tag.NUMPY: arrays.build_numpy,
}


def is_secret(cls: type) -> bool:
    return classes.inherits(cls, "pydantic", "Secret", "SecretStr", "SecretBytes")


def split(value: Any) -> Parts:
    """What to store in place of a value that is not one of msgpack's own. May raise `Refusal`."""
    return splitters.of(type(value))(value)


def _choose(cls: type) -> Splitter:
    registration = registered_classes.get(cls)
    if registration and registration.encode:
        return objects.custom_splitter(registration.name, registration.encode)
    return _own_splitter(cls) or (objects.object_splitter(cls) if registration else _refuse)


splitters = ClassCache(_choose)


def _own_splitter(cls: type) -> Splitter | None:
    """The rule for a class that needs no registration."""
    if cls in (set, frozenset):
        return _split_set
    if rule := standard.rule_for(cls):
        return rule.splitter()
    if issubclass(cls, Enum):
        return objects.flag_splitter(cls) if issubclass(cls, Flag) else objects.enum_splitter(cls)
    if classes.is_model(cls):
        return models.message_splitter(cls) if models.is_message(cls) else models.model_splitter(cls)
    if objects.is_named_tuple(cls):
        return objects.named_tuple_splitter(cls)
    if dataclasses.is_dataclass(cls) and objects.is_all_attributes(cls) and not is_secret(cls):
        return objects.dataclass_splitter(cls)
    if models.is_url(cls):
        return models.url_splitter(cls)
    return arrays.split_numpy if arrays.is_numpy(cls) else None


def _split_set(value: set[Any] | frozenset[Any]) -> Parts:
    tag = Tag.SET if type(value) is set else Tag.FROZENSET
    return [tag.marker, *sorted(value, key=new_packer(_split_in_set).pack)]


def _split_in_set(value: Any) -> Parts:
    if type(value) in (set, frozenset):  # packing each level twice, to sort and to write, is exponential
        raise ValueError("Sets within sets are left to the walker.")
    return split(value)


def _refuse(value: Any) -> Parts:
    cls = type(value)
    name = cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"
    if is_secret(cls):
        raise Refusal(f"a secret of type {name}", f"It would be written in clear, so {KEEP_IT_OUT}.")
    if isinstance(value, BaseException):
        raise Refusal(
            f"an exception of type {name}",
            f"Exceptions can hold credentials. Store `str(error)`, or {KEEP_IT_OUT}.",
        )
    if hasattr(cls, "__await__") or classes.inherits(cls, "concurrent", "Future"):
        raise Refusal("a result that is not ready", "Await it, or in sync code call `.result()` on it.")
    if cls is memoryview:
        raise Refusal("a memoryview", "Store `bytes(view)` instead.")
    base = next((base.__name__ for base in _NATIVE if isinstance(value, base)), None)
    convert = f"Convert it to a plain {base}" if base else "Use a dataclass or plain data"
    raise Refusal(
        f"a value of type {name}",
        f"{convert}, describe the type with `retoma.register_type`, or {KEEP_IT_OUT}.",
    )


def register_type(
    cls: type[T],
    *,
    name: str | None = None,
    encode: Callable[[T], Any] | None = None,
    decode: Callable[[Any], T] | None = None,
) -> type[T]:
    """Let instances of `cls` be stored, and return `cls`, so that this also works as a decorator.

    `encode` turns an instance into any value that can be stored, and `decode` turns that back. Without
    them, an instance is stored as its attributes and rebuilt without calling `__init__`. `name` is what
    the journal calls the class, "module:QualifiedName" by default; give a class that moved its old name.
    Subclasses are registered separately.
    """
    _check_registration(cls, encode, decode)
    if name is None:
        name = classes.name_of(cls)
    elif not isinstance(name, str) or not name:
        raise TypeError(f"register_type needs `name` to be a non-empty string, not {name!r}.")
    holder = registered_names.get(name)
    if holder and classes.name_of(holder.cls) != classes.name_of(cls):
        raise ValueError(f"The name {name!r} is already registered for {holder.cls!r}. Choose another.")
    registered_classes[cls] = registered_names[name] = Registration(cls, name, encode, decode)
    classes.namers.pop(id(cls), None)
    splitters.pop(id(cls), None)
    return cls


def _check_registration(cls: object, encode: object, decode: object) -> None:
    if not isinstance(cls, type):
        raise TypeError(f"register_type needs a class, not {cls!r}.")
    if cls in _NATIVE:
        raise TypeError(f"How {cls.__name__} is stored cannot be changed. Register a subclass of it.")
    if is_secret(cls):
        raise TypeError(f"{cls.__name__} is a secret, and is never stored. Instead, {KEEP_IT_OUT}.")
    if encode is None and decode is None:
        if not objects.is_all_attributes(cls) and _own_splitter(cls) is None:
            raise TypeError(
                f"A {cls.__name__} holds more than its attributes: register it with `encode` and `decode`."
            )
    elif not (callable(encode) and callable(decode)):
        raise TypeError(f"register_type needs both `encode` and `decode` for {cls.__name__}, as functions.")
