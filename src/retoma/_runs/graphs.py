"""How a request names its graph."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple
from uuid import NAMESPACE_URL, uuid5

if TYPE_CHECKING:
    from retoma._runs.request import Ttl
    from retoma.graph._compiled import CompiledGraph

DEFAULT_TASK_QUEUE = "retoma"
_NAME = re.compile(r"([\w.-]{1,100}:)?[\w.-]{1,100}")


class Route(NamedTuple):
    """Which workers a submission is for."""

    graph: str
    task_queue: str


class Served(NamedTuple):
    """A graph that a server was given."""

    name: str
    target: str  # where its code is, as `_targets.absolute` gives it
    graph: CompiledGraph  # on the server's checkpointer
    langgraph_defaults: bool = False  # it is served with the defaults of LangGraph's server
    ttl: Ttl | None = None  # of its project's new threads
    in_project: str | None = None  # its target by way of a langgraph.json

    @property
    def recorded(self) -> str:
        """What its runs record, so that `retoma resume` loads it as the server did."""
        return self.in_project or self.target

    @property
    def targets(self) -> set[str]:
        """What a thread of this graph may have recorded."""
        return {self.target, self.recorded}

    @property
    def assistant_id(self) -> str:
        return assistant_id(self.name)


@lru_cache
def assistant_id(name: str) -> str:
    return str(uuid5(NAMESPACE_URL, f"retoma:graph:{name}"))


def check_name(name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(f"A graph is named as its workers know it, such as 'agent', not {name!r}.")


def variable_of(name: str) -> str:
    """A name may follow its module's, as in `flow:agent`."""
    return name.rpartition(":")[2]
