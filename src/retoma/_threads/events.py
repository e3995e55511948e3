"""Sending an event to a thread, and seeing those that it has not taken. Neither needs the graph."""

from __future__ import annotations

from typing import Any, TypedDict

from retoma._journal.backend import Backend
from retoma._journal.codec import decode_plain, encode_for
from retoma._journal.events import LARGEST_PAYLOAD, MOST_UNTAKEN, Event, Taken, check_label
from retoma._journal.reader import Reader
from retoma._threads.waits import shown_time
from retoma.errors import TooManyEventsError


class EventData(TypedDict):
    name: str
    payload: Any
    key: str | None
    sent: str


def send(backend: Backend, thread_id: str, name: str, payload: Any, key: str | None) -> bool:
    """Store an event. False if it repeats an earlier one's name and key, and so was ignored."""
    backend.check_id(thread_id)
    check_label("name", name)
    if key is not None:
        check_label("key", key)
    data = encode_for(payload, "send()", f"event {name!r}")
    if len(data) > LARGEST_PAYLOAD:
        raise ValueError(
            f"The payload of event {name!r} takes {len(data):,} bytes, and the limit is {LARGEST_PAYLOAD:,}. "
            "Nothing was sent. Keep the data elsewhere, and send where it is."
        )
    if _is_full(backend, thread_id) and not (key and backend.events.has_had(thread_id, name, key)):
        raise TooManyEventsError(
            f"Thread {thread_id!r} has {MOST_UNTAKEN:,} events that it has not taken, which is the limit. "
            f"Event {name!r} was not sent. Continue the thread, or delete it."
        )
    return backend.events.add(thread_id, Event(name, key, data, backend.now()))


def untaken(backend: Backend, thread_id: str) -> list[EventData]:
    """Oldest first."""
    names = backend.events.names(thread_id)
    taken = _taken(backend, thread_id) if names else Taken()
    most = backend.events.count(thread_id)
    found = [event for name in names for event in backend.events.untaken(thread_id, taken, name, most)]
    return [
        {"name": e.name, "payload": decode_plain(e.payload), "key": e.key, "sent": shown_time(e.sent)}
        for e in sorted(found, key=lambda event: event.number)
    ]


def _is_full(backend: Backend, thread_id: str) -> bool:
    sent = backend.events.count(thread_id)
    return sent >= MOST_UNTAKEN and sent - _taken(backend, thread_id).total >= MOST_UNTAKEN


def _taken(backend: Backend, thread_id: str) -> Taken:
    reader = Reader.open(backend, thread_id)
    return reader.fold_until().events_taken if reader else Taken()
