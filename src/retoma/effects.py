"""Calls inside a node that are not made again once they have finished."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar, overload

from retoma._common.current import CURRENT, current
from retoma._io.drivers import Program, arun, run
from retoma._journal import ids
from retoma._running import user_threads
from retoma._running.action import Action, Call, is_async
from retoma._running.effect import EffectCall, Rules
from retoma._running.identity import Callee
from retoma._running.scope import Scope
from retoma.errors import SerializationError
from retoma.retry import RateLimit, RetryPolicy
from retoma.retry._rules import policies

__all__ = ["effect", "idempotency_key"]

_P = ParamSpec("_P")
_R = TypeVar("_R")


@overload
def effect(
    fn: Callable[_P, _R],
    *,
    name: str | None = ...,
    key: Callable[..., Any] | None = ...,
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = ...,
    rate_limit: RateLimit | None = ...,
    on_doubt: Literal["retry", "ask"] = ...,
    model_call: bool = ...,
    aliases: Sequence[str] = ...,
) -> Callable[_P, _R]: ...
@overload
def effect(
    *,
    name: str | None = ...,
    key: Callable[..., Any] | None = ...,
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = ...,
    rate_limit: RateLimit | None = ...,
    on_doubt: Literal["retry", "ask"] = ...,
    model_call: bool = ...,
    aliases: Sequence[str] = ...,
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...
def effect(
    fn: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    key: Callable[..., Any] | None = None,
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
    rate_limit: RateLimit | None = None,
    on_doubt: Literal["retry", "ask"] = "retry",
    model_call: bool = False,
    aliases: Sequence[str] = (),
) -> Any:
    """Record a function's result, so that a node that restarts gets it back instead of calling again.

    A call is known by its task, its name and its arguments, or what `key` makes of them. If the process
    dies during one, it is *in doubt*: it is called again with the same `idempotency_key()`, or with
    `on_doubt="ask"` the run pauses for a person. `model_call=True` counts it against the budget.
    `aliases` are its former names, whose records it takes. Outside a run it is an ordinary call.
    """
    if on_doubt not in ("retry", "ask"):
        raise ValueError(f"on_doubt must be 'retry' or 'ask', not {on_doubt!r}.")
    if key is not None and not callable(key):
        raise TypeError(f"key= takes a function of the effect's arguments, not {key!r}.")
    if not isinstance(rate_limit, RateLimit | None):
        raise TypeError(f"rate_limit= takes a RateLimit, not {rate_limit!r}.")

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        label = name or getattr(fn, "__qualname__", None) or getattr(fn, "func", type(fn)).__qualname__
        rules = Rules(
            label.rpartition("<locals>.")[2],
            policies(retry_policy),
            rate_limit,
            on_doubt == "ask",
            model_call,
            has_key=key is not None,
        )
        return _wrap(fn, rules, key, Callee(fn, rules.name, named_by_user=name is not None, aliases=aliases))

    if fn is not None and not callable(fn):
        raise TypeError(f"effect takes a function, not {fn!r}. To name it, use @effect(name=...).")
    return decorate if fn is None else decorate(fn)


def idempotency_key() -> str:
    """A key for the outside service: the same on every try of this effect call, and for no other."""
    scope: Scope = current("idempotency_key()")
    return ids.public_id(scope.task.run.seed, scope.key)


def _wrap(
    fn: Callable[..., Any], rules: Rules, key: Callable[..., Any] | None, callee: Callee
) -> Callable[..., Any]:
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError(
            f"Effect {rules.name!r} is a generator, which has no result to record. Return a list."
        )
    action = Action.of(rules.name, fn)
    what = f"Effect {rules.name!r}"

    def recorded(args: tuple[Any, ...], keywords: dict[str, Any]) -> Program[Any] | None:
        """The call as an effect, or None if it is an ordinary call."""
        scope = user_threads.scope_for(what)
        if scope is None:
            return None
        # A pool's job may hold clients and locks. It is recorded where it can be, and never refused.
        in_a_pool = CURRENT.get() is None

        def report(error: SerializationError) -> None:
            user_threads.report_unrecorded(scope, what, "with a value that cannot be stored", str(error))

        try:
            if key:
                identity = callee.identify_by(key(*args, **keywords))
            else:
                identity = callee.identify(scope, args, keywords, lenient=False)
        except SerializationError as error:
            if in_a_pool:
                report(error)
                return None
            raise SerializationError(
                f"Calls of effect {rules.name!r} cannot be told apart by their arguments. Give it key=, "
                f"a function that picks those that identify a call. {error}"
            ) from None
        changed_arguments = callee.watch_arguments(args, keywords)
        call = EffectCall(scope, rules, identity)
        call.arguments = args, keywords
        call.changed_arguments = changed_arguments
        call.on_unstorable = report if in_a_pool else None
        return call.perform(lambda inner: Call(action, inner, args, keywords))

    def blocking(*args: Any, **keywords: Any) -> Any:
        program = recorded(args, keywords)
        return fn(*args, **keywords) if program is None else run(program)

    async def awaitable(*args: Any, **keywords: Any) -> Any:
        program = recorded(args, keywords)
        return await (fn(*args, **keywords) if program is None else arun(program))

    # SDKs wrap their async methods in plain functions, which only `unwrap` sees through.
    if not is_async(fn) and is_async(inspect.unwrap(fn)):
        action = Action(rules.name, None, fn)
    return functools.wraps(fn)(awaitable if action.awaitable else blocking)
