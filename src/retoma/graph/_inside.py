"""What the layers above may do with a compiled graph, beyond its public methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from retoma._engine.events import Stream
from retoma._engine.options import TARGET_KEY
from retoma._engine.plan import Plan
from retoma._engine.runs import CLAIM_KEY
from retoma._io.drivers import Program
from retoma.graph._runnable import Config, RunArguments, Runnable

G = TypeVar("G", bound=Runnable)


def plan_of(graph: Runnable) -> Plan:
    return graph._plan


def found_at(graph: G, target: str | None) -> G:
    """A copy whose runs and edits record where the graph was found, so that it can be found again."""
    return graph.with_config({TARGET_KEY: target}) if target else graph


def claiming(graph: G, claim: Callable[[Any], Any]) -> G:
    """A copy whose runs call `claim` with the log once they hold the thread, and record what it returns."""
    return graph.with_config({CLAIM_KEY: claim})


def as_program(
    graph: Runnable,
    input: Any,
    config: Config | None,
    arguments: RunArguments,
    *,
    is_async: bool,
    stream: Stream | None = None,
) -> Program[Any]:
    """`invoke` for either driver. A `stream` is given the run's chunks as they are made."""
    if stream is None:
        return graph._invoke(input, config, arguments, is_async)
    return graph._run(input, config, arguments, is_async, stream)
