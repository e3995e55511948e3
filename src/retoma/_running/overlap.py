"""Keeping an effect from running beside itself.

A thread cannot be stopped. When a timeout or a cancellation cuts off an attempt, its sync code goes on,
and the retry or the resume would make the same call while the first is still under way. So the process
keeps a list of the effects whose code is running, and a second call waits for the first.
"""

from __future__ import annotations

import os
import time
from typing import Any

from retoma._common.locks import RLock
from retoma._io.drivers import Program
from retoma._io.requests import Signal
from retoma._journal.log import RunOver
from retoma._running.run import NAP_SECONDS, Run

_WORTH_A_WARNING_SECONDS = 10.0

_lock = RLock()
_RUNNING: dict[tuple[str, str], RunningEffect] = {}


class RunningEffect:
    """One attempt of an effect. It ends when its program has, and every thread that it was cut off from."""

    def __init__(self, run: Run, key: str) -> None:
        self._id = (run.seed, key)
        self._holders = 1
        self._has_begun = self._is_replaced = False
        self.ended = Signal()
        self.result: list[Any] = []  # the result, once it has one
        _RUNNING[self._id] = self
        self._acting = run.acting
        self._acting.add(self)

    def begin(self) -> None:
        """Its start is on disk, and its code is about to run."""
        with _lock:
            if self._is_replaced:
                raise RunOver("A later run has taken over this effect.")
            self._has_begun = True

    def gives_way_to(self, run: Run) -> bool:
        """One that an earlier run is still committing may be stuck in that for ever, and need never act."""
        with _lock:
            self._is_replaced = self._is_replaced or not (self._has_begun or self._acting is run.acting)
            return self._is_replaced

    def hold(self) -> None:
        """A thread is about to work for it."""
        with _lock:
            self._holders += 1

    def let_go(self, *_: object) -> None:
        with _lock:
            self._holders -= 1
            if not self._holders:
                self.end()

    def end(self) -> None:
        with _lock:
            if _RUNNING.get(self._id) is self:
                del _RUNNING[self._id]
        self._acting.discard(self)
        self.ended.set()


def wait_for_earlier(run: Run, key: str, name: str, node: str) -> Program[list[Any]]:
    """Wait until no earlier attempt of a call is running. If one gave a result meanwhile, that, in a list."""
    warn_at: float | None = time.monotonic() + _WORTH_A_WARNING_SECONDS
    while _RUNNING and (earlier := _RUNNING.get((run.seed, key))) and not earlier.gives_way_to(run):
        run.check_still_wanted()
        if (yield from earlier.ended.wait(NAP_SECONDS)) and earlier.result:
            return earlier.result
        if warn_at and time.monotonic() > warn_at:
            warn_at = None
            run.warn(
                f"Node {node!r} is waiting for an earlier call of {name!r}, which was cut off but is still "
                "running in its thread. Give the client that it uses a timeout.",
                node,
            )
    return []


def _after_fork() -> None:
    global _lock
    _lock = RLock()
    _RUNNING.clear()  # their threads stayed with the parent


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
