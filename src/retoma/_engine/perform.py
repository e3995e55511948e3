"""One task from start to finish: cache, attempts, error handler, routers, and the record of it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from retoma._engine import results, state
from retoma._engine.baseline import Baseline
from retoma._engine.options import WATCH_KEY
from retoma._engine.plan import Router
from retoma._engine.recorder import encode_for
from retoma._engine.task import Task
from retoma._io.drivers import Program, Request
from retoma._io.requests import Either
from retoma._journal.codec import decode, encode, fingerprint
from retoma._journal.records import Failed, Paused
from retoma._running.action import Action, Call, with_timeout
from retoma._running.attempts import attempts
from retoma._running.scope import Scope, is_fault
from retoma.channels.base import _EMPTY
from retoma.errors import GraphBubbleUp, GraphInterrupt, NodeError, ParentCommand, SerializationError
from retoma.types import CachePolicy, Send


def perform_observed(task: Task, alone: bool) -> Program[bool]:
    work, observer = perform(task, alone), task.run.observer
    return observer.task(task, work) if observer else work


def perform(task: Task, alone: bool) -> Program[bool]:
    """Run a task until it finishes, pauses or fails, and say whether others may still start.

    A task that is `alone` in its step has the state to itself, and is recorded with the step.
    """
    level, node = task.level, task.node
    recorder = level.recorder
    try:
        if task.writes is None:
            if node.has_policies:
                yield from _run_with_policies(task)
                node = task.node  # its error handler may have taken over
            else:
                try:
                    result = yield from _attempt(task)
                except ParentCommand as handoff:
                    result = _take_handoff(task, handoff)
                results.take_result(level.plan, task, result)
            if recorder:
                recorder.pack(task)
        if task.preview is None and (alone or node.routers):
            task.preview = state.preview(level.plan, level.values, task, shared=not alone)
        if node.routers and not (task.routed or task.for_parent):
            if recorder:  # a router is code that may wait or crash, and must not put its node's work at risk
                if not task.recorded:
                    recorder.done(task)
                    if alone and recorder.mutations.watched:
                        recorder.mutations.keep(recorder.mutations.watched.keys() - (task.preview or ()))
                if sent := level.run.commit():
                    yield sent
            yield from route(task, again=task.resumed and _was_absorbed(task))
        task.routed = True
        if alone:
            return True
        if recorder:
            recorder.done(task)
    except Exception as error:
        record_stop(task, error)
    if not alone:
        if recorder and (sent := level.run.commit()):
            yield sent
        if level.events and task.routed:
            level.events.finished(task)
    return task.error is None


def record_stop(task: Task, error: Exception) -> None:
    """Note why a task did not finish."""
    level, run = task.level, task.run
    task.routed = False
    if task.rejected:
        task.writes = None
    elif level.recorder and task.packed is not None and not task.recorded:
        level.recorder.done(task)  # it was a router that stopped, and the node need not run again
    if isinstance(error, GraphInterrupt):
        task.questions = getattr(error, "questions", [])
        try:
            if level.recorder:
                run.note(Paused(*task.place, _pack_questions(task)), task.progress)
            return
        except SerializationError as unstorable:
            task.questions, error = None, unstorable
    task.error = error
    if not isinstance(error, GraphBubbleUp):
        note = f"In node {task.name!r} (task {task.id})"
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
        if level.recorder:
            fate = "rejected" if task.rejected else "failed"
            run.note(Failed(*task.place, task.key, task.name, fate, run.describe(error)), task.progress)


def _pack_questions(task: Task) -> list[tuple[str, bytes, bytes]]:
    return [
        (key, encode_for(shown.value, f"Node {task.name!r}", "interrupt()"), encode(shown.response_schema))
        for key, shown in task.questions or ()
    ]


def _attempt(task: Task, number: int = 1) -> Program[Any]:
    # An error handler asks its own questions, and calls its own effects.
    node, scope = task.node, Scope(task, number, f"{task.key}h" if task.failure else None)
    action, arg = node.action, task.input()
    if recorder := task.level.recorder:
        recorder.started(task)
    work: Request | Program[Any] = (
        action.program(scope, arg) if action.program else Call(action, scope, (arg,))
    )
    if timeout := (task.send and task.send.timeout) or node.timeout:
        if action.is_sync_only:
            raise ValueError(f"Timeouts are only supported for async nodes, and {node.name!r} is sync.")
        work = with_timeout(work, scope, node.name, timeout)  # type: ignore[arg-type]
    work = scope.guard(work)
    return _observed(task, scope, node.name, arg, work) if task.level.is_observed else work


def _take_handoff(task: Task, handoff: ParentCommand) -> list[Any]:
    """A subgraph's commands for this graph are the result of the task that called it."""
    task.handed_off = True
    return list(getattr(handoff, "commands", handoff.args))


def _run_with_policies(task: Task) -> Program[None]:
    level, node = task.level, task.node
    cache = level.options.cache if node.cache else None
    if cache is not None and node.cache:
        slot = cache_slot(node.action, node.cache, (task.input(),), {})
        if hit := (yield Either(cache.get, cache.aget, [slot])):
            task.writes, task.goto = hit[slot]
            task.cached = True
            return
    found = Baseline(task) if level.recorder is None and (node.policies or node.handler) else None
    try:
        result = yield from _with_retries(task, task.key, partial(_retry, task, found))
    except Exception as error:
        if node.handler is None or not is_fault(error):
            raise
        task.run.note(
            Failed(*task.place, task.key, node.name, "handled", task.run.describe(error)), task.progress
        )
        task.failure, task.node, cache = NodeError(node.name, error), node.handler, None
        if sent := task.run.commit():
            yield sent
        result = yield from _with_retries(task, task.key, partial(_retry, task, found))
    results.take_result(level.plan, task, result)
    # An answer is given once, for one thread.
    if cache is not None and node.cache and not task.for_parent and not task.progress.asked:
        yield Either(cache.set, cache.aset, {slot: ((task.writes, task.goto), node.cache.ttl)})


def _retry(task: Task, found: Baseline | None, number: int) -> Program[Any]:
    if number > 1 or task.failure:  # an attempt has failed, and may have mutated what it was given
        if found:
            found.restore()
        elif recorder := task.level.recorder:
            recorder.mutations.before_retry(task)
            if task.send and task.stored:
                task.send = replace(task.send, arg=_as_sent(task, task.send.arg))
    task.mark_start()
    try:
        return (yield from _attempt(task, number))
    except ParentCommand as handoff:
        return _take_handoff(task, handoff)


def _as_sent(task: Task, used: Any) -> Any:
    """A Send's argument as it was before an attempt could mutate it."""
    assert task.stored is not None
    arg = decode(task.stored.target[1])  # type: ignore[arg-type]
    untracked = task.level.plan.untracked
    if untracked and isinstance(used, dict):  # those were left out of the record
        arg |= {name: value for name, value in used.items() if name in untracked}
    return arg


def _with_retries(task: Task, key: str, attempt: Any) -> Program[Any]:
    return attempts(task, key, task.name, task.node.policies, task.node.limit, attempt)


def cache_namespace(action: Action) -> tuple[str, ...]:
    fn = action.sync or action.awaitable
    return (
        f"{getattr(fn, '__module__', '')}.{getattr(fn, '__qualname__', type(fn).__qualname__)}",
        action.name,
    )


def cache_slot(
    action: Action, policy: CachePolicy, args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[str, ...], str]:
    try:
        digest = fingerprint(policy.key_func(*args, **keywords) if policy.key_func else (args, keywords))
    except SerializationError as error:
        raise SerializationError(f"{action.name!r} needs a CachePolicy(key_func=...). {error}") from None
    return cache_namespace(action), digest


def route(task: Task, *, again: bool = False) -> Program[None]:
    """Ask a task's routers. `again` says that its writes are part of the state already."""
    level, written = task.level, task.preview or {}
    if level.plan.fleeting and not again:  # what the step before left is gone when this one ends
        written = dict.fromkeys(level.plan.fleeting, _EMPTY) | written
    view = level.readable(written)
    chosen: list[str | Send] = []
    policies = task.node.policies
    for place, router in enumerate(task.node.routers):
        key = f"{task.key}r{place}"
        if policies:
            ask = partial(_ask_router, task, router, view, key)
            result = yield from attempts(task, key, router.action.name, policies, None, ask)
        else:
            result = yield from _ask_router(task, router, view, key)
        chosen += results.routes(level.plan, task, router, result)
    packed = level.recorder.pack_targets(task, chosen) if level.recorder else ()
    if task.goto:
        chosen, packed = [*task.goto, *chosen], [*task.packed_goto, *packed]
    task.goto, task.packed_goto, task.routed = chosen, packed, True


def _was_absorbed(task: Task) -> bool:
    """Whether an edit has moved a finished node's writes into the state."""
    checkpoint = task.level.frame and task.level.frame.checkpoint
    return bool(task.cached and not task.writes and checkpoint and checkpoint.source == "update")


def _ask_router(task: Task, router: Router, view: dict[str, Any], key: str, number: int = 1) -> Program[Any]:
    scope, arg = Scope(task, number, key), router.read(view)
    work = scope.guard(Call(router.action, scope, (arg,)))
    return _observed(task, scope, router.action.name, arg, work) if task.level.is_observed else work


def _observed(task: Task, scope: Scope, name: str, arg: Any, work: Program[Any]) -> Program[Any]:
    level = task.level
    if watch := level.run.config["configurable"].get(WATCH_KEY):
        work = watch(scope, arg, work)
    if observer := level.run.observer:
        work = observer.attempt(scope, name, work)
    tracer = level.options.tracer
    return tracer.task(task, scope, name, arg, work) if tracer else work
