"""The update and the targets that come with an answer stand or fall with it.

Only the node can tell whether an answer fits, and it has to see the update when it runs. So the edit is
recorded at once, and the frame remembers how to undo it. If the question is then open again, the answer
was refused. That is read from the journal alone, so the next run can finish an undo that a kill cut short.
"""

from __future__ import annotations

from collections.abc import Sequence

from retoma._engine.task import Task
from retoma._journal.codec import encode
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.log import Log
from retoma._journal.records import Change, Step

_NO_SCHEMA = encode(None)


def take_back_edit(log: Log) -> bool:
    """Undo the latest edit, if an answer that it came with has been refused. Says whether it did."""
    taken_back = [_take_back(log, frame) for frame in [*log.fold.frames.values()]]  # subgraphs have it too
    return any(taken_back)


def _take_back(log: Log, frame: Frame) -> bool:
    fold = log.fold
    if frame.undo is None or frame.checkpoint is None:
        return False
    undo = frame.undo
    reopened = {question[0] for task in frame.tasks.values() for question in fold.open_questions(task)}
    if reopened.isdisjoint(undo.answers):
        return False
    changes: dict[str, Change] = dict(undo.values)
    kept = [number for number, task in frame.tasks.items() if number in undo.tasks or task.writes is not None]
    log.append(
        Step(
            frame.id,
            "update",
            frame.checkpoint.step,
            changes,
            kept,
            joins=frame.joins,
            deferred=undo.deferred,
            at_breakpoint=frame.at_breakpoint,
            writers=frame.writers,
            hidden=True,
        )
    )
    return True


def may_be_refused(frame: Frame, task: StoredTask) -> bool:
    """Whether the latest edit came with an answer that this task has yet to check against its schema."""
    if frame.undo is None or task.progress is None or task.routed:
        return False
    return any(key in frame.undo.answers and schema != _NO_SCHEMA for key, _, schema in task.progress.asked)


def in_groups(frame: Frame | None, due: Sequence[Task]) -> list[Sequence[Task]]:
    """Tasks whose answer may be refused run first, so that no other acts on an edit that is taken back."""
    if frame is None or frame.undo is None:
        return [due] if due else []
    first, others = [], []
    for task in due:
        if task.stored and may_be_refused(frame, task.stored):
            first.append(task)
        else:
            others.append(task)
    return [group for group in (first, others) if group]
