"""A hash of a value that is the same in every process. It is stored, so it must never change."""

from __future__ import annotations

from collections.abc import Collection
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from retoma._journal.codec.classes import Reference, inherits, name_of, short_name
from retoma._journal.codec.rules import is_secret, split
from retoma._journal.codec.tags import WITH_CLASS, Parts, Refusal, Tag
from retoma._journal.codec.walker import Walker
from retoma._journal.ids import digest

_NAME_ONLY = b"\xc1"  # the byte that msgpack never uses, so that no value hashes like a name


def fingerprint(value: Any, *, lenient: bool = False, without: Collection[str] = ()) -> str:
    """32 hex digits that identify a value, whatever the order of its dicts and sets.

    Left out are the ids of LangChain messages, which are drawn at random, the contents of secrets, and
    the keys and fields named in `without`.
    A part that cannot be stored raises `SerializationError`; if `lenient`, it counts by its name alone.
    """
    return digest(_Canonical(lenient, without).run(value))


def fingerprints(value: Any, *, lenient: bool = False, without: Collection[str] = ()) -> tuple[str, str]:
    """The `fingerprint`, and one that also stays the same when a class moves or gains a defaulted field."""
    walker = _Canonical(lenient, without)
    exact = digest(walker.run(value))
    if not walker.met_a_class:
        return exact, exact
    return exact, digest(_Tolerant(lenient, without).run(value))


class _Canonical(Walker):
    def __init__(self, lenient: bool, without: Collection[str]) -> None:
        super().__init__()
        self._lenient = lenient
        self._without = without
        self.met_a_class = False

    def _map(self, items: dict[Any, Any], depth: int, as_fields: bool) -> bytes:
        if self._without:
            items = {key: item for key, item in items.items() if key not in self._without}
        return super()._map(items, depth, as_fields)

    def arrange(self, entries: list[bytes]) -> list[bytes]:
        return sorted(entries)

    def split(self, value: Any) -> Parts:
        parts = split(value)
        tag = parts[0].code
        if tag == Tag.ORDERED_DICT:
            return [parts[0], list(parts[1].items())]
        if tag == Tag.MESSAGE or tag == Tag.MODEL:
            parts = _model_contents(value, parts)
        if tag in WITH_CLASS:
            parts[1] = _portable(parts[1])
            self.met_a_class = self.met_a_class or tag != Tag.MESSAGE
        return parts

    def substitute(self, value: Any, refusal: Refusal) -> bytes:
        if not (self._lenient or is_secret(type(value))):
            raise refusal
        named = isinstance(value, type | FunctionType | BuiltinFunctionType | MethodType)
        name = name_of(value if named and hasattr(value, "__qualname__") else type(value))
        return _NAME_ONLY + self.write(_portable(name))


class _Tolerant(_Canonical):
    """Knows a class by its bare name, and leaves out each field that holds its default."""

    def split(self, value: Any) -> Parts:
        parts = super().split(value)
        tag = parts[0].code
        if tag in WITH_CLASS:
            parts[1] = short_name(parts[1])
        if tag in (Tag.DATACLASS, Tag.NAMED_TUPLE, Tag.MODEL):
            defaults = _defaults(type(value))
            parts[2] = {
                name: item
                for name, item in parts[2].items()
                if name not in defaults or not is_default(item, defaults[name])
            }
        return parts


_FROM_A_FACTORY = object()


def _defaults(cls: Any) -> dict[str, Any]:
    if hasattr(cls, "_field_defaults"):
        return dict(cls._field_defaults)
    fields = getattr(cls, "__pydantic_fields__", None) or getattr(cls, "__dataclass_fields__", {})
    return {
        name: _FROM_A_FACTORY if callable(field.default_factory) else field.default
        for name, field in fields.items()
    }


def is_default(value: Any, default: Any) -> bool:
    """A factory is never called, since it may draw an id. Only an empty container counts as its work."""
    if default is _FROM_A_FACTORY:
        return isinstance(value, list | dict | set | tuple | frozenset) and not value
    if value is default:
        return True
    return type(value) is type(default) and fingerprint(value, lenient=True) == fingerprint(
        default, lenient=True
    )


def _model_contents(model: Any, parts: Parts) -> Parts:
    """A model without the record of which fields were set, and a message without its id."""
    marker, reference, fields, *rest = parts
    details = rest[0] if rest else {}
    if marker.code == Tag.MESSAGE:
        # Empty fields are dropped, so that a new one in a later langchain-core changes no fingerprint.
        fields, details = {k: v for k, v in model.__dict__.items() if not _is_empty(v)}, {}
    cls = type(model)
    if inherits(cls, "langchain_core", "BaseMessage") and not inherits(
        cls, "langchain_core", "RemoveMessage"
    ):
        fields.pop("id", None)
    details.pop("set", None)
    return [marker, reference, fields, details]


def _is_empty(value: Any) -> bool:
    return value is None or (type(value) in (list, dict) and not value)


def _portable(reference: Reference) -> Reference:
    """Without its packages, which a script does not know when it runs as `__main__`."""
    if isinstance(reference, list):
        return _portable(reference[0])
    module, colon, qualname = reference.partition(":")
    return f"{module.rpartition('.')[2]}:{qualname}" if colon else reference
