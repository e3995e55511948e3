"""Continuing a paused thread when its time or its event comes. Every server and every worker runs this loop.

For each alarm that is due, it reads the thread and does one of three things:

    the thread waits for no time, and has no event   drop the alarm; a new pause or event adds another
    it is due later, or its graph is another's       leave an alarm for that time and that owner
    it is due now, and its graph is ours             submit a plain continue, and then drop the alarm

The run itself applies the deadline or takes the event. Its key comes from what is due, so a process that
dies before dropping the alarm, or two that see it at once, still make one run.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from itertools import count
from typing import NamedTuple, TypeAlias
from uuid import NAMESPACE_URL, uuid5

from retoma._common.secrets import redact
from retoma._journal.backend import Backend
from retoma._journal.codec import decode_plain
from retoma._journal.fold import Fold
from retoma._runs import outcomes, submitting, waiting
from retoma._runs.alarms import UNSORTED, Alarm, Alarms
from retoma._runs.graphs import Route, variable_of
from retoma._runs.live import off_loop
from retoma._runs.outcomes import DispatchError
from retoma._runs.request import WorkRequest
from retoma._runs.submitting import Job
from retoma._runs.upkeep import again_and_again
from retoma._threads.catalog import Threads
from retoma._threads.views import ThreadView
from retoma.errors import ResumeError, ThreadBusyError

logger = logging.getLogger("retoma.waker")

Wake: TypeAlias = Callable[[WorkRequest], Awaitable[None]]
"""Returns once the request cannot be lost."""

_GLANCE = 0.25  # seconds between looks at the alarms
_AT_ONCE = 50
# Seconds until a thread that could not be read or woken is tried again:
_AFTER_AN_OUTAGE = 2.0
_AFTER_A_FAULT = 30.0


# Owners. The names are stored.


def served_as(graph: str) -> str:
    return f"server:{graph}"


def submitted_to(route: Route) -> str:
    return f"fleet:{route.task_queue}/{variable_of(route.graph)}"


def started_from(target: str) -> str:
    return f"target:{target}"


def _owner_of(fold: Fold) -> str | None:
    """None if only Python has run the thread, and its metadata does not say which graph it belongs to."""
    if (last := fold.inbox.latest) is None:
        if fold.run.target:
            return started_from(fold.run.target)
        return served_as(named) if isinstance(named := fold.run.metadata.get("graph_id"), str) else None
    labels = decode_plain(last.config).get("metadata", {})
    graph, run_id = labels.get("graph_id"), labels.get("run_id")
    # Only a server labels a submission with its own key.
    if isinstance(graph, str) and "assistant_id" in labels and submitting.Job.of(fold, str(run_id)):
        return served_as(graph)  # also if workers run it, so that the run gets its row and its webhook
    return submitted_to(Route(last.graph, last.queue))


class _Call(NamedTuple):
    """A thread that is due now, and the way to wake it."""

    wake: Wake
    request: WorkRequest


class Waker:
    def __init__(self, backend: Backend, alarms: Alarms, ways: Mapping[str, Wake]) -> None:
        """`ways` has a way to wake the threads of each owner that this process stands for."""
        self._backend, self._alarms, self._ways = backend, alarms, ways

    async def keep_waking(self) -> None:
        await again_and_again(self._answer_alarms, _GLANCE, "Cannot look for threads to wake")

    async def _answer_alarms(self) -> bool:
        """Whether there may be more."""
        numbers, needs = await off_loop(self._look)
        if numbers:
            # Together, so that their commits can be shared.
            calls = [self._call(need) for need in needs if isinstance(need, _Call)]
            left = [need for need in (*needs, *await asyncio.gather(*calls)) if isinstance(need, Alarm)]
            await off_loop(self._alarms.replace, numbers, left)
        return len(numbers) >= _AT_ONCE

    def _look(self) -> tuple[list[int], list[Alarm | _Call | None]]:
        """The numbers of some alarms that are due, and what their threads need."""
        now = self._backend.now()
        # Some of each kind, so that a heap of one cannot hold up the other.
        due = self._alarms.due(list(self._ways), now, _AT_ONCE) | self._alarms.due([UNSORTED], now, _AT_ONCE)
        needs = []
        for thread_id in dict.fromkeys(due.values()):
            try:
                needs.append(self._need_of(thread_id, now))
            except Exception as error:
                needs.append(_after_fault(thread_id, error, now))
        return list(due), needs

    def _need_of(self, thread_id: str, now: float) -> Alarm | _Call | None:
        fold = submitting.read(self._backend, thread_id)
        if fold is None or not waiting.has_alarm(fold):
            return None
        if (owner := _owner_of(fold)) is None:
            return self._warn_when_due(ThreadView(fold), now)
        pause = waiting.name_of_pause(fold)
        key, tries = _unused_key(fold, pause)
        if route := submitting.route_of(fold):
            # A run is on its way, and a server sees its own through. On a fleet, whoever submitted it may
            # have died before it told Temporal, which a request that joins it makes up for.
            due = now if owner == submitted_to(route) else None
        else:
            due = self._due(ThreadView(fold), tries, now)
        if due is None:
            return None
        if due <= now and owner in self._ways:
            return _Call(self._ways[owner], WorkRequest(thread_id, None, key=key, wakes=pause))
        return Alarm(thread_id, owner, due if due > now else 0)

    def _warn_when_due(self, thread: ThreadView, now: float) -> Alarm | None:
        """To guess its graph could run another's code on it, and without its program's context."""
        due, thread_id = self._due(thread, 0, now), thread.fold.thread_id
        if due is None or due > now:
            return None if due is None else Alarm(thread_id, UNSORTED, due)
        logger.warning(
            "Thread %r is due, but a Python program ran it, so it goes on only at that program's next "
            'invoke(None). For a server to wake such a thread, run it with metadata={"graph_id": NAME}.',
            thread_id,
        )
        return None

    def _due(self, thread: ThreadView, tries: int, now: float) -> float | None:
        due = now if Threads(self._backend).has_event(thread) else thread.due
        if due is None or not tries:
            return due
        # A run that left the same waits behind achieved nothing, so each further one comes later.
        return max(due, thread.fold.at / 1e6 + 2.0 ** min(tries - 1, 20))

    async def _call(self, call: _Call) -> Alarm | None:
        """The alarm that the thread still needs, if any."""
        try:
            await call.wake(call.request)
        except Exception as error:
            return _after_fault(call.request.thread_id, error, await off_loop(self._backend.now))
        return None


def _after_fault(thread_id: str, error: Exception, now: float) -> Alarm:
    """When to look again. One damaged thread must not keep the others asleep."""
    if isinstance(error, ResumeError | ThreadBusyError):  # it has moved on, or its run is just letting go
        return Alarm(thread_id, UNSORTED, now + _GLANCE / 2)
    logger.error("Cannot wake thread %r yet: %s", thread_id, redact(str(error)))
    passes = isinstance(error, DispatchError) or outcomes.is_passing(error)
    return Alarm(thread_id, UNSORTED, now + (_AFTER_AN_OUTAGE if passes else _AFTER_A_FAULT))


def _unused_key(fold: Fold, pause: str) -> tuple[str, int]:
    """The key for a run that is to end the pause, and how many such runs it has had."""
    for tries in count():
        key = str(uuid5(NAMESPACE_URL, f"retoma:wake:{pause}:{tries}"))
        if Job.of(fold, key) is None:
            break
    return key, tries
