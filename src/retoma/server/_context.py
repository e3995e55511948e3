"""What the API and the inspector share: the database, and the graphs that are served on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from uuid import NAMESPACE_URL, uuid5

if TYPE_CHECKING:
    from retoma._journal.backend import Backend
    from retoma.checkpoint.base import BaseCheckpointSaver
    from retoma.graph._compiled import CompiledGraph


def assistant_id(name: str) -> str:
    return str(uuid5(NAMESPACE_URL, f"retoma:graph:{name}"))


class Served(NamedTuple):
    name: str
    target: str  # as `_targets.absolute` gives it, and as the journal records it
    graph: CompiledGraph  # on the server's checkpointer

    @property
    def assistant_id(self) -> str:
        return assistant_id(self.name)


@dataclass(frozen=True)
class Context:
    saver: BaseCheckpointSaver
    graphs: Mapping[str, Served]
    """By name."""
    database: str
    """The path or URL, with no password."""
    graph_name_of: Callable[[str], str | None] = lambda _: None
    """The graph that the API was told a thread belongs to."""

    @property
    def backend(self) -> Backend:
        return self.saver._backend

    @property
    def read_only(self) -> bool:
        return not self.graphs

    def graph_of(self, thread_id: str, target: str | None) -> Served | None:
        """The served graph of a thread whose journal records `target`. This may read the database."""
        named = self.graphs.get(self.graph_name_of(thread_id) or "")
        if target is None or (named and named.target == target):
            return named
        return next((served for served in self.graphs.values() if served.target == target), named)
