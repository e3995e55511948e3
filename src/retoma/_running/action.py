"""Calling users' code, in whichever form they gave it."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Mapping
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from retoma._io.drivers import Program, Request
from retoma._io.requests import Blocking, Deadline, in_context, worker
from retoma._running.scope import Scope
from retoma._running.stillness import Stopwatch
from retoma.errors import NodeCancelledError, NodeTimeoutError
from retoma.types import TimeoutPolicy

F = TypeVar("F", bound=Callable[..., Any])

_NO_KEYWORDS: Mapping[str, Any] = {}
_ONLY_LOOKING: set[Callable[..., Any]] = set()


class Action:
    """Code that a task runs: a function, a pair of them, or a program of the runtime's own."""

    is_traced = True
    """As a router, it has a span of its own."""
    only_looks = False
    """It is a router of ours or of LangChain's that only reads the state, so it can neither wait nor act."""
    acts_by_effects = False
    """It is a node that runs users' code only inside effects, whose starts are synced."""

    def __init__(
        self,
        name: str,
        sync: Callable[..., Any] | None = None,
        awaitable: Callable[..., Any] | None = None,
        *,
        inject: Mapping[str, Callable[[Scope], Any]] | None = None,
        program: Callable[[Scope, Any], Program[Any]] | None = None,
    ) -> None:
        self.name = name
        self.sync = sync
        self.awaitable = awaitable
        self.inject = inject
        self.program = program

    @property
    def is_sync_only(self) -> bool:
        return self.awaitable is None and self.program is None

    @classmethod
    def of(
        cls, name: str, fn: Callable[..., Any], inject: Mapping[str, Callable[[Scope], Any]] | None = None
    ) -> Action:
        action = cls(name, None, fn, inject=inject) if is_async(fn) else cls(name, fn, inject=inject)
        function = fn.__func__ if inspect.ismethod(fn) else fn
        action.only_looks = inspect.isfunction(function) and function in _ONLY_LOOKING
        return action


def only_looks(router: F) -> F:
    """Declare that of one of our routers. It is no attribute, which `wraps` would hand on to users' code."""
    _ONLY_LOOKING.add(router)
    return router


def is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


class Call(Request):
    __slots__ = ("_action", "_args", "_keywords", "_scope")

    def __init__(
        self, action: Action, scope: Scope, args: tuple[Any, ...], keywords: Mapping[str, Any] = _NO_KEYWORDS
    ) -> None:
        self._action, self._scope, self._args, self._keywords = action, scope, args, keywords

    def _call(self, context: Context, function: Callable[..., Any]) -> Any:
        keywords, wanted = self._keywords, self._action.inject
        if wanted:
            keywords = {**{name: make(self._scope) for name, make in wanted.items()}, **keywords}
        elif not keywords and len(self._args) == 1:
            return context.run(function, self._args[0])
        return context.run(function, *self._args, **keywords)

    def block(self) -> Any:
        action, scope = self._action, self._scope
        if action.sync is None:
            raise TypeError(
                f"No synchronous function was provided for {action.name!r}: it is async, "
                "so run the graph with ainvoke or astream. In a chain, use app.as_runnable()."
            )
        scope.worker, scope.blocks = worker(), True
        return self._call(scope.context(with_config=not action.only_looks), action.sync)

    async def wait(self) -> Any:
        action, scope = self._action, self._scope
        if action.awaitable is None:
            return self.block() if action.only_looks else await self._on_a_thread()
        task = scope.worker = worker()
        context = scope.context()
        try:
            return await in_context(context, self._call(context, action.awaitable))
        except BaseException as error:
            if not scope.parent and _is_stray_cancellation(error, task):
                raise NodeCancelledError(scope.task.name) from error
            raise

    async def _on_a_thread(self) -> Any:
        running = self._scope.running_effect
        if running is None:
            return await Blocking(self.block).wait()

        def work() -> Any:
            try:
                return self.block()
            finally:
                running.let_go()

        running.hold()  # the thread goes on even if nobody waits for it any more
        return await Blocking(work).wait()


def _is_stray_cancellation(error: BaseException, task: object) -> bool:
    """Whether code raised `CancelledError` although nobody cancelled the asyncio task that runs it."""
    import asyncio

    return (
        isinstance(error, asyncio.CancelledError) and isinstance(task, asyncio.Task) and not task.cancelling()
    )


def as_program(work: Request | Program[Any]) -> Program[Any]:
    return (yield work) if isinstance(work, Request) else (yield from work)


def with_timeout(work: Request | Program[Any], scope: Scope, name: str, policy: TimeoutPolicy) -> Request:
    return Deadline(as_program(work), partial(_time_left, scope, name, policy))


def _time_left(scope: Scope, name: str, policy: Any, start: float) -> float:
    now, limits = time.monotonic(), {}
    watch = scope.part(Stopwatch)
    with scope.task.run.lock:
        waited, is_waiting = watch.waited(), watch.waits > 0
    if policy.run_timeout:
        limits["run"] = start + waited + policy.run_timeout - now
    if policy.idle_timeout:
        progress = scope.last_activity if policy.refresh_on == "auto" else scope.last_beat
        limits["idle"] = (now if is_waiting else max(start, progress)) + policy.idle_timeout - now
    kind: Any = min(limits, key=limits.__getitem__)
    if limits[kind] > 0:
        return float(limits[kind])
    raise NodeTimeoutError(
        name,
        now - start - waited,
        kind=kind,
        idle_timeout=policy.idle_timeout,
        run_timeout=policy.run_timeout,
    )
