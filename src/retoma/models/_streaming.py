"""The chunks of a streamed reply, on their way from the effect that reads them to the caller.

The effect runs beside the caller. So a caller that walks away from its stream cannot hold up its node for
good, as it would if the effect were suspended inside the caller's own generator.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from typing import Any

from langchain_core.messages import AIMessage

from retoma._io.requests import Mailbox
from retoma.models import _replies as replies


class LeftUnread(Exception):
    """Ends a call whose caller has closed its stream."""


class Relay:
    """Reads the whole reply, whatever the caller does. It is for a call that may be retried.

    It holds back the empty chunks that open a stream: until the caller has one, a retry does no harm.
    """

    def __init__(self, is_whole: Callable[[AIMessage], bool], on_delivery: Callable[[], None]) -> None:
        self.outbox = Mailbox()  # the chunks, and then None or the error
        self._is_whole, self._on_delivery = is_whole, on_delivery
        self._delivering = False

    # The caller's side

    def want_more(self) -> None:
        pass

    def close(self) -> None:
        pass

    def hurry(self) -> None:
        """Its node has ended, and waits for the reply."""

    # The effect's side

    def read(self, stream: Generator[AIMessage, None, None]) -> AIMessage:
        chunks: list[AIMessage] = []
        for chunk in stream:
            self._receive(chunks, chunk)
        return self._end(chunks)

    async def aread(self, stream: AsyncGenerator[AIMessage, None]) -> AIMessage:
        chunks: list[AIMessage] = []
        async for chunk in stream:
            self._receive(chunks, chunk)
        return self._end(chunks)

    def _receive(self, chunks: list[AIMessage], chunk: AIMessage) -> None:
        chunks.append(chunk)
        if self._delivering:
            self._deliver([chunk])
        elif chunk.content or chunk.tool_calls or chunk.invalid_tool_calls:
            self._deliver(chunks)

    def _end(self, chunks: list[AIMessage]) -> AIMessage:
        reply = replies.joined(chunks)
        if not self._delivering and self._is_whole(reply):
            self._deliver(chunks)
        return reply

    def _deliver(self, chunks: list[AIMessage]) -> None:
        self._on_delivery()
        self._delivering = True
        for chunk in chunks:
            self.outbox.put(chunk.model_copy(deep=True))  # what the caller does to it must not be recorded


class PacedRelay(Relay):
    """Reads a chunk when the caller asks for it, and stops when the caller does, as a plain model would."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._delivering = True
        self._nudges = Mailbox()
        self._is_closed = self._is_hurried = False

    def want_more(self) -> None:
        self._nudges.put()

    def close(self) -> None:
        self._is_closed = True
        self.hurry()

    def hurry(self) -> None:
        self._is_hurried = True
        self._nudges.put()

    def read(self, stream: Generator[AIMessage, None, None]) -> AIMessage:
        chunks: list[AIMessage] = []
        with closing(stream):
            for chunk in stream:
                self._receive(chunks, chunk)
                if not self._is_hurried:
                    self._nudges.block()
                self._check_still_wanted(chunks)
        return self._end(chunks)

    async def aread(self, stream: AsyncGenerator[AIMessage, None]) -> AIMessage:
        chunks: list[AIMessage] = []
        async with aclosing(stream):
            async for chunk in stream:
                self._receive(chunks, chunk)
                if not self._is_hurried:
                    await self._nudges.wait()
                self._check_still_wanted(chunks)
        return self._end(chunks)

    def _check_still_wanted(self, chunks: list[AIMessage]) -> None:
        """A caller that leaves at the last word has had its reply, and only the usage is still to come."""
        if self._is_closed and not any(map(_is_last, chunks)):
            raise LeftUnread("The caller closed the stream before the reply had ended.")


def _is_last(chunk: AIMessage) -> bool:
    """A model that cannot stream gives a whole message, which has no position."""
    return getattr(chunk, "chunk_position", "last") == "last" or replies.has_stopped(chunk)
