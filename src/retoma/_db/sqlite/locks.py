"""Locks on ranges of a file, of the two kinds that Unix has.

A *process lock* is what SQLite takes. It is dropped when the process closes any descriptor of the file,
as after reading it. A *description lock* (Linux's open file description lock) lasts until it is unlocked
or the descriptor that took it is closed, along with its copies in forked children. The two kinds exclude
each other, even within one process.
"""

from __future__ import annotations

import errno
import os
import struct
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

if sys.platform != "win32":
    import fcntl

HELD = (errno.EACCES, errno.EAGAIN, errno.EDEADLK)
"""How the systems say that someone else has the lock."""

_FLOCK = struct.Struct("hhqqi0q")  # Linux's: type, whence, start, length, pid


class Range(NamedTuple):
    start: int
    length: int = 1


class ProcessLock:
    def __init__(self, fd: int, where: Range, *, shared: bool = False) -> None:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        self._fd, self._where = fd, where
        self._lock: Callable[[], object] = partial(
            fcntl.lockf, fd, mode | fcntl.LOCK_NB, where.length, where.start
        )
        # No Python function stands between a `finally` and this call, so Ctrl-C cannot come first.
        self.unlock: Callable[[], object] = partial(fcntl.lockf, fd, fcntl.LOCK_UN, where.length, where.start)

    def take(self) -> bool:
        return succeeds(self._lock)

    def is_free(self) -> bool:
        os.lseek(self._fd, self._where.start, os.SEEK_SET)
        return succeeds(partial(os.lockf, self._fd, os.F_TEST, self._where.length))


class DescriptionLock:
    def __init__(self, fd: int, where: Range, *, shared: bool = False) -> None:
        self._fd = fd
        self._wanted = _FLOCK.pack(fcntl.F_RDLCK if shared else fcntl.F_WRLCK, os.SEEK_SET, *where, 0)
        unlocked = _FLOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, *where, 0)
        self._lock = partial(fcntl.fcntl, fd, fcntl.F_OFD_SETLK, self._wanted)
        self.unlock: Callable[[], object] = partial(fcntl.fcntl, fd, fcntl.F_OFD_SETLK, unlocked)

    def take(self) -> bool:
        return succeeds(self._lock)

    def is_free(self) -> bool:
        in_the_way = fcntl.fcntl(self._fd, fcntl.F_OFD_GETLK, self._wanted)
        return bool(_FLOCK.unpack(in_the_way)[0] == fcntl.F_UNLCK)


def succeeds(lock: Callable[[], object]) -> bool:
    try:
        lock()
    except OSError as error:
        if error.errno in HELD:
            return False
        raise
    return True


def _has_description_locks() -> bool:
    if sys.platform != "linux":
        return False
    try:
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            DescriptionLock(nothing.fileno(), Range(0)).is_free()
    except (AttributeError, OSError):  # some sandboxes that stand in for Linux lack them
        return False
    return True


DESCRIPTION_LOCKS = _has_description_locks()


def best_lock(fd: int, where: Range, *, shared: bool = False) -> DescriptionLock | ProcessLock:
    kind = DescriptionLock if DESCRIPTION_LOCKS else ProcessLock
    return kind(fd, where, shared=shared)
