"""`retoma check`: what can be told about a graph, and its journal, without running it."""

from __future__ import annotations

from collections.abc import Iterator

from retoma._engine.plan import Plan
from retoma._journal.backend import Backend
from retoma.diagnostics._check import flow, journal, keys
from retoma.diagnostics._check.findings import LEVELS, Finding
from retoma.diagnostics._check.outline import Outline
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import plan_of

__all__ = ["Finding", "check"]


def check(graph: CompiledGraph, backend: Backend | None = None, target: str | None = None) -> list[Finding]:
    """The findings, worst first. `target` tells the graph's own threads from others in the journal."""
    root = Outline(plan_of(graph), "", {*graph.interrupt_before_nodes, *graph.interrupt_after_nodes})
    inner = _subgraphs(plan_of(graph), "", set())
    bounded = graph.budget is not None or "recursion_limit" in (graph.config or ())
    found = [*flow.advice(root)]
    for outline in (root, *inner):
        found += [*flow.findings(outline, budgeted=bounded), *keys.findings(outline)]
    if backend:
        found += journal.findings(plan_of(graph), backend, target)
    return sorted(dict.fromkeys(found), key=lambda finding: LEVELS.index(finding.level))


def _subgraphs(plan: Plan, prefix: str, seen: set[int]) -> Iterator[Outline]:
    seen.add(id(plan))
    for name, node in plan.nodes.items():
        if (inner := node.subgraph()) and id(inner) not in seen:
            yield Outline(inner, f"{prefix}{name}/")
            yield from _subgraphs(inner, f"{prefix}{name}/", seen)
