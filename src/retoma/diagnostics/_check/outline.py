"""Every sequence of steps that a graph can take, found by the scheduler's own rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from itertools import islice, product
from types import SimpleNamespace
from typing import Any, NamedTuple

from retoma._engine.agenda import Agenda
from retoma._engine.plan import Join, Node, Plan
from retoma._running.action import Action
from retoma.constants import END
from retoma.diagnostics._check.reading import Choice, Reading, Sent, read
from retoma.types import Send

_MOST_MOMENTS = 5000
_MOST_CHOICES = 256


class Moment(NamedTuple):
    """Between two steps. A node is among `tasks` twice if it can have several."""

    tasks: tuple[str, ...]
    joins: frozenset[tuple[Join, frozenset[str]]] = frozenset()
    deferred: frozenset[str] = frozenset()


def reading_of(action: Action) -> Reading:
    return read(action.sync or action.awaitable)


class Outline:
    def __init__(self, plan: Plan, prefix: str) -> None:
        self.plan, self.prefix = plan, prefix
        self.nodes = {plan.entry.name: plan.entry, **plan.nodes}
        self.readings = {name: reading_of(node.action) for name, node in self.nodes.items()}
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
        seen, frontier = set[str](), [name]
        while frontier:
            new = self.successors[frontier.pop()] - seen
            seen |= new
            frontier += new
        return seen

    @cached_property
    def cycles(self) -> list[list[str]]:
        below = {name: self.descendants(name) for name in self.descendants(self.plan.entry.name)}
        groups = {frozenset(other for other in below[name] if name in below[other]) for name in below}
        return sorted(sorted(group) for group in groups if group)

    def _choices_of(self, node: Node) -> list[Choice]:
        own = self.readings[node.name]
        gotos = self._resolve(own.gotos, None) if own.gotos_known and own.location else []
        if not any(gotos) and node.ends:
            gotos = [*gotos, *self._resolve([(end,) for end in node.ends], None)]
        elif not own.gotos_known or self._hands_off(node):
            self.complete = False
        deciders = [gotos or [()]]
        for router in node.routers:
            reading = reading_of(router.action)
            unseen = [] if reading.routes_known else [(choice,) for choice in router.ends or ()]
            self.complete &= reading.routes_known or router.ends is not None
            deciders.append(self._resolve([*reading.routes, *unseen], router.ends) or [()])
        choices = [sum(parts, ()) for parts in product(*deciders)]
        if node.handler:
            handling = reading_of(node.handler.action)
            self.complete &= handling.gotos_known
            choices += [choice for choice in self._resolve(handling.gotos, None) if choice]
        return list(dict.fromkeys(choices))

    def _hands_off(self, node: Node) -> bool:
        """A subgraph or a tool may return a Command that no source here shows."""
        return node.action.program is not None and not (node.edges or node.routers or node.joins or node.ends)

    def _resolve(self, choices: list[Choice], ends: Mapping[Hashable, str] | None) -> list[Choice]:
        def named(target: Any) -> Any:
            return target if isinstance(target, Sent) or ends is None else ends.get(target, END)

        return [
            tuple(t for t in map(named, choice) if getattr(t, "node", t) in self.plan.nodes)
            for choice in choices
        ]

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
        combinations = list(islice(product(*(self._choices[name] for name in names)), _MOST_CHOICES + 1))
        self.complete &= len(combinations) <= _MOST_CHOICES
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
