"""`compile`: check a builder, and turn it into a plan."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from retoma._common.reporting import listed, nearest
from retoma._engine.aliases import Aliases, Path
from retoma._engine.plan import Factory, Join, Node, Plan, Router
from retoma._running.action import Action
from retoma.constants import END, START
from retoma.graph._actions import NODE_PARAMETERS, as_action, find_subgraph
from retoma.graph._pydantic import aliases_of, is_model, validate
from retoma.graph._schema import ROOT, Schema
from retoma.retry import RateLimit, RetryPolicy
from retoma.types import CachePolicy, TimeoutPolicy, TracePolicy

if TYPE_CHECKING:
    from retoma.graph.state import StateGraph


@dataclass
class Policies:
    """What `set_node_defaults` can set for every node, and `add_node` for one."""

    retry_policy: tuple[RetryPolicy, ...] | None = None
    cache_policy: CachePolicy | None = None
    error_handler: Any = None
    timeout: TimeoutPolicy | None = None

    def over(self, defaults: Policies) -> Policies:
        return replace(defaults, **{name: value for name, value in vars(self).items() if value is not None})


@dataclass(eq=False)
class NodeSpec:
    """A node as `add_node` took it."""

    runnable: Any
    action: Action
    schema: Schema
    policies: Policies
    defer: bool = False
    metadata: Mapping[str, Any] | None = None
    rate_limit: RateLimit | None = None
    ends: Mapping[str, str | None] = field(default_factory=dict)  # where its Commands may go, with labels
    trace: TracePolicy | None = None


@dataclass(eq=False)
class BranchSpec:
    """A router as `add_conditional_edges` took it."""

    path: Any
    action: Action
    schema: Schema | None
    ends: Mapping[Hashable, str] | None


def make_plan(builder: StateGraph[Any], name: str) -> Plan:
    _check_targets(builder)
    every_key = {*builder._keys, *builder._managed}
    joins = [Join(target, frozenset(sources)) for sources, target in sorted(builder.waiting_edges)]
    entry = Node(START, Action(START), builder._state.reader(every_key), triggers=(START,))
    nodes = {name: _node(builder, name, spec, every_key, joins) for name, spec in builder.nodes.items()}
    edges: dict[str, list[str]] = {}
    for source, target in sorted(builder.edges):
        edges.setdefault(source, []).extend([] if target == END else [target])
    for node in (entry, *nodes.values()):
        node.edges = edges.get(node.name, ())
        node.joins = [join for join in joins if node.name in join.sources]
        own = builder._state if node is entry else builder.nodes[node.name].schema
        routers = [
            Router(branch.action, _router_schema(builder, branch, own).reader(every_key), branch.ends)
            for branch in builder.branches.get(node.name, {}).values()
        ]
        node.route_by(routers)
    return Plan(
        name,
        dict(builder._keys),
        nodes,
        entry,
        frozenset(builder._input.keys),
        list(builder._output.keys),
        ROOT if builder._state.is_root else None,
        dict(builder._managed),
        joins,
        context_maker(builder.context_schema),
        builder._output.reader(every_key) if builder._output.is_class else None,
        entry.read if builder._state.is_class else None,
        aliases=_aliases(builder),
        factories=_factories(builder, every_key),
    )


def _aliases(builder: StateGraph[Any]) -> Aliases:
    """Those of every schema of the graph, with the input schema's first."""
    found: dict[str, list[Path]] = {}
    for schema in (builder._input, *builder._schemas.values()):
        for name, paths in schema.aliases.items():
            found[name] = list(dict.fromkeys([*found.get(name, ()), *paths]))
    return found


def _factories(builder: StateGraph[Any], every_key: set[str]) -> list[Factory]:
    """Of the state's keys, and of those that only nodes' own schemas have."""
    found: list[Factory] = []
    declared: set[str] = set()
    for schema in dict.fromkeys([builder._state, *(spec.schema for spec in builder.nodes.values())]):
        found += [factory for factory in schema.factories(every_key) if factory.name not in declared]
        declared.update(schema.keys)
    return found


def _router_schema(builder: StateGraph[Any], branch: BranchSpec, own: Schema) -> Schema:
    return branch.schema or (builder._state if own.is_root != builder._state.is_root else own)


def context_maker(schema: Any) -> Any:
    """A dict given as `context=` is turned into the context's class."""
    if not (is_dataclass(schema) or is_model(schema)):
        return None
    if aliases_of(schema):
        return lambda context: validate(schema, context) if isinstance(context, dict) else context
    return lambda context: schema(**context) if isinstance(context, dict) else context


def _node(
    builder: StateGraph[Any], name: str, spec: NodeSpec, every_key: set[str], joins: list[Join]
) -> Node:
    policies = spec.policies.over(builder._defaults)
    triggers = [f"join:{'+'.join(sorted(join.sources))}:{name}" for join in joins if join.target == name]
    check_timeout(policies.timeout, spec.action)
    read, handler = spec.schema.reader(every_key), None
    if policies.error_handler is not None:
        label = f"__error_handler__{name}"
        action = as_action(label, policies.error_handler, (*NODE_PARAMETERS, "error"))
        timeout = None if action.is_sync_only else builder._defaults.timeout  # a thread cannot be stopped
        handler = Node(label, action, read, policies=builder._defaults.retry_policy or (), timeout=timeout)
    return Node(
        name,
        spec.action,
        read,
        reads=tuple(spec.schema.keys),
        defer=spec.defer,
        policies=policies.retry_policy or (),
        limit=spec.rate_limit,
        timeout=policies.timeout,
        cache=policies.cache_policy,
        handler=handler,
        metadata=spec.metadata,
        triggers=(f"branch:to:{name}", *triggers),
        ends=spec.ends,
        trace=spec.trace,
        bound=spec.runnable,
        needs_thread=_needs_thread(spec.action, spec.runnable),
        subgraph=cache(partial(find_subgraph, spec.runnable)),
    )


def check_cache_policy(policy: CachePolicy | None) -> CachePolicy | None:
    if not isinstance(policy, CachePolicy | None):
        raise TypeError(f"cache_policy= takes a CachePolicy(), not {policy!r}.")
    return policy


def check_timeout(timeout: TimeoutPolicy | None, action: Action) -> None:
    if timeout and action.is_sync_only:
        raise ValueError(
            f"Node timeouts are only supported for async nodes, because a thread cannot be stopped, and "
            f"{action.name!r} is sync. Make it async, or set the timeout on the client that it calls."
        )


def _needs_thread(action: Action, runnable: Any) -> bool:
    if plan := vars(runnable).get("_plan") if action.program else None:
        return any(node.needs_thread for node in plan.nodes.values())
    return action.is_sync_only


def _check_targets(builder: StateGraph[Any]) -> None:
    nodes = builder.nodes
    sources = {source for source, _ in builder.edges} | set(builder.branches)
    if START not in sources:
        raise ValueError("Graph must have an entrypoint: add an edge from START to the first node.")
    check_nodes([*nodes, START], sorted(sources), "Found edge starting at")
    ends = [*nodes, END]
    for source, target in sorted(builder.edges):
        check_nodes(ends, [target], f"Found edge from {source!r} ending at")
    for source, branches in builder.branches.items():
        for label, branch in branches.items():
            check_nodes(ends, (branch.ends or {}).values(), f"The router {label!r} after {source!r} leads to")
    for name, spec in nodes.items():
        check_nodes(ends, spec.ends, f"Node {name!r} declares a Command to")


def check_nodes(known: Collection[str], names: Iterable[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise ValueError(
                f"{what} unknown node {name!r}.{nearest(name, known)} The nodes are {listed(known)}."
            )
