"""A compiled graph's ways to run, shared by state graphs and entrypoints."""

from __future__ import annotations

import copy
import os
import weakref
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, TypedDict, Unpack, get_args

from retoma._common.current import CURRENT, SCOPE_KEY, langchain_config
from retoma._common.left_out import refuse_keywords
from retoma._engine.options import PLACE, merge_configs
from retoma._engine.plan import Plan
from retoma._engine.request import RunRequest
from retoma._engine.runs import Outcome, run_graph
from retoma._engine.streams import Stream
from retoma._engine.subgraphs import run_subgraph
from retoma._engine.task import task_of
from retoma._io.drivers import Program, Source, aiterate, arun, iterate, run
from retoma._journal.backend import Backend
from retoma._running import user_threads
from retoma._running.action import Action
from retoma._running.hooks import PREPARERS, Hook, with_observers
from retoma._running.scope import Scope
from retoma._threads.values import with_questions
from retoma.budget import Budget
from retoma.checkpoint._inside import backend_of
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.graph._planning import check_nodes
from retoma.runtime import RunControl
from retoma.types import All, Durability, GraphOutput, StreamMode

Config = Mapping[str, Any]
_Modes = StreamMode | Sequence[StreamMode]


class RunArguments(TypedDict, total=False):
    """The keywords of `invoke`, `stream` and their async forms."""

    context: Any
    stream_mode: _Modes | None
    print_mode: _Modes
    output_keys: str | Sequence[str] | None
    interrupt_before: All | Sequence[str] | None
    interrupt_after: All | Sequence[str] | None
    durability: Durability | None
    control: RunControl | None
    budget: Budget | None
    subgraphs: bool
    debug: bool | None
    version: Literal["v1", "v2"]


class Runnable:
    # Set on copies, by `_inside`:
    _target: str | None = None
    _hooks: Sequence[Hook] = ()
    _secrets: Sequence[str] = ()
    _needs_context = False
    _server_info: Any = None
    _factory: Any = None  # see `_factories`
    _park_after: float | None = None
    _accepted_at: float | None = None
    _edit_must_reach = False

    def __init__(
        self,
        plan: Plan,
        *,
        checkpointer: Any = None,
        cache: Any = None,
        store: Any = None,
        interrupt_before: All | Sequence[str] | None = None,
        interrupt_after: All | Sequence[str] | None = None,
        debug: bool = False,
        budget: Budget | None = None,
        strict: bool = False,
    ) -> None:
        self._plan, self.name = plan, plan.name
        self.checkpointer, self.cache, self.store = checkpointer, cache, store
        self.debug, self.budget = debug, _checked_budget(budget)
        self.strict = strict
        self.interrupt_before_nodes = self._breakpoints(interrupt_before)
        self.interrupt_after_nodes = self._breakpoints(interrupt_after)
        self.config: dict[str, Any] | None = None
        self.stream_mode: StreamMode = "updates"
        _check_storage(checkpointer, cache, store)

    def invoke(self, input: Any, config: Config | None = None, **arguments: Unpack[RunArguments]) -> Any:
        """Run to the end, or to a pause, and return the state.

        `input` starts the graph; `None` continues the thread; `Command(resume=...)` answers its question.
        """
        return run(self._invoke(input, config, arguments, False))

    async def ainvoke(
        self, input: Any, config: Config | None = None, **arguments: Unpack[RunArguments]
    ) -> Any:
        return await arun(self._invoke(input, config, arguments, True))

    def stream(
        self, input: Any, config: Config | None = None, **arguments: Unpack[RunArguments]
    ) -> Iterator[Any]:
        """Run as `invoke` does, and yield what `stream_mode` asks for. Closing the stream stops the run."""
        return iterate(self._stream(input, config, arguments, False))

    def astream(
        self, input: Any, config: Config | None = None, **arguments: Unpack[RunArguments]
    ) -> AsyncIterator[Any]:
        holding: list[tuple[Backend, str]] = []
        chunks = aiterate(self._stream(input, config, arguments, True, holding))
        # asyncio closes a generator that `break` has dropped only later. Until then, make newcomers wait.
        weakref.finalize(chunks, _abandon, holding).atexit = False
        return chunks

    def with_config(self, config: Config | None = None, **more: Any) -> Self:
        """A copy whose runs start from this config."""
        return self.copy({"config": merge_configs(self.config, config, more)})

    def copy(self, update: Mapping[str, Any] | None = None) -> Self:
        """A copy with some attributes replaced, such as `checkpointer`."""
        twin = copy.copy(self)
        vars(twin).update(update or {})
        return twin

    def _invoke(
        self, input: Any, config: Config | None, arguments: RunArguments, is_async: bool
    ) -> Program[Any]:
        modes = arguments.get("stream_mode") or "values"
        if modes != "values":
            return (yield from _collect(self._stream(input, config, arguments, is_async)))
        stream = self._open_stream((), arguments) if self._printed(arguments) else None
        value, interrupts = yield from self._run(input, config, arguments, is_async, stream)
        if _version(arguments) == "v2":
            return GraphOutput(self._plan.typed(value), interrupts)
        return with_questions(value, list(interrupts))

    def _stream(
        self, input: Any, config: Config | None, arguments: RunArguments, is_async: bool, holding: Any = None
    ) -> Program[None]:
        stream = self._open_stream(arguments.get("stream_mode") or self._default_mode(config), arguments)
        holding = [] if holding is None else holding
        try:
            yield from self._run(input, config, arguments, is_async, stream, holding)
        finally:
            for backend, thread_id in holding:
                backend.abandoned.discard(thread_id)
            holding.clear()

    def _default_mode(self, config: Config | None) -> StreamMode:
        return "values" if config and SCOPE_KEY in config.get("configurable", ()) else self.stream_mode

    def _printed(self, arguments: RunArguments) -> _Modes:
        debug = arguments.get("debug")
        return (
            ("updates", "values")
            if (self.debug if debug is None else debug)
            else arguments.get("print_mode", ())
        )

    def _open_stream(self, modes: _Modes, arguments: RunArguments) -> Stream:
        return Stream(modes, arguments.get("subgraphs", False), _version(arguments), self._printed(arguments))

    def _run(
        self,
        input: Any,
        config: Config | None,
        arguments: RunArguments,
        is_async: bool,
        stream: Stream | None,
        holding: list[tuple[Backend, str]] | None = None,
    ) -> Program[Outcome]:
        if arguments:
            refuse_keywords(arguments.keys() - RunArguments.__annotations__.keys() - {"checkpoint_during"})
        variable = langchain_config()
        ambient = variable.get() if variable else None
        given = merge_configs(config)
        scope: Scope | None = CURRENT.get() or given["configurable"].get(SCOPE_KEY)
        if scope and self._is_part_of(scope, given):
            config = merge_configs(ambient or scope.config(), self.config, given)
            request = self._request(input, config, arguments, is_async, stream, scope)
            return _as_outcome(run_subgraph(request, is_node=False))

        if scope and not ambient:
            ambient = scope.config()
        request = self._request(input, _own_config(ambient, self.config, given), arguments, is_async, stream)
        if self.checkpointer is True:
            raise RuntimeError(
                "checkpointer=True is for subgraphs, and cannot be used for root graphs. Give it a saver."
            )
        backend = _backend_of(self.checkpointer)
        if backend is None and scope is None:
            user_threads.report_unrecorded_graph(self.name)
        if backend or request.budget or request.default_budget:
            user_threads.follow()
        if backend and holding is not None:
            holding.append((backend, str(request.config["configurable"].get("thread_id"))))
        return run_graph(request, backend)

    def _is_part_of(self, scope: Scope, config: dict[str, Any]) -> bool:
        """Whether a call from inside a node belongs to that node's run, or is a run of its own."""
        outer = scope.task.run
        # A node that has outlived its run still counts, so that its call is refused and not left unrecorded.
        if scope.has_returned or (outer.log and outer.log.lease.pid != os.getpid()):
            return False
        if not isinstance(self.checkpointer, BaseCheckpointSaver):
            return True
        thread_id = config["configurable"].get("thread_id")
        return outer.log is not None and (thread_id is None or str(thread_id) == outer.log.lease.thread_id)

    def _as_action(self, name: str) -> Action:
        def program(scope: Scope, input: Any) -> Program[Any]:
            task = task_of(scope)
            outer = task.graph.request
            # The task's own config is dear to build, and adds nothing unless it has callbacks or metadata.
            config = scope.config() if outer.tracer or task.node.metadata else outer.config
            if self.config:
                config = merge_configs(config, self.config)
            request = self._request(input, config, {}, outer.is_async, caller=scope)
            return (yield from run_subgraph(request, is_node=True))

        return Action(name, program=program)

    def _request(
        self,
        input: Any,
        config: dict[str, Any],
        arguments: RunArguments,
        is_async: bool,
        stream: Stream | None = None,
        caller: Scope | None = None,
    ) -> RunRequest:
        durability = _durability(arguments)
        context = arguments.get("context")
        if context is None and self._needs_context:
            context = {}
        if context is not None and self._plan.make_context:
            context = self._plan.make_context(context)
        before = arguments.get("interrupt_before")
        after = arguments.get("interrupt_after")
        request = RunRequest(
            plan=self._plan,
            input=input,
            config=config,
            is_async=is_async,
            caller=caller,
            checkpointer=self.checkpointer,
            context=context,
            store=self.store,
            cache=self.cache,
            server_info=self._server_info,
            control=arguments.get("control"),
            budget=_checked_budget(arguments.get("budget")),
            default_budget=self.budget,
            before=self._breakpoints(before) if before else self.interrupt_before_nodes,
            after=self._breakpoints(after) if after else self.interrupt_after_nodes,
            strict=self.strict,
            park_after=self._park_after,
            accepted_at=self._accepted_at,
            edit_must_reach=self._edit_must_reach,
            durability=durability,
            target=self._target,
            secrets=self._secrets,
            output_keys=arguments.get("output_keys"),
            stream=stream,
            hooks=with_observers(self._hooks),
        )
        for prepare in PREPARERS:
            prepare(request)
        if caller:
            request.inherit(task_of(caller).graph.request)
        return request

    def _breakpoints(self, names: All | Sequence[str] | None) -> Collection[str]:
        if names == "*":
            return list(self._plan.nodes)
        chosen = [names] if isinstance(names, str) else list(names or ())
        check_nodes(self._plan.nodes, chosen, "A breakpoint is set at")
        return chosen


_DURABILITIES = get_args(Durability)


def _as_outcome(subgraph: Program[Any]) -> Program[Outcome]:
    return Outcome((yield from subgraph), ())


def _own_config(ambient: Config | None, *configs: Config | None) -> dict[str, Any]:
    """The config of a run of its own, which takes no place in a journal from the node that starts it."""
    configs = tuple(map(_without_place, (ambient, *configs)))
    return merge_configs(*configs)


def _without_place(config: Config | None) -> Config | None:
    if not config or SCOPE_KEY not in (where := config.get("configurable", {})):
        return config
    metadata = {
        k: v
        for k, v in config.get("metadata", {}).items()
        if not k.startswith("langgraph_") and k != "thread_id"
    }
    return {
        **config,
        "metadata": metadata,
        "configurable": {k: v for k, v in where.items() if k not in PLACE},
    }


def _check_storage(checkpointer: Any, cache: Any, store: Any) -> None:
    for name, given in {"checkpointer": checkpointer, "cache": cache, "store": store}.items():
        if isinstance(given, type):
            raise TypeError(f"{name}= takes an instance, and not a class: write {given.__name__}(...).")
        if name != "checkpointer" and isinstance(given, BaseCheckpointSaver):
            raise TypeError(f"{name}= was given a checkpointer. Pass it as checkpointer= instead.")
    _backend_of(checkpointer)


def _backend_of(checkpointer: Any) -> Backend | None:
    if checkpointer is None or isinstance(checkpointer, bool):
        return None
    if not isinstance(checkpointer, BaseCheckpointSaver) or not hasattr(checkpointer, "_backend"):
        raise TypeError(
            f"Invalid checkpointer provided: {type(checkpointer).__name__}. "
            "Use retoma.open_checkpointer(path), or a saver from retoma.checkpoint; "
            "savers written for LangGraph cannot hold retoma's journal."
        )
    return backend_of(checkpointer)


def _checked_budget(budget: Any) -> Budget | None:
    if not isinstance(budget, Budget | None):
        raise TypeError(f"budget= takes a retoma.Budget, not {budget!r}.")
    return budget


def _durability(arguments: Mapping[str, Any]) -> str:
    """`checkpoint_during=False` is the old spelling of "exit"."""
    durability: str | None = arguments.get("durability")
    if (during := arguments.get("checkpoint_during")) is not None:
        if durability:
            raise TypeError("checkpoint_during= is the old form of durability=, and both were given.")
        return "sync" if during else "exit"
    if durability and durability not in _DURABILITIES:
        raise ValueError(f"durability must be 'sync', 'async' or 'exit', not {durability!r}.")
    return durability or "sync"


def _version(arguments: RunArguments) -> str:
    if (version := arguments.get("version", "v1")) not in ("v1", "v2"):
        raise ValueError(f"version must be 'v1' or 'v2', not {version!r}.")
    return version


def _abandon(holding: list[tuple[Backend, str]]) -> None:
    for backend, thread_id in holding:
        backend.abandoned.add(thread_id)


def _collect(program: Program[None]) -> Program[list[Any]]:
    source, chunks = Source(program), []
    while emit := (yield from source.until_emit()):
        chunks.append(emit.chunk)
    return chunks
