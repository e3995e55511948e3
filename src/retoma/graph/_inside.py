"""What the layers above may do with a compiled graph, beyond its public methods."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

from retoma._common.secrets import secret_values
from retoma._engine import snapshots
from retoma._engine.aliases import by_name
from retoma._engine.plan import Plan
from retoma._engine.streams import Stream
from retoma._io.drivers import Program
from retoma._journal.log import Log
from retoma._journal.records import Claim
from retoma._running.hooks import Hook
from retoma._threads import revisions
from retoma._threads.views import CheckpointView
from retoma.graph._actions import reachable
from retoma.graph._compiled import CompiledGraph, CompiledStateGraph
from retoma.graph._from_json import typed_update
from retoma.graph._runnable import Config, RunArguments, Runnable
from retoma.graph.state import StateGraph
from retoma.types import All

G = TypeVar("G", bound=Runnable)


def plan_of(graph: Runnable) -> Plan:
    return graph._plan


def plan_of_checkpoint(graph: Runnable, at: CheckpointView) -> Plan | None:
    """The graph's own, or a subgraph's if the code shows which that is."""
    return snapshots.plan_at(graph._plan, at.fold.namespace(at.frame))


def state_schema(graph: CompiledGraph) -> Any:
    """As it was declared. An entrypoint's state is its output."""
    return graph.builder.state_schema if isinstance(graph, CompiledStateGraph) else graph._output_schema


def subgraphs_of(
    graph: CompiledGraph, *, namespace: str | None = None, recurse: bool = False
) -> Iterator[Any]:
    """Each graph that a node is, or that its code refers to, with its path of node names."""
    return (found for found in _below([graph], "", recurse) if namespace in (None, found[0]))


def _below(outer: list[CompiledGraph], prefix: str, recurse: bool) -> Iterator[tuple[str, CompiledGraph]]:
    for name, node in plan_of(outer[-1]).nodes.items():
        graphs = (found for found in reachable(node.bound, 2) if issubclass(type(found), CompiledGraph))
        if inner := next(graphs, None):
            yield prefix + name, inner
            if recurse and inner not in outer:  # a graph may call itself
                yield from _below([*outer, inner], f"{prefix}{name}|", recurse)


def state_keys(builder: StateGraph[Any]) -> Collection[str]:
    return builder._keys


def schema_channels(builder: StateGraph[Any]) -> dict[Any, dict[str, Any]]:
    """For each schema of a graph, how its keys get their values."""
    return {
        schema.source: {name: key.channel for name, key in schema.keys.items()} | schema.managed
        for schema in builder._schemas.values()
    }


def add_schema(builder: StateGraph[Any], schema: Any) -> None:
    """Give a graph the keys of a schema that none of its nodes declares."""
    builder._add_schema(schema)


def found_at(graph: G, target: str | None) -> G:
    """A copy whose runs and edits record where the graph was found, so that it can be found again."""
    return graph.copy({"_target": target})


def with_empty_context(graph: G) -> G:
    """A copy whose runs, if they are given no context, get one with only its defaults."""
    return graph.copy({"_needs_context": True})


def masking(graph: G, context: Any) -> G:
    """A copy whose runs keep the secrets of `context` out of what they store, as they do a config's."""
    return graph.copy({"_secrets": secret_values({"configurable": context})})


def serving(graph: G, server_info: Any) -> G:
    """A copy whose nodes find this in their runtime."""
    return graph.copy({"_server_info": server_info})


def parking(graph: G, seconds: float, *, accepted_at: float | None = None) -> G:
    """A copy whose runs let go of their thread, and raise `Parked`, rather than wait for over `seconds`."""
    return graph.copy({"_park_after": seconds, "_accepted_at": accepted_at})


def refusing_lost_edits(graph: G) -> G:
    """A copy that refuses an edit which a pending task may go on without, where it would only warn."""
    return graph.copy({"_edit_must_reach": True})


def at_revision(graph: G, seen: str | None, input: Any = None) -> G:
    """A copy that refuses an edit, or a run with this input, if the thread has moved on since `seen`."""
    return claiming(graph, lambda log: revisions.check(log.fold, seen, input)) if seen else graph


def edit_from_json(graph: Runnable, update: Any, at: CheckpointView | None, exact: bool = False) -> Any:
    """The update in the types that its state declares. That is a subgraph's, if the checkpoint is."""
    plan = plan_of_checkpoint(graph, at) if at else graph._plan
    state = snapshots.state_of(plan, at.frame, latest=at.is_head) if at else {}
    return typed_update(plan, update, state, exact=exact) if plan else update


def with_hook(graph: G, hook: Hook) -> G:
    return graph.copy({"_hooks": [*graph._hooks, hook]})


def claiming(graph: G, claim: Callable[[Log], Claim | None]) -> G:
    """A copy whose runs call `claim` with the log once they hold the thread, and record what it returns."""
    return with_hook(graph, _Claiming(claim))


class _Claiming(Hook):
    def __init__(self, claim: Callable[[Log], Claim | None]) -> None:
        self._claim = claim

    def claim(self, log: Log) -> Claim | None:
        return self._claim(log)


def check_breakpoints(graph: Runnable, *given: All | Sequence[str] | None) -> None:
    """Raise the `ValueError` that a run would, for a node that the graph does not have."""
    for names in given:
        graph._breakpoints(names)


def input_by_name(graph: Runnable, input: dict[str, Any]) -> dict[str, Any]:
    """With the state's own keys in place of their aliases."""
    return dict(by_name(input.items(), graph._plan.aliases, graph._plan.input_keys))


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
