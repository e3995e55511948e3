"""Blocking calls that event loops hand to threads.

Waking a thread, and being woken by one, costs more than most such calls: a router is often one comparison.
So calls that come together are made in a row by one thread, and their results go back together.

No call waits for a slow one. A thread that takes a call while more are queued first sends for another, which
gets to run as soon as the first one blocks. Handing back results is queued like a call, for the same reason.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from retoma._io.threads import start_thread

if TYPE_CHECKING:
    import asyncio

Outcome: TypeAlias = tuple[Any, BaseException | None]
_Finished: TypeAlias = "tuple[asyncio.Future[Outcome], Outcome]"


class _Errands:
    """Its queues need no lock, which Ctrl-C could leave locked. A race only costs a needless wake-up."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._queued: deque[Callable[[], None]] = deque()
        self._finished: deque[_Finished] = deque()
        self._thread_is_coming = False
        self._handing_back_is_queued = False

    def send(self, call: Callable[[], Any], outcome: asyncio.Future[Outcome]) -> None:
        """Have `call` made on another thread, even if `outcome` is cancelled meanwhile."""
        errand = partial(self._carry_out, call, outcome)
        try:
            self._queued.append(errand)
            self._send_for_a_thread()
        except BaseException:
            with suppress(ValueError):
                self._queued.remove(errand)
            raise

    def _send_for_a_thread(self) -> None:
        if not self._thread_is_coming:
            try:
                self._thread_is_coming = True
                start_thread(self._work)
            except BaseException:
                self._thread_is_coming = False
                raise

    def _work(self) -> None:
        self._thread_is_coming = False  # before looking at the queue, so that no errand is overlooked
        while True:
            try:
                errand = self._queued.popleft()
            except IndexError:
                return
            if self._queued:
                with suppress(RuntimeError):  # the system has no thread to give, so those at work go on
                    self._send_for_a_thread()
            errand()

    def _carry_out(self, call: Callable[[], Any], outcome: asyncio.Future[Outcome]) -> None:
        try:
            self._finished.append((outcome, (call(), None)))
        except BaseException as error:
            self._finished.append((outcome, (None, error)))
        if not self._handing_back_is_queued:
            self._handing_back_is_queued = True
            self._queued.append(self._hand_back)

    def _hand_back(self) -> None:
        self._handing_back_is_queued = False
        by_loop: dict[asyncio.AbstractEventLoop, list[_Finished]] = {}
        with suppress(IndexError):
            while True:
                finished = self._finished.popleft()
                by_loop.setdefault(finished[0].get_loop(), []).append(finished)
        for loop, own in by_loop.items():
            with suppress(RuntimeError):  # the loop is closed, and whoever waited is gone with it
                loop.call_soon_threadsafe(_settle, own)


def _settle(finished: list[_Finished]) -> None:
    for future, outcome in finished:
        if not future.done():
            future.set_result(outcome)


_ERRANDS = _Errands()
send_errand = _ERRANDS.send

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ERRANDS.reset)
