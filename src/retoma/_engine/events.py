"""What a run tells the consumers of its streams."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from time import time_ns
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from retoma._engine import snapshots
from retoma._engine.results import INTERRUPT
from retoma._engine.task import Task, task_of
from retoma._io.drivers import Emit, Program
from retoma._io.requests import Mailbox
from retoma._journal import ids
from retoma._reporting import listed, nearest
from retoma._threads import configs
from retoma._threads.values import result_of
from retoma.constants import START, TAG_HIDDEN
from retoma.types import Interrupt, StreamMode

if TYPE_CHECKING:
    from retoma._engine.scheduler import Scheduler

MODES = get_args(StreamMode)
_CACHED = {"__metadata__": {"cached": True}}
_MID_TASK = frozenset({"messages", "custom", "tools"})


class _Values(NamedTuple):
    data: Any
    interrupts: tuple[Interrupt, ...]


class Stream:
    """One call of `stream`: what it asked for, and the chunks that wait for it."""

    def __init__(
        self, modes: str | Sequence[str], subgraphs: bool, version: str, printed: str | Sequence[str]
    ) -> None:
        self._labelled = not isinstance(modes, str)
        self._yielded, self._printed = _check_modes(modes), _check_modes(printed)
        self.modes = self._yielded | self._printed
        self.subgraphs, self.version = subgraphs, version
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
        parts = (*([namespace] if self.subgraphs else ()), *([mode] if self._labelled else ()), data)
        return parts if len(parts) > 1 else data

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


class Events:
    """One graph's events, built only if one of the streams that can see this graph wants them."""

    def __init__(self, level: Scheduler, streams: list[Stream]) -> None:
        self._level, self.streams, self._own = level, streams, level.options.stream
        self.modes = frozenset[str]().union(*(stream.modes for stream in streams))
        self._namespace = tuple(level.namespace.split("|")) if level.caller else ()
        self._step = 0  # of the tasks that started last
        self.live = self._own is not None and (
            self._own.subgraphs or bool(self._own.modes & _MID_TASK) or level.plan.entry.name != START
        )
        """Whether chunks can come in the middle of a task, which then must not run in the consumer's turn."""

    @classmethod
    def of(cls, level: Scheduler) -> Events | None:
        outer = task_of(level.caller).level.events if level.caller else None
        streams = [stream for stream in outer.streams if stream.subgraphs] if outer else []
        if level.options.stream:
            streams.append(level.options.stream)
        return cls(level, streams) if streams else None

    def send(self, mode: str, data: Any) -> None:
        for stream in self.streams:
            if mode in stream.modes:
                stream.put(self._namespace, mode, data)

    def send_message(
        self, message: Any, metadata: dict[str, Any], *, again: bool = False, quietly: bool = False
    ) -> None:
        """A token, which may come `again` under one id, or a whole message, which is sent only once."""
        for stream in self.streams:
            if "messages" in stream.modes and (
                again or message.id is None or message.id not in stream.seen_messages
            ):
                stream.seen_messages.add(message.id)
                if not quietly:
                    stream.put(self._namespace, "messages", (message, metadata))

    def have_seen(self, messages: Iterable[Any]) -> None:
        seen = [message.id for message in messages]
        for stream in self.streams:
            stream.seen_messages.update(seen)

    def call_started(self, key: str, name: str, input: Any) -> None:
        """Of an `@task`."""
        if self.modes & {"tasks", "debug"}:
            task_id = ids.task_id(self._level.run.seed, key)
            self._task_event(
                "task", {"id": task_id, "name": name, "input": input, "triggers": ("__pregel_push",)}
            )

    def call_ended(self, key: str, name: str, result: Any, error: Exception | None, cached: bool) -> None:
        if error is None:
            self.send("updates", {name: result, **(_CACHED if cached else {})})
        outcome: dict[str, Any] = {
            "error": error,
            "result": {} if error else {"__return__": result},
            "interrupts": [],
        }
        self._task_event(
            "task_result", {"id": ids.task_id(self._level.run.seed, key), "name": name, **outcome}
        )

    # What the scheduler reports

    def started_run(self, task: Task | None) -> None:
        """The input was taken, as `task`, or the run continues without one."""
        if task is None:
            self._values(self._level.values)
        self._checkpoint()

    def starting(self, tasks: Sequence[Task]) -> Program[None]:
        shown = [task for task in snapshots.in_listing_order(tasks) if task.name != START]
        self._step = self._level.step + 1
        if self.modes & {"tasks", "debug"}:
            for task in shown:
                self._task_event("task", self._start_of(task))
        for task in shown if len(tasks) > 1 else ():
            if task.routed:
                self._update(task)
        if self._own:
            yield from self._own.deliver()

    def finished(self, task: Task) -> None:
        if task.name != START:
            if "messages" in self.modes and (tracer := self._level.options.tracer):
                tracer.returned(task, self, self._step)
            self._update(task)
            self._task_result(task)

    def stepped(self, tasks: Sequence[Task], written: Iterable[str]) -> None:
        if len(tasks) == 1:
            self.finished(tasks[0])
        keys = self._level.options.output_keys
        if any(keys is None or name == keys or name in keys for name in written):
            self._values(self._level.values)
        self._checkpoint()

    def at_breakpoint(self) -> None:
        if self._own and "updates" in self._own.modes:  # outer streams hear of it from the calling task
            self._own.put(self._namespace, "updates", {INTERRUPT: ()})

    def unfinished(self, tasks: Sequence[Task]) -> None:
        """Questions are announced with the end of the step, since none can be answered before."""
        for task in tasks:
            if task.questions is not None:
                interrupts = tuple(question.interrupt for question in task.questions)
                self.send("updates", {INTERRUPT: interrupts})
                if interrupts:
                    self._values(self._level.values, interrupts)
            if task.questions is not None or task.error:
                self._task_result(task)
        paused = any(task.questions is not None for task in tasks) and not any(task.error for task in tasks)
        if paused and not self._level.caller and any(task.routed and task.writes for task in tasks):
            self._values(self._level.pending_values())

    # The chunks

    def _values(self, values: dict[str, Any], interrupts: tuple[Interrupt, ...] | None = None) -> None:
        for stream in self.streams:
            if "values" in stream.modes:
                shown = self._level.plan.show(values, self._level.options.output_keys)
                if stream.version == "v2":
                    typed = (
                        shown
                        if self._level.options.output_keys
                        else self._level.plan.typed(shown, whole=True)
                    )
                    shown = _Values(typed, interrupts or ())
                elif interrupts is not None:
                    shown = {**(shown if isinstance(shown, dict) else {}), INTERRUPT: interrupts}
                stream.put(self._namespace, "values", shown)

    def _update(self, task: Task) -> None:
        if "updates" not in self.modes or task.for_parent:
            return
        plan, keys = self._level.plan, self._level.options.output_keys
        writes = [w for w in task.writes or () if keys is None or w[0] == keys or w[0] in keys]
        single = keys if isinstance(keys, str) else plan.root
        parts = [value for name, value in writes if name == single] if single else [dict([w]) for w in writes]
        if not single and len(dict(writes)) == len(writes):
            parts = [dict(writes)] if writes else []
        chunk: dict[str, Any] = {task.name: parts[0] if len(parts) == 1 else parts or None}
        self.send("updates", chunk | _CACHED if task.cached else chunk)

    def _start_of(self, task: Task) -> dict[str, Any]:
        config = self._level.config
        payload = {"id": task.id, "name": task.name, "input": task.input(), "triggers": task.triggers}
        metadata = {**config.get("metadata", {}), **(task.node.metadata or {})}
        if tags := [tag for tag in config.get("tags", ()) if tag != TAG_HIDDEN]:
            metadata["tags"] = tags
        return {**payload, "metadata": metadata} if metadata else payload

    def _task_result(self, task: Task) -> None:
        if self.modes & {"tasks", "debug"} and task.name != START:
            payload = {
                "id": task.id,
                "name": task.name,
                "error": task.error,
                "result": result_of(task.writes or ()),
                "interrupts": [_as_dict(question.interrupt) for question in task.questions or ()],
            }
            self._task_event("task_result", payload)

    def _task_event(self, kind: str, payload: dict[str, Any]) -> None:
        self.send("tasks", payload)
        self._debug(kind, self._step, payload)

    def _debug(self, kind: str, step: int, payload: dict[str, Any]) -> None:
        if "debug" in self.modes:
            stamp = configs.timestamp(time_ns() // 1000)
            self.send("debug", {"step": step, "timestamp": stamp, "type": kind, "payload": payload})

    def _checkpoint(self) -> None:
        level = self._level
        if not (self.modes & {"checkpoints", "debug"} and level.frame and level.run.log):
            return
        with level.run.lock:
            snapshot = snapshots.of_running(level.plan, level.run.log.fold, level.frame, level.values)
        tasks = [
            {
                "id": task.id,
                "name": task.name,
                **({"error": task.error} if task.error else {}),
                **({"result": task.result} if task.result is not None and task.name != START else {}),
                "interrupts": tuple(map(_as_dict, task.interrupts)),
                "state": task.state,
            }
            for task in snapshot.tasks
        ]
        payload = {
            "config": snapshot.config,
            "parent_config": snapshot.parent_config,
            "values": snapshot.values,
            "metadata": snapshot.metadata,
            "next": list(snapshot.next),
            "tasks": tasks,
        }
        self.send("checkpoints", payload)
        self._debug("checkpoint", level.step, payload)


def _as_dict(interrupt: Interrupt) -> dict[str, Any]:
    return {field.name: getattr(interrupt, field.name) for field in dataclasses.fields(interrupt)}
