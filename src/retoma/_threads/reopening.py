"""Taking back the answers that a node failed on, so that its questions can be answered again.

An answer is kept through a failure, because the node may have acted on it, and a late second answer must not
replace it. So a person has to ask for this. The task keeps its finished effects.
"""

from __future__ import annotations

from retoma._journal.fold import Fold
from retoma._journal.log import Log
from retoma._journal.progress import Progress
from retoma._journal.records import Answered, Asked, End
from retoma._threads.status import Status
from retoma.errors import ResumeError


def failed_on(fold: Fold) -> list[Asked]:
    """The latest questions of each failed task, if it would take their answers again."""
    return [
        question
        for frame in fold.frames.values()
        if fold.is_active(frame)
        for task in frame.tasks.values()
        if task.progress and task.progress.error and not (task.routed or task.progress.waiting)
        for question in task.progress.asked
        if question[0] in fold.answers and _is_asked_again(task.progress, question[0])
    ]


def _is_asked_again(progress: Progress, key: str) -> bool:
    """A question's key begins with that of the call that asked it. A subgraph's task speaks for itself."""
    wait = progress.waits.get(key)
    if wait and (wait.event or wait.until is not None):  # an event is used up, and a deadline may be past
        return False
    finished = [call for call, effect in progress.effects.items() if effect.status == "finished"]
    with_tasks = [f"{call.key}." for call in progress.subgraphs.values() if call.frame is not None]
    return not key.startswith((*finished, *with_tasks))


def reopen(log: Log) -> None:
    if not (questions := failed_on(log.fold)):
        raise ResumeError(
            f"No node of thread {log.fold.thread_id!r} failed on an answer, so there is none to take back."
        )
    for key, _, _ in questions:
        log.append(Answered(key, None))
    log.end(End(Status.PAUSED))
