"""Going back: the past state from which a fork of a thread starts."""

from __future__ import annotations

from collections.abc import Iterator

from retoma._io.drivers import Program
from retoma._journal import ids
from retoma._journal.backend import Backend
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.log import Log, holding
from retoma._journal.reader import Reader
from retoma._journal.records import Answered, End, Restored
from retoma.errors import CorruptJournalError, ResumeError

FORKED = "forked"
"""The verdict on the `End` that a fork begins its own life with."""


def current_frame(fold: Fold, checkpoint_id: str) -> Frame | None:
    """The frame that is still at this checkpoint, if one is."""
    place = ids.checkpoint_place(checkpoint_id)
    frame = fold.frames.get(place[1]) if place else None
    return frame if frame and frame.checkpoint_id == checkpoint_id else None


def pauses(reader: Reader, checkpoint_id: str) -> Iterator[Fold]:
    """The thread at each moment when, at this checkpoint, it waited for an answer."""
    fold, frame = reader.reach(checkpoint_id)
    answering = False
    try:
        for entry in reader.stay(fold, frame):
            if isinstance(entry.record, Answered) and not answering and _is_asking(fold):
                yield fold.copy()
            answering = isinstance(entry.record, Answered)
    except CorruptJournalError:  # going back to before the damage is the way out of it
        pass
    if _is_asking(fold):
        yield fold


def _is_asking(fold: Fold) -> bool:
    return any(fold.open_questions(task) for task in fold.root.tasks.values())


def afresh(reader: Reader, checkpoint_id: str, *, keep_questions: bool = False) -> Fold:
    """The thread as the checkpoint was made, so that every task that followed runs again.

    With `keep_questions`, what those tasks first asked can be answered without running them first.
    """
    past, _ = reader.reach(checkpoint_id)
    paused = next(pauses(reader, checkpoint_id), None) if keep_questions else None
    for frame in past.frames.values():
        for task in frame.tasks.values():
            if task.progress:
                task.progress.waiting = False
    for number, task in paused.root.tasks.items() if paused else ():
        if task.progress and (progress := past.root.progress(number)):
            progress.remember_questions(task.progress.asked)
    return past


def go_back(log: Log, past: Fold, checkpoint_id: str, *, hidden: bool = False) -> None:
    """Make `past` the head, on a new branch. `hidden` leaves the fork itself out of history."""
    _forget_attempts(past)
    log.append(Restored(past.dump(), checkpoint_id, hidden))


def _forget_attempts(fold: Fold) -> bool:
    """The tasks of a fork are new tasks: their effects run again. Says whether there were any."""
    forgot = False
    for frame in fold.frames.values():
        for task in frame.tasks.values():
            if task.progress and task.progress.forget_attempts():
                forgot = True
    return forgot


def source_reader(backend: Backend, thread_id: str) -> Reader:
    reader = Reader.open(backend, thread_id)
    if reader is None:
        raise ResumeError(f"There is no thread {thread_id!r} to copy.")
    return reader


def fork(backend: Backend, source: str, checkpoint_id: str | None, target: str) -> Program[Fold]:
    """Copy a thread's history, up to a checkpoint or whole, to a new thread that can go its own way."""

    def copy(log: Log) -> Fold:
        reader, until = source_reader(backend, source), None
        if checkpoint_id and not reader.view(checkpoint_id).is_head:
            until = (next(pauses(reader, checkpoint_id), None) or reader.reach(checkpoint_id)[0]).seq
        log.copy_from(reader, until)
        if _forget_attempts(state := log.fold.copy()):
            log.append(Restored(state.dump(), None), log.fold.at)
        log.end(End("paused" if log.fold.root.tasks else "done", verdict=FORKED), log.fold.at)
        return log.fold

    return holding(backend, target, lambda log: backend.read(lambda: copy(log)))
