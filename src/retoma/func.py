"""A workflow as a plain function: `@entrypoint`, and the `@task`s that it calls."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Generic, ParamSpec, TypeVar, get_args, get_origin, overload

from retoma._common.annotations import signature
from retoma._common.old_spellings import also_spelled
from retoma._engine import futures
from retoma._engine.caching import cache_namespace
from retoma._engine.plan import Key, Node, Plan
from retoma._engine.task import PREVIOUS
from retoma._journal.codec import note_types
from retoma._running.effect import Rules
from retoma._running.identity import Callee
from retoma.budget import Budget
from retoma.channels import LastValue
from retoma.constants import END, START
from retoma.graph import _durable_models
from retoma.graph._actions import NODE_PARAMETERS, as_action, hints, name_of
from retoma.graph._compiled import CompiledGraph
from retoma.graph._planning import check_cache_policy, check_timeout, context_maker
from retoma.graph._versions import Migrations, versioned
from retoma.retry import RetryPolicy
from retoma.retry._rules import policies
from retoma.types import CachePolicy, Checkpointer, TimeoutPolicy

__all__ = ["entrypoint", "task"]

_P = ParamSpec("_P")
_R = TypeVar("_R")
_S = TypeVar("_S")
_Retry = RetryPolicy | Sequence[RetryPolicy] | None
_Timeout = float | timedelta | TimeoutPolicy | None


class _Task(Generic[_P]):
    def __init__(self, fn: Callable[_P, Any], spec: futures.TaskSpec) -> None:
        functools.update_wrapper(self, fn)
        self.func, self._spec = fn, spec

    def __call__(self, *args: _P.args, **keywords: _P.kwargs) -> Any:
        """Start the task, and return a future: await it in async code, or else call `.result()`."""
        return futures.start(self._spec, args, keywords)

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else functools.partial(self, owner)

    def clear_cache(self, cache: Any) -> None:
        cache.clear([cache_namespace(self._spec.action)])

    async def aclear_cache(self, cache: Any) -> None:
        await cache.aclear([cache_namespace(self._spec.action)])


@overload
def task(
    fn: Callable[_P, Any],
    /,
    *,
    name: str | None = ...,
    retry_policy: _Retry = ...,
    cache_policy: CachePolicy | None = ...,
    timeout: _Timeout = ...,
    aliases: Sequence[str] = ...,
) -> _Task[_P]: ...
@overload
def task(
    *,
    name: str | None = ...,
    retry_policy: _Retry = ...,
    cache_policy: CachePolicy | None = ...,
    timeout: _Timeout = ...,
    aliases: Sequence[str] = ...,
) -> Callable[[Callable[_P, Any]], _Task[_P]]: ...
@also_spelled(retry_policy="retry")
def task(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    retry_policy: _Retry = None,
    cache_policy: CachePolicy | None = None,
    timeout: _Timeout = None,
    aliases: Sequence[str] = (),
) -> Any:
    """An effect that runs beside its caller, which is an entrypoint, a node or another task."""

    def decorate(fn: Callable[..., Any]) -> _Task[...]:
        label = name or name_of(getattr(fn, "func", fn)) or "task"
        action, limit = (
            as_action(label, fn, ("config", "runtime", "writer", "store"), skip=0),
            TimeoutPolicy.coerce(timeout),
        )
        check_timeout(limit, action)
        note_types(hints(fn).get("return"))
        rules = Rules(label, policies(retry_policy), is_task=True)
        callee = Callee(fn, label, named_by_user=name is not None, aliases=aliases)
        return _Task(fn, futures.TaskSpec(rules, action, callee, check_cache_policy(cache_policy), limit))

    return decorate if fn is None else decorate(fn)


class entrypoint:
    """Turn a function of one argument into a graph, with the methods of a compiled `StateGraph`.

    A parameter named `previous` receives what the thread's last run returned or saved. That value is
    its state, which `migrations` are given and return.
    """

    @dataclasses.dataclass(kw_only=True)
    class final(Generic[_R, _S]):
        """Return `value` to the caller, and keep `save` as the next run's `previous`."""

        value: _R
        save: _S

    @also_spelled(context_schema="config_schema", retry_policy="retry")
    def __init__(
        self,
        checkpointer: Checkpointer = None,
        store: Any = None,
        cache: Any = None,
        context_schema: Any = None,
        cache_policy: CachePolicy | None = None,
        retry_policy: _Retry = None,
        timeout: _Timeout = None,
        *,
        budget: Budget | None = None,
        strict: bool = False,
        durable_models: bool | None = None,
        version: int = 1,
        migrations: Migrations | None = None,
    ) -> None:
        if inspect.isfunction(checkpointer):
            raise TypeError("entrypoint needs its parentheses: write @entrypoint().")
        self._settings = {
            "checkpointer": checkpointer,
            "store": store,
            "cache": cache,
            "budget": budget,
            "strict": strict,
        }
        self._durable_models = _durable_models.checked(durable_models)
        self._version, self._migrations = version, migrations
        self._context_schema, self._cache_policy = context_schema, check_cache_policy(cache_policy)
        self._policies, self._timeout = policies(retry_policy), TimeoutPolicy.coerce(timeout)

    def __call__(self, fn: Callable[..., Any]) -> CompiledGraph:
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise NotImplementedError(
                "Generators are not supported as entrypoints. Stream with a `writer` parameter."
            )
        name, parameters, annotations = (
            name_of(fn) or "entrypoint",
            list(signature(fn).parameters),
            hints(fn),
        )
        if not parameters:
            raise ValueError(
                f"Entrypoint function must have at least one parameter, its input: {name} has none."
            )
        action = as_action(name, fn, (*NODE_PARAMETERS, "previous"))
        check_timeout(self._timeout, action)
        node = Node(
            name,
            action,
            dict.copy,
            policies=self._policies,
            timeout=self._timeout,
            cache=self._cache_policy,
            triggers=(START,),
            needs_thread=action.is_sync_only,
            as_update=_as_update,
        )
        keys = {key: Key(key, LastValue()) for key in (END, PREVIOUS)}
        plan = Plan(
            name,
            keys,
            {name: node},
            node,
            frozenset(),
            [END],
            END,
            make_context=context_maker(self._context_schema),
            durable_models=self._durable_models,
        )
        plan = versioned(plan, self._version, self._migrations)
        returned = annotations.get("return", Any)
        if (get_origin(returned) or returned) is entrypoint.final:
            note_types(returned)
            returned = next(iter(get_args(returned)), Any)
        schemas = annotations.get(parameters[0], Any), returned
        for schema in schemas:
            note_types(schema)
        return CompiledGraph(plan, schemas=(*schemas, self._context_schema), **self._settings)


def _as_update(result: Any) -> dict[str, Any]:
    if isinstance(result, entrypoint.final):
        return {END: result.value, PREVIOUS: result.save}
    return {END: result, PREVIOUS: result}
