"""One run on the server, read as a stream, and what it means for a node to start one.

In a node, each remote run is an effect, so a restart gets its result and does not start it again. A run
that was cut off goes on at the server. It carries the effect's idempotency key in its metadata, by which
the restart finds it and waits for it. The remote graph's questions are asked as the node's own, and
their answers start the next remote run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langgraph_sdk.errors import NotFoundError

from retoma._engine.results import INTERRUPT
from retoma._engine.streams import Stream, Values
from retoma._engine.task import task_of
from retoma._io.drivers import Program
from retoma._io.requests import Either
from retoma._journal import ids
from retoma._journal.codec import fingerprint
from retoma._langgraph.remote.shapes import Json, interrupts_in, request_for, snapshot
from retoma._running.effect import EffectCall, Rules
from retoma._running.scope import Scope
from retoma.errors import ParentCommand
from retoma.types import Command

_CALL = "retoma_call"
_RECENT_RUNS = 100  # of a thread, among which a restart looks for its own


class RemoteException(Exception):
    """The remote graph failed. The argument is the server's account of it."""


@dataclass
class Outcome:
    """How a remote run ended. Its fields are JSON, so that the journal holds no class of ours."""

    values: Any = None
    questions: list[Json] | None = None  # empty at a breakpoint
    command: Json | None = None  # for the graph that called it

    def hand_off(self) -> None:
        if self.command:
            raise ParentCommand(Command(**self.command))


@dataclass
class RemoteRun:
    client: Any  # of the kind that suits the driver
    assistant_id: str
    thread_id: str | None
    input: Any
    options: Json  # further arguments of the client's `runs.stream`
    stream: Stream | None  # the caller's own
    outer: Sequence[Stream] = ()  # those of the calling graphs that asked for subgraphs
    namespace: tuple[str, ...] = ()  # where it is, as they see it

    def perform(self, scope: Scope | None) -> Program[Outcome]:
        outcome = yield from (self._in_a_node(scope) if scope else self._read())
        outcome.hand_off()
        return outcome

    # Reading the server's events

    def _read(self) -> Program[Outcome]:
        listeners = [*self.outer, *filter(None, [self.stream])]
        modes = sorted({"values", "updates"}.union(*(stream.modes for stream in listeners)))
        events = self.client.runs.stream(
            thread_id=self.thread_id,
            assistant_id=self.assistant_id,
            stream_mode=["messages-tuple" if mode == "messages" else mode for mode in modes],
            stream_subgraphs=any(stream.subgraphs for stream in listeners),
            **request_for(self.input),
            **{"if_not_exists": "create", **self.options},
        )
        events = aiter(events) if hasattr(type(events), "__aiter__") else iter(events)
        outcome = Outcome()
        try:
            while event := (yield Either(next, anext, events, None)):
                mode, *inside = event.event.split("|")
                _note(outcome, mode, event.data, is_root=not inside)
                self._pass_on(tuple(inside), mode, event.data)
                if self.stream:
                    yield from self.stream.deliver()
        finally:
            if close := getattr(events, "close", None) or getattr(events, "aclose", None):
                yield Either(close, close)
        return outcome

    def _pass_on(self, inside: tuple[str, ...], mode: str, data: Any) -> None:
        if self.stream and (self.stream.subgraphs or not inside):
            _put(self.stream, inside, mode, data)
        for stream in self.outer:
            _put(stream, self.namespace + inside, mode, data)

    # As part of a node

    def _in_a_node(self, scope: Scope) -> Program[Outcome]:
        task = task_of(scope)
        outer = [s for s in task.graph.outlet.streams if s.subgraphs] if task.graph.outlet else []
        run = replace(self, outer=outer, namespace=tuple(task.namespace.split("|")))
        while (outcome := (yield from run._as_effect(scope))).questions is not None:
            run = replace(run, input=self._answer(scope, outcome.questions))
        return outcome

    def _answer(self, scope: Scope, questions: list[Json]) -> Command[Any] | None:
        if not questions:
            scope.ask(f"The remote graph {self.assistant_id!r} is at a breakpoint. Any answer continues it.")
            return None
        asked = interrupts_in(questions)
        return Command(resume={one.id: scope.ask(one.value, one.response_schema) for one in asked})

    def _as_effect(self, scope: Scope) -> Program[Outcome]:
        identity = fingerprint([self.thread_id, self.input], lenient=True)
        call = EffectCall(scope, Rules(f"RemoteGraph({self.assistant_id})"), identity)
        was_tried = call.key in scope.task.progress.effects
        outcome = Outcome(**(yield from call.perform(partial(self._attempt, was_tried))))
        if call.replayed and outcome.questions is None:
            yield from self._recall(outcome.values)
        return outcome

    def _recall(self, values: Any) -> Program[None]:
        """Of a run that ended before the restart, a stream gets only the last state."""
        if self.stream:
            _put(self.stream, (), "values", values)
            yield from self.stream.deliver()

    def _attempt(self, was_tried: bool, scope: Scope) -> Program[Json]:
        key = ids.public_id(scope.task.run.seed, scope.key)
        metadata = {**(self.options.get("metadata") or {}), _CALL: key}
        run = replace(self, options={**self.options, "metadata": metadata})
        if was_tried and self.thread_id and (yield from self._wait_for_earlier(key)):
            state = snapshot((yield self._ask(self.client.threads.get_state)))
            if not state.next:
                yield from self._recall(state.values)
                return vars(Outcome(state.values))
            run.input = None  # the thread has the input. This goes on from where it stopped, or pauses again
        return vars((yield from run._read()))

    def _wait_for_earlier(self, key: str) -> Program[bool]:
        """Whether the server had accepted this call before."""
        runs = []
        with suppress(NotFoundError):
            runs = yield self._ask(self.client.runs.list, limit=_RECENT_RUNS)
        earlier = [run for run in runs if run["metadata"].get(_CALL) == key]
        for run in earlier:
            if run["status"] in ("pending", "running"):
                yield self._ask(self.client.runs.join, run["run_id"])
        return bool(earlier)

    def _ask(self, method: Callable[..., Any], *args: Any, **keywords: Any) -> Either:
        return Either(method, method, self.thread_id, *args, headers=self.options.get("headers"), **keywords)


def _note(outcome: Outcome, mode: str, data: Any, *, is_root: bool) -> None:
    if mode == "error":
        raise RemoteException(data)
    if not is_root:
        return
    if mode == "values":
        outcome.values = _without_questions(data)
    elif mode == "updates" and INTERRUPT in data:
        outcome.questions = [*(outcome.questions or ()), *data[INTERRUPT]]
    elif mode == "command" and data.get("graph") == Command.PARENT:
        outcome.command = data


def _put(stream: Stream, namespace: tuple[str, ...], mode: str, data: Any) -> None:
    if mode not in stream.modes:
        return
    if mode == "messages":
        data = tuple(data)
        stream.seen_messages.add(data[0].get("id"))
    elif mode == "values" and stream.version == "v2":
        questions = data.get(INTERRUPT) if isinstance(data, dict) else None
        data = Values(_without_questions(data), interrupts_in(questions))
    stream.put(namespace, mode, data)


def _without_questions(values: Any) -> Any:
    return {k: v for k, v in values.items() if k != INTERRUPT} if isinstance(values, dict) else values
