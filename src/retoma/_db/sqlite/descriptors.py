"""Our own descriptors of SQLite's files, which we may not simply close.

Closing one would drop the locks of every other connection in this process, the user's included. So a
descriptor that is given back is kept for the next borrower, until nothing else here has its file open.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from retoma._common.locks import RLock
from retoma._db.sqlite.locks import Range, best_lock

if sys.platform != "win32":
    import fcntl

Identity: TypeAlias = tuple[int, int]


class Descriptor(NamedTuple):
    fd: int
    path: str
    identity: Identity
    in_use: Range  # what a connection keeps locked for as long as it has the file open


mutex = RLock()
_borrowed: set[Descriptor] = set()
_spare: set[Descriptor] = set()
_inherited: set[Identity] = set()


def identity_of(path: str) -> Identity | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def identity_at(fd: int) -> Identity:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino


def borrow(path: str, in_use: Range) -> Descriptor:
    with mutex:
        identity = identity_of(path)
        found = next((spare for spare in _spare.copy() if spare.identity == identity), None)
        if found is None or not _claim(found):
            fd = os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)
            found = Descriptor(fd, path, identity_at(fd), in_use)
        _borrowed.add(found)
        return found


def give_back(*descriptors: Descriptor) -> None:
    """They must hold no locks any more."""
    with mutex:
        _borrowed.difference_update(descriptors)
        _spare.update(descriptors)
        close_spares()


def close_spares() -> None:
    with mutex:
        if spares := _spare.copy():
            in_use = open_files()
            for spare in spares:
                # With no list to go by, wait until the last connection has deleted the -shm file.
                is_needed = spare.identity in in_use if in_use is not None else _has_index(spare.path)
                if not is_needed and _claim(spare):
                    os.close(spare.fd)


def is_still_connected(identity: Identity) -> bool:
    """Whether a connection in this process has this file open, which may have lost its name."""
    with mutex:
        # We keep a descriptor for as long as anyone does. After that, a new file may get its identity.
        kept = {descriptor.identity for descriptor in _borrowed | _spare}
        if identity not in kept | _inherited:
            return False
        for fd in (open_files() or {}).get(identity, ()):
            with suppress(OSError):  # closed meanwhile
                # SQLite opens it for writing, unlike a search of the folder that is just passing by.
                if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_RDWR and identity_at(fd) == identity:
                    return True
        return False


def open_files(besides: Descriptor | None = None) -> dict[Identity, list[int]] | None:
    """What this process has open, spares aside, or None if the system does not list it."""
    try:
        listed = {int(name) for name in os.listdir("/dev/fd")}  # noqa: PTH208
    except OSError:
        return None
    spares = {spare.fd for spare in _spare.copy()}
    if besides:
        spares.add(besides.fd)
    if not spares <= listed:  # FreeBSD lists only the first three
        return None
    found: dict[Identity, list[int]] = {}
    for fd in listed - spares:
        with suppress(OSError):  # closed meanwhile
            found.setdefault(identity_at(fd), []).append(fd)
    return found


def _has_index(path: str) -> bool:
    return identity_of(path.removesuffix("-shm") + "-shm") is not None


def _claim(spare: Descriptor) -> bool:
    """The collector may close a connection, and so come in here, at any point of the same thread."""
    try:
        _spare.remove(spare)
    except KeyError:
        return False
    return True


def after_fork_in_child() -> None:
    """Share no descriptor with the parent, whose locks have to end when it dies.

    Any that is left at a fork belongs to a file which some connection has carried into this process.
    SQLite takes that connection's locks for its own, though they stayed behind, so we take them for it.
    """
    global mutex
    mutex = RLock()
    inherited = _borrowed | _spare
    _borrowed.clear()
    _spare.clear()
    for descriptor in inherited:
        os.close(descriptor.fd)
        _inherited.add(descriptor.identity)
    for path, in_use in {(descriptor.path, descriptor.in_use) for descriptor in inherited}:
        with suppress(OSError):  # too late, which `Guard` notices if this process goes on to use the file
            best_lock(borrow(path, in_use).fd, in_use, shared=True).take()
