"""Decoded chats, kept from one run of a thread to the next, since copying is far quicker than decoding.

Each run must have messages of its own: its caller may keep those of the last, and change them. So no run
ever sees a template. It gets a copy of every message, dict and list, and shares only texts and numbers.

A template counts only while the stored list begins with the very bytes that it was made from.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from retoma._journal import patch
from retoma._journal.codec import decode
from retoma._journal.codec.imprints import Imprint, imprint
from retoma._journal.codec.models import assemble_messages, is_chat, is_message
from retoma._journal.codec.wire import collector_paused
from retoma._journal.frame import Encoded

MOST_TEMPLATE_BYTES = 64 << 20  # of all threads together

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})

_Inner: TypeAlias = Sequence[tuple[Any, Any, "_Inner"]]
"""The dicts and lists inside a container: each with its key or place, and with those inside it."""


class Templates:
    """Those of one thread, by state key. They belong to the run that holds the thread."""

    def __init__(self) -> None:
        self._by_key: dict[str, _Template] = {}

    @property
    def size(self) -> int:
        templates = list(self._by_key.values())  # another thread may ask, as it makes room for its own
        return sum(template.size for template in templates)

    def decode(self, key: str, stored: Encoded) -> Any:
        """What `decode(stored)` gives."""
        template = self._by_key.pop(key, None)  # so that an error cannot leave it half extended
        has_room = self.size + _size_in_memory(stored) <= MOST_TEMPLATE_BYTES
        if not has_room or (template and not template.begins(stored)):
            return decode(stored)
        with collector_paused():
            if template:
                added = decode(template.rest_of(stored))
            else:
                added = decode(stored)
                if not is_chat(added):
                    return added
                template = _Template()
            template.extend(added, stored)
            messages = template.copy()
            template.imprint = imprint(messages, template.imprint)
        self._by_key[key] = template
        return messages

    def imprint(self, key: str) -> Imprint | None:
        """Of what `decode` last gave for this key, if that is known."""
        template = self._by_key.get(key)
        return template.imprint if template else None


def _size_in_memory(stored: Encoded) -> int:
    """Roughly, for the template of a stored chat."""
    return 1200 * (patch.length(stored) or 0) + 4 * len(stored)


class _Template:
    def __init__(self) -> None:
        self.size = 0
        self.imprint: Imprint | None = None
        self._count = 0
        self._elements = bytearray()  # the stored list without its header

        # The messages that hold only plain data, taken apart:
        self._kinds: list[type] = []
        self._fields_sets: list[set[str]] = []
        self._attributes: list[tuple[dict[str, Any], _Inner]] = []
        self._extras: list[dict[str, Any] | None] = []

        # The other items, which are decoded for each copy:
        self._other_places: list[int] = []
        self._others = bytearray()

    def begins(self, stored: Encoded) -> bool:
        is_long_enough = (patch.length(stored) or 0) >= self._count
        return is_long_enough and stored.startswith(self._elements, patch.header_size(stored))

    def rest_of(self, stored: Encoded) -> bytes:
        """The encoded list of the items that follow the template's."""
        start = patch.header_size(stored) + len(self._elements)
        return patch.list_of((patch.length(stored) or 0) - self._count, stored[start:])

    def extend(self, added: list[Any], stored: Encoded) -> None:
        """Take in the rest of `stored`, decoded. Nobody else may keep those objects."""
        rest = self.rest_of(stored)
        kinds = set(filter(is_message, set(map(type, added))))
        for item, encoded in zip(added, patch.items_of(rest), strict=True):
            if not (type(item) in kinds and self._take_apart(item)):
                self._others += encoded
                self._other_places.append(self._count)
            self._count += 1
        self._elements += patch.elements_of(rest)
        self.size = _size_in_memory(stored)

    def _take_apart(self, message: Any) -> bool:
        """False for a message that has to be decoded."""
        if message.__pydantic_extra__ or message.__pydantic_private__ is not None:
            return False
        try:
            inner = _inner_of(message.__dict__)
        except (_NotPlain, RecursionError):
            return False
        self._kinds.append(type(message))
        self._fields_sets.append(message.__pydantic_fields_set__)
        self._attributes.append((message.__dict__, inner))
        self._extras.append(message.__pydantic_extra__)
        return True

    def copy(self) -> list[Any]:
        messages = assemble_messages(
            self._kinds,
            [_copy(attributes, inner) for attributes, inner in self._attributes],
            map(set.copy, self._fields_sets),
            [None if extra is None else {} for extra in self._extras],
        )
        others = decode(patch.list_of(len(self._other_places), self._others))
        for place, other in zip(self._other_places, others, strict=True):
            messages.insert(place, other)
        return messages


class _NotPlain(Exception):
    """A value holds something other than dicts, lists and what is `_IMMUTABLE`."""


def _inner_of(container: Any) -> _Inner:
    entries: Iterable[tuple[Any, Any]]
    if type(container) is list:
        entries = enumerate(container)
    elif type(container) is dict and _IMMUTABLE.issuperset(map(type, container)):
        entries = container.items()
    else:
        raise _NotPlain
    inner = []
    for key, value in entries:
        if type(value) not in _IMMUTABLE:
            is_empty = type(value) in (dict, list) and not value  # as most are, which saves a call
            inner.append((key, value, () if is_empty else _inner_of(value)))
    return tuple(inner)


def _copy(container: Any, inner: _Inner) -> Any:
    copy = container.copy()
    for key, value, deeper in inner:
        copy[key] = _copy(value, deeper) if deeper else value.copy()
    return copy
