"""The tags of the storage format, and the few names that all of the codec shares."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from msgpack import ExtType, Packer

Parts = list[Any]
"""`[marker, *payload]`: what is stored in place of a value that msgpack has no type for."""

Splitter = Callable[[Any], Parts]


class Tag(IntEnum):
    """Each tag, with its payload. A number is never reused, and a payload never changes its meaning.

    `class` is a `classes.Reference`. `details` is a map, left out when it would be empty, that may hold:
    "attributes" (those that are not fields), "absent" (names of fields with no value), and pydantic's
    "set" (`model_fields_set`, unless it is all the fields), "extra" and "private".
    """

    TUPLE = 1  # *items
    SET = 2  # *items, in the order of their encodings
    FROZENSET = 3  # the same
    BIG_INT = 4  # hexadecimal text
    BYTEARRAY = 5  # bytes
    COMPLEX = 6  # real, imaginary
    RANGE = 7  # start, stop, step
    DEQUE = 8  # maxlen, *items
    COUNTER = 9  # map
    ORDERED_DICT = 10  # map
    DEFAULT_DICT = 11  # name of the factory, map
    DECIMAL = 12  # text
    FRACTION = 13  # numerator, denominator
    UUID = 14  # text
    PATTERN = 15  # pattern, flags

    DATE = 20  # ISO text
    TIME = 21  # ISO text, with the offset if there is one; tzinfo; fold
    DATETIME = 22  # the same
    TIMEDELTA = 23  # days, seconds, microseconds
    TIMEZONE = 24  # offset as a timedelta, and the name if it was given one
    ZONE_INFO = 25  # key

    PURE_POSIX_PATH = 30  # text, as for all of this group
    PURE_WINDOWS_PATH = 31
    POSIX_PATH = 32
    WINDOWS_PATH = 33
    IPV4_ADDRESS = 34
    IPV6_ADDRESS = 35
    IPV4_NETWORK = 36
    IPV6_NETWORK = 37
    IPV4_INTERFACE = 38
    IPV6_INTERFACE = 39

    DATACLASS = 50  # class, fields, details
    NAMED_TUPLE = 51  # class, fields, details
    MODEL = 52  # class, fields, details
    OBJECT = 53  # class, attributes: registered without functions
    CUSTOM = 54  # class, what its registered `encode` returned
    ENUM = 55  # class, name, value (only to show, and None unless it is a scalar)
    FLAG = 56  # class, names, bits that have no name
    URL = 57  # class, a CORE_URL or CORE_MULTI_HOST_URL

    MESSAGE = 70  # LangChain's name for the class, fields that were set, others not at their default
    MESSAGE_TEXT = 71  # text
    CORE_URL = 72  # text
    CORE_MULTI_HOST_URL = 73  # text
    CORE_TIMEZONE = 74  # offset in seconds
    NUMPY = 75  # dtype as in a .npy header, shape (None for a scalar), bytes in C order

    @property
    def marker(self) -> Any:
        return MARKERS[self]


MARKERS = {tag: ExtType(int(tag), b"") for tag in Tag}
TAGS = {int(tag): tag for tag in Tag}

WITH_FIELDS = frozenset({Tag.DATACLASS, Tag.NAMED_TUPLE, Tag.MODEL, Tag.OBJECT, Tag.MESSAGE})
WITH_CLASS = WITH_FIELDS | {Tag.CUSTOM, Tag.ENUM, Tag.FLAG, Tag.URL}

KEEP_IT_OUT = "keep it out of the journal: mark its key `UntrackedValue`, or pass it in `context`"


class Refusal(Exception):
    """A part of a value cannot be stored. The walker adds where it sits, on the way out."""

    def __init__(self, what: str, advice: str) -> None:
        super().__init__(what, advice)
        self.what, self.advice = what, advice
        self.steps: list[str] = []

    def __str__(self) -> str:
        steps = self.steps[::-1]
        if len(steps) > 12:
            steps = [*steps[:8], "…", *steps[-3:]]
        where = f" (at value{''.join(steps)})" if steps else ""
        return f"Cannot store {self.what}{where}. {self.advice}"


def new_packer(default: Splitter | None = None) -> Any:
    """It hands `default` whatever is not exactly one of msgpack's types, and serves one call at a time."""
    return Packer(default=default, strict_types=True, unicode_errors="surrogatepass")
