"""What the API and the inspector share: the database, and the graphs that are served on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from retoma._threads.catalog import Threads
from retoma.checkpoint._inside import backend_of

if TYPE_CHECKING:
    from retoma._runs.graphs import Served
    from retoma.checkpoint.base import BaseCheckpointSaver
    from retoma.store.base import BaseStore


@dataclass(frozen=True)
class Context:
    saver: BaseCheckpointSaver
    graphs: Mapping[str, Served]
    """By name."""
    database: str
    """The path or URL, with no password."""
    graph_name_of: Callable[[str], str | None] = lambda _: None
    """The graph that the API was told a thread belongs to."""
    store: BaseStore | None = None
    """The one that the routes reach. A read-only server has none."""

    @property
    def threads(self) -> Threads:
        return Threads(backend_of(self.saver))

    @property
    def read_only(self) -> bool:
        return not self.graphs

    def graph_of(self, thread_id: str, target: str | None) -> Served | None:
        """The served graph of a thread whose journal records `target`. This may read the database."""
        named = self.graphs.get(self.graph_name_of(thread_id) or "")
        if target is None or (named and target in named.targets):
            return named
        return next((served for served in self.graphs.values() if target in served.targets), named)
