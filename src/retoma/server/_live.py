"""A run that this process is seeing through: the means to stop it, and the chunks that no journal holds."""

from __future__ import annotations

import asyncio
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, ParamSpec, TypeVar

from retoma._engine.events import Stream
from retoma._io.requests import Blocking
from retoma._runs.turn import Turn
from retoma.server import _shapes as shapes
from retoma.server._run_table import Run

P = ParamSpec("P")
T = TypeVar("T")

JOURNALED = frozenset({"values", "updates"})
"""The stream modes that are read from the journal."""
_CHUNKS_KEPT = 10_000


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
    def __init__(self, run: Run) -> None:
        self.run = run
        self.turn: Turn | None = None
        """The latest, if the run is made in this process."""
        self.attempt: asyncio.Task[object] | None = None
        self.epoch = os.urandom(4).hex()
        """Tells these chunks' numbers from those of another process."""
        self.count = 0
        self.bell = asyncio.Event()
        """Set, and replaced, whenever there may be something new. Take it before looking."""
        self._chunks: deque[Chunk] = deque(maxlen=_CHUNKS_KEPT)
        self._lock, self._loop, self._ringing = threading.Lock(), asyncio.get_running_loop(), False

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
        if not self.run.cancelled:
            self.run = self.run._replace(cancelled=True)
            if self.turn:
                self.turn.control.request_drain("cancelled")
            if self.attempt:
                self.attempt.cancel()

    def add(self, mode: str, event: str, data: Any) -> None:
        encoded = shapes.dumps(shapes.plain(data))  # at once, before a node can change it
        with self._lock:
            self.count += 1
            log = self.turn.log if self.turn else None
            self._chunks.append(Chunk(self.count, log.fold.seq if log else 0, mode, event, encoded))

    def chunks_after(self, number: int) -> list[Chunk]:
        with self._lock:
            return list(islice(reversed(self._chunks), max(0, self.count - number)))[::-1]


class Feed(Stream):
    """Takes the engine's chunks as they are made, so that a run never waits for a client."""

    def __init__(self, live: Live) -> None:
        self._live, self._asked = live, set(live.run.settings["stream_mode"]) - JOURNALED
        modes = {mode.removesuffix("-tuple") for mode in self._asked}
        super().__init__([*modes, "updates"], live.run.settings["stream_subgraphs"], "v1", ())
        self._so_far: dict[str, Any] = {}

    def put(self, namespace: tuple[str, ...], mode: str, data: Any) -> None:
        for asked, event, payload in self._events(mode, data):
            self._live.add(asked, "|".join([event, *namespace]), payload)
        self._live.ring()

    def _events(self, mode: str, data: Any) -> Iterator[tuple[str, str, Any]]:
        if mode != "messages":
            yield from [(mode, mode, data)] if mode in self._asked else []
            return
        if "messages-tuple" in self._asked:
            yield "messages-tuple", "messages", data
        if "messages" in self._asked:
            yield from (("messages", *event) for event in self._growing(*data))

    def _growing(self, message: Any, metadata: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """The protocol's `messages` mode sends all of a message so far, in place of each token."""
        earlier, is_token = self._so_far.get(message.id), type(message).__name__.endswith("Chunk")
        if earlier is None:
            yield "messages/metadata", {str(message.id): {"metadata": metadata}}
        whole = self._so_far[message.id] = earlier + message if earlier and is_token else message
        yield "messages/partial" if is_token else "messages/complete", [whole]
