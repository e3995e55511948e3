"""A function that makes a graph from a run's config, which servers and workers call for each run.

It may be sync or async, and may give a context manager, which then stays open while its graph is used. It
takes the `config`, a `runtime` like the client library's `ServerRuntime`, or both.
"""

from __future__ import annotations

import dataclasses
import importlib
import inspect
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from functools import partial
from typing import Any, NamedTuple

from retoma._common.annotations import signature
from retoma._common.reporting import issue_warning
from retoma._common.secrets import redact
from retoma._io.requests import Blocking
from retoma.constants import START
from retoma.graph import StateGraph
from retoma.graph._compiled import CompiledGraph
from retoma.graph._pydantic import aliases_of, fields_of, is_model

RUNNING, EDITING, DESCRIBING = "threads.create_run", "threads.update", "assistants.read"
_ANNOTATED = {"RunnableConfig": "config", "ServerRuntime": "runtime"}
_FROM_HOST = ("checkpointer", "_target", "_needs_context")


@dataclasses.dataclass(frozen=True)
class FactoryRuntime:
    """Why a factory is called, and for whom."""

    access_context: str = DESCRIBING
    user: Any = None
    store: Any = None
    context: Any = None

    @property
    def execution_runtime(self) -> FactoryRuntime | None:
        return self if self.access_context == RUNNING else None

    def ensure_user(self) -> Any:
        if self.user is None:
            raise PermissionError(f"The graph is made for {self.access_context}, and for no signed-in user.")
        return self.user


class Factory(NamedTuple):
    function: Callable[..., Any]
    takes: Mapping[str, str]  # from a parameter's name to "config" or "runtime"

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Factory:
        """Raises `TypeError` or `ValueError` if it needs anything else."""
        declared = signature(function)
        takes = {name: role for name, found in declared.parameters.items() if (role := _role(found))}
        declared.bind(**takes)
        return cls(function, takes)

    def call(self, config: Mapping[str, Any], runtime: FactoryRuntime) -> Any:
        given = {
            name: config if role == "config" else _as_the_sdks(runtime) for name, role in self.takes.items()
        }
        return self.function(**given)


def _as_the_sdks(runtime: FactoryRuntime) -> Any:
    """A factory may test for the classes of `ServerRuntime`. Without the SDK, ours will do."""
    try:
        sdk = importlib.import_module("langgraph_sdk.runtime")
        for_running, for_reading = sdk._ExecutionRuntime, sdk._ReadRuntime
    except (ImportError, AttributeError):
        return runtime
    common = {"access_context": runtime.access_context, "user": runtime.user, "store": runtime.store}
    return (
        for_running(**common, context=runtime.context) if runtime.execution_runtime else for_reading(**common)
    )


def _role(parameter: inspect.Parameter) -> str | None:
    for annotation, role in _ANNOTATED.items():
        if annotation in str(parameter.annotation):
            return role
    # An optional `config` of any other type is the function's own affair.
    is_named = parameter.name in _ANNOTATED.values() and parameter.default is parameter.empty
    return parameter.name if is_named else None


def is_managed(made: Any) -> bool:
    return isinstance(made, AbstractContextManager | AbstractAsyncContextManager)


@asynccontextmanager
async def opened(made: Any) -> AsyncIterator[Any]:
    """The graph or the builder in what a factory has returned."""
    async with AsyncExitStack() as stack:
        if inspect.isawaitable(made):
            made = await made
        if isinstance(made, AbstractAsyncContextManager):
            made = await stack.enter_async_context(made)
        elif isinstance(made, AbstractContextManager):
            made = stack.enter_context(made)
        yield made


def placeholder() -> CompiledGraph:
    """For a factory that makes nothing of an empty config. It only holds the journal and the store."""
    builder: StateGraph[Any] = StateGraph(dict, context_schema=dict)
    return (
        builder.add_node("made for each run", lambda state: None)
        .add_edge(START, "made for each run")
        .compile()
    )


def declared(context: Any, graph: CompiledGraph) -> Any:
    """The part of a context that the graph's class for it has fields for."""
    schema: Any = graph.context_schema
    if dataclasses.is_dataclass(schema):
        names = {field.name for field in dataclasses.fields(schema) if field.init}
    elif is_model(schema) and schema.model_config.get("extra") == "forbid":
        names = {*fields_of(schema)}
    else:
        return context
    names |= {str(path[0]) for paths in aliases_of(schema).values() for path in paths}
    return (
        {name: context[name] for name in context if name in names} if isinstance(context, dict) else context
    )


def is_made_per_run(graph: CompiledGraph) -> bool:
    return graph._factory is not None


@asynccontextmanager
async def made_for(
    hosted: CompiledGraph, purpose: str, config: Mapping[str, Any], context: Any = None
) -> AsyncIterator[CompiledGraph]:
    """The graph for this config, on the journal and the store of `hosted`. With no factory it is `hosted`."""
    if (factory := hosted._factory) is None:
        yield hosted
        return
    if purpose == RUNNING and "runtime" in factory.takes.values():
        context = {} if context is None and hosted._needs_context else context
        if context is not None and hosted._plan.make_context:
            context = hosted._plan.make_context(declared(context, hosted))
    runtime = FactoryRuntime(
        purpose, config["configurable"].get("langgraph_auth_user"), hosted.store, context
    )
    async with AsyncExitStack() as stack:
        returned = await Blocking(partial(factory.call, config, runtime)).wait()
        made = await stack.enter_async_context(opened(returned))
        graph = made.compile() if isinstance(made, StateGraph) else made
        if not isinstance(graph, CompiledGraph):
            raise TypeError(f"The graph's factory gave {type(made).__name__}, not a graph.")
        store = hosted.store if graph.store is None else graph.store
        yield graph.copy({"store": store, **{name: getattr(hosted, name) for name in _FROM_HOST}})
        try:
            await stack.aclose()
        except Exception as error:  # the work is done and recorded, so this cannot fail it
            issue_warning(redact(f"The graph's factory raised {type(error).__name__} as it closed: {error}"))
