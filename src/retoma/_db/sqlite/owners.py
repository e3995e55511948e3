"""Which threads of a SQLite file have a living owner.

An owner locks one byte, at its thread's number, of an empty file beside the database. The system drops
the lock when the process dies, so a crashed thread is free at once. A process opens that file once, and
a table tells its own runs apart. A forked child closes its copy, which would outlive a dead owner.
"""

from __future__ import annotations

import os
import sys
import weakref
from functools import partial
from pathlib import Path

from retoma._common.locks import RLock
from retoma._db.sqlite import locks
from retoma._db.sqlite.descriptors import Identity, identity_at, identity_of
from retoma._db.sqlite.locks import Range, best_lock, succeeds


class Owners:
    """The owners within this process, which is all that a database in memory can have.

    Giving up is safe at any point, also when Ctrl-C has cut short the taking or an earlier giving up.
    """

    def __init__(self) -> None:
        self._mine: dict[int, object] = {}
        self._mutex = RLock()

    def take(self, number: int, owner: object, *, instead_of: object = None) -> bool:
        """`instead_of` is an owner in this process who is leaving, and whose lock passes straight on."""
        with self._mutex:
            current = self._mine.get(number)
            if current is not None:
                if current is instead_of:
                    self._mine[number] = owner
                return self._mine[number] is owner
            self._mine[number] = owner  # first, so that no lock is ever held without an owner
            if self._lock(number):
                return True
            del self._mine[number]
            return False

    def give_up(self, number: int, owner: object) -> None:
        with self._mutex:
            if self._mine.get(number) is owner:
                self._unlock(number)
                del self._mine[number]

    def keep(self, number: int) -> None:
        """Lock a thread again, on a system where reading the database's folder unlocks it."""
        if sys.platform != "win32" and not locks.DESCRIPTION_LOCKS:
            with self._mutex:
                if number in self._mine:
                    self._lock(number)

    def is_taken(self, number: int) -> bool:
        with self._mutex:
            return number in self._mine or not self._is_free(number)

    def _lock(self, number: int) -> bool:
        return True

    def _unlock(self, number: int) -> None:
        pass

    def _is_free(self, number: int) -> bool:
        return True

    def _after_fork(self) -> None:
        self._mine = {}
        self._mutex = RLock()


class _FileOwners(Owners):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        self._open()

    def _open(self) -> None:
        self._opened = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        self._closer = weakref.finalize(self, os.close, self._opened)
        self._closer.atexit = False

    @property
    def _fd(self) -> int:
        if not self._closer.alive:
            self._open()
        return self._opened

    def _after_fork(self) -> None:
        super()._after_fork()
        self._closer()

    if sys.platform == "win32":

        def _lock(self, number: int) -> bool:
            return self._change(number, lock=True)

        def _unlock(self, number: int) -> None:
            self._change(number, lock=False)

        def _is_free(self, number: int) -> bool:
            return self._change(number, lock=True) and self._change(number, lock=False)

        def _change(self, number: int, *, lock: bool) -> bool:
            import msvcrt

            os.lseek(self._fd, number, os.SEEK_SET)
            return succeeds(
                partial(msvcrt.locking, self._fd, msvcrt.LK_NBLCK if lock else msvcrt.LK_UNLCK, 1)
            )

    else:

        def _lock(self, number: int) -> bool:
            return best_lock(self._fd, Range(number)).take()

        def _unlock(self, number: int) -> None:
            best_lock(self._fd, Range(number)).unlock()

        def _is_free(self, number: int) -> bool:
            return best_lock(self._fd, Range(number)).is_free()


_FILES: weakref.WeakValueDictionary[Identity | None, _FileOwners] = weakref.WeakValueDictionary()
_opening = RLock()


def owners_of(database: str) -> Owners:
    path = f"{Path(database).resolve()}-lock"
    with _opening:
        owners = _FILES.get(identity_of(path))
        if owners is None:
            owners = _FileOwners(path)
            _FILES[identity_at(owners._fd)] = owners
        return owners


def _after_fork() -> None:
    global _opening
    _opening = RLock()
    for owners in _FILES.values():
        owners._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
