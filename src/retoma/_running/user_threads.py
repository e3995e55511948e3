"""Following a node into the threads that its own code uses.

A node is found through a context variable, and neither `ThreadPoolExecutor` nor `threading.Thread` hands
those on. An effect called there would be an ordinary call: unrecorded, uncounted and repeated by every
restart. Python offers no hook for this, so the two are wrapped, once, when the first run starts that has
something to lose. Outside a node the wrappers do nothing.

- A job given to a pool belongs to whoever gave it, so its effects are recorded.
- A thread that a node starts may go on to serve anyone. Its effects stay ordinary calls, with a warning.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextvars import Context
from functools import cache, partial, wraps
from typing import Any

from retoma._common.current import CURRENT, LENT, SCOPE_KEY, about_to_use
from retoma._common.reporting import issue_warning
from retoma._running.scope import Scope

_STARTED_BY: weakref.WeakKeyDictionary[threading.Thread, weakref.ref[Scope]] = weakref.WeakKeyDictionary()
_forked_from: str | None = None  # the node that forked this process
_HOW_TO_CARRY = "Call it in a ThreadPoolExecutor, or through contextvars.copy_context().run."


def scope_for(what: str) -> Scope | None:
    """The scope in which to record a call, if it has one. `what` names the call in a warning."""
    if scope := CURRENT.get():
        return scope  # type: ignore[no-any-return]
    lender: Scope | None = LENT.get()
    if lender and not lender.has_returned:
        return lender
    if lender:
        issue_warning(f"{what} was called after node {lender.task.name!r} had ended, so it is not recorded.")
    elif starter := _starter():
        report_unrecorded(starter, what, "in a thread that the node started", _HOW_TO_CARRY)
    elif _forked_from:
        issue_warning(
            f"{what} was called in a process that node {_forked_from!r} forked, so it is not recorded."
        )
    return None


def scope_in(config: Any) -> Scope | None:
    """That of the node whose config this is, which a thread may have been given in place of the context."""
    return ((config or {}).get("configurable") or {}).get(SCOPE_KEY)


def nearest() -> Scope | None:
    """The scope that gave this thread its job, or that started it."""
    return LENT.get() or _starter()


def report_unrecorded_graph(name: str) -> None:
    """For a graph with no checkpointer, which is about to run on its own although a node may be calling."""
    scope = nearest()
    if scope and not scope.has_returned:
        advice = "Pass it the node's config, or call it through contextvars.copy_context().run."
        report_unrecorded(scope, f"Graph {name!r}", "in another thread", advice)


def report_unrecorded(scope: Scope, what: str, where: str, advice: str) -> None:
    about_to_use(f"{what[0].lower()}{what[1:]} {where}", scope)
    if scope.task.run.log or scope.task.budgets:
        scope.doubt(
            f"{what} was called from node {scope.task.name!r} {where}, so it is not recorded or counted, and "
            f"a restart will repeat it. {advice}"
        )


def _starter() -> Scope | None:
    reference = _STARTED_BY.get(threading.current_thread())
    scope = reference() if reference else None
    return scope if scope and not scope.has_returned else None


@cache
def follow() -> None:
    from concurrent.futures import ThreadPoolExecutor

    submit: Callable[..., Any] = ThreadPoolExecutor.submit
    start = threading.Thread.start

    @wraps(submit)
    def submit_for_node(pool: Any, fn: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        scope: Scope | None = CURRENT.get() or LENT.get()
        # A pool of interpreters is a subclass, and has to copy its jobs.
        if scope is None or type(pool).__module__ == "concurrent.futures.interpreter":
            return submit(pool, fn, *args, **keywords)
        # In an empty context, so that a worker which the pool starts now is not taken for the node's.
        future = Context().run(submit, pool, partial(_run_lent, scope, fn), *args, **keywords)
        if running := scope.running_effect:
            running.hold()
            future.add_done_callback(running.let_go)
        return future

    @wraps(start)
    def start_for_node(thread: threading.Thread) -> None:
        if scope := CURRENT.get() or LENT.get():
            _STARTED_BY[thread] = weakref.ref(scope)
        start(thread)

    ThreadPoolExecutor.submit = submit_for_node  # type: ignore[method-assign]
    threading.Thread.start = start_for_node  # type: ignore[assignment]


def _run_lent(scope: Scope, fn: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    token = LENT.set(scope)
    try:
        return fn(*args, **keywords)
    finally:
        LENT.reset(token)


def _after_fork() -> None:
    """A forked child is no part of its parent's run."""
    global _forked_from
    if (scope := CURRENT.get() or LENT.get()) and scope.task.run.log:
        _forked_from = scope.task.name
    CURRENT.set(None)
    LENT.set(None)
    _STARTED_BY.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
