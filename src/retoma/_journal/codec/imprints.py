"""Telling whether a long chat has changed, several times faster than by encoding it.

Encoding a message takes Python code, to leave out its defaults. An imprint is never stored or read back, so
it hands the messages' attributes to the packer as they are.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from msgpack import Packer

from retoma._journal.codec.classes import is_model
from retoma._journal.codec.models import is_message
from retoma._journal.codec.rules import split

_AT_ONCE = 256  # messages, so that no second copy of the chat is made
_PARTS = attrgetter("__dict__"), attrgetter("__pydantic_extra__")


def imprint(items: list[Any]) -> object | None:
    """It is equal for equal messages, within this process. None for a list of anything else."""
    kinds = list(map(type, items))
    if not all(is_model(kind) and is_message(kind) for kind in set(kinds)):
        return None
    pack = Packer(default=split, strict_types=True).pack
    hashes = []
    try:
        for start in range(0, len(items), _AT_ONCE):
            some = items[start : start + _AT_ONCE]
            hashes.append(hash(pack([list(map(part, some)) for part in _PARTS])))
    except Exception:  # a lone surrogate, or what cannot be stored at all
        return None
    return kinds, hashes
