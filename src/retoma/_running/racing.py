"""Whether code that sleeps is also waiting for something else, as in a timeout pattern.

Parking a task gives up all of its code. So if that code races the sleep against a request or a timeout, the
sleep would always win. To tell, we follow what the code awaits, through the standard ways of waiting for
several things, down to calls of our own, which `stillness` accounts for. Python has no public way to ask, so
whatever is not recognised counts as a rival: the sleep then stays in place, which is never wrong.
"""

from __future__ import annotations

import gc
import inspect
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from retoma._io.drivers import arun
from retoma._io.requests import in_context, running_loop, worker
from retoma._running.scope import Scope

_JOINERS = ("threading", "concurrent.futures")


def has_rival(scope: Scope) -> bool:
    """For the caller, which waits in `scope`."""
    if scope.closed or scope.questions is not None:
        return False
    here, is_async = worker(), running_loop() is not None
    tasks: set[Any] = {here} if is_async else set()
    for each in scope.outwards():
        if each.closed or each.worker is None:
            continue
        if isinstance(each.worker, int):
            if each.worker != here and not is_async and not _only_waits_for_us(each.worker):
                return True
        # Unless an `@task` has brought us to this thread, its code awaits an executor, which hides the rest.
        elif is_async or any(call.handle for call in list(each.in_flight)):
            if not _only_awaits_us(each.worker, tasks):
                return True
            tasks.add(each.worker)
    return any(
        task in tasks for loop in {task.get_loop() for task in tasks} for task in _under_a_timeout(loop)
    )


def _only_waits_for_us(thread: int) -> bool:
    """Whether a thread is blocked in our code, or on futures or threads, with no timeout and no race."""
    frame, joins = sys._current_frames().get(thread), False
    while frame and (module := frame.f_globals.get("__name__", "")).startswith(_JOINERS):
        names = frame.f_locals
        if names.get("timeout") not in (None, -1):  # a lock takes -1 for none
            return False
        if names.get("return_when") == "FIRST_COMPLETED" or frame.f_code.co_name == "as_completed":
            return all(type(future).__module__.startswith("retoma.") for future in list(names["fs"]))
        joins = joins or module != "threading" or frame.f_code.co_name == "join"  # and not an `Event`, say
        frame = frame.f_back
    return joins or (frame is not None and frame.f_globals.get("__name__", "").startswith("retoma."))


def _only_awaits_us(future: Any, seen: set[object]) -> bool:
    import asyncio

    if future.done() or future in seen:
        return True
    if isinstance(future, asyncio.Task):
        seen.add(future)
        awaited = _awaited_by(future, seen)
    else:
        awaited = getattr(future, "_children", None)  # if it is from `gather`
    return awaited is not None and all(_only_awaits_us(each, seen) for each in awaited)


def _awaited_by(task: Any, seen: set[object]) -> Iterable[Any] | None:
    """Nothing if the task is in a call of ours, and None if it is about to run."""
    is_ours, combiner = False, None
    for frame in _frames(task.get_coro()):
        if frame.f_code in (arun.__code__, in_context.__code__):  # into our code, and out of it again
            is_ours = frame.f_code is arun.__code__
        module = frame.f_globals.get("__name__")
        if module != "asyncio.queues":  # `as_completed` waits on a queue
            combiner = frame if module in ("asyncio.tasks", "asyncio.taskgroups") else None
    if is_ours:
        return ()
    if combiner:
        names = combiner.f_locals
        if combiner.f_code.co_name == "_wait_for_one":
            return _still_to_complete(names, seen)
        if "fs" in names and names.get("timeout", 0) is None:  # `asyncio.wait`
            return list(names["fs"])
        if hasattr(names.get("self"), "_tasks"):  # the end of a `TaskGroup`
            return list(names["self"]._tasks)
    waiter = getattr(task, "_fut_waiter", None)
    return None if waiter is None else [waiter]


def _still_to_complete(names: dict[str, Any], seen: set[object]) -> Iterable[Any] | None:
    """For `as_completed`. Before Python 3.13, only the callback that it gives its tasks knows of them."""
    if iterator := names.get("self"):
        return None if getattr(iterator, "_timeout_handle", True) else list(iterator._todo)
    for task in seen:
        for callback, _ in getattr(task, "_callbacks", None) or ():
            shared = inspect.getclosurevars(callback).nonlocals if inspect.isfunction(callback) else {}
            if "todo" in shared and shared.get("done") is names.get("done"):
                return None if shared.get("timeout_handle") else list(shared["todo"])
    return None


def _frames(awaiting: Any) -> Iterator[FrameType]:
    """From a suspended coroutine inwards."""
    while True:
        if type(awaiting).__name__ == "async_generator_asend":  # a turn of `async for`
            generator = next(filter(inspect.isasyncgen, gc.get_referents(awaiting)), None)
            frame, awaiting = getattr(generator, "ag_frame", None), getattr(generator, "ag_await", None)
        else:
            frame = getattr(awaiting, "cr_frame", None) or getattr(awaiting, "gi_frame", None)
            awaiting = getattr(awaiting, "cr_await", None)
        if frame is None:
            return
        yield frame
        if frame.f_code is in_context.__code__:
            awaiting = frame.f_locals["coroutine"]


def _under_a_timeout(loop: Any) -> Iterator[object]:
    """The tasks that an `asyncio.timeout` is going to cancel."""
    import asyncio

    for timer in list(getattr(loop, "_scheduled", ())):
        owner = getattr(getattr(timer, "_callback", None), "__self__", None)
        if isinstance(owner, asyncio.Timeout):
            yield getattr(owner, "_task", None)
