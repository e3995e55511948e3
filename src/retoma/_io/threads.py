"""The process's worker threads.

The pool has no upper size, so work that waits on other work cannot starve it. Callers bound their
own concurrency.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

_IDLE_SECONDS = 10.0


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._work: SimpleQueue[Callable[[], object]] = SimpleQueue()
        # A token for each idle thread. Ctrl-C can leave a semaphore locked for good.
        self._idle: SimpleQueue[None] = SimpleQueue()

    def _claim_idle(self) -> bool:
        try:
            self._idle.get_nowait()
        except Empty:
            return False
        return True

    def start(self, work: Callable[[], object]) -> None:
        """Run `work`, which must not raise, on another thread."""
        if not self._claim_idle():
            threading.Thread(target=self._serve, name="retoma-worker", daemon=True).start()
        self._work.put(work)

    def _serve(self) -> None:
        while True:
            try:
                self._work.get(timeout=_IDLE_SECONDS)()
            except Empty:
                if self._claim_idle():  # otherwise work is on its way to this thread
                    return
            else:
                self._idle.put(None)


_POOL = _Pool()
start_thread = _POOL.start

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_POOL.reset)
