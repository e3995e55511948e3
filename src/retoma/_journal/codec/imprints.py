"""Telling whether a long chat has changed, several times faster than by encoding it.

Encoding a message takes Python code, to leave out its defaults. An imprint is never stored or read back, so
it hands the messages' attributes to the packer as they are.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from msgpack import Packer

from retoma._journal.codec.models import is_chat
from retoma._journal.codec.rules import split

Imprint = list[tuple[list[type], int]]
"""For each stretch of messages, their classes and a hash of what they hold."""

_AT_ONCE = 64  # messages, so that no second copy of the chat is made, and a longer chat reuses most hashes
_PARTS = attrgetter("__dict__"), attrgetter("__pydantic_extra__")


def imprint(items: list[Any], known: Imprint | None = None) -> Imprint | None:
    """It is equal for equal messages, within this process. None for a list of anything else.

    `known` is the imprint of messages that `items` is sure to begin with.
    """
    stretches = known[:-1] if known else []  # the last may have grown
    pack = Packer(default=split, strict_types=True).pack
    for start in range(len(stretches) * _AT_ONCE, len(items), _AT_ONCE):
        some = items[start : start + _AT_ONCE]
        if not is_chat(some):
            return None
        try:
            packed = pack([list(map(part, some)) for part in _PARTS])
        except Exception:  # a lone surrogate, or what cannot be stored at all
            return None
        stretches.append((list(map(type, some)), hash(packed)))
    return stretches
