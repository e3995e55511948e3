"""The builder of state graphs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from datetime import timedelta
from enum import Enum
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, Never, Self, TypeVar

from retoma._common.left_out import missing_name, refuse_keywords
from retoma._common.old_spellings import also_spelled
from retoma._engine.plan import Key
from retoma.budget import Budget
from retoma.channels import LastValue
from retoma.channels._rules import agree
from retoma.constants import END, START
from retoma.graph import _actions, _durable_models
from retoma.graph._compiled import CompiledStateGraph
from retoma.graph._planning import BranchSpec, NodeSpec, Policies, check_cache_policy, check_nodes, make_plan
from retoma.graph._schema import Schema
from retoma.graph._versions import Migrations, versioned
from retoma.retry import RateLimit, RetryPolicy
from retoma.retry._rules import policies as retry_policies
from retoma.types import All, CachePolicy, Checkpointer, TimeoutPolicy, TracePolicy

if TYPE_CHECKING:
    from retoma.cache.base import BaseCache
    from retoma.store.base import BaseStore

__all__ = ["CompiledStateGraph", "StateGraph"]

_State = TypeVar("_State")
_Retry = RetryPolicy | Sequence[RetryPolicy] | None
_Timeout = float | timedelta | TimeoutPolicy | None


class StateGraph(Generic[_State]):
    """Nodes that read a shared state and return updates to it, and the edges between them.

    Every method but `compile` returns the builder.
    """

    @also_spelled(context_schema="config_schema", input_schema="input", output_schema="output")
    def __init__(
        self,
        state_schema: type[_State] | Any,
        context_schema: Any = None,
        *,
        input_schema: Any = None,
        output_schema: Any = None,
        **left_out: Never,
    ) -> None:
        refuse_keywords(left_out)
        self.state_schema, self.context_schema = state_schema, context_schema
        self.input_schema, self.output_schema = input_schema or state_schema, output_schema or state_schema
        self.nodes: dict[str, NodeSpec] = {}
        self.edges: set[tuple[str, str]] = set()
        self.waiting_edges: set[tuple[tuple[str, ...], str]] = set()
        self.branches: dict[str, dict[str, BranchSpec]] = {}
        self._keys: dict[str, Key] = {}
        self._managed: dict[str, Callable[[int], object]] = {}
        self._schemas: dict[int, Schema] = {}
        self._defaults = Policies()
        self._state = self._add_schema(state_schema)
        self._input, self._output = self._add_schema(self.input_schema), self._add_schema(self.output_schema)

    def __class_getitem__(cls, item: Any) -> GenericAlias:  # programs give up to four parameters
        return GenericAlias(cls, item)

    @also_spelled(input_schema="input", retry_policy="retry")
    def add_node(
        self,
        node: str | Any,
        action: Any = None,
        *,
        defer: bool = False,
        metadata: Mapping[str, Any] | None = None,
        input_schema: Any = None,
        retry_policy: _Retry = None,
        cache_policy: CachePolicy | None = None,
        error_handler: Callable[..., Any] | None = None,
        destinations: Mapping[str, str] | Sequence[str] | None = None,
        timeout: _Timeout = None,
        rate_limit: RateLimit | None = None,
        trace_policy: TracePolicy | None = None,
        **left_out: Never,
    ) -> Self:
        """Add a function, a LangChain runnable or a compiled graph. Given alone, it names the node itself.

        `defer` holds the node back until nothing else is left to run. `destinations` tells drawings
        and checks where its Commands may go.
        """
        refuse_keywords(left_out)
        if action is None and not isinstance(node, str):
            node, action = _actions.name_of(node), node
        name = self._new_name(node)
        if not isinstance(rate_limit, RateLimit | None):
            raise TypeError(f"rate_limit= takes a RateLimit, not {rate_limit!r}.")
        if not isinstance(trace_policy, TracePolicy | None):
            raise TypeError(f"trace_policy= takes a TracePolicy, not {trace_policy!r}.")
        made = _actions.as_action(name, action)
        declared = input_schema or (None if self._state.is_root else _actions.declared_input(action))
        ends = destinations or _actions.declared_destinations(action)
        self.nodes[name] = NodeSpec(
            action,
            made,
            self._add_schema(declared) if declared else self._state,
            _policies(retry_policy, cache_policy, error_handler, timeout),
            defer,
            metadata,
            rate_limit,
            {_text(end): ends[end] if isinstance(ends, Mapping) else None for end in ends},
            trace_policy,
        )
        return self

    def set_node_defaults(
        self,
        *,
        retry_policy: _Retry = None,
        cache_policy: CachePolicy | None = None,
        error_handler: Callable[..., Any] | None = None,
        timeout: _Timeout = None,
    ) -> Self:
        """Set policies for each node that has none of its own, whether it is added before or after."""
        self._defaults = _policies(retry_policy, cache_policy, error_handler, timeout).over(self._defaults)
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run `end_key` after `start_key`; or, given a list, once all of those have run."""
        sources = [_text(start_key)] if isinstance(start_key, str | Enum) else list(map(_text, start_key))
        target = _text(end_key)
        if END in sources:
            raise ValueError("END cannot be a start node: nothing runs after it.")
        if target == START:
            raise ValueError("START cannot be an end node: lead the edge to the first node instead.")
        if isinstance(start_key, str | Enum):
            self.edges.add((sources[0], target))
        elif not sources:
            raise ValueError(f"The join into {target!r} has no sources, so it could never fire.")
        else:
            check_nodes([*self.nodes, START, END], [*sources, target], "Add its nodes before a join: found")
            if target != END:
                self.waiting_edges.add((tuple(sources), target))
        return self

    def add_conditional_edges(
        self, source: str, path: Any, path_map: Mapping[Any, str] | Sequence[str] | None = None
    ) -> Self:
        """After `source`, `path` chooses nodes or Sends from the state. `path_map` declares its choices."""
        source, name = _text(source), _actions.name_of(path) or "condition"
        branches = self.branches.setdefault(source, {})
        if name in branches and name != "<lambda>":
            raise ValueError(f"Branch with name `{name}` already exists for node `{source}`.")
        choices = _actions.declared_routes(path) if path_map is None else path_map
        ends: dict[Hashable, str] = {
            choice: _text(choices[choice] if isinstance(choices, Mapping) else choice) for choice in choices
        }
        declared = None if self._state.is_root else _actions.declared_input(path)
        branches[f"{name}{len(branches)}" if name in branches else name] = BranchSpec(
            path, _actions.as_router(name, path), declared and self._add_schema(declared), ends or None
        )
        return self

    def add_sequence(self, nodes: Sequence[Any]) -> Self:
        """Add nodes, or `(name, node)` pairs, each with an edge from the one before."""
        if not nodes:
            raise ValueError("Sequence requires at least one node.")
        previous = None
        for node in nodes:
            name, action = node if isinstance(node, tuple) else (_actions.name_of(node), node)
            self.add_node(name, action)
            if previous is not None:
                self.add_edge(previous, name)
            previous = name
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_conditional_entry_point(
        self, path: Any, path_map: Mapping[Any, str] | Sequence[str] | None = None
    ) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def compile(
        self,
        checkpointer: Checkpointer = None,
        *,
        cache: BaseCache[Any] | None = None,
        store: BaseStore | None = None,
        interrupt_before: All | Sequence[str] | None = None,
        interrupt_after: All | Sequence[str] | None = None,
        debug: bool = False,
        name: str | None = None,
        budget: Budget | None = None,
        renamed: Mapping[str, str] | None = None,
        strict: bool = False,
        durable_models: bool | None = None,
        version: int = 1,
        migrations: Migrations | None = None,
        **left_out: Never,
    ) -> CompiledStateGraph:
        """Check the graph and make it runnable.

        `budget` applies to every input that is not given one. With `strict`, a restart that might repeat,
        misdirect or drop work raises `StrictModeError` where it would otherwise warn. With
        `durable_models`, each call of a LangChain chat model is journaled as if wrapped in `durable()`.

        For threads that earlier code has left: `renamed` maps the old names of nodes and state keys to
        the new, and `migrations[n]` makes a state of version `n` into one of version `n + 1`.
        """
        refuse_keywords(left_out)
        plan = versioned(make_plan(self, name or "LangGraph"), version, migrations, renamed)
        plan.durable_models = _durable_models.checked(durable_models)
        return CompiledStateGraph(
            self,
            plan,
            checkpointer=checkpointer,
            cache=cache,
            store=store,
            interrupt_before=interrupt_before,
            interrupt_after=interrupt_after,
            debug=debug,
            budget=budget,
            strict=strict,
        )

    def _new_name(self, node: Any) -> str:
        if not isinstance(node, str | Enum):
            raise TypeError(f"A node needs a name and a function, as in add_node('name', fn), not {node!r}.")
        name = _text(node)
        if name in self.nodes:
            raise ValueError(f"Node `{name}` already present. Node names must be unique.")
        if name in (START, END):
            raise ValueError(f"Node `{name}` is reserved. Choose another name.")
        for character in "|:":
            if character in name:
                raise ValueError(
                    f"'{character}' is a reserved character, and cannot be in the node name {name!r}."
                )
        return name

    def _add_schema(self, source: Any) -> Schema:
        if schema := self._schemas.get(id(source)):
            return schema
        schema = self._schemas[id(source)] = Schema(source)
        self._managed.update(schema.managed)
        for name, key in schema.keys.items():
            known = self._keys.setdefault(name, key)
            if not agree(known.channel, key.channel) and type(key.channel) is not LastValue:
                raise ValueError(
                    f"Channel '{name}' already exists with a different type: schemas disagree on its reducer."
                )
        return schema


def _text(name: Any) -> str:
    return str(name.value if isinstance(name, Enum) else name)


def _policies(retry: _Retry, cache: CachePolicy | None, handler: Any, timeout: _Timeout) -> Policies:
    return Policies(
        None if retry is None else retry_policies(retry),
        check_cache_policy(cache),
        handler,
        TimeoutPolicy.coerce(timeout),
    )


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__)
