"""What runs next: the pending tasks, and the rules of edges, joins and deferred nodes that choose them."""

from __future__ import annotations

from collections.abc import Sequence

from retoma._common.reporting import listed
from retoma._engine.plan import Join, Plan
from retoma._engine.running import RunningGraph
from retoma._engine.task import Task
from retoma.types import Send


class Agenda:
    __slots__ = ("_plan", "at_breakpoint", "deferred", "joins", "task_count", "tasks")

    def __init__(self, plan: Plan, task_count: int = 0) -> None:
        self._plan = plan
        self.tasks: Sequence[Task] = ()
        self.task_count = task_count  # how many the graph has had, since each takes the next number
        self.at_breakpoint = False  # the run must stop before the tasks
        self.joins: dict[Join, set[str]] = {}  # for each that has begun, the sources that have finished
        self.deferred: set[str] = set()  # the nodes that wait until nothing else is left

    def new_tasks(self, graph: RunningGraph, targets: Sequence[str | Send]) -> list[Task]:
        nodes = self._plan.nodes
        tasks = []
        sends = 0
        for target in targets:
            self.task_count += 1
            if isinstance(target, Send):
                task = Task(graph, nodes[target.node], self.task_count)
                task.send = target
                task.position = sends
                sends += 1
            else:
                task = Task(graph, nodes.get(target) or self._plan.entry, self.task_count)
            tasks.append(task)
        return tasks

    def advance(self, finished: Sequence[Task], *, busy: bool = False) -> Sequence[str | Send]:
        """The next step's targets, in the order of their writes: nodes by name, then Sends as sent.

        `busy` says that the step has other tasks too, so that deferred nodes go on waiting.
        """
        if len(finished) == 1 and not (self._plan.joins or self._plan.deferred or self.deferred):
            # The usual step, whose targets need no sorting.
            (task,) = finished
            if not task.goto:
                return task.node.edges
            if len(task.goto) == 1 and not task.node.edges:
                return task.goto
        names: set[str] = set()
        sends: list[str | Send] = []
        for task in finished:
            names.update(task.node.edges)
            for target in task.goto:
                if isinstance(target, Send):
                    sends.append(target)
                else:
                    names.add(target)
            for join in task.node.joins:
                self.joins.setdefault(join, set()).add(task.node.name)
        names.update(self._fire_joins(deferred=False))
        self.deferred |= names & self._plan.deferred
        names -= self._plan.deferred
        if not (names or sends or busy):
            names = self.deferred.union(self._fire_joins(deferred=True))
            self.deferred = set()
        return sorted(names) + sends

    def _fire_joins(self, *, deferred: bool) -> list[str]:
        fired = [
            join
            for join, seen in self.joins.items()
            if len(seen) == len(join.sources) and (join.target in self._plan.deferred) == deferred
        ]
        for join in fired:
            del self.joins[join]
        return [join.target for join in fired]

    def stored_joins(self) -> list[tuple[str, list[str], list[str]]]:
        return [(join.target, sorted(join.sources), sorted(seen)) for join, seen in self.joins.items()]

    def warn_of_unfired_joins(self, graph: RunningGraph) -> None:
        for join, seen in self.joins.items():
            graph.warn_once(
                (join, *sorted(seen)),
                f"The run ended without node {join.target!r}: its join still waits for "
                f"{listed(sorted(join.sources - seen))}. If any one source should do, add separate edges.",
            )
