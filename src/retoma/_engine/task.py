"""One node's turn in one step, and what its code can learn about it."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, cast

from retoma._engine.options import WATCH_KEY
from retoma._engine.plan import Node
from retoma._engine.state import Writes
from retoma._journal import ids
from retoma._journal.frame import StoredTask
from retoma._journal.progress import Progress
from retoma._journal.records import Target, Write
from retoma._running import questions
from retoma._running.budgets import AboutTo, SubgraphBudget
from retoma._running.run import Run
from retoma._running.scope import Question, Scope
from retoma.budget import Budget
from retoma.errors import NodeError
from retoma.runtime import ExecutionInfo, Runtime
from retoma.types import Command, Send

if TYPE_CHECKING:
    from retoma._engine.scheduler import Scheduler


class Task:
    """A step makes one for every node it runs, so all that is seldom read has a class default."""

    position = 0  # among the step's Sends
    is_input = False
    received: Any = None
    # How far it has come:
    preview: dict[str, Any] | None = None  # the keys that it wrote, reduced
    routed = False  # finished, routers and all
    cached = False  # its result came from the cache or the journal
    handed_off = False  # its result is a subgraph's command
    in_hand = False  # a worker is at it
    resumed = False  # it was pending when the run began
    # Why it has not finished:
    error: Exception | None = None
    rejected: Exception | None = None  # by a reducer
    questions: list[Question] | None = None
    failure: NodeError | None = None  # what its error handler is running for
    # Its encoded form:
    packed: Sequence[Write] | None = None
    packed_goto: Sequence[Target] = ()
    recorded = False  # its writes are in the journal
    _progress: Progress | None = None
    _id: str | None = None
    _began: float | None = None

    def __init__(self, level: Scheduler, node: Node, number: int) -> None:
        self.level, self.node, self.number = level, node, number
        self.send: Send | None = None
        self.writes: Writes | None = None  # None until its node has finished
        self.goto: Sequence[str | Send] = ()
        self.for_parent: list[Command[Any]] | None = None  # commands for the parent graph

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def run(self) -> Run:
        return self.level.run

    @property
    def caller(self) -> Scope | None:
        return self.level.caller

    @property
    def managed(self) -> Collection[str]:
        return self.level.plan.managed

    @property
    def key(self) -> str:
        return f"{self.level.key}.{self.number}"

    @property
    def id(self) -> str:
        self._id = self._id or ids.task_id(self.run.seed, self.key)
        return self._id

    @property
    def namespace(self) -> str:
        return ids.namespace(self.level.namespace, self.name, self.id)

    @property
    def is_sent(self) -> bool:
        """Whether a Send made it. An entrypoint has an argument too, but is not sent."""
        return self.send is not None and self.node is not self.level.plan.entry

    @property
    def path(self) -> tuple[Any, ...]:
        return task_path(self.name, self.position if self.is_sent else None)

    @property
    def triggers(self) -> tuple[str, ...]:
        return ("__pregel_push",) if self.is_sent else self.node.triggers

    @property
    def stored(self) -> StoredTask | None:
        return self.level.frame.tasks.get(self.number) if self.level.frame else None

    # A subgraph that has no frame keeps its effects and questions with the task that called it.

    @property
    def place(self) -> tuple[int, int]:
        level = self.level
        if level.frame is None and level.caller:
            return level.caller.task.place
        return level.frame.id if level.frame else 0, self.number

    @property
    def progress(self) -> Progress:
        level = self.level
        if level.frame is None and level.caller:
            return level.caller.task.progress
        with level.run.lock:
            stored = level.frame.progress(self.number) if level.frame else None
            self._progress = stored or self._progress or Progress(self.key)
        return self._progress

    def input(self) -> Any:
        if self.send:
            self.received = self.send.arg
        else:
            level = self.level
            self.received = self.node.read(level.readable() if level.plan.managed else level.values)
        return self.received

    def metadata(self) -> dict[str, Any]:
        level = self.level
        metadata = {
            **level.metadata,
            "langgraph_step": level.step + 1,
            "langgraph_node": self.name,
            "langgraph_triggers": self.triggers,
            "langgraph_path": self.path,
            "langgraph_checkpoint_ns": self.namespace,
            **(self.node.metadata or {}),
        }
        if level.caller:
            metadata["checkpoint_ns"] = level.namespace
        return metadata

    def config(self, scope: Scope) -> dict[str, Any]:
        level = self.level
        where = {
            "checkpoint_ns": self.namespace,
            "checkpoint_id": None,
            "checkpoint_map": level.checkpoint_map(),
        }
        configurable = {**level.config["configurable"], **where}
        config = {
            "callbacks": None,
            **level.config,
            "metadata": self.metadata(),
            "configurable": configurable,
        }
        for name in ("run_name", "run_id"):  # those name the graph's own callback run
            config.pop(name, None)
        return config

    def runtime(self, scope: Scope) -> Runtime[Any]:
        level = self.level
        self.mark_start()
        thread_id, run_id = level.config["configurable"].get("thread_id"), level.run.config.get("run_id")
        info = ExecutionInfo(
            level.checkpoint_id,
            self.namespace,
            self.id,
            None if thread_id is None else str(thread_id),
            None if run_id is None else str(run_id),
            scope.attempt,
            self._began,
        )
        return Runtime(
            context=level.options.context,
            store=level.options.store,
            stream_writer=scope.write,
            heartbeat=scope.heartbeat,
            previous=level.values.get(PREVIOUS),
            execution_info=info,
            control=level.run.control,
        )

    def emit(self, mode: str, chunk: Any) -> None:
        if self.level.events:
            self.level.events.send(mode, chunk)

    def warn_once(self, about: str, message: str) -> None:
        self.level.warn_once((about, self.name), message, self.name)

    def doubt(self, message: str) -> None:
        if WATCH_KEY not in self.run.config["configurable"]:  # the drill makes a finding of it instead
            self.level.doubt(message, self.name)

    def ask(self, scope: Scope, value: Any, schema: Any) -> Any:
        return questions.ask(scope, value, schema)

    @property
    def subgraph_budgets(self) -> Sequence[SubgraphBudget]:
        return self.level.options.subgraph_budgets

    @property
    def budgets(self) -> Sequence[Budget]:
        own = [each.budget for each in self.subgraph_budgets]
        return [self.run.budget, *own] if self.run.budget else own

    def check_budgets(self, about_to: AboutTo = None) -> None:
        self.run.check_budget(about_to)
        for budget in self.subgraph_budgets:
            budget.check(about_to)

    def mark_start(self) -> None:
        self._began = self._began or time.time()

    @property
    def has_begun(self) -> bool:
        """Whether it has run in this run, or had finished before."""
        return self.writes is not None or self.error is not None or self.questions is not None


def task_of(scope: Scope) -> Task:
    """The layer of scopes knows tasks only as hosts."""
    return cast(Task, scope.task)


PREVIOUS = "__previous__"
"""The key under which an entrypoint saves a value for its next run."""


def task_path(name: str, position: int | None) -> tuple[Any, ...]:
    return ("__pregel_pull", name) if position is None else ("__pregel_push", position, False)
