"""A run that this process is seeing through: the means to stop it, and the chunks that no journal holds."""

from __future__ import annotations

import asyncio
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

from retoma._engine.streams import Stream
from retoma._io.requests import Blocking
from retoma._runs.outcomes import EndedRun
from retoma._runs.queue import QueuedRun
from retoma._runs.request import JOURNALED
from retoma._runs.turn import Turn

P = ParamSpec("P")
T = TypeVar("T")

_CHUNKS_KEPT = 10_000

Encode: TypeAlias = Callable[[tuple[str, ...], str, Any], Iterable[tuple[str, str, bytes]]]
"""From the engine's namespace, mode and data to the mode, event and data of each chunk for a client."""


async def off_loop(call: Callable[P, T], *args: P.args, **keywords: P.kwargs) -> T:
    result: T = await Blocking(partial(call, *args, **keywords)).wait()
    return result


async def within(seconds: float, waiting: Awaitable[object]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await waiting


class Chunk(NamedTuple):
    number: int
    after: int  # the journal's last record when it was made
    mode: str
    event: str
    data: bytes


class Live:
    def __init__(self, run: QueuedRun) -> None:
        self.run = run
        self.ended: EndedRun | None = None
        """Its outcome, if its last turn left that in memory."""
        self.turn: Turn | None = None
        """The latest, if the run is made in this process."""
        self.attempt: asyncio.Task[object] | None = None
        self.cancelled = bool(run.cancelled)
        self.epoch = os.urandom(4).hex()
        """Tells these chunks' numbers from those of another process."""
        self.count = 0
        self.bell = asyncio.Event()
        """Set, and replaced, whenever there may be something new. Take it before looking."""
        self._chunks: deque[Chunk] = deque(maxlen=_CHUNKS_KEPT)
        self._lock = threading.Lock()
        self._loop = asyncio.get_running_loop()
        self._ringing = False

    def ring(self) -> None:
        """From any thread."""
        if not self._ringing:
            self._ringing = True
            with suppress(RuntimeError):  # a node's thread has outlived the loop
                self._loop.call_soon_threadsafe(self._ring)

    def _ring(self) -> None:
        self._ringing = False
        bell, self.bell = self.bell, asyncio.Event()
        bell.set()

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            if self.turn:
                self.turn.control.request_drain("cancelled")
            if self.attempt:
                self.attempt.cancel()

    def drain(self) -> None:
        if self.turn:
            self.turn.control.request_drain("the server is stopping")
        elif self.attempt:  # it only waits for a worker
            self.attempt.cancel()

    def add(self, mode: str, event: str, data: bytes) -> None:
        with self._lock:
            self.count += 1
            log = self.turn.log if self.turn else None
            self._chunks.append(Chunk(self.count, log.fold.seq if log else 0, mode, event, data))

    def chunks_after(self, number: int) -> list[Chunk]:
        with self._lock:
            return list(islice(reversed(self._chunks), max(0, self.count - number)))[::-1]


class Feed(Stream):
    """Takes the engine's chunks as they are made, so that a run never waits for a client."""

    def __init__(self, live: Live, encode: Encode) -> None:
        request = live.run.request
        modes = {mode.removesuffix("-tuple") for mode in request.stream_modes} - JOURNALED
        # An update is not kept, but it tells followers that the journal has more.
        super().__init__([*modes, "updates"], request.stream_subgraphs, "v1", ())
        self._live, self._encode = live, encode

    def put(self, namespace: tuple[str, ...], mode: str, data: Any) -> None:
        if mode not in JOURNALED:
            for chunk in self._encode(namespace, mode, data):  # at once, before a node can change it
                self._live.add(*chunk)
        self._live.ring()
