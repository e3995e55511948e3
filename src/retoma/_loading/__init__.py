"""From what a command is given to a graph. Every command that takes a TARGET comes through here.

project     a `langgraph.json`: its graphs, its environment and its import paths
hooking     the one rule for whether `import langgraph` gives retoma
hosting     what a LangGraph program expects of whatever runs it: a store and a context
"""

from __future__ import annotations

from typing import NamedTuple

from retoma._loading import hooking, hosting
from retoma._loading.hooking import imports_langgraph
from retoma._loading.project import Project, split
from retoma.graph import _targets
from retoma.graph._compiled import CompiledGraph

__all__ = ["Entry", "absolute", "each", "imports_langgraph", "load"]


class Entry(NamedTuple):
    """One of the graphs that an argument names."""

    name: str  # its key in a project, or else its variable
    target: str  # where its code is
    given: str  # what to give to `load`
    project: Project | None


def each(argument: str) -> list[Entry]:
    """For a command that takes several graphs: a `langgraph.json` names all its own. Nothing is imported."""
    path, name = split(argument)
    if path is None:
        target = _targets.absolute(argument)
        return [Entry(argument.rpartition(":")[2], target, target, None)]
    project = Project(path)
    keys = [project.choose(name)] if name else project.graphs
    return [Entry(key, project.graphs[key], f"{path}:{key}", project) for key in keys]


def load(target: str, *, per_run: bool = False) -> CompiledGraph:
    """The graph of `file.py:name`, `module:name`, `langgraph.json` or `langgraph.json:name`."""
    path, name = split(target)
    project = Project(path) if path else None
    if project:
        target = project.graphs[project.choose(name)]
        project.enter()
    with hooking.if_needed(target):
        graph = _targets.load(target, per_run=per_run)
        if imports_langgraph():
            return hosting.provide(graph, project)
    return hosting.with_store(graph, project) if project else graph


def absolute(target: str) -> str:
    """The same target, in a form that loads from any folder."""
    path, name = split(target)
    return f"{path.resolve()}:{Project(path).choose(name)}" if path else _targets.absolute(target)
