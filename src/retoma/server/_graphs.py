"""From the command line's targets to the graphs that are served."""

from __future__ import annotations

from collections.abc import Sequence

from retoma import _loading
from retoma._runs.graphs import Served
from retoma.graph._targets import TargetError


def load(arguments: Sequence[str]) -> dict[str, Served]:
    graphs: dict[str, Served] = {}
    for name, target, given, project in [
        entry for argument in arguments for entry in _loading.each(argument)
    ]:
        if project and project.has_auth:
            raise TargetError(
                f'"auth" in {project.path} is not supported, and serving without it would open what it '
                "protects. Remove it, and set RETOMA_TOKEN."
            )
        if name in graphs and graphs[name].target != target:
            raise TargetError(
                f"{graphs[name].target} and {target} would both be served as {name!r}. "
                "Rename one, or give them keys in a langgraph.json."
            )
        graph = _loading.load(given)
        graphs[name] = Served(name, target, graph, _loading.imports_langgraph())
    return graphs
