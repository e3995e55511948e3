"""Every sequence of steps that a graph can take, found by the scheduler's own rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from enum import Enum
from functools import cached_property
from itertools import islice, product
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from retoma._engine.agenda import Agenda
from retoma._engine.plan import Join, Node, Plan, Router
from retoma.constants import END
from retoma.diagnostics._check.reading import Reading, readings_within
from retoma.diagnostics._check.routes import MOST_CHOICES, Choice, Sent, Unseen, together
from retoma.types import Send

_T = TypeVar("_T")
_MOST_MOMENTS = 5000


class Moment(NamedTuple):
    """Between two steps. A node is among `tasks` twice if it can have several."""

    tasks: tuple[str, ...]
    joins: frozenset[tuple[Join, frozenset[str]]] = frozenset()
    deferred: frozenset[str] = frozenset()


def reachable(starts: Iterable[_T], following: Callable[[_T], Iterable[_T]]) -> set[_T]:
    """In one move or more."""
    seen, frontier = set[_T](), list(starts)
    while frontier:
        new = set(following(frontier.pop())) - seen
        seen |= new
        frontier += new
    return seen


class Outline:
    def __init__(self, plan: Plan, prefix: str, breakpoints: Collection[str] = ()) -> None:
        self.plan, self.prefix, self._breakpoints = plan, prefix, breakpoints
        self.nodes = {plan.entry.name: plan.entry, **plan.nodes}
        self.readings = {name: Reading(node.action) for name, node in self.nodes.items()}
        self.complete = True
        """False if the graph may go where this outline does not, so that nothing can be called impossible."""
        self._choices = {name: self._choices_of(node) for name, node in self.nodes.items()}
        self.after = self._explore()

    def place(self, name: str) -> str:
        return f"node {self.prefix}{name}"

    def is_only_sent(self, name: str) -> bool:
        targets = {target for choices in self._choices.values() for choice in choices for target in choice}
        pulled = any(
            name in (*node.edges, *(join.target for join in node.joins)) for node in self.nodes.values()
        )
        return not (pulled or name in targets) and not targets.isdisjoint(
            {Sent(name, True), Sent(name, False)}
        )

    @cached_property
    def successors(self) -> dict[str, set[str]]:
        found: dict[str, set[Any]] = {}
        for name, node in self.nodes.items():
            chosen = {getattr(target, "node", target) for choice in self._choices[name] for target in choice}
            found[name] = {*node.edges, *(join.target for join in node.joins), *chosen}
        return found

    def descendants(self, name: str) -> set[str]:
        return reachable([name], self.successors.__getitem__)

    @cached_property
    def cycles(self) -> list[list[str]]:
        below = {name: self.descendants(name) for name in self.descendants(self.plan.entry.name)}
        groups = {frozenset(other for other in below[name] if name in below[other]) for name in below}
        return sorted(sorted(group) for group in groups if group)

    def pauses_at(self, name: str) -> bool:
        readings = (self.readings[name], *readings_within(self.nodes[name]))
        return name in self._breakpoints or "*" in self._breakpoints or any(r.pauses for r in readings)

    def may_stop_at(self, name: str) -> bool:
        """Whether the run may end here in a way that `after` does not show."""
        node, own = self.nodes[name], self.readings[name]
        sends = (t for choice in self._choices[name] for t in choice if isinstance(t, Sent) and t.many)
        return own.escapes or not (own.location or node.subgraph()) or any(sends)

    def _choices_of(self, node: Node) -> list[Choice]:
        choices = together([self._gotos(node, self.readings[node.name]), *map(self._routes, node.routers)])
        self.complete &= len(choices) <= MOST_CHOICES
        if node.handler:
            choices += filter(None, self._gotos(node.handler, Reading(node.handler.action)))
        return list(dict.fromkeys(choices))

    def _gotos(self, node: Node, reading: Reading) -> list[Choice]:
        gotos = [choice for update in reading.updates for choice in update.gotos]
        opaque = any(update.opaque for update in reading.updates)
        if node.ends and (opaque or not any(gotos)):
            gotos.append((Unseen.ONE,))
        elif node.subgraph():
            self.complete &= all(part.location and not part.escapes for part in readings_within(node))
        elif opaque and not (node.edges or node.routers or node.joins or node is self.plan.entry):
            self.complete = False  # with nothing after it, it may well return a Command
        return self._resolve(gotos, None, node.ends)

    def _routes(self, router: Router) -> list[Choice]:
        return self._resolve(Reading(router.action).routes, router.ends, set((router.ends or {}).values()))

    def _resolve(
        self, choices: list[Choice], path_map: Mapping[Hashable, str] | None, declared: Collection[str]
    ) -> list[Choice]:
        """From what the source shows to nodes and `Sent`s."""

        def options(target: Any) -> list[Choice]:
            if isinstance(target, Unseen):
                self.complete &= target is Unseen.ONE and bool(declared)
                found: list[Any] = sorted(declared)
            elif isinstance(target, Sent):
                self.complete &= bool(target.node)
                found = [target] if target.node else [Sent(name, False) for name in sorted(declared)]
            else:
                found = [target if path_map is None else path_map.get(target, END)]
            found = [t.value if isinstance(t, Enum) else t for t in found]
            return [(t,) if getattr(t, "node", t) in self.plan.nodes else () for t in found] or [()]

        return [*dict.fromkeys(found for choice in choices for found in together([*map(options, choice)]))]

    def _explore(self) -> dict[Moment, set[Moment]]:
        after: dict[Moment, set[Moment]] = {}
        frontier = [Moment((self.plan.entry.name,))]
        while frontier:
            if (moment := frontier.pop()) in after:
                continue
            if len(after) == _MOST_MOMENTS:
                self.complete = False
                break
            after[moment] = set(self._advance(moment)) if moment.tasks else set()
            frontier += after[moment]
        return after

    def _advance(self, moment: Moment) -> Iterator[Moment]:
        names = sorted(set(moment.tasks))
        combinations = list(islice(product(*(self._choices[name] for name in names)), MOST_CHOICES + 1))
        self.complete &= len(combinations) <= MOST_CHOICES
        for choices in combinations:
            agenda = Agenda(self.plan)
            agenda.joins, agenda.deferred = (
                {join: set(seen) for join, seen in moment.joins},
                set(moment.deferred),
            )
            finished: Any = [
                SimpleNamespace(node=self.nodes[name], goto=_as_targets(choice, moment.tasks.count(name) > 1))
                for name, choice in zip(names, choices, strict=True)
            ]
            counts = Counter(getattr(target, "node", target) for target in agenda.advance(finished))
            tasks = tuple(sorted(str(name) for name, count in counts.items() for _ in range(min(count, 2))))
            joins = frozenset((join, frozenset(seen)) for join, seen in agenda.joins.items())
            yield Moment(tasks, joins, frozenset(agenda.deferred))


def _as_targets(choice: Choice, from_several: bool) -> list[str | Send]:
    targets: list[str | Send] = []
    for target in choice:
        targets += (
            [Send(target.node, None)] * (1 + (target.many or from_several))
            if isinstance(target, Sent)
            else [target]
        )
    return targets
