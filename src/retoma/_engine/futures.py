"""Starting an `@task`: an effect whose caller gets a future."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

from retoma._common.annotations import signature
from retoma._common.current import current
from retoma._engine.caching import CacheSlot
from retoma._engine.events import Events
from retoma._engine.options import max_concurrency
from retoma._engine.task import Task, task_of
from retoma._io.crew import DEFAULT_THREADS
from retoma._io.drivers import Program, Request, arun, run
from retoma._running.action import Action, Call, as_program, with_timeout
from retoma._running.effect import EffectCall, Rules
from retoma._running.identity import Callee
from retoma._running.scope import Scope
from retoma.errors import GraphBubbleUp
from retoma.types import CachePolicy, TimeoutPolicy


@dataclass(frozen=True, slots=True)
class TaskSpec:
    rules: Rules
    action: Action
    callee: Callee
    cache: CachePolicy | None
    timeout: TimeoutPolicy | None


def start(spec: TaskSpec, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    scope: Scope = current(f"Task {spec.rules.name!r}")
    call = _TaskCall(spec, scope, args, keywords)
    # Each caller has its own limit, so that tasks which wait on tasks cannot starve one another.
    width = max_concurrency(call.task.graph.config)
    future = _on_loop(call, width) if scope.may_await() else _on_thread(call, width)
    future.add_done_callback(lambda _: call.effect.flight.end())
    return future


class _TaskCall:
    cached = paused = False

    def __init__(self, spec: TaskSpec, scope: Scope, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.spec, self.scope, self.args, self.keywords = spec, scope, args, keywords
        self.task = task_of(scope)
        identity = spec.callee.identify(scope, args, keywords, lenient=True)
        self.effect = EffectCall(scope, spec.rules, identity)
        self.effect.arguments = args, keywords

    def perform(self) -> Program[Any]:
        graph, name = self.task.graph, self.spec.rules.name
        events = Events(graph, graph.outlet) if graph.outlet else None
        result = failure = None
        if events:
            events.call_started(self.effect.key, name, (self.args, self.keywords))
        try:
            result = yield from self.effect.outcome(self._body)
        except Exception as error:
            self.paused, failure = isinstance(error, GraphBubbleUp), error
            raise
        finally:
            if events and not self.effect.replayed and not self.paused and (failure or self.effect.finished):
                events.call_ended(self.effect.key, name, result, failure, self.cached)
        return result

    def _body(self, inner: Scope) -> Program[Any]:
        spec, graph, name = self.spec, self.task.graph, self.spec.rules.name
        self.effect.changed_arguments = spec.callee.watch_arguments(self.args, self.keywords)
        slot = None
        if spec.cache and graph.request.cache is not None:
            slot = CacheSlot(
                graph.request.cache, spec.action, spec.cache, self.args, self.keywords, graph.plan.version
            )
            if cached := (yield from slot.get()):
                self.cached = True
                return cached[0]
        call: Request = Call(_unshadowed(spec.action, self.args), inner, self.args, self.keywords)
        if spec.timeout:
            call = with_timeout(call, inner, name, spec.timeout)
        work = as_program(call)
        for hook in graph.hooks:
            work = hook.task_call(inner, name, self.args or self.keywords, work)
        result = yield from work
        if slot and inner.questions is None and not inner.answered:  # an answer is for one thread only
            yield from slot.set(result)
        return result


def _unshadowed(action: Action, args: tuple[Any, ...]) -> Action:
    """The action, without injecting the parameters that the caller has filled by position."""
    if not action.inject:
        return action
    fn: Any = action.sync or action.awaitable
    filled = signature(fn).bind_partial(*args).arguments
    inject = {name: make for name, make in action.inject.items() if name not in filled}
    return Action(action.name, action.sync, action.awaitable, inject=inject)


def _on_loop(call: _TaskCall, width: int | None) -> Any:
    import asyncio

    if call.spec.action.is_sync_only:
        width = width or DEFAULT_THREADS
    turn = call.scope.shared("turns", partial(asyncio.Semaphore, width)) if width else nullcontext()

    async def perform() -> Any:
        async with turn:
            return await arun(call.perform())

    future = call.effect.flight.handle = asyncio.create_task(perform())
    # asyncio logs an error that nobody read, and rightly, but a pause is no error.
    future.add_done_callback(lambda done: call.paused and not done.cancelled() and done.exception())
    return future


class _Future(Future[Any]):
    unread: str | None = None  # the warning to give if nobody asks for its error

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._task = task

    def result(self, timeout: float | None = None) -> Any:
        try:
            return super().result(timeout)
        finally:
            self.unread = None

    def exception(self, timeout: float | None = None) -> BaseException | None:
        try:
            return super().exception(timeout)
        finally:
            self.unread = None

    def __del__(self) -> None:
        if self.unread:
            self._task.run.warn(self.unread, self._task.name)


def _on_thread(call: _TaskCall, width: int | None) -> Future[Any]:
    future = _Future(call.task)

    def perform() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(run(call.perform()))
        except BaseException as error:
            if not call.paused:
                future.unread = (
                    f"Task {call.spec.rules.name!r} failed, and nobody asked for its result: {error!r}"
                )
            future.set_exception(error)

    make: Callable[[], ThreadPoolExecutor] = partial(
        ThreadPoolExecutor, width or DEFAULT_THREADS, "retoma-task"
    )
    call.scope.shared("threads", make).submit(copy_context().run, perform)
    return future
