"""Events: what others send to a thread, kept beside its journal.

A sender has no lease, since the thread may be running elsewhere or may not exist yet. So it only adds to a
list, in which a thread's events are numbered from 1 with no gap. Taking one changes nothing there: it is a
record of the journal, and the fold knows the last number that was taken of each name.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

LONGEST_NAME = 200
"""In characters, also of a key."""
LARGEST_PAYLOAD = 1 << 20
MOST_UNTAKEN = 10_000
"""For each thread."""


class Event(NamedTuple):
    name: str
    key: str | None
    payload: bytes
    sent: float  # by the journal's clock
    number: int = 0


class Taken(NamedTuple):
    """How far a thread has got through its events. Part of the fold."""

    last: Mapping[str, int] = {}
    total: int = 0

    def after(self, name: str, number: int) -> Taken:
        return Taken({**self.last, name: number}, self.total + 1)


class Events(ABC):
    """Every method may block."""

    @abstractmethod
    def add(self, thread_id: str, event: Event) -> bool:
        """Store it under the next number. False if the thread has had one of this name and key."""

    @abstractmethod
    def has_had(self, thread_id: str, name: str, key: str) -> bool: ...

    @abstractmethod
    def count(self, thread_id: str) -> int:
        """How many were ever sent."""

    @abstractmethod
    def counts(self) -> dict[str, int]:
        """The same for every thread that has been sent any."""

    @abstractmethod
    def names(self, thread_id: str) -> Sequence[str]: ...

    @abstractmethod
    def after(self, thread_id: str, name: str, number: int, limit: int) -> Sequence[Event]:
        """The events of a name that follow this number, in order."""

    def migrate(self) -> None:  # noqa: B027
        """Make the table now, rather than with the first event."""

    def close(self) -> None:  # noqa: B027
        """Free the connections."""

    def untaken(self, thread_id: str, taken: Taken, name: str, limit: int = 1) -> Sequence[Event]:
        return self.after(thread_id, name, taken.last.get(name, 0), limit)


def check_label(what: str, label: object) -> None:
    """The rule for a name and for a key, which every database can store and index."""
    if not isinstance(label, str):
        raise TypeError(f"An event's {what} must be a string, not {label!r:.100}.")
    if not 0 < len(label) <= LONGEST_NAME or not label.isprintable():
        raise ValueError(
            f"An event's {what} must have 1 to {LONGEST_NAME} printable characters, unlike {label!r:.100}."
        )
