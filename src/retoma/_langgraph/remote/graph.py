"""`RemoteGraph`. Each method is one program, which the sync and the async client both run."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Iterator, Mapping
from operator import attrgetter
from typing import Any, Self

from langchain_core.runnables import Runnable
from langchain_core.runnables.graph import Graph
from langgraph_sdk import get_client, get_sync_client
from langsmith import get_current_run_tree

from retoma._common.current import CURRENT, SCOPE_KEY
from retoma._engine.options import merge_configs
from retoma._engine.streams import Stream
from retoma._io.drivers import Emit, Program, aiterate, arun, iterate, run
from retoma._io.requests import Either
from retoma._langgraph.annotations import PregelProtocol
from retoma._langgraph.remote import shapes
from retoma._langgraph.remote.runs import Outcome, RemoteRun
from retoma._running.scope import Scope
from retoma._threads.configs import checkpoint_id_of, thread_id_of
from retoma._threads.values import with_questions
from retoma.types import GraphOutput, StateSnapshot

Config = Mapping[str, Any] | None


@PregelProtocol.register
class RemoteGraph(Runnable[Any, Any]):
    """A graph that `retoma serve`, or another server of LangGraph's protocol, runs. It can be a node.

    State comes back as the server's JSON, so messages are dicts. Keywords that a compiled graph does not
    have, such as `headers`, go to the client.
    """

    def __init__(
        self,
        assistant_id: str,
        /,
        *,
        url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        client: Any = None,
        sync_client: Any = None,
        config: Config = None,
        name: str | None = None,
        distributed_tracing: bool = False,
    ) -> None:
        self.assistant_id, self.name, self.config = assistant_id, name or assistant_id, config
        self.distributed_tracing = distributed_tracing
        if url is not None:
            # Without a key of ours, the clients look for one in the environment.
            access: dict[str, Any] = {"url": url, "headers": headers} | (
                {"api_key": api_key} if api_key else {}
            )
            client, sync_client = client or get_client(**access), sync_client or get_sync_client(**access)
        self.client, self.sync_client = client, sync_client

    def copy(self, update: Mapping[str, Any] | None = None) -> Self:
        twin = copy.copy(self)
        vars(twin).update(update or {})
        return twin

    def with_config(self, config: Config = None, **more: Any) -> Self:
        return self.copy({"config": merge_configs(self.config, config, more)})

    # Running

    def invoke(self, input: Any, config: Config = None, **options: Any) -> Any:
        return run(self._invoke(False, input, config, **options))

    async def ainvoke(self, input: Any, config: Config = None, **options: Any) -> Any:
        return await arun(self._invoke(True, input, config, **options))

    def stream(self, input: Any, config: Config = None, **options: Any) -> Iterator[Any]:
        return iterate(self._stream(False, input, config, **options))

    def astream(self, input: Any, config: Config = None, **options: Any) -> AsyncIterator[Any]:
        return aiterate(self._stream(True, input, config, **options))

    def astream_events(self, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError("RemoteGraph has no astream_events. Use astream with a stream_mode.")

    def _invoke(
        self, is_async: bool, input: Any, config: Config, *, version: str = "v1", **options: Any
    ) -> Program[Any]:
        if options.pop("stream_mode", None) not in (None, "values"):
            raise ValueError("RemoteGraph.invoke returns the state. For another stream_mode, use stream.")
        outcome = yield from self._run(is_async, input, config, None, options)
        if version == "v2":
            return GraphOutput(outcome.values, shapes.interrupts_in(outcome.questions))
        return with_questions(outcome.values, outcome.questions or [])

    def _stream(
        self,
        is_async: bool,
        input: Any,
        config: Config,
        *,
        stream_mode: Any = None,
        subgraphs: bool = False,
        version: str = "v1",
        **options: Any,
    ) -> Program[Outcome]:
        modes = stream_mode or "updates"
        modes = _our_name(modes) if isinstance(modes, str) else list(map(_our_name, modes))
        return self._run(is_async, input, config, Stream(modes, subgraphs, version, ()), options)

    def _run(
        self, is_async: bool, input: Any, config: Config, stream: Stream | None, options: dict[str, Any]
    ) -> Program[Outcome]:
        scope: Scope | None = CURRENT.get() or merge_configs(config)["configurable"].get(SCOPE_KEY)
        if scope and scope.has_returned:
            scope = None
        config = merge_configs(self.config, config)
        where = config["configurable"]
        options = {"config": shapes.config_for(config), **options}
        if checkpoint_id := checkpoint_id_of(config):
            options["checkpoint_id"] = checkpoint_id
        if self.distributed_tracing and (trace := get_current_run_tree()):
            options["headers"] = {**trace.to_headers(), **(options.get("headers") or {})}
        thread_id = None if where.get("thread_id") is None else thread_id_of(config)
        remote = RemoteRun(self._client(is_async), self.assistant_id, thread_id, input, options, stream)
        return remote.perform(scope)

    # Threads

    def get_state(self, config: Config, **options: Any) -> StateSnapshot:
        return run(self._get_state(False, config, options))

    async def aget_state(self, config: Config, **options: Any) -> StateSnapshot:
        return await arun(self._get_state(True, config, options))

    def get_state_history(self, config: Config, **options: Any) -> Iterator[StateSnapshot]:
        """The latest ten checkpoints, or `limit` of them."""
        return iterate(self._history(False, config, **options))

    def aget_state_history(self, config: Config, **options: Any) -> AsyncIterator[StateSnapshot]:
        return aiterate(self._history(True, config, **options))

    def update_state(self, config: Config, values: Any, as_node: str | None = None, **options: Any) -> Any:
        return run(self._update(False, config, values=values, as_node=as_node, **options))

    async def aupdate_state(
        self, config: Config, values: Any, as_node: str | None = None, **options: Any
    ) -> Any:
        return await arun(self._update(True, config, values=values, as_node=as_node, **options))

    def _get_state(self, is_async: bool, config: Config, options: dict[str, Any]) -> Program[StateSnapshot]:
        return shapes.snapshot(
            (yield self._ask(is_async, "threads.get_state", **self._at(config), **options))
        )

    def _history(
        self,
        is_async: bool,
        config: Config,
        *,
        filter: Config = None,
        before: Config = None,
        limit: int | None = None,
        **options: Any,
    ) -> Program[None]:
        query = {"limit": limit or 10, "before": shapes.checkpoint_of(before), "metadata": filter}
        for state in (
            yield self._ask(is_async, "threads.get_history", **self._at(config), **query, **options)
        ):
            yield Emit(shapes.snapshot(state))

    def _update(self, is_async: bool, config: Config, **options: Any) -> Program[Any]:
        done = yield self._ask(is_async, "threads.update_state", **self._at(config), **options)
        return shapes.config_at(done["checkpoint"])

    def _at(self, config: Config) -> dict[str, Any]:
        config = merge_configs(self.config, config)
        return {"thread_id": thread_id_of(config), "checkpoint": shapes.checkpoint_of(config)}

    # Structure

    def get_graph(self, config: Config = None, **options: Any) -> Graph:
        return run(self._get_graph(False, options))

    async def aget_graph(self, config: Config = None, **options: Any) -> Graph:
        return await arun(self._get_graph(True, options))

    def _get_graph(self, is_async: bool, options: dict[str, Any]) -> Program[Graph]:
        found = yield self._ask(is_async, "assistants.get_graph", assistant_id=self.assistant_id, **options)
        return shapes.drawable(found)

    # The clients

    def _ask(self, is_async: bool, method: str, **arguments: Any) -> Either:
        call = attrgetter(method)(self._client(is_async))
        return Either(call, call, **arguments)

    def _client(self, is_async: bool) -> Any:
        name = "client" if is_async else "sync_client"
        if (client := getattr(self, name)) is None:
            kind = "async" if is_async else "sync"
            raise ValueError(f"RemoteGraph {self.name!r} has no {kind} client. Give it url= or {name}=.")
        return client


def _our_name(mode: str) -> str:
    return "messages" if mode == "messages-tuple" else mode
