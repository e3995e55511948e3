"""What a graph tells the consumers of its streams, in the shapes that LangGraph's consumers expect.

The scheduler calls these after it has committed, so no chunk speaks of work that a crash could lose.
A chunk is built only if one of the streams that can see the graph has asked for its mode.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from time import time_ns
from typing import Any

from retoma._engine import snapshots
from retoma._engine.request import RunRequest
from retoma._engine.running import RunningGraph
from retoma._engine.streams import Outlet, Values
from retoma._engine.task import FAILED, FINISHED, PAUSED, Task
from retoma._io.drivers import Program
from retoma._journal import ids
from retoma._threads import configs
from retoma._threads.values import INTERRUPT, result_of, update_of, with_questions
from retoma.constants import START, TAG_HIDDEN
from retoma.types import Interrupt, PregelTask

_CACHED = {"__metadata__": {"cached": True}}
_MID_TASK = frozenset({"messages", "custom", "tools"})


class Events:
    def __init__(self, graph: RunningGraph, outlet: Outlet) -> None:
        self._graph = graph
        self._outlet = outlet
        self._own = graph.request.stream
        self._wants_tasks = bool(outlet.modes & {"tasks", "debug"})
        self._keys = _keys_shown(graph.request)

    @property
    def come_mid_task(self) -> bool:
        """Whether chunks are sent while a task runs, which then must not run in the consumer's own turn."""
        if self._own is None:
            return False
        is_entrypoint = self._graph.plan.entry.name != START  # whose `@task`s are updates
        return self._own.subgraphs or is_entrypoint or bool(self._own.modes & _MID_TASK)

    # What the scheduler reports

    def took_input(self) -> None:
        self._checkpoint()

    def resumed(self) -> None:
        self._values(self._graph.values)
        self._checkpoint()

    def starting(self, tasks: Sequence[Task]) -> Program[None]:
        # Sends are listed first, although they write last.
        shown = sorted((task for task in tasks if task.name != START), key=lambda task: task.send is None)
        if self._wants_tasks:
            for task in shown:
                self._task_event("task", self._graph.step + 1, self._start_of(task))
        if len(tasks) > 1:  # an only task is reported with its step
            for task in shown:
                if task.phase is FINISHED:
                    self._update(task)
        if self._own:
            yield from self._own.deliver()

    def finished(self, task: Task, step: int) -> None:
        if task.name == START:
            return
        for hook in self._graph.hooks:
            hook.streaming(task, step)
        self._update(task)
        self._task_result(task, step)

    def stepped(self, tasks: Sequence[Task], written: Iterable[str]) -> None:
        if len(tasks) == 1:
            self.finished(tasks[0], self._graph.step)
        if any(map(self._is_shown, written)):
            self._values(self._graph.values)
        self._checkpoint()

    def at_breakpoint(self) -> None:
        if self._own and "updates" in self._own.modes:  # outer streams hear of it from the calling task
            self._own.put(self._outlet.namespace, "updates", {INTERRUPT: ()})

    def unfinished(self, tasks: Sequence[Task]) -> None:
        """Questions are announced with the end of the step, since none can be answered before."""
        for task in tasks:
            if task.phase is PAUSED and task.wakes_at is not None and not task.questions:
                continue  # it only sleeps, and nobody has to do anything
            if task.phase is PAUSED:
                interrupts = tuple(question.interrupt for question in task.questions)
                self._outlet.send("updates", {INTERRUPT: interrupts})
                if interrupts:
                    self._values(self._graph.values, interrupts)
            if task.phase in (PAUSED, FAILED):
                self._task_result(task, self._graph.step + 1)

    def paused_with(self, values: dict[str, Any]) -> None:
        """The state with the writes of the tasks that finished beside a pause."""
        self._values(values)

    # What an `@task` reports

    def call_started(self, key: str, name: str, input: Any) -> None:
        if self._wants_tasks:
            task_id = ids.task_id(self._graph.run.seed, key)
            payload = {"id": task_id, "name": name, "input": input, "triggers": ("__pregel_push",)}
            self._task_event("task", self._graph.step + 1, payload)

    def call_ended(self, key: str, name: str, result: Any, error: Exception | None, cached: bool) -> None:
        if error is None:
            self._outlet.send("updates", {name: result} | (_CACHED if cached else {}))
        payload: dict[str, Any] = {
            "id": ids.task_id(self._graph.run.seed, key),
            "name": name,
            "error": error,
            "result": {} if error else {"__return__": result},
            "interrupts": [],
        }
        self._task_event("task_result", self._graph.step + 1, payload)

    # The chunks

    def _is_shown(self, key: str) -> bool:
        chosen = self._keys
        return chosen is None or key == chosen or (not isinstance(chosen, str) and key in chosen)

    def _values(self, values: dict[str, Any], interrupts: tuple[Interrupt, ...] = ()) -> None:
        plan = self._graph.plan
        for stream in self._outlet.streams:
            if "values" not in stream.modes:
                continue
            shown = plan.show(values, self._keys)
            if stream.version == "v2":
                chunk = Values(shown if self._keys else plan.typed(shown, whole=True), interrupts)
            else:
                chunk = with_questions(shown, interrupts)
            stream.put(self._outlet.namespace, "values", chunk)

    def _update(self, task: Task) -> None:
        if "updates" not in self._outlet.modes or task.for_parent:
            return
        chosen = self._keys
        writes = [write for write in task.writes or () if self._is_shown(write[0])]
        chunk = {task.name: update_of(writes, chosen if isinstance(chosen, str) else self._graph.plan.root)}
        self._outlet.send("updates", chunk | _CACHED if task.reused else chunk)

    def _start_of(self, task: Task) -> dict[str, Any]:
        config = self._graph.config
        payload = {"id": task.id, "name": task.name, "input": task.input(), "triggers": task.triggers}
        metadata = {**config.get("metadata", {}), **(task.node.metadata or {})}
        if tags := [tag for tag in config.get("tags", ()) if tag != TAG_HIDDEN]:
            metadata["tags"] = tags
        return {**payload, "metadata": metadata} if metadata else payload

    def _task_result(self, task: Task, step: int) -> None:
        if self._wants_tasks and task.name != START:
            payload = {
                "id": task.id,
                "name": task.name,
                "error": task.error,
                "result": result_of(task.writes or ()),
                "interrupts": [_as_dict(question.interrupt) for question in task.questions],
            }
            self._task_event("task_result", step, payload)

    def _task_event(self, kind: str, step: int, payload: dict[str, Any]) -> None:
        self._outlet.send("tasks", payload)
        self._debug(kind, step, payload)

    def _debug(self, kind: str, step: int, payload: dict[str, Any]) -> None:
        if "debug" in self._outlet.modes:
            now = configs.timestamp(time_ns() // 1000)
            self._outlet.send("debug", {"step": step, "timestamp": now, "type": kind, "payload": payload})

    def _checkpoint(self) -> None:
        graph = self._graph
        if not (self._outlet.modes & {"checkpoints", "debug"} and graph.frame and graph.run.log):
            return
        with graph.run.lock:
            snapshot = snapshots.of_running(graph.plan, graph.run.log.fold, graph.frame, graph.values)
        payload = {
            "config": snapshot.config,
            "parent_config": snapshot.parent_config,
            "values": snapshot.values,
            "metadata": snapshot.metadata,
            "next": list(snapshot.next),
            "tasks": [_in_a_checkpoint(task) for task in snapshot.tasks],
        }
        self._outlet.send("checkpoints", payload)
        self._debug("checkpoint", graph.step, payload)


def _keys_shown(request: RunRequest) -> str | Sequence[str] | None:
    """None for all of them. A subgraph that is invoked keeps to its output schema, as its result does."""
    plan = request.plan
    if request.output_keys or request.stream or plan.root or plan.entry.name != START:
        return request.output_keys
    return None if plan.keys.keys() <= set(plan.output_keys) else plan.output_keys


def _in_a_checkpoint(task: PregelTask) -> dict[str, Any]:
    shown: dict[str, Any] = {"id": task.id, "name": task.name}
    if task.error:
        shown["error"] = task.error
    if task.result is not None and task.name != START:
        shown["result"] = task.result
    return {**shown, "interrupts": tuple(map(_as_dict, task.interrupts)), "state": task.state}


def _as_dict(interrupt: Interrupt) -> dict[str, Any]:
    return {field.name: getattr(interrupt, field.name) for field in dataclasses.fields(interrupt)}
