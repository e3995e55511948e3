"""Findings about the order in which nodes run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from retoma._common.reporting import listed
from retoma.constants import START
from retoma.diagnostics._check.findings import Finding
from retoma.diagnostics._check.outline import Moment, Outline, reachable
from retoma.diagnostics._check.reading import Reading


def findings(outline: Outline, *, budgeted: bool) -> Iterator[Finding]:
    yield from _uneven_merges(outline)
    yield from _dead_joins(outline)
    yield from _cycles(outline, budgeted)
    if outline.complete:
        reached = {name for moment in outline.after for name in moment.tasks} | outline.descendants(
            outline.plan.entry.name
        )
        for name in outline.plan.nodes:
            if name not in reached:
                yield _at(outline, "unreachable", name, "Nothing leads to it, so it never runs.")
    for name, node in outline.nodes.items():
        for router in node.routers:
            if router.ends is None:
                message = (
                    f"Router {router.action.name!r} may lead anywhere, so a wrong name shows only in a run."
                )
                yield Finding(
                    "undeclared-targets", outline.place(name), message, Reading(router.action).location
                )


def advice(outline: Outline) -> Iterator[Finding]:
    """When a graph, or a part of it, may not be worth having."""
    for cycle in outline.cycles:
        if not (_asks(outline, cycle) or _turns_once(outline, cycle)):
            message = (
                f"Each turn of the cycle through {listed(cycle)} costs more. Does it improve the result?"
            )
            yield _at(outline, "measure-cycle", cycle[0], message)
    nodes = outline.nodes.values()
    straight = all(len(moment.tasks) < 2 and len(after) < 2 for moment, after in outline.after.items())
    policies = any(n.policies or n.cache or n.timeout or n.limit or n.handler or n.subgraph() for n in nodes)
    legible = all(outline.readings[name].location for name in outline.plan.nodes)
    effects = any(reading.has_effects for reading in outline.readings.values())
    needed = effects or policies or outline.cycles or _asks(outline, outline.nodes)
    if straight and legible and outline.complete and START in outline.nodes and not needed:
        yield Finding(
            "plain-function", "the graph", "It runs its nodes in one fixed order, and never pauses."
        )


def _at(outline: Outline, code: str, name: str, message: str) -> Finding:
    return Finding(code, outline.place(name), message, outline.readings[name].location)


def _asks(outline: Outline, names: Iterable[str]) -> bool:
    return any(map(outline.pauses_at, names))


def _reachable(outline: Outline, starts: Iterable[Moment]) -> set[Moment]:
    return reachable(starts, lambda moment: outline.after.get(moment, ()))


def _uneven_merges(outline: Outline) -> Iterator[Finding]:
    looping = {name for cycle in outline.cycles for name in outline.descendants(cycle[0])}
    twice = set()
    for name in outline.plan.nodes.keys() - looping:
        later = _reachable(outline, [moment for moment in outline.after if name in moment.tasks])
        if any(name in moment.tasks for moment in later):
            twice.add(name)
    twice |= looping & _first_overtaken(outline)
    for name in sorted(twice):
        sources = sorted(source for source, targets in outline.successors.items() if name in targets)
        if twice.isdisjoint(sources):  # otherwise it only follows one that is reported
            message = f"The branches through {listed(sources)} differ in length, so it runs once for each."
            yield _at(outline, "uneven-merge", name, message)


def _first_overtaken(outline: Outline) -> set[str]:
    """The nodes that run beside a branch whose plain edges lead to them. What follows one is out of step."""

    def overtaken(moment: Moment) -> set[str]:
        tasks = set(moment.tasks)
        return {name for other in tasks for name in _sure_after(outline, other) & (tasks - {other})}

    start = Moment((outline.plan.entry.name,))
    in_step = reachable([start], lambda moment: () if overtaken(moment) else outline.after.get(moment, ()))
    return {name for moment in in_step for name in overtaken(moment)}


def _sure_after(outline: Outline, name: str) -> set[str]:
    return reachable([name], lambda source: outline.nodes[source].edges)


def _dead_joins(outline: Outline) -> Iterator[Finding]:
    missing: dict[str, set[str]] = {}
    for moment in outline.after if outline.complete else ():
        for join, seen in () if moment.tasks else moment.joins:
            missing.setdefault(join.target, set()).update(join.sources - seen)
    for name, sources in sorted(missing.items()):
        yield _at(
            outline, "dead-join", name, f"A run can end while its join waits for {listed(sorted(sources))}."
        )


def _turns_once(outline: Outline, cycle: list[str]) -> bool:
    """Whether each turn passes a node that leaves the cycle when it finds its own flag set."""
    for name in cycle:
        node, others = outline.nodes[name], {*cycle} - {name}
        if node.edges or node.routers or not (latch := outline.readings[name].second_time()):
            continue
        flag, gotos = latch
        leaves = all(isinstance(target, str) and target not in cycle for goto in gotos for target in goto)
        reset = any(flag in outline.readings[other].written(()) for other in others)
        inside = {other: outline.successors[other] & others for other in others}
        if leaves and not reset and not any(o in reachable([o], inside.__getitem__) for o in others):
            return True
    return False


def _cycles(outline: Outline, budgeted: bool) -> Iterator[Finding]:
    for cycle in outline.cycles:
        if _asks(outline, cycle):  # a conversation goes on for as long as a person does
            continue
        later = _reachable(outline, [moment for moment in outline.after if cycle[0] in moment.tasks])
        if (
            outline.complete
            and not any(map(outline.may_stop_at, cycle))
            and later
            and all(not set(cycle).isdisjoint(m.tasks) or m.deferred for m in later)
        ):
            yield _at(
                outline, "endless-cycle", cycle[0], f"The cycle through {listed(cycle)} has no way out."
            )
        elif not (budgeted or _turns_once(outline, cycle)):
            message = f"Only the default limit of 10,007 steps bounds the cycle of {listed(cycle)}."
            yield _at(outline, "no-budget", cycle[0], message)
