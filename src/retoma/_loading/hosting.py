"""A graph that was written for LangGraph's server is compiled bare, and counts on a store and a context."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from retoma._loading.project import Project
from retoma.graph import _targets
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import plan_of, with_empty_context
from retoma.graph._targets import TargetError
from retoma.store.base import ensure_embeddings
from retoma.store.memory import InMemoryStore


class ProvidedStore(InMemoryStore):
    """It serves a drill or an evaluation as it is. A command with a journal keeps the items there instead."""


def provide(graph: CompiledGraph, project: Project | None) -> CompiledGraph:
    if graph.store is None:
        graph = graph.copy({"store": _store_of(project) if project and project.store else ProvidedStore()})
    return with_empty_context(graph) if _context_can_be_empty(graph) else graph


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
        index = project.store.get("index")
        if index:
            index = {**index, "embed": _Embedder(project, index["embed"])}
        return ProvidedStore(index=index, ttl=project.store.get("ttl"))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise TargetError(f'Cannot use the "store" of {project.path}: {error!r}.') from None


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
