"""The process's worker threads.

The pool has no upper size, so work that waits on other work cannot starve it. Callers bound their
own concurrency. Work goes to the thread that has been idle the shortest time, so that a trickle of it
does not keep alive all the threads of an earlier rush.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

_IDLE_SECONDS = 10.0
_Inbox = SimpleQueue[Callable[[], object]]


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # The inbox of each idle thread. It needs no lock, which Ctrl-C could leave locked for good.
        self._idle: list[_Inbox] = []

    def start(self, work: Callable[[], object]) -> None:
        """Run `work`, which must not raise, on another thread."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._serve, args=[inbox], name="retoma-worker", daemon=True).start()
        inbox.put(work)

    def _serve(self, inbox: _Inbox) -> None:
        while True:
            try:
                inbox.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with suppress(ValueError):  # then work is on its way to this thread
                    self._idle.remove(inbox)
                    return
            else:
                self._idle.append(inbox)


_POOL = _Pool()
start_thread = _POOL.start

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_POOL.reset)
