"""A compiled graph: what it offers beyond running."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Self

from retoma._common.reporting import install_hint
from retoma._engine import snapshots
from retoma._engine.caching import cache_namespace
from retoma._engine.options import max_concurrency, merge_configs
from retoma._engine.plan import Plan
from retoma._engine.runs import edit_thread
from retoma._io.crew import DEFAULT_THREADS, Crew
from retoma._io.drivers import Emit, Program, aiterate, arun, iterate, run
from retoma._io.requests import Either, Mailbox
from retoma._journal import travel
from retoma._journal.backend import Backend
from retoma._threads import configs, events
from retoma.channels import BaseChannel
from retoma.graph import _json_schemas
from retoma.graph._planning import check_nodes
from retoma.graph._runnable import Config, Runnable, _backend_of
from retoma.graph._versions import Migrations, versioned
from retoma.types import StateSnapshot

if TYPE_CHECKING:
    from retoma.graph.state import StateGraph


_RUNNABLE_METHODS = frozenset(
    {"as_tool", "assign", "astream_events", "astream_log", "map", "pick", "pipe", "with_retry"}
    | {
        "abatch_as_completed",
        "atransform",
        "batch_as_completed",
        "bind",
        "transform",
        "with_listeners",
        "with_types",
    }
)
_AS_RUNNABLE = "If it is LangChain's, use as_runnable()."
_INSTEAD = {
    "compile": "It is compiled already; its builder is `.builder`.",
    "bulk_update_state": "Call update_state once for each update.",
    "get_subgraphs": "Use get_state(config, subgraphs=True), or get_graph(xray=True).",
    "step_timeout": "Give nodes a timeout=, or the run a Budget(seconds=).",
    "stream_events": "Use astream_events(version='v2'), or stream with a stream_mode.",
}


class CompiledGraph(Runnable):
    """Each method that touches a thread has an async twin, whose name starts with `a`."""

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(cls, item)

    def __init__(self, plan: Plan, *, schemas: tuple[Any, Any, Any], **settings: Any) -> None:
        super().__init__(plan, **settings)
        self._input_schema, self._output_schema, self.context_schema = schemas

    # Threads

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread's latest checkpoint, or the one that `config` names."""
        return run(self._get_state(config, subgraphs))

    async def aget_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        return await arun(self._get_state(config, subgraphs))

    def get_state_history(
        self,
        config: Config,
        *,
        filter: Config | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """The thread's checkpoints, newest first. `filter` matches their metadata."""
        return iterate(self._history(config, filter, before, limit))

    def aget_state_history(
        self,
        config: Config,
        *,
        filter: Config | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        return aiterate(self._history(config, filter, before, limit))

    def update_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        """Write `values` through the reducers, and return the new checkpoint's config.

        With `as_node`, the graph goes on as if that node had written them. Otherwise pending work stays.
        """
        return run(self._update(config, values, as_node, task_id, False))

    async def aupdate_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        return await arun(self._update(config, values, as_node, task_id, True))

    def fork(self, config: Config, *, thread_id: str) -> dict[str, Any]:
        """Copy the history up to `config` to a new thread, and return that thread's config."""
        return run(self._fork(config, thread_id))

    async def afork(self, config: Config, *, thread_id: str) -> dict[str, Any]:
        return await arun(self._fork(config, thread_id))

    def send(self, config: Config, name: str, payload: Any = None, *, key: str | None = None) -> bool:
        """Give the thread an event, for `wait_for(name)`. It is on disk when this returns.

        The thread may be running elsewhere, or not exist yet. In plain Python, `invoke(None)` continues one
        that has paused for it. False means that it has had this name and `key`, so this one was ignored.
        """
        return run(self._send(config, name, payload, key))

    async def asend(self, config: Config, name: str, payload: Any = None, *, key: str | None = None) -> bool:
        return await arun(self._send(config, name, payload, key))

    def get_events(self, config: Config) -> list[Mapping[str, Any]]:
        """The events that the thread has not taken, oldest first: `name`, `payload`, `key` and `sent`."""
        return run(self._get_events(config))

    async def aget_events(self, config: Config) -> list[Mapping[str, Any]]:
        return await arun(self._get_events(config))

    # Versions

    @property
    def version(self) -> int:
        return self._plan.version

    def with_version(
        self, version: int, *, migrations: Migrations | None = None, renamed: Mapping[str, str] | None = None
    ) -> Self:
        """A copy that is as if compiled with these, for a graph that a library has compiled."""
        return self.copy({"_plan": versioned(self._plan, version, migrations, renamed)})

    # Structure

    @property
    def nodes(self) -> Mapping[str, Any]:
        return {self._plan.entry.name: self._plan.entry, **self._plan.nodes}

    @property
    def channels(self) -> Mapping[str, BaseChannel]:
        return {name: key.channel for name, key in self._plan.keys.items()}

    @property
    def input_schema(self) -> Any:
        return self._input_schema

    @property
    def output_schema(self) -> Any:
        return self._output_schema

    def get_name(self, suffix: str | None = None, *, name: str | None = None) -> str:
        return (name or self.name) + (suffix or "")

    def get_graph(self, config: Config | None = None, *, xray: bool | int = False) -> Any:
        """The nodes and edges, to draw. `xray` opens up subgraphs."""
        from retoma.graph._drawing import drawable

        return drawable(self, xray=xray)

    async def aget_graph(self, config: Config | None = None, *, xray: bool | int = False) -> Any:
        return self.get_graph(config, xray=xray)

    def _repr_svg_(self) -> str | None:
        return self.get_graph()._repr_svg_()  # type: ignore[no-any-return]

    def get_input_schema(self, config: Config | None = None) -> Any:
        return _json_schemas.as_model(f"{self.name}Input", self._input_schema)

    def get_output_schema(self, config: Config | None = None) -> Any:
        return _json_schemas.as_model(f"{self.name}Output", self._output_schema)

    def get_input_jsonschema(self, config: Config | None = None) -> dict[str, Any]:
        return _json_schemas.json_schema(f"{self.name}Input", self._input_schema)

    def get_output_jsonschema(self, config: Config | None = None) -> dict[str, Any]:
        return _json_schemas.json_schema(f"{self.name}Output", self._output_schema)

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        return self.context_schema and _json_schemas.json_schema(f"{self.name}Context", self.context_schema)

    def get_config_jsonschema(self, *, include: Sequence[str] | None = None) -> dict[str, Any]:
        """The old form of `get_context_jsonschema`, which has the context under `configurable`."""
        context = self.get_context_jsonschema()
        schema: dict[str, Any] = {"title": f"{self.name}Config", "type": "object", "properties": {}}
        if context:
            schema["$defs"] = context.pop("$defs", {})
            schema["properties"]["configurable"] = context
        return schema

    def clear_cache(self, nodes: Sequence[str] | None = None) -> None:
        """Forget the cached results of these nodes, or of all."""
        run(self._clear_cache(nodes))

    async def aclear_cache(self, nodes: Sequence[str] | None = None) -> None:
        await arun(self._clear_cache(nodes))

    # LangChain. A graph is no `Runnable`, since importing that would cost more than all of retoma.

    def as_runnable(self) -> Any:
        """This graph as a LangChain `Runnable`."""
        try:
            from retoma.graph._as_runnable import GraphRunnable
        except ImportError as error:
            raise ImportError(f"This needs langchain-core. {install_hint('langchain')}") from error
        return GraphRunnable(self)

    def with_fallbacks(self, fallbacks: Sequence[Any], **options: Any) -> Any:
        others = [other.as_runnable() if isinstance(other, CompiledGraph) else other for other in fallbacks]
        return self.as_runnable().with_fallbacks(others, **options)

    def __call__(self, input: Any, config: Config | None = None) -> Any:
        """Lets `prompt | app` work. For a graph with async nodes, use `prompt | app.as_runnable()`."""
        return self.invoke(input, config)

    def __or__(self, other: Any) -> Any:
        return self.as_runnable() | other

    def __ror__(self, other: Any) -> Any:
        return other | self.as_runnable()

    def __getattr__(self, name: str) -> Any:
        if name in _RUNNABLE_METHODS:
            return getattr(self.as_runnable(), name)
        raise AttributeError(
            f"A compiled graph has no attribute {name!r}. {_INSTEAD.get(name, _AS_RUNNABLE)}".rstrip()
        )

    def batch(
        self,
        inputs: Sequence[Any],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **arguments: Any,
    ) -> list[Any]:
        """Invoke the graph on each input, side by side."""
        return run(self._batch(inputs, config, return_exceptions, arguments, False))

    async def abatch(
        self,
        inputs: Sequence[Any],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **arguments: Any,
    ) -> list[Any]:
        return await arun(self._batch(inputs, config, return_exceptions, arguments, True))

    def _batch(
        self, inputs: Sequence[Any], config: Any, keep_errors: bool, arguments: Any, is_async: bool
    ) -> Program[list[Any]]:
        configs = list(config) if isinstance(config, Sequence) else [config] * len(inputs)
        if len(configs) != len(inputs):
            raise ValueError(f"batch got {len(inputs)} inputs but {len(configs)} configs.")
        outputs: list[Any] = [None] * len(inputs)
        errors: list[Exception] = []

        def work(index: int) -> Program[bool]:
            try:
                outputs[index] = yield from self._invoke(inputs[index], configs[index], arguments, is_async)
            except Exception as error:
                outputs[index] = error
                errors.append(error)
            return keep_errors or not errors

        if inputs:
            width = max_concurrency(configs[0] or {}) or DEFAULT_THREADS
            yield from Crew(range(len(inputs)), work, width).run(Mailbox(), threads=not is_async)
        if errors and not keep_errors:
            raise errors[0]
        return outputs

    def _clear_cache(self, nodes: Sequence[str] | None) -> Program[None]:
        if self.cache is None:
            raise ValueError("No cache is set for this graph, so there is nothing to clear.")
        check_nodes(self._plan.nodes, nodes or (), "Cannot clear the cache of")
        namespaces = [cache_namespace(self._plan.nodes[name].action) for name in nodes or self._plan.nodes]
        yield Either(self.cache.clear, self.cache.aclear, namespaces)

    def _journal(self, config: Config) -> tuple[Backend, dict[str, Any]]:
        if (backend := _backend_of(self.checkpointer)) is None:
            raise ValueError("No checkpointer set, so the graph keeps no threads. Compile it with one.")
        return backend, merge_configs(self.config, config)

    def _get_state(self, config: Config, subgraphs: bool) -> Program[StateSnapshot]:
        backend, config = self._journal(config)
        view = yield from backend.read(lambda: configs.locate(backend, config))
        if view is None:
            return snapshots.empty(config)
        latest = view.is_head and not configs.checkpoint_id_of(config)
        return snapshots.snapshot(self._plan, view, latest=latest, subgraphs=subgraphs)

    def _history(
        self, config: Config, wanted: Config | None, before: Config | None, limit: int | None
    ) -> Program[None]:
        backend, config = self._journal(config)
        found = configs.history(backend, config, wanted, before, limit)
        while view := (yield from backend.read(lambda: next(found, None))):
            yield Emit(snapshots.snapshot(self._plan, view, latest=False))
            del view  # a whole state, which need not wait beside the next

    def _update(
        self, config: Config, values: Any, as_node: str | None, task_id: str | None, is_async: bool
    ) -> Program[dict[str, Any]]:
        backend, config = self._journal(config)
        return edit_thread(self._request(values, config, {}, is_async), backend, as_node, task_id)

    def _send(self, config: Config, name: str, payload: Any, key: str | None) -> Program[bool]:
        backend, config = self._journal(config)
        thread_id = configs.thread_id_of(config)
        return (yield from backend.read(lambda: events.send(backend, thread_id, name, payload, key)))

    def _get_events(self, config: Config) -> Program[list[Mapping[str, Any]]]:
        backend, config = self._journal(config)
        thread_id = configs.thread_id_of(config)
        return [*(yield from backend.read(lambda: events.untaken(backend, thread_id)))]

    def _fork(self, config: Config, thread_id: str) -> Program[dict[str, Any]]:
        backend, config = self._journal(config)
        target = configs.thread_id_of({"configurable": {"thread_id": thread_id}})
        yield from travel.fork(
            backend, configs.thread_id_of(config), configs.checkpoint_id_of(config), target
        )
        return {"configurable": {"thread_id": target}}


class CompiledStateGraph(CompiledGraph):
    """What `StateGraph.compile` returns."""

    def __init__(self, builder: StateGraph[Any], plan: Plan, **settings: Any) -> None:
        schemas = builder.input_schema, builder.output_schema, builder.context_schema
        super().__init__(plan, schemas=schemas, **settings)
        self.builder = builder
