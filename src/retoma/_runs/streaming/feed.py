"""From the engine's chunks to those that clients ask for, at once, before a node can change them."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from retoma._common.secrets import MASK
from retoma._engine.plan import Plan
from retoma._engine.streams import MODES, Stream
from retoma._engine.task import Task
from retoma._io.drivers import Program, T
from retoma._io.requests import Either
from retoma._running.hooks import Hook
from retoma._runs.plain import dumps, plain
from retoma._runs.request import JOURNALED
from retoma._runs.streaming.message_blocks import MESSAGE_BLOCKS, MessageBlocks, is_token
from retoma._runs.streaming.subgraphs import SubgraphWatcher
from retoma._runs.streaming.tape import Tape
from retoma.constants import START

_MADE_FROM = {"messages-tuple": "messages", MESSAGE_BLOCKS: "messages"}


class Feed(Stream):
    """For one turn. It has a `tape` if its modes need one, and calls `ring` whenever there may be news."""

    def __init__(
        self,
        modes: Collection[str],
        subgraphs: bool,
        new_tape: Callable[[], Tape],
        ring: Callable[[], None] = lambda: None,
        turnstile: asyncio.Lock | None = None,
    ) -> None:
        self._asked = frozenset(modes) - JOURNALED
        needed = {_MADE_FROM.get(mode, mode) for mode in self._asked}.intersection(MODES)
        # An update is not kept, but it tells followers that the journal has more.
        super().__init__([*needed, "updates"], subgraphs, "v1", ())
        self.tape = new_tape() if self._asked else None
        self._ring, self._turnstile = ring, turnstile
        self._secrets: list[str] = []
        self._secrets_in_json: list[str] = []
        self._metadata: tuple[object, str] = None, ""  # the last that was encoded, and its text
        self._so_far: dict[str, Any] = {}  # messages, by id
        self._tool_names: dict[str, str] = {}  # by the id of the call
        self._blocks = MessageBlocks()
        self.callbacks: list[Any] = []
        if "events" in self._asked:
            from retoma._runs.streaming.callbacks import EventCallbacks  # it imports LangChain

            self.callbacks.append(EventCallbacks(lambda event: self.put((), "events", event)))

    def hooks_for(self, plan: Plan) -> Iterator[Hook]:
        if "lifecycle" in self._asked:
            yield SubgraphWatcher(self.put)
        if self.tape and plan.entry.name != START:
            yield _CommitFirst()
        if self.tape and self._turnstile:
            yield _OneAtATime(self._turnstile)

    def mask(self, secrets: Iterable[str]) -> None:
        """A call's metadata repeats the run's config, whose secrets must not be stored."""
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._secrets_in_json = [json.dumps(secret, ensure_ascii=False)[1:-1] for secret in self._secrets]

    def put(self, namespace: tuple[str, ...], mode: str, data: Any) -> None:
        if mode == "updates":
            for handler in () if namespace else self.callbacks:
                handler.graph_streamed(data)
        elif self.tape:
            for asked, event, payload in self._for_clients(namespace, mode, data):
                text = self._encode_pair(*payload) if asked == "messages-tuple" else self._encode(payload)
                self.tape.add(asked, "|".join([event, *namespace]), text)
        self._ring()

    def _encode_pair(self, message: Any, metadata: dict[str, Any]) -> str:
        """All the tokens of a call come with one dict of metadata, which is longer than they are."""
        last, text = self._metadata
        if metadata is not last:
            text = self._encode(metadata)
            self._metadata = metadata, text
        return f"[{self._encode(message)},{text}]"

    def _encode(self, payload: Any) -> str:
        value = plain(payload)
        text = dumps(value).decode()
        if any(map(text.__contains__, self._secrets_in_json)):
            return dumps(_masked(value, self._secrets)).decode()
        return text

    def _for_clients(
        self, namespace: tuple[str, ...], mode: str, data: Any
    ) -> Iterator[tuple[str, str, Any]]:
        """The mode, the event and the data of each chunk."""
        if mode == "tools":
            yield mode, mode, self._with_tool_name(data)
        elif mode != "messages":
            yield mode, mode, data
        else:
            if "messages-tuple" in self._asked:
                yield "messages-tuple", "messages", data
            if "messages" in self._asked:
                yield from (("messages", *event) for event in self._growing(*data))
            if MESSAGE_BLOCKS in self._asked:
                for event in self._blocks.events(namespace, *data):
                    yield MESSAGE_BLOCKS, "messages", event

    def _with_tool_name(self, data: dict[str, Any]) -> dict[str, Any]:
        """The engine names the tool only as it starts."""
        name = self._tool_names.setdefault(data["tool_call_id"], data.get("tool_name", ""))
        return {"tool_name": name, **data}

    def _growing(self, message: Any, metadata: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """The `messages` mode sends all of a message so far, in place of each token."""
        earlier = self._so_far.get(message.id)
        if earlier is None:
            yield "messages/metadata", {str(message.id): {"metadata": metadata}}
        whole = self._so_far[message.id] = earlier + message if earlier and is_token(message) else message
        yield "messages/partial" if is_token(message) else "messages/complete", [whole]


class _CommitFirst(Hook):
    """Nobody can follow a run before its first commit, which an entrypoint leaves to its first `@task`."""

    def task(self, task: Task, work: Program[T]) -> Program[T]:
        if task.graph.outer is None and (sent := task.run.commit()):
            yield sent
        return (yield from work)


class _OneAtATime(Hook):
    """Runs that share their first commit would all begin in one turn of the event loop.

    Nothing is sent during a turn, so the first one's tokens would wait for the last one's code.
    """

    def __init__(self, turnstile: asyncio.Lock) -> None:
        self._turnstile = turnstile
        self._has_passed = False

    def task(self, task: Task, work: Program[T]) -> Program[T]:
        if not (self._has_passed or task.is_input):
            self._has_passed = True
            yield Either(lambda: None, self._pass)
        return (yield from work)

    async def _pass(self) -> None:
        async with self._turnstile:
            await asyncio.sleep(0)


def _masked(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, secrets) for item in value]
    for secret in secrets if isinstance(value, str) else ():
        value = value.replace(secret, MASK)
    return value
