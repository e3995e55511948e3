"""Getting chunks to whoever iterates over a run.

A `Stream` is one call of `stream`. Any thread may put a chunk in its mailbox, and the run hands them out
when it next has the consumer's attention. An `Outlet` is one graph's way to all the streams that can see
it: its own, and those of its callers that asked for subgraphs.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, get_args

from retoma._common.reporting import listed, nearest
from retoma._io.drivers import Emit, Program
from retoma._io.requests import Mailbox
from retoma.types import Interrupt, StreamMode

MODES = get_args(StreamMode)


class Values(NamedTuple):
    """A `values` chunk of version 2, which keeps the questions apart from the state."""

    data: Any
    interrupts: tuple[Interrupt, ...]


class Stream:
    """One call of `stream`: what it asked for, and the chunks that wait for it."""

    def __init__(
        self, modes: str | Sequence[str], subgraphs: bool, version: str, printed: str | Sequence[str]
    ) -> None:
        self._labelled = not isinstance(modes, str)
        self._yielded = _check_modes(modes)
        self._printed = _check_modes(printed)
        self.modes = self._yielded | self._printed
        self.subgraphs = subgraphs
        self.version = version
        self.mailbox = Mailbox()
        self.seen_messages: set[object] = set()

    def put(self, namespace: tuple[str, ...], mode: str, data: Any) -> None:
        if mode in self._printed:
            print(f"[{mode}]", *([f"[graph={namespace}]"] if namespace else []), data)
        if mode in self._yielded:
            self.mailbox.put(self._shape(namespace, mode, data))

    def _shape(self, namespace: tuple[str, ...], mode: str, data: Any) -> Any:
        if self.version == "v2":
            if mode != "values":
                return {"type": mode, "ns": namespace, "data": data}
            return {"type": mode, "ns": namespace, **data._asdict()}
        if self.subgraphs:
            return (namespace, mode, data) if self._labelled else (namespace, data)
        return (mode, data) if self._labelled else data

    def deliver(self) -> Program[None]:
        while not self.mailbox.empty():
            yield Emit(self.mailbox.take())


def _check_modes(modes: str | Iterable[str]) -> frozenset[str]:
    chosen = frozenset([modes] if isinstance(modes, str) else modes)
    for mode in chosen.difference(MODES):
        raise ValueError(
            f"There is no stream mode {mode!r}.{nearest(mode, MODES)} The modes are {listed(MODES)}."
        )
    return chosen


class Outlet:
    def __init__(self, streams: Sequence[Stream], namespace: str) -> None:
        self.streams = streams
        self.namespace = tuple(namespace.split("|")) if namespace else ()
        self.modes = frozenset[str]().union(*(stream.modes for stream in streams))

    def send(self, mode: str, data: Any) -> None:
        for stream in self.streams:
            if mode in stream.modes:
                stream.put(self.namespace, mode, data)

    def send_token(self, chunk: Any, metadata: dict[str, Any]) -> None:
        for stream in self.streams:
            stream.seen_messages.add(chunk.id)
            if "messages" in stream.modes:
                stream.put(self.namespace, "messages", (chunk, metadata))

    def send_message(self, message: Any, metadata: dict[str, Any]) -> None:
        """Send a whole message to each stream that has had neither it nor its tokens."""
        for stream in self.streams:
            if "messages" in stream.modes and (message.id is None or message.id not in stream.seen_messages):
                stream.seen_messages.add(message.id)
                stream.put(self.namespace, "messages", (message, metadata))

    def have_seen(self, messages: Iterable[Any]) -> None:
        """These are not news, should a node return them."""
        seen = [message.id for message in messages]
        for stream in self.streams:
            stream.seen_messages.update(seen)
