"""Knowing that a database's files are still in their places, without a look at each.

Looking at a file that is being written is dear: Linux then gives its next write an exact time, which it has
to journal. Deleting or replacing a file changes the times of its folder, so those are looked at instead.

A file system's clock moves in ticks, and two changes in one tick leave the same times. So times stand for
the files only if those were found in their places more than a tick after the times were first seen.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic

_TICK_SECONDS = 0.05  # the longest is a hundredth
_COARSE_TICK_SECONDS = 2.5  # where times have no fraction of a second, as on FAT


class Folder:
    def __init__(self, path: str) -> None:
        self._path = path
        self._seen: object = None
        self._seen_since = 0.0
        self._trusted: object = None

    def unless_unchanged(self, check: Callable[[], None]) -> None:
        """Call `check`, unless it has passed and no name in the folder can have changed since."""
        try:
            status = os.stat(self._path)  # noqa: PTH116
        except OSError:  # `check` will say what is missing
            check()
            return
        stamp = status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
        if stamp == self._trusted:
            return
        now = monotonic()
        if stamp != self._seen:
            self._seen_since, self._seen = now, stamp
        check()
        tick = _TICK_SECONDS if status.st_mtime_ns % 10**9 else _COARSE_TICK_SECONDS
        if now - self._seen_since > tick:
            self._trusted = stamp
