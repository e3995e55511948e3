"""A graph that was written for LangGraph's server is compiled bare, and counts on a store and a context."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

from retoma._common.reporting import issue_warning, listed
from retoma._loading.project import Project
from retoma.graph import _targets
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import plan_of, with_empty_context
from retoma.graph._targets import TargetError
from retoma.store.base import ensure_embeddings
from retoma.store.memory import InMemoryStore


class ProvidedStore(InMemoryStore):
    """It serves a drill or an evaluation as it is. A command with a journal keeps the items there instead."""

    settings_from: Path | None = None
    """The project file with its index and TTL. The graphs of one file share a store."""


def provide(graph: CompiledGraph, project: Project | None) -> CompiledGraph:
    graph = with_store(graph, project)
    return with_empty_context(graph) if _context_can_be_empty(graph) else graph


def with_store(graph: CompiledGraph, project: Project | None) -> CompiledGraph:
    if graph.store is None:
        return graph.copy({"store": _store_of(project) if project and project.store else ProvidedStore()})
    if project and project.store:
        issue_warning(f'"store" in {project.path} has no effect on a graph that is compiled with a store.')
    return graph


def _context_can_be_empty(graph: CompiledGraph) -> bool:
    make = plan_of(graph).make_context
    if make is None:  # a TypedDict, or no schema
        return isinstance(graph.context_schema, type) and issubclass(graph.context_schema, dict)
    try:
        make({})
    except Exception:  # it has a required field, so the user has to give one
        return False
    return True


def _store_of(project: Project) -> ProvidedStore:
    try:
        if unknown := project.store.keys() - {"index", "ttl"}:
            raise ValueError(f"it takes index and ttl, not {listed(unknown)}")
        index = project.store.get("index")
        if index:
            index = {**index, "embed": _Embedder(project, index["embed"])}
        store = ProvidedStore(index=index, ttl=project.store.get("ttl"))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise TargetError(f'Cannot use the "store" of {project.path}: {error!r}.') from None
    store.settings_from = project.path.resolve()
    return store


class _Embedder:
    """Made on first use, so that a command which runs nothing, such as `draw`, needs no API key."""

    def __init__(self, project: Project, name: str) -> None:
        self._target = project.locate(name) if ".py:" in name else None
        self._name = name

    @cached_property
    def _made(self) -> Any:
        return ensure_embeddings(_targets.find(self._target) if self._target else self._name)

    def embed_documents(self, texts: list[str]) -> Any:
        return self._made.embed_documents(texts)

    def embed_query(self, text: str) -> Any:
        return self._made.embed_query(text)
