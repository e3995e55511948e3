"""Writes to the state that code makes in mid-call, and the effects that they belong to.

A replayed effect runs no code, so it would send nothing. What was sent inside it is therefore stored in
the record of its result, and a replay sends that again. `_engine/midcall.py` checks and reads the writes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from retoma._journal.codec import decode, encode

if TYPE_CHECKING:
    from retoma._running.scope import Scope


class Sent(NamedTuple):
    scope: Scope
    key: str
    value: Any
    is_tracked: bool = True  # its key is one that the journal keeps


def add(scope: Scope, writes: list[Sent]) -> None:
    task = scope.task
    with task.run.lock:
        task.sent = [*task.sent, *writes]


def stored(attempt: Scope) -> bytes | None:
    """What an effect's attempt has sent, itself or through the effects that it called."""
    writes = [[w.key, w.value] for w in attempt.task.sent if w.is_tracked and _is_within(w, attempt)]
    return encode(writes) if writes else None


def replay(caller: Scope, data: bytes) -> None:
    add(caller, [Sent(caller, key, value) for key, value in decode(data)])


def withdraw(attempt: Scope) -> None:
    """Forget what a failed attempt sent, since the next one starts again from the top."""
    task = attempt.task
    with task.run.lock:
        task.sent = [write for write in task.sent if not _is_within(write, attempt)]


def _is_within(write: Sent, attempt: Scope) -> bool:
    return attempt in write.scope.outwards()
