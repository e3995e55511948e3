"""A thread's runs as the events of the protocol that `langchain-protocol` describes, sorted into channels.

Nothing is kept for a subscriber. An event's `seq` is worked out from its place in the thread's journal, so it
is the same on every server and at any time: the record's number in the upper bits, and in the lower ones what
the event is or, for a chunk, its count in its turn.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, Iterator
from itertools import count
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from retoma._runs.live import off_loop
from retoma._runs.queued_run import QueuedRun, RunStatus
from retoma._runs.streaming.message_blocks import MESSAGE_BLOCKS, MessageBlocks
from retoma._runs.streaming.tape import Chunk
from retoma._runs.thread_table import now
from retoma._threads.status import Status
from retoma.server import _shapes as shapes
from retoma.server._bodies import Body, Count, Json
from retoma.server._following import frame
from retoma.server._playback import Playback
from retoma.server._replay import Event
from retoma.server._service import Service
from retoma.server._thread_runs import ThreadRuns

MODES = {
    "values": "values",
    "updates": "updates",
    "messages": MESSAGE_BLOCKS,
    "tools": "tools",
    "custom": "custom",
    "tasks": "tasks",
    "lifecycle": "lifecycle",
    "checkpoints": "checkpoint",
    "input": "answer",
}
"""For each channel, the mode of a run's stream that it is made from."""

_TUPLES = "messages-tuple"
_METHODS = {"answer": "input.answered", "checkpoint": "checkpoints"}
_PER_RECORD = 2**24  # which leaves 2**29 records within the integers of JavaScript
_RANKS = {"answer": 1, "updates": 2, "checkpoint": 3, "values": 4}  # the run's start has 0
_FIRST_CHUNK, _FIRST_CLOSING, _FIRST_ENDING = 8, _PER_RECORD - 2**17, _PER_RECORD - 2**16

# The Python client opens a second stream, of just these channels, and never says where it is to start. It
# takes the first ending that it hears there for that of its own run, and at a question it leaves the other.
_WATCHER = {"lifecycle", "input"}
_JUST_ENDED = 10.0  # seconds in which whoever started a run may still be connecting
_HEAD_START = 0.3  # seconds for the client's other request

Channel = Annotated[str, Field(pattern=f"^({'|'.join(MODES)}|custom:.+)$")]


class Subscription(Body):
    channels: Annotated[list[Channel], Field(min_length=1)]
    namespaces: list[list[str]] = Field(default=[], description="Only events in or below one of these.")
    depth: Count | None = Field(default=None, description="At most this far below.")
    since: Count | None = Field(default=None, description="Start after this `seq`, not at the latest run.")

    def wants(self, event: _Said) -> bool:
        channel = event.method.partition(".")[0]
        named = f"custom:{event.data.get('name')}" if channel == "custom" else channel
        is_new = self.since is None or event.seq > self.since
        return (
            is_new and (channel in self.channels or named in self.channels) and self._covers(event.namespace)
        )

    def _covers(self, namespace: list[str]) -> bool:
        """A part of a prefix may leave out the task's id."""
        return not self.namespaces or any(
            len(prefix) <= len(namespace)
            and (self.depth is None or len(namespace) - len(prefix) <= self.depth)
            and all(
                want in (part, part.partition(":")[0]) for want, part in zip(prefix, namespace, strict=False)
            )
            for prefix in self.namespaces
        )


class _Said(NamedTuple):
    seq: int
    at: int  # microseconds
    method: str
    namespace: list[str]
    data: Any


class Subscriber:
    def __init__(self, service: Service, thread_id: str, subscription: Subscription) -> None:
        self._service, self._thread, self._subscription = service, thread_id, subscription
        self._modes = {MODES[channel.partition(":")[0]] for channel in subscription.channels}
        self._is_watcher = {*subscription.channels} == _WATCHER
        self._runs = ThreadRuns(service, thread_id)
        self._latest_ended: QueuedRun | None = None
        self._seq = subscription.since or 0

    def find_start(self) -> None:
        """Before the reply's headers, after which a client counts on hearing of every run. This blocks."""
        if (since := self._subscription.since) is not None:
            self._runs.start_at(lambda run: run.job is not None and run.job.seq * _PER_RECORD <= since)
        elif (latest := self._runs.start_now()) and not latest.active and not self._is_past(latest):
            self._latest_ended = latest

    def _is_past(self, run: QueuedRun) -> bool:
        if not self._is_watcher or now() - run.updated < _JUST_ENDED * 1e6:
            return False
        head = self._service.threads.get(self._thread)
        return head is not None and head.status == "idle"

    async def events(self) -> AsyncGenerator[bytes, None]:
        if self._latest_ended and not (self._is_watcher and await self._runs.has_another_within(_HEAD_START)):
            self._runs.also(self._latest_ended)
        async for run in self._runs.each():
            if run:
                async for said in self._of_run(run):
                    self._seq = max([self._seq, *(event.seq for event in said)])
                    if wanted := [event for event in said if self._subscription.wants(event)]:
                        yield b"".join(_frame(run, event) for event in wanted)

    async def _of_run(self, run: QueuedRun) -> AsyncGenerator[list[_Said], None]:
        recorded = {*run.request.stored_modes}
        converter = _Converter() if _TUPLES in recorded and MESSAGE_BLOCKS not in recorded else None
        counted = recorded & {_TUPLES, *MODES.values()} if converter else set()
        playback = Playback(self._service, run, self._modes | counted)
        has_begun = False
        unfinished: dict[str, _Said] = {}  # the starts of messages, by id
        async for news in playback.news():
            if playback.replay and not has_begun:
                has_begun = True
                running = {"event": "running", "graph_name": run.graph}
                yield [_Said(playback.replay.job.seq * _PER_RECORD, run.created, "lifecycle", [], running)]
            said = [_translate(item) for item in (converter.converted(news) if converter else news)]
            _note_unfinished(said, unfinished)
            yield said
        if playback.replay and not playback.run.error:
            yield _closings(unfinished, playback.replay.seq * _PER_RECORD + _FIRST_CLOSING)
        ending = await off_loop(_ending, playback)
        if self._is_watcher and ending[0][0] == "input.requested":
            await asyncio.sleep(_HEAD_START)
        first = playback.replay.seq * _PER_RECORD + _FIRST_ENDING if playback.replay else self._seq + 1
        yield [
            _Said(seq, playback.run.updated, method, [], data)
            for seq, (method, data) in enumerate(ending, first)
        ]


class _Converter:
    """For a run that another route has started, whose tokens are in the form of `messages-tuple`.

    One token makes several events, so all the run's chunks are counted anew, whichever are subscribed to.
    """

    def __init__(self) -> None:
        self._blocks, self._numbers = MessageBlocks(), count(1)

    def converted(self, news: list[Event | Chunk]) -> Iterator[Event | Chunk]:
        for item in news:
            if isinstance(item, Event):
                yield item
            elif item.mode != _TUPLES:
                yield item._replace(number=next(self._numbers))
            else:
                namespace = tuple(item.event.split("|")[1:])
                for event in self._blocks.events_of_json(namespace, *json.loads(item.data)):
                    yield item._replace(number=next(self._numbers), data=shapes.dumps(event).decode())


def _note_unfinished(said: list[_Said], unfinished: dict[str, _Said]) -> None:
    for event in said:
        if event.method == "messages" and event.data["event"] == "message-start":
            unfinished[event.data["message_id"]] = event
        elif event.method == "messages" and event.data["event"] == "message-finish":
            unfinished.pop(event.data["message_id"], None)


def _closings(unfinished: dict[str, _Said], first_seq: int) -> list[_Said]:
    """For messages that an error or a crash cut short, in a run that went on. Clients wait for them."""
    closings = []
    for seq, start in enumerate(unfinished.values(), first_seq):
        labels = {name: start.data[name] for name in ("message_id", "run_id", "node")}
        data = {"event": "message-finish", "normalized_finish_reason": "error", **labels}
        closings.append(start._replace(seq=seq, data=data))
    return closings


def _ending(playback: Playback) -> list[tuple[str, Json]]:
    run = playback.run

    def lifecycle(event: str, **more: str) -> tuple[str, Json]:
        return "lifecycle", {"event": event, "graph_name": run.graph, **more}

    if run.error and run.status != RunStatus.SUCCESS:
        # A cancelled run ends twice. The React hook takes the first ending, and would show a failure as an
        # error of the next message. The Python client waits on after "interrupted", for an answer.
        cancelled = [lifecycle("interrupted")] if run.status == RunStatus.INTERRUPTED else []
        return [*cancelled, lifecycle("failed", error=run.error["message"])]
    thread = playback.replay.records.thread if playback.replay else None
    if thread is None or thread.ended != Status.PAUSED:
        return [lifecycle("completed")]
    # The protocol says `payload`, and the Python client reads `value`.
    asked = [
        ("input.requested", {"interrupt_id": question.pop("id"), "payload": question["value"], **question})
        for question in shapes.questions(thread)
    ]
    return [*asked, lifecycle("interrupted")]


def _translate(item: Event | Chunk) -> _Said:
    method, *namespace = item.event.split("|")
    if isinstance(item, Event):
        seq = item.place[0] * _PER_RECORD + _RANKS[method]
    else:
        seq = item.after * _PER_RECORD + min(_FIRST_CHUNK + item.count_in_turn, _FIRST_CLOSING - 1)
    return _Said(seq, item.at, _METHODS.get(method, method), namespace, _data(method, json.loads(item.data)))


def _data(mode: str, data: Any) -> Any:
    if mode == "updates":
        ((node, values),) = data.items()
        return {"node": node, "values": values}
    if mode == "answer":
        return {"interrupt_ids": [data]}
    if mode == "custom":
        is_named = isinstance(data, dict) and isinstance(data.get("name"), str)
        return {"payload": data, **(data if is_named else {})}
    if mode == "lifecycle":
        told = {"event": data["event"], "graph_name": data["graph_name"]}
        if "tool_call_id" in data:
            told["cause"] = {"type": "toolCall", "tool_call_id": data["tool_call_id"]}
        return told | ({"error": data["error"]["message"]} if "error" in data else {})
    return data


def _frame(run: QueuedRun, event: _Said) -> bytes:
    params = {"namespace": event.namespace, "timestamp": event.at // 1000, "data": event.data}
    if event.method == "messages":
        params["node"] = event.data["node"]
    # The JavaScript client finds the run's id in an event's id of this form.
    event_id = f"synth:{run.id}:{event.seq}"
    message = {
        "type": "event",
        "event_id": event_id,
        "seq": event.seq,
        "method": event.method,
        "params": params,
    }
    return frame(event.method, shapes.dumps(message).decode(), event_id)
