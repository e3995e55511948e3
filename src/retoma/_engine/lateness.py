"""Refusing an answer that comes after its question's deadline, and saying what was decided instead."""

from __future__ import annotations

from collections.abc import Iterable

from retoma._journal import ids
from retoma._journal.codec import decode_plain
from retoma._journal.fold import Fold
from retoma._threads import rules, waits
from retoma.errors import UnknownInterruptError


def refuse_if_late(fold: Fold, given: Iterable[str], now: float | None) -> None:
    """Raise if one of these ids is of a question that has timed out, or whose deadline is before `now`."""
    late = {key: (at / 1e6, default) for key, (at, default) in fold.timed_out.items()}
    for wait in waits.open_waits(fold) if now is not None else ():
        progress = wait.frame.tasks[wait.task].progress
        stored = progress.waits.get(wait.key) if progress else None
        if stored and now is not None and wait.until is not None and wait.until <= now:
            late[wait.key] = (wait.until, stored.default)
    keys = {ids.public_id(fold.seed, key): key for key in late}
    for public in given:
        if public in keys:
            raise _too_late(fold, public, *late[keys[public]], is_applied=keys[public] in fold.timed_out)


def _too_late(
    fold: Fold, public: str, at: float, default: bytes | None, *, is_applied: bool
) -> UnknownInterruptError:
    if default is None:
        decided = f"It has no default, so its node {'got' if is_applied else 'gets'} WaitTimeoutError."
    else:
        decided = f"It {'took' if is_applied else 'takes'} its default, {decode_plain(default)!r:.200}."
    advice = "" if is_applied else " Invoke the thread with None to go on."
    return UnknownInterruptError(
        f"The answer came too late, and was not used: question {public} on thread {fold.thread_id!r} "
        f"timed out at {waits.shown_time(at)}. {decided}{advice}",
        reason="timed_out",
        interrupt_ids=[public],
        pending_ids=[ids.public_id(fold.seed, key) for key, _, _ in rules.open_questions(fold)],
    )
