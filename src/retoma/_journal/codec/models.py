"""Rules for pydantic models and URLs, and a shorter form for LangChain's messages and documents.

A model is rebuilt from the four attributes that pydantic itself copies, so no validator runs again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import import_module
from itertools import repeat
from typing import Any, NamedTuple

from retoma._journal.codec.classes import Reference, inherits, is_model, namers, resolve
from retoma._journal.codec.objects import (
    NO_DEFAULT,
    NO_DETAILS,
    fit,
    layouts,
    misfit,
    pydantic_default,
    sort_attributes,
)
from retoma._journal.codec.tags import Parts, Splitter, Tag

MESSAGE_TYPES = {
    "AIMessage": "ai",
    "ChatMessage": "chat",
    "FunctionMessage": "function",
    "HumanMessage": "human",
    "RemoveMessage": "remove",
    "SystemMessage": "system",
    "ToolMessage": "tool",
    "AIMessageChunk": "AIMessageChunk",
    "ChatMessageChunk": "ChatMessageChunk",
    "FunctionMessageChunk": "FunctionMessageChunk",
    "HumanMessageChunk": "HumanMessageChunk",
    "SystemMessageChunk": "SystemMessageChunk",
    "ToolMessageChunk": "ToolMessageChunk",
    "Document": "Document",
}
"""The classes that have the short form, each with the default of its `type` field."""

_set = object.__setattr__
_SLOTS = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


def _assemble(cls: Any, attributes: dict[str, Any], fields_set: set[str], extra: Any, private: Any) -> Any:
    model = object.__new__(cls)
    _set(model, "__dict__", attributes)
    _set(model, "__pydantic_fields_set__", fields_set)
    if private is not None or not cls.__pydantic_root_model__:  # a RootModel has no slots for these two
        _set(model, "__pydantic_private__", private)
    if not cls.__pydantic_root_model__:
        _set(model, "__pydantic_extra__", extra)
    return model


def model_splitter(cls: type) -> Splitter:
    marker, name, layout = Tag.MODEL.marker, namers.of(cls), layouts.of(cls)

    def split(model: Any) -> Parts:
        fields, details = sort_attributes(model.__dict__, layout)
        if model.__pydantic_fields_set__ != fields.keys():
            details["set"] = sorted(model.__pydantic_fields_set__)
        if model.__pydantic_extra__:
            details["extra"] = model.__pydantic_extra__
        if private := getattr(model, "__pydantic_private__", None):
            details["private"] = private
        return [marker, name(), fields, details] if details else [marker, name(), fields]

    return split


def build_model(reference: Reference, stored: dict[str, Any], details: Mapping[str, Any] = NO_DETAILS) -> Any:
    cls = resolve(reference)
    if not is_model(cls):
        raise misfit(reference, "it is no longer a pydantic model")
    fields, layout = stored, layouts.of(cls)
    extra = details.get("extra", {} if cls.model_config.get("extra") == "allow" else None)
    if stored.keys() != layout.fields.keys():
        promoted = {name: extra.pop(name) for name in layout.fields if extra and name in extra}
        fields = fit(
            reference,
            stored | promoted,
            layout,
            details.get("absent", ()),
            lambda name: pydantic_default(cls.model_fields[name], stored),
        )
    attributes = fields | details.get("attributes", {})
    private = _private(cls, details.get("private"))
    return _assemble(cls, attributes, set(details.get("set", stored)), extra, private)


def _private(cls: Any, stored: dict[str, Any] | None) -> dict[str, Any] | None:
    """The stored private attributes, and the defaults of any that the class has gained."""
    if not cls.__private_attributes__:
        return stored
    undefined = import_module("pydantic_core").PydanticUndefined
    private = stored or {}
    for name, attribute in cls.__private_attributes__.items():
        if name not in private:
            default = attribute.default_factory() if attribute.default_factory else attribute.get_default()
            if default is not undefined:
                private[name] = default
    return private


def is_url(cls: type) -> bool:
    return inherits(cls, "pydantic", "_BaseUrl", "_BaseMultiHostUrl")


def url_splitter(cls: type) -> Splitter:
    marker, name = Tag.URL.marker, namers.of(cls)
    return lambda url: [marker, name(), url._url]


def build_url(reference: Reference, core: Any) -> Any:
    cls = resolve(reference)
    if not is_url(cls):
        raise misfit(reference, "it is no longer a URL type")
    url = object.__new__(cls)
    url._url = core
    return url


class _MessageClass(NamedTuple):
    cls: Any
    defaults: dict[str, Any]
    """Every field, in order. One that has no constant default, such as a random `id`, has `NO_DEFAULT`."""
    needed: frozenset[str]
    containers: list[tuple[str, type]]
    allows_extra: bool


@cache
def _message_class(name: str) -> _MessageClass:
    module = "langchain_core.documents" if MESSAGE_TYPES[name] == "Document" else "langchain_core.messages"
    cls = getattr(import_module(module), name)
    defaults = {key: _constant_default(field) for key, field in cls.model_fields.items()}
    needed = frozenset(key for key, default in defaults.items() if default is NO_DEFAULT)
    containers = [(key, type(default)) for key, default in defaults.items() if type(default) in (list, dict)]
    allows_extra = cls.model_config.get("extra") == "allow"
    return _MessageClass(cls, defaults, needed, containers, allows_extra)


@cache
def _setters() -> list[Callable[[Any, Any], None]]:
    """Of the `_SLOTS`."""
    return [vars(import_module("pydantic").BaseModel)[slot].__set__ for slot in _SLOTS]


def _constant_default(field: Any) -> Any:
    if field.default_factory in (list, dict):
        return field.default_factory()
    constant = field.default is None or type(field.default) is str or field.default in ([], {})
    return field.default if constant else NO_DEFAULT


def is_message(cls: type) -> bool:
    if cls.__name__ not in MESSAGE_TYPES or not cls.__module__.startswith("langchain_core."):
        return False
    return _message_class(cls.__name__).cls is cls and not getattr(cls, "__private_attributes__", None)


def is_chat(value: Any) -> bool:
    """Whether it is a list of one or more messages that have the short form."""
    return type(value) is list and bool(value) and all(map(is_message, set(map(type, value))))


def message_splitter(cls: type) -> Splitter:
    marker, name, split_model = Tag.MESSAGE.marker, cls.__name__, model_splitter(cls)
    defaults = _message_class(name).defaults
    names = defaults.keys()

    def split(message: Any) -> Parts:
        attributes, fields_set = message.__dict__, message.__pydantic_fields_set__
        if message.__pydantic_extra__ or attributes.keys() != names:
            return split_model(message)
        given, others = {}, {}
        for key, default in defaults.items():
            value = attributes[key]
            if key in fields_set:
                given[key] = value
            elif value is not default and (type(value) is not type(default) or value != default):
                others[key] = value
        return [marker, name, given, others] if others else [marker, name, given]

    return split


def build_message(name: str, given: dict[str, Any], others: Mapping[str, Any] = NO_DETAILS) -> Any:
    cls, defaults, needed, containers, allows_extra = _message_class(name)
    stored = {**given, **others} if others else given
    attributes = defaults | stored
    if len(attributes) > len(defaults) or not stored.keys() >= needed:  # from another langchain-core
        stored = stored.copy()
        extra = {key: stored.pop(key) for key in list(stored) if allows_extra and key not in defaults}
        details = {"set": given, "extra": extra if allows_extra else None}
        return build_model(namers.of(cls)(), stored, details)
    for key, container in containers:
        if key not in stored:
            attributes[key] = container()
    # As `_assemble` does, in half the time. Reading a chat comes here for every message.
    message = object.__new__(cls)
    set_attributes, set_fields_set, set_extra, set_private = _setters()
    set_attributes(message, attributes)
    set_fields_set(message, set(given))
    set_extra(message, {} if allows_extra else None)
    set_private(message, None)
    return message


def assemble_messages(
    kinds: list[type],
    attributes: Iterable[dict[str, Any]],
    fields_sets: Iterable[set[str]],
    extras: Iterable[dict[str, Any] | None],
) -> list[Any]:
    """`_assemble` for many, with no Python code for each."""
    messages: list[Any] = list(map(object.__new__, kinds))
    for setter, values in zip(_setters(), (attributes, fields_sets, extras, repeat(None)), strict=True):
        list(map(setter, messages, values))
    return messages
