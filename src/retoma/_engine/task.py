"""One node's turn in one step, and what its code can learn about it.

A task is always in one of these phases:

    PENDING --> RUNNING --> ROUTING --> FINISHED
                   |           |
                   +-----+-----+
                         v
                  PAUSED or FAILED

A task never goes back. Its retries all happen while it is RUNNING, and a resume makes a new `Task` from
the journal. One that stopped in a router keeps its node's `writes`, so that only the router runs again.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, cast

from retoma._common.clock import Timeout
from retoma._engine.plan import Node
from retoma._engine.running import RunningGraph
from retoma._journal import ids
from retoma._journal.frame import StoredTask
from retoma._journal.progress import Progress
from retoma._journal.records import ROOT, Target, Write
from retoma._running import questions
from retoma._running.budgets import AboutTo, SubgraphBudget
from retoma._running.run import Run
from retoma._running.scope import Question, Scope
from retoma._running.sending import Sent
from retoma.budget import Budget
from retoma.errors import NodeError
from retoma.runtime import ExecutionInfo, Runtime
from retoma.types import Command, Send

Writes = Sequence[tuple[str, Any]]

PREVIOUS = "__previous__"
"""The key under which an entrypoint saves a value for its next run."""


class Phase(StrEnum):
    PENDING = auto()
    RUNNING = auto()
    ROUTING = auto()
    FINISHED = auto()
    PAUSED = auto()
    FAILED = auto()


PENDING, RUNNING, ROUTING, FINISHED, PAUSED, FAILED = Phase

_TRANSITIONS = {
    PENDING: {
        RUNNING,
        ROUTING,  # it has its result already: it is the input or an edit, or the journal has it
        FINISHED,  # the same, with no router to ask
        PAUSED,  # it paused in an earlier run, and still has no answer
        FAILED,  # the budget ran out before its turn
    },
    RUNNING: {ROUTING, FINISHED, PAUSED, FAILED},
    ROUTING: {FINISHED, PAUSED, FAILED},
    FINISHED: {FAILED},  # a reducer refused its writes, or they could not be stored
    PAUSED: set(),
    FAILED: set(),
}


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)  # the drill refers to tasks weakly
class Task:
    """A step makes one for every node that it runs."""

    graph: RunningGraph
    node: Node
    number: int

    phase: Phase = PENDING
    send: Send | None = None  # its own input, if it does not read the state
    position: int = 0  # among the step's Sends
    is_input: bool = False  # it stands for the run's input
    received: Any = None  # what its node was last given
    handling: NodeError | None = None  # the error that its error handler is running for

    sent: Sequence[Sent] = ()  # by its current attempt, before that returns

    # Its node's result:
    writes: Writes | None = None
    goto: Sequence[str | Send] = ()
    for_parent: list[Command[Any]] | None = None
    preview: dict[str, Any] | None = None  # the keys that it wrote, reduced
    reused: bool = False  # it came from the cache or the journal
    answered: bool = False  # it rests on an answer or an event
    handed_off: bool = False  # it is a subgraph's command

    # Why it stopped:
    questions: Sequence[Question] = ()  # empty also for a breakpoint in a subgraph
    wakes_at: float | None = None  # when its pause ends by itself
    error: Exception | None = None
    rejected: Exception | None = None  # by a reducer

    # What the recorder has made of its result:
    packed: Sequence[Write] | None = None
    packed_goto: Sequence[Target] = ()
    recorded: bool = False

    _progress: Progress | None = None
    _id: str | None = None
    _info: ExecutionInfo | None = None
    _first_attempt_time: float | None = None

    def move_to(self, phase: Phase) -> None:
        assert phase in _TRANSITIONS[self.phase], f"Task {self.name!r} went from {self.phase} to {phase}."
        self.phase = phase

    def pause(self, questions: Sequence[Question], wakes_at: float | None = None) -> None:
        self.questions = questions
        self.wakes_at = wakes_at
        self.move_to(PAUSED)

    def fail(self, error: Exception) -> None:
        self.error = error
        self.graph.has_failed = True
        self.move_to(FAILED)

    # Who it is

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def key(self) -> str:
        return f"{self.graph.key}.{self.number}"

    @property
    def id(self) -> str:
        self._id = self._id or ids.task_id(self.graph.run.seed, self.key)
        return self._id

    @property
    def namespace(self) -> str:
        return ids.namespace(self.graph.namespace, self.node.name, self.id)

    @property
    def is_sent(self) -> bool:
        """Whether a Send made it. An entrypoint has an argument too, but is not sent."""
        return self.send is not None and self.node is not self.graph.plan.entry

    @property
    def path(self) -> tuple[Any, ...]:
        return task_path(self.node.name, self.position if self.is_sent else None)

    @property
    def triggers(self) -> tuple[str, ...]:
        return ("__pregel_push",) if self.is_sent else self.node.triggers

    # Its place in the journal. A subgraph that has no frame keeps its records with the task that called it.

    @property
    def stored(self) -> StoredTask | None:
        return self.graph.frame.tasks.get(self.number) if self.graph.frame else None

    @property
    def place(self) -> tuple[int, int]:
        if self.graph.frame:
            return self.graph.frame.id, self.number
        return self.caller.task.place if self.caller else (ROOT, self.number)

    @property
    def progress(self) -> Progress:
        # It is kept here too, since the frame drops it while a thread that was cut off may still ask.
        return self._progress or self._find_progress()

    def _find_progress(self) -> Progress:
        frame = self.graph.frame
        if frame is None and self.caller:
            return self.caller.task.progress
        with self.run.lock:
            stored = frame.progress(self.number) if frame else None
            self._progress = stored or self._progress or Progress(self.key)
        return self._progress

    # What its code can reach

    @property
    def run(self) -> Run:
        return self.graph.run

    @property
    def caller(self) -> Scope | None:
        return self.graph.request.caller

    @property
    def crew(self) -> Collection[Task]:
        return self.graph.at_work

    @property
    def resumes_here(self) -> bool:
        graph, entry = self.graph, self.graph.plan.entry
        if graph.frame is not None:
            return True
        is_first = graph.step <= 1 and list(entry.edges) == [self.node.name] and not entry.routers
        return (is_first or self.node is entry) and self.caller is not None and self.caller.task.resumes_here

    @property
    def step_has_failed(self) -> bool:
        return self.graph.has_failed

    @property
    def managed(self) -> Collection[str]:
        return self.graph.plan.managed

    def input(self) -> Any:
        graph = self.graph
        if self.send:
            self.received = self.send.arg
        else:
            self.received = self.node.read(graph.readable() if graph.plan.managed else graph.values)
        return self.received

    def metadata(self) -> dict[str, Any]:
        graph, node = self.graph, self.node
        metadata = {
            **graph.metadata,
            "langgraph_step": graph.step + 1,
            "langgraph_node": node.name,
            "langgraph_triggers": self.triggers,
            "langgraph_path": self.path,
            "langgraph_checkpoint_ns": self.namespace,
            **(node.metadata or {}),
        }
        if graph.outer:
            metadata["checkpoint_ns"] = graph.namespace
        return metadata

    def config(self) -> dict[str, Any]:
        graph = self.graph
        configurable = {
            **graph.config["configurable"],
            "checkpoint_ns": self.namespace,
            "checkpoint_id": None,
            "checkpoint_map": graph.checkpoint_map(),
        }
        return {**graph.handed_down, "metadata": self.metadata(), "configurable": configurable}

    def runtime(self, scope: Scope) -> Runtime[Any]:
        graph = self.graph
        return Runtime(
            context=graph.request.context,
            store=graph.request.store,
            stream_writer=scope.write,
            heartbeat=scope.heartbeat,
            previous=graph.values.get(PREVIOUS),
            execution_info=self._execution_info(scope.attempt),
            server_info=graph.request.server_info,
            control=graph.run.control,
        )

    def _execution_info(self, attempt: int) -> ExecutionInfo:
        """Its node, its routers and its effects all ask, and mostly get the same."""
        graph, info = self.graph, self._info
        if info is None or info.node_attempt != attempt or self.handling:
            self.note_first_attempt()
            thread_id, run_id = graph.thread_id, graph.run.config.get("run_id")
            info = self._info = ExecutionInfo(
                checkpoint_id=graph.checkpoint_id,
                checkpoint_ns=self.namespace,
                task_id=self.id,
                thread_id=None if thread_id is None else str(thread_id),
                run_id=None if run_id is None else str(run_id),
                node_attempt=attempt,
                node_first_attempt_time=self._first_attempt_time,
            )
        return info

    def note_first_attempt(self) -> None:
        self._first_attempt_time = self._first_attempt_time or time.time()

    def emit(self, mode: str, chunk: Any) -> None:
        if self.graph.outlet:
            self.graph.outlet.send(mode, chunk)

    def ask(self, scope: Scope, value: Any, schema: Any, timeout: Timeout | None) -> Any:
        return questions.ask(scope, value, schema, timeout=timeout)

    def doubt(self, message: str) -> None:
        if not any(hook.takes_doubt(self, message) for hook in self.graph.hooks):
            self.graph.doubt(message, self.name)

    # What limits it

    @property
    def subgraph_budgets(self) -> Sequence[SubgraphBudget]:
        return self.graph.budgets

    @property
    def budgets(self) -> Sequence[Budget]:
        own = [each.budget for each in self.graph.budgets]
        return [self.run.budget, *own] if self.run.budget else own

    def check_budgets(self, about_to: AboutTo = None) -> None:
        self.graph.run.check_budget(about_to)
        for budget in self.graph.budgets:
            budget.check(about_to)


def task_of(scope: Scope) -> Task:
    """The layer of scopes knows tasks only as hosts."""
    return cast(Task, scope.task)


def task_path(name: str, position: int | None) -> tuple[Any, ...]:
    return ("__pregel_pull", name) if position is None else ("__pregel_push", position, False)
