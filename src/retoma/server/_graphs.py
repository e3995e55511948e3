"""From the command line's targets to the graphs that are served."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from retoma import _loading
from retoma._common.reporting import issue_warning, listed
from retoma._loading.project import Project
from retoma._runs.graphs import Served
from retoma._runs.request import Ttl
from retoma.graph._targets import TargetError
from retoma.server._bodies import TimeToLive


def load(arguments: Sequence[str], langgraph_defaults: bool | None = None) -> dict[str, Served]:
    """By default, a graph has LangGraph's defaults if its program imports that."""
    graphs: dict[str, Served] = {}
    ttl_of = cache(_ttl_of)  # so that a project's warning is given once
    for name, target, given, project in [
        entry for argument in arguments for entry in _loading.each(argument)
    ]:
        if name in graphs and graphs[name].target != target:
            raise TargetError(
                f"{graphs[name].target} and {target} would both be served as {name!r}. "
                "Rename one, or give them keys in a langgraph.json."
            )
        graph = _loading.load(given, per_run=True)
        defaults = _loading.imports_langgraph() if langgraph_defaults is None else langgraph_defaults
        ttl, in_project = (ttl_of(project), _loading.absolute(given)) if project else (None, None)
        graphs[name] = Served(name, target, graph, defaults, ttl, in_project)
    return graphs


def _ttl_of(project: Project) -> Ttl | None:
    try:
        given = {**(project.checkpointer.get("ttl") or {})}
        if unused := sorted(given.keys() - {"default_ttl", "strategy"}):
            issue_warning(
                f'In {project.path}, "checkpointer.ttl" has no use for {listed(unused)}: '
                "every thread that is due expires within seconds."
            )
        if given.get("default_ttl") is None:
            return None
        ttl = TimeToLive(ttl=given["default_ttl"], strategy=given.get("strategy") or "delete")
    except (AttributeError, TypeError, ValueError):
        raise TargetError(
            f'In {project.path}, "checkpointer.ttl" takes a "default_ttl" in minutes, '
            'and the "strategy" delete or keep_latest.'
        ) from None
    return Ttl(ttl.strategy, ttl.ttl)
