"""A graph as `compile` leaves it: everything looked up, checked and sorted once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from retoma._engine.aliases import Aliases
from retoma._journal import ids
from retoma._running.action import Action
from retoma.channels import BaseChannel, Topic
from retoma.channels._rules import ChannelRules, rules_of
from retoma.retry import RateLimit, RetryPolicy
from retoma.types import CachePolicy, Migration, TimeoutPolicy, TracePolicy

Read = Callable[[dict[str, Any]], Any]
"""Builds a node's input from the state's values."""

UNNAMED = "LangGraph"
"""The name of a graph that was compiled without one."""


@dataclass(slots=True)
class Key:
    """One key of the state."""

    name: str
    channel: BaseChannel
    zero: Callable[[], Any] | None = None  # a reducer's starting value, from the key's type
    default: Callable[[], Any] | None = None  # the same, as the schema declares it, unless by a `Factory`
    prepare: Callable[[Any], Any] | None = None  # completes a write before it is recorded
    # What is known of the reducer saves comparing the whole value to find what it changed:
    concatenates: bool = False  # it is `+`
    appends: bool = False  # if a list grows by as many items as were written, the old ones are untouched
    hint: Any = field(default=Any, compare=False)  # its declared type
    rules: ChannelRules = field(init=False)

    def __post_init__(self) -> None:
        self.rules = rules_of(self.channel)


class Factory(NamedTuple):
    """A key's `default_factory`."""

    name: str
    make: Callable[[], Any] | None  # None if it takes the other fields, which only building the class gives
    read: Read  # builds the class that declares it
    fits: Callable[[Any], bool]  # whether that class would take a value for the key


class Router(NamedTuple):
    action: Action
    read: Read
    ends: Mapping[Hashable, str] | None  # from what it returns to a node, if that is declared


class Join(NamedTuple):
    target: str
    sources: frozenset[str]


@dataclass(slots=True, eq=False)
class Node:
    """One node, with its edges and its policies."""

    name: str
    action: Action
    read: Read
    reads: Sequence[str] = ()  # the keys in its input
    edges: Sequence[str] = ()  # sorted, without END
    routers: Sequence[Router] = ()
    joins: Sequence[Join] = ()  # those that wait on it
    defer: bool = False
    policies: Sequence[RetryPolicy] = ()
    limit: RateLimit | None = None
    timeout: TimeoutPolicy | None = None
    cache: CachePolicy | None = None
    handler: Node | None = None
    metadata: Mapping[str, Any] | None = None
    triggers: tuple[str, ...] = ()
    ends: Mapping[str, str | None] = field(default_factory=dict)  # where its Commands may go, with labels
    needs_thread: bool = False  # even under asyncio
    subgraph: Callable[[], Plan | None] = lambda: None
    as_update: Callable[[Any], Any] | None = None  # for an entrypoint: from its result to writes
    trace: TracePolicy | None = None
    bound: Any = None  # what was given to `add_node`
    has_policies: bool = field(init=False)
    routers_may_act: bool = field(init=False)  # or wait, or mutate the state

    def __post_init__(self) -> None:
        self.has_policies = bool(self.policies or self.limit or self.handler or self.cache)
        self.route_by(self.routers)

    def route_by(self, routers: Sequence[Router]) -> None:
        self.routers = routers
        self.routers_may_act = not all(router.action.only_looks for router in routers)


@dataclass(slots=True, eq=False, repr=False)
class Plan:
    """All that the engine knows of a graph."""

    name: str
    keys: dict[str, Key]
    nodes: dict[str, Node]
    entry: Node  # START, or an entrypoint, which takes the input as its argument
    input_keys: frozenset[str]
    output_keys: Sequence[str]
    root: str | None = None  # the key that is the whole state, when the schema has no fields
    managed: Mapping[str, Callable[[int], object]] = field(default_factory=dict)
    joins: Sequence[Join] = ()
    make_context: Callable[[Any], Any] | None = None
    make_output: Read | None = None  # builds the output schema's class, if it is one
    make_state: Read | None = None
    aliases: Aliases = field(default_factory=dict)
    factories: Sequence[Factory] = ()
    warned: set[Hashable] = field(default_factory=set)
    marks: Mapping[str, str] | None = None  # made when it is first called as a subgraph
    durable_models: bool | None = None  # None leaves it to the calling graph
    # For threads that earlier code has left:
    version: int = 1
    migrations: Mapping[int, Migration] = field(default_factory=dict)  # by the version that each starts from
    renamed: Mapping[str, str] = field(default_factory=dict)  # nodes, from the old name to the new
    renamed_keys: Mapping[str, str] = field(default_factory=dict)
    # Derived:
    deferred: frozenset[str] = field(init=False)
    fleeting: Sequence[str] = field(init=False)
    untracked: frozenset[str] = field(init=False)
    can_empty: bool = field(init=False)  # whether a step can take a key's value away
    watches_idleness: bool = field(init=False)
    has_effect_nodes: bool = field(init=False)  # see `Action.acts_by_effects`
    plain: frozenset[str] = field(init=False)  # keys whose value is their last write
    lasting: frozenset[str] = field(init=False)  # those of them that are stored, and kept until the next

    def __post_init__(self) -> None:
        keys = self.keys.values()
        self.deferred = frozenset(name for name, node in self.nodes.items() if node.defer)
        handlers = [node.handler for node in self.nodes.values() if node.handler]
        self.watches_idleness = any(
            node.timeout and node.timeout.idle_timeout for node in (*self.nodes.values(), *handlers)
        )
        self.has_effect_nodes = any(node.action.acts_by_effects for node in self.nodes.values())
        self.fleeting = [key.name for key in keys if key.rules.is_fleeting]
        self.can_empty = bool(self.fleeting) or any(isinstance(key.channel, Topic) for key in keys)
        self.untracked = frozenset(key.name for key in keys if not key.rules.is_tracked)
        self.plain = frozenset(key.name for key in keys if key.rules.is_plain)
        self.lasting = self.plain.difference(self.untracked, self.fleeting)

    @property
    def shape(self) -> str:
        """Tells one subgraph from another."""
        return ids.digest(" ".join([self.name, *self.nodes]), 4)

    def typed(self, shown: Any, *, whole: bool = False) -> Any:
        """For `version="v2"`: the output, or the `whole` state, as its schema's class."""
        make = self.make_state if whole else self.make_output
        return make(shown) if make and isinstance(shown, dict) else shown

    def show(self, values: Mapping[str, Any], keys: str | Sequence[str] | None = None) -> Any:
        """The state, or some keys of it, as callers see it."""
        if keys := keys or self.root:
            return values.get(keys) if isinstance(keys, str) else {k: values[k] for k in keys if k in values}
        return {key: values[key] for key in self.keys if key in values}
