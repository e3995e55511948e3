"""A run that this process is seeing through: the means to stop it, and to follow it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Generic, ParamSpec, TypeVar

from retoma._io.requests import Blocking, running_loop
from retoma._runs.outcomes import EndedRun
from retoma._runs.queued_run import QueuedRun
from retoma._runs.streaming.tape import Tape
from retoma._runs.turn import Turn

P = ParamSpec("P")
K = TypeVar("K")
T = TypeVar("T")


async def off_loop(call: Callable[P, T], *args: P.args, **keywords: P.kwargs) -> T:
    result: T = await Blocking(partial(call, *args, **keywords)).wait()
    return result


async def within(seconds: float, waiting: Awaitable[object]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await waiting


class SharedReads(Generic[K, T]):
    """Those who ask for the same thing in one turn of the loop share a read, and the trip to its thread.

    It is no cache: each read begins after all who get its answer have asked.
    """

    def __init__(self, read: Callable[[K], T]) -> None:
        self._read = read
        self._about_to_begin: dict[K, asyncio.Task[T]] = {}

    async def get(self, key: K) -> T:
        if key not in self._about_to_begin:
            self._about_to_begin[key] = asyncio.create_task(self._begin(key))
        return await asyncio.shield(self._about_to_begin[key])

    async def _begin(self, key: K) -> T:
        del self._about_to_begin[key]
        return await off_loop(self._read, key)


class Live:
    def __init__(self, run: QueuedRun) -> None:
        self.run = run
        self.ended: EndedRun | None = None
        """Its outcome, if its last turn left that in memory."""
        self.turn: Turn | None = None
        """The latest, if the run is made in this process."""
        self.attempt: asyncio.Task[object] | None = None
        self.cancelled = bool(run.cancelled)
        self.tape: Tape | None = None
        """The chunks of that turn, if its stream has any that no journal holds."""
        self.is_let_go = asyncio.Event()
        """Set when this process no longer sees it through, whether or not it has ended."""
        self._bell: asyncio.Event | None = None  # only while somebody listens
        self._loop = asyncio.get_running_loop()
        self._ringing = False

    def next_bell(self) -> asyncio.Event:
        """Set when there may next be something new. Take it before looking."""
        self._bell = self._bell or asyncio.Event()
        return self._bell

    def ring(self) -> None:
        """From any thread."""
        if self._bell is None or self._ringing:
            return
        self._ringing = True
        if running_loop() is self._loop:  # which needs no waking
            self._loop.call_soon(self._ring)
        else:
            with suppress(RuntimeError):  # a node's thread has outlived the loop
                self._loop.call_soon_threadsafe(self._ring)

    def _ring(self) -> None:
        bell, self._bell = self._bell, None
        self._ringing = False
        if bell:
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
