"""Reading many threads for one request, in a time that does not grow with their number."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from retoma._runs import finding
from retoma._runs.finding import Position, Wanted
from retoma._runs.thread_table import Head
from retoma._threads.catalog import Listed
from retoma._threads.status import Status
from retoma.checkpoint._inside import backend_of
from retoma.server._context import Context
from retoma.server._service import Service

T = TypeVar("T")


def find(
    context: Context, service: Service | None, wanted: Wanted, before: Position | None = None
) -> Iterator[tuple[Listed, Head | None]]:
    """Those that the caller may see. Their metadata is read only where it matters."""
    access = service.access if service and service.access.user else None
    if access and (own := access.searched({})):
        wanted = wanted._replace(metadata=[*wanted.metadata, [own]])
    table = service.threads if service and (access or wanted.metadata) else None
    for listed, head in finding.find(backend_of(context.saver), table, wanted, before):
        if access is None or (head and access.sees_thread(head)):
            yield listed, head


class Allowance:
    """The time that a request may spend on reading records. What is left over waits for the next request."""

    def __init__(self, seconds: float) -> None:
        self._left = seconds
        self.unread = 0

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    def spend(self, read: Callable[[Listed], T], listed: Listed) -> T:
        start = time.monotonic()
        try:
            return read(listed)
        finally:
            self._left -= time.monotonic() - start


class Remembered(Generic[T]):
    """One fact about each thread, which is read again when the thread has changed."""

    def __init__(self, read: Callable[[Listed], T], most: int, while_running: float = 0) -> None:
        """The records of a running thread change unseen, so its fact is kept only for some seconds."""
        self._read, self._most, self._while_running = read, most, while_running
        self._facts: OrderedDict[str, tuple[Listed, float, T]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, listed: Listed, allowance: Allowance | None = None) -> T | None:
        """None if it would have to be read, and the allowance is spent."""
        kept = self._facts.get(listed.id)
        is_still = listed.is_settled or listed.status == Status.CRASHED
        if kept and kept[0] == listed and (is_still or time.monotonic() < kept[1]):
            return kept[2]
        if allowance and allowance.is_spent:
            allowance.unread += 1
            return None
        fact = allowance.spend(self._read, listed) if allowance else self._read(listed)
        with self._lock:
            self._facts[listed.id] = (listed, time.monotonic() + self._while_running, fact)
            self._facts.move_to_end(listed.id)
            if len(self._facts) > self._most:
                self._facts.popitem(last=False)
        return fact
