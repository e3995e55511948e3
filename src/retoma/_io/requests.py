"""What programs ask for. asyncio is imported only by the methods that run inside it."""

from __future__ import annotations

import sys
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from threading import get_ident
from typing import TYPE_CHECKING, Any

from retoma._io.drivers import Program, Request, arun, run
from retoma._io.errands import Outcome, send_errand
from retoma._io.threads import start_thread

if TYPE_CHECKING:
    import asyncio


def running_loop() -> asyncio.AbstractEventLoop | None:
    """The event loop that runs in this thread, if any."""
    aio = sys.modules.get("asyncio")
    return aio._get_running_loop() if aio else None


def worker() -> object:
    """The asyncio task, or else the thread, that is running now."""
    aio = sys.modules.get("asyncio")
    loop = aio and aio._get_running_loop()
    return aio.current_task(loop) if aio and loop else get_ident()


class Mailbox(Request):
    """A queue that any thread can put to, with one reader. Yield it to take the next item."""

    __slots__ = ("_items", "_reader", "empty", "take")

    def __init__(self) -> None:
        self._items: SimpleQueue[Any] = SimpleQueue()
        self._reader: asyncio.Future[None] | None = None
        self.empty, self.take = self._items.empty, self._items.get

    def put(self, item: Any = None) -> None:
        self._items.put(item)
        if (reader := self._reader) is not None and not reader.done():
            if reader.get_loop() is running_loop():
                _wake(reader)
            else:
                with suppress(RuntimeError):  # the loop is closed, and its reader gone with it
                    reader.get_loop().call_soon_threadsafe(_wake, reader)

    def block(self) -> Any:
        return self.take()

    async def wait(self) -> Any:
        import asyncio

        while self.empty():
            self._reader = reader = asyncio.get_running_loop().create_future()
            try:
                if self.empty():  # again, now that a writer can see the reader
                    await reader
            finally:
                self._reader = None
        return self.take()


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Signal:
    """Set once, from any thread. Any number of programs may wait for that."""

    __slots__ = ("_listeners", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._listeners: list[Mailbox] = []

    def set(self) -> None:
        self.is_set = True
        for listener in self._listeners.copy():
            listener.put()

    def wait(self, seconds: float) -> Program[bool]:
        """Whether it was set in time."""
        listener = Mailbox()
        self._listeners.append(listener)
        try:
            if not self.is_set:  # only now, when `set` can see the listener
                yield Either(_take_within, _await_within, listener, seconds)
        finally:
            self._listeners.remove(listener)
        return self.is_set


def _take_within(mailbox: Mailbox, seconds: float) -> None:
    with suppress(Empty):
        mailbox.take(timeout=seconds)


async def _await_within(mailbox: Mailbox, seconds: float) -> None:
    import asyncio

    timer = asyncio.get_running_loop().call_later(seconds, mailbox.put)
    try:
        await mailbox.wait()
    finally:
        timer.cancel()


class Blocking(Request):
    """Call a function that may block: here, or off the event loop."""

    __slots__ = ("_call",)

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call

    def block(self) -> Any:
        return self._call()

    async def wait(self) -> Any:
        import asyncio

        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        send_errand(partial(copy_context().run, self._call), outcome)
        result, error = await outcome
        if error is not None:
            raise error
        return result


class Either(Request):
    """Call whichever of a sync and an async method suits the driver."""

    __slots__ = ("block", "wait")

    def __init__(
        self, sync: Callable[..., Any], awaitable: Callable[..., Awaitable[Any]], /, *args: Any, **kwargs: Any
    ) -> None:
        self.block = partial(sync, *args, **kwargs)  # type: ignore[method-assign]
        self.wait = partial(awaitable, *args, **kwargs)  # type: ignore[method-assign]


class Sleep(Request):
    __slots__ = ("_seconds",)

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def block(self) -> None:
        time.sleep(self._seconds)

    def wait(self) -> Awaitable[None]:
        import asyncio

        return asyncio.sleep(self._seconds)


class Breathe(Request):
    """Give the event loop a turn, which steps that never wait would keep from it."""

    __slots__ = ()

    def block(self) -> None:
        pass

    @types.coroutine
    def wait(self) -> Generator[None, None, None]:
        yield


class StandAside(Request):
    """Let other code see what has just happened: threads get some time, and an event loop some turns."""

    __slots__ = ("_seconds",)

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def block(self) -> None:
        time.sleep(self._seconds)

    @types.coroutine
    def wait(self) -> Generator[None, None, None]:
        # Each task or future between a result and its reader takes a turn or two.
        for _ in range(16):
            yield


class Spawn(Request):
    """Start a program, which must not raise, beside this one. The result is a handle for `Cancel`."""

    __slots__ = ("_program",)

    def __init__(self, program: Program[Any]) -> None:
        self._program = program

    def block(self) -> None:
        start_thread(partial(copy_context().run, run, self._program))

    async def wait(self) -> asyncio.Task[Any]:
        import asyncio

        return asyncio.create_task(arun(self._program))


class Cancel(Request):
    """Stop spawned programs and wait until they have. Threads cannot be stopped, and go on."""

    __slots__ = ("_handles",)

    def __init__(self, handles: list[Any]) -> None:
        self._handles = handles

    def block(self) -> None:
        pass

    async def wait(self) -> None:
        import asyncio

        here = asyncio.get_running_loop()
        if tasks := [t for t in self._handles if t is not None and t.get_loop() is here and t.cancel()]:
            await asyncio.wait(tasks)


class Deadline(Request):
    """Run a program for as long as `time_left(start)` does not raise. Only asyncio can stop code midway."""

    __slots__ = ("_program", "_time_left")

    def __init__(self, program: Program[Any], time_left: Callable[[float], float]) -> None:
        self._program, self._time_left = program, time_left

    def block(self) -> Any:
        raise ValueError(
            "Timeouts are only supported for async nodes: run the graph with ainvoke or astream."
        )

    async def wait(self) -> Any:
        import asyncio

        task, start = asyncio.create_task(arun(self._program)), time.monotonic()
        try:
            while not task.done():
                await asyncio.wait([task], timeout=self._time_left(start))
        except BaseException:
            await Cancel([task]).wait()
            if not task.cancelled():
                task.exception()  # too late to matter, but asyncio logs one that nobody read
            raise
        return task.result()


@types.coroutine
def in_context(context: Context, coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Await a coroutine in a context of its own, without the cost of an asyncio task."""
    advance: Any = coroutine.send
    reply: Any = None
    while True:
        try:
            waited_on = context.run(advance, reply)
        except StopIteration as done:
            return done.value
        try:
            advance, reply = coroutine.send, (yield waited_on)
        except BaseException as error:
            advance, reply = coroutine.throw, error
