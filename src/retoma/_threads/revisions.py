"""Tying an action to the thread as a person saw it.

A revision names a thread's last record. An action that brings one is refused if the thread has moved on, so
two clicks, or two reviewers, cannot pass two pauses. Two actions are held to less, since others may rightly
act in between: an answer that names its question, and a cancellation of a run that is going.
"""

from __future__ import annotations

from typing import Any

from retoma._journal.fold import Fold
from retoma._threads import rules
from retoma.errors import ResumeError

UNUSED = "none"
"""The revision of a thread that has no records."""


def of(fold: Fold | None) -> str:
    return f"{fold.salt}.{fold.seq}" if fold and fold.seq else UNUSED


def check(fold: Fold | None, seen: str | None, input: Any = None) -> None:
    """For an edit, or a run with this input."""
    if seen in (None, of(fold)):
        return
    if not (fold and rules.brings_answers(input) and rules.is_by_id(input.resume)):
        raise _outdated("has moved on")
    checkpoints = (frame.checkpoint for frame in fold.frames.values() if fold.is_active(frame))
    edits = [made.seq for made in checkpoints if made and made.source in ("update", "fork")]
    if max(edits, default=0) > _seq(fold, seen):
        raise _outdated("was edited")


def check_same_run(fold: Fold | None, seen: str | None) -> None:
    if not (seen and fold and (going := fold.inbox.open)):
        check(fold, seen)
    elif going.seq > _seq(fold, seen):
        raise _outdated("has begun another run")


def _seq(fold: Fold, seen: str | None) -> int:
    salt, _, seq = (seen or "").rpartition(".")
    if salt != fold.salt or not seq.isdecimal():
        raise _outdated("has moved on")
    return int(seq)


def _outdated(what: str) -> ResumeError:
    return ResumeError(
        f"The thread {what} since you saw it, so this did not act. Someone else may have acted first. "
        "Look at it again."
    )
