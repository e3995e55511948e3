"""What runs next. The rules of edges, joins and deferred nodes are all here."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from retoma._engine.plan import Join, Plan
from retoma._reporting import listed
from retoma.types import Send

if TYPE_CHECKING:
    from retoma._engine.task import Task


class Agenda:
    __slots__ = ("_plan", "deferred", "joins")

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.joins: dict[Join, set[str]] = {}
        """For each join that has begun, the sources that have finished."""
        self.deferred: set[str] = set()

    def advance(self, finished: Sequence[Task], *, busy: bool = False) -> Sequence[str | Send]:
        """The next step's targets, in the order of their writes: nodes by name, then Sends as sent.

        `busy` says that the step has other tasks too, so that deferred nodes go on waiting.
        """
        if len(finished) == 1 and not (self._plan.joins or self._plan.deferred or self.deferred):
            edges, goto = finished[0].node.edges, finished[0].goto
            if not goto or (len(goto) == 1 and not edges):
                return goto or edges
        names: set[str] = set()
        sends: list[str | Send] = []
        for task in finished:
            node = task.node
            names.update(node.edges)
            for target in task.goto:
                if isinstance(target, Send):
                    sends.append(target)
                else:
                    names.add(target)
            for join in node.joins:
                self.joins.setdefault(join, set()).add(node.name)
        if self.joins:
            names.update(self._fire_joins(deferred=False))
        if (deferred := self._plan.deferred) or self.deferred:  # a deploy may have ceased to defer one
            self.deferred |= names & deferred
            names -= deferred
            if not (names or sends or busy):
                names, self.deferred = self.deferred.union(self._fire_joins(deferred=True)), set()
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

    def waiting(self) -> tuple[list[tuple[str, list[str], list[str]]], list[str]]:
        """The joins that have begun and the deferred nodes, as a checkpoint holds them."""
        joins = [(join.target, sorted(join.sources), sorted(seen)) for join, seen in self.joins.items()]
        return joins, sorted(self.deferred)

    def warn_of_unfired_joins(self, warn_once: Callable[[Hashable, str], None]) -> None:
        for join, seen in self.joins.items():
            warn_once(
                (join, *sorted(seen)),
                f"The run ended without node {join.target!r}: its join still waits for "
                f"{listed(sorted(join.sources - seen))}. If any one source should do, add separate edges.",
            )
