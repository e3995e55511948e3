"""Which threads of a SQLite file have a living owner.

An owner locks one byte, at its thread's number, of an empty file beside the database. The system drops
the lock when the process dies, so a crashed thread is free at once. `lockf` locks, unlike `flock`'s, do
not pass to forked children. They belong to the whole process, and closing any descriptor of the file
drops them all, so each file is opened once and a set tells this process's own runs apart.
"""

from __future__ import annotations

import errno
import os
import sys
import threading
import weakref
from pathlib import Path

_HELD = (errno.EACCES, errno.EAGAIN, errno.EDEADLK)


class Owners:
    """The owners within this process, which is all that a database in memory can have."""

    def __init__(self) -> None:
        self._mine: set[int] = set()
        self._mutex = threading.RLock()

    def take(self, number: int) -> bool:
        with self._mutex:
            if number in self._mine or not self._try("lock", number):
                return False
            self._mine.add(number)
            return True

    def give_up(self, number: int) -> None:
        with self._mutex:
            if number in self._mine:
                self._mine.remove(number)
                self._try("unlock", number)

    def is_taken(self, number: int) -> bool:
        with self._mutex:
            return number in self._mine or not self._try("test", number)

    def _try(self, action: str, number: int) -> bool:
        return True


class _FileOwners(Owners):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        weakref.finalize(self, os.close, self._fd).atexit = False

    def _try(self, action: str, number: int) -> bool:
        os.lseek(self._fd, number, os.SEEK_SET)
        try:
            _lock_byte(self._fd, action)
        except OSError as error:
            if error.errno in _HELD:
                return False
            raise
        return True


if sys.platform == "win32":
    import msvcrt

    def _lock_byte(fd: int, action: str) -> None:
        if action != "unlock":
            msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
        if action != "lock":
            msvcrt.locking(fd, msvcrt.LK_UNLCK, 1)

else:

    def _lock_byte(fd: int, action: str) -> None:
        os.lockf(fd, {"lock": os.F_TLOCK, "unlock": os.F_ULOCK, "test": os.F_TEST}[action], 1)


_FILES: weakref.WeakValueDictionary[tuple[int, int], _FileOwners] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def owners_of(database: str) -> Owners:
    path = Path(f"{Path(database).resolve()}-lock")
    with _opening:
        owners = _FILES.get(_identity(path)) if path.exists() else None
        if owners is None:
            owners = _FileOwners(path)
            _FILES[_identity(path)] = owners
        return owners


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _after_fork() -> None:
    global _opening
    _opening = threading.Lock()
    for owners in _FILES.values():
        Owners.__init__(owners)  # the child holds none of its parent's locks


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
