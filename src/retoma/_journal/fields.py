"""How records and snapshots name their fields, so that releases can read each other's data.

An object is stored as a map from field name to value, without the fields that hold their defaults. So a
field may be added, with a default, and an older reader passes over it. If that would make the older reader
do the wrong thing, end the field's stored name with "!": a reader that does not know it then refuses.

Format 1 stored a list of values instead, in the order of the fields. Those fields must keep that order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from retoma.errors import StorageError

T = TypeVar("T")

Fields = Mapping[str, Any] | Sequence[Any]
"""An object as it was read."""

_REQUIRED = object()


class NewerData(StorageError):
    """Something that a later release stored, and that cannot be passed over."""

    def __str__(self) -> str:
        return (
            f"A later release of retoma has written to this thread, and this one does not know "
            f"{self.args[0]}. Nothing was changed. Upgrade retoma."
        )


@cache
def defaults_of(cls: Any) -> dict[str, Any]:
    """The stored fields of a named tuple or a dataclass, in order, each with its default."""
    if not dataclasses.is_dataclass(cls):
        return {name: cls._field_defaults.get(name, _REQUIRED) for name in cls._fields}
    found = {}
    for field in dataclasses.fields(cls):
        if field.init:  # the others are derived
            make = field.default_factory
            found[field.name] = field.default if make is dataclasses.MISSING else make()
    return found


def to_fields(value: Any, **replaced: Any) -> dict[str, Any]:
    """`replaced` gives the stored form of the fields that hold other such objects."""
    fields = {}
    for name, default in defaults_of(value.__class__).items():
        item = replaced[name] if name in replaced else getattr(value, name)
        if item != default:
            fields[name] = item
    return fields


def from_fields(cls: type[T], data: Fields) -> T:
    if not isinstance(data, (dict, Mapping)):  # the first is far quicker to tell
        return cls(*data)
    try:
        return cls(**data)
    except TypeError:  # if that is not for a field which it does not know, it comes again below
        known = defaults_of(cls)  # type: ignore[arg-type]
    for name in data.keys() - known.keys():
        if name.endswith("!"):
            raise NewerData(f"the field {name!r} of {cls.__name__}")
    return cls(**{name: item for name, item in data.items() if name in known})


def from_optional_fields(cls: type[T], data: Fields | None) -> T | None:
    return None if data is None else from_fields(cls, data)
