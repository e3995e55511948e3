"""A run that this process is seeing through: the means to stop it, and to follow it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import ParamSpec, TypeVar

from retoma._io.requests import Blocking
from retoma._runs.outcomes import EndedRun
from retoma._runs.queue import QueuedRun
from retoma._runs.streaming.tape import Tape
from retoma._runs.turn import Turn

P = ParamSpec("P")
T = TypeVar("T")


async def off_loop(call: Callable[P, T], *args: P.args, **keywords: P.kwargs) -> T:
    result: T = await Blocking(partial(call, *args, **keywords)).wait()
    return result


async def within(seconds: float, waiting: Awaitable[object]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await waiting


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
        self.bell = asyncio.Event()
        """Set, and replaced, whenever there may be something new. Take it before looking."""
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
