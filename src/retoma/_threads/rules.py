"""The decisions that the engine makes from a journal. Readers call the same functions, so they agree."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.progress import Progress, Wait
from retoma._journal.records import Asked
from retoma._threads.status import Status, TaskState, WaitKind
from retoma.types import UNSET, Command


def brings_answers(input: Any) -> bool:
    return isinstance(input, Command) and input.resume is not UNSET


def is_by_id(resume: Any) -> bool:
    is_id = re.compile("[0-9a-f]{32}").fullmatch
    return isinstance(resume, dict) and any(isinstance(key, str) and is_id(key) for key in resume)


def is_new_input(input: Any, fold: Fold | None, *, is_entrypoint: bool = False) -> bool:
    """Whether a run starts its graph from the top, rather than continuing the thread in `fold`."""
    if not isinstance(input, Command):
        return input is not None
    # With nothing to continue, a command's update and targets are a state graph's input.
    has_run = fold is not None and fold.root.checkpoint is not None
    return not (has_run or is_entrypoint or brings_answers(input))


def last_status(fold: Fold) -> Status:
    """How the latest run ended. Records cannot tell one that is still going from one that crashed."""
    return Status(fold.end.status) if fold.end else Status.RUNNING


def is_paused(fold: Fold) -> bool:
    return fold.end is not None and fold.end.status == Status.PAUSED


def open_questions(fold: Fold) -> list[Asked]:
    """All that the thread waits on. A subgraph's question is also one of the task that called it."""
    return [question for task in fold.root.tasks.values() for question in fold.open_questions(task)]


def is_at_breakpoint(fold: Fold) -> bool:
    """Paused with work left and nothing to answer, so that any resume goes on."""
    return is_paused(fold) and bool(fold.root.tasks) and not open_questions(fold)


def asks_again(fold: Fold, *, answering: bool) -> bool:
    """Whether a run that is about to begin gives the paused tasks another go, although they have no answer.

    Whoever continues a paused thread without answers has seen its questions, and may have removed their
    cause. After a crash or a failure nobody has, and a run that brings answers is for the tasks that get one.
    """
    return is_paused(fold) and not answering


def still_waiting(fold: Fold, task: StoredTask, *, asking_again: bool) -> Sequence[Asked]:
    """The questions that keep a paused task from running: all of them, if none has been answered since."""
    if asking_again or task.progress is None or not task.progress.waiting:
        return ()
    return _unanswered(fold, task)


def _unanswered(fold: Fold, task: StoredTask) -> Sequence[Asked]:
    """A task's questions, unless one has its answer. That one lets it go on, and ask the others again."""
    left = fold.open_questions(task)
    return left if task.progress and len(left) == len(task.progress.asked) else ()


def wakes_at(task: StoredTask) -> float | None:
    """When a task that is parked on a sleep or a back-off can go on."""
    return task.progress.wakes_at if task.progress and task.progress.waiting and not task.routed else None


def is_sleeping(progress: Progress, wait: Wait) -> bool:
    """Whether a task is in this sleep. It may have left one behind, unfinished, before its latest pause."""
    if wait.kind != WaitKind.SLEEP or wait.ended or wait.until is None:
        return False
    return not progress.has_let_go or (progress.wakes_at is not None and wait.until >= progress.wakes_at)


def task_state(fold: Fold, task: StoredTask) -> TaskState:
    if task.writes is not None and not fold.open_questions(task):
        return TaskState.FINISHED
    if task.progress is None:
        return TaskState.PENDING
    # An answer that does not fit is an error of the task, and yet leaves the thread paused on the question.
    if (task.progress.waiting or is_paused(fold)) and _unanswered(fold, task):
        return TaskState.WAITING
    if not task.progress.error and any(
        is_sleeping(task.progress, wait) for wait in task.progress.waits.values()
    ):
        return TaskState.SLEEPING
    if task.progress.retries:
        return TaskState.RETRYING
    if wakes_at(task) is not None:
        return TaskState.SLEEPING
    return TaskState.FAILED if task.progress.error else TaskState.PENDING


def shown_state(fold: Fold, frame: Frame, task: StoredTask) -> TaskState:
    """As `task_state`, but a task has not failed while the call of its subgraph is being retried."""
    state = task_state(fold, task)
    while state == TaskState.FAILED and frame.parent and (outer := fold.frames.get(frame.parent[0])):
        caller = outer.tasks.get(frame.parent[1])
        if caller and task_state(fold, caller) == TaskState.RETRYING:
            return TaskState.RETRYING
        frame = outer
    return state


def is_handled(task: StoredTask) -> bool:
    """Whether its node has failed, and the error handler has taken over."""
    return task.progress is not None and task.progress.handling is not None


def is_subgraph_node(task: StoredTask) -> bool:
    """Whether a task has entered a graph that is itself the node, and so runs no code of its own."""
    progress = task.progress
    if progress is None or progress.handling:
        return False
    return any(not call.input for call in progress.subgraphs.values())  # any other call has a digest


def listed(frame: Frame, nodes: Iterable[str] = ()) -> list[tuple[int, StoredTask]]:
    """A step's tasks by number: the Sends, then the rest in the order of the graph's `nodes`, if given."""
    places = {name: place for place, name in enumerate(nodes)} if len(frame.tasks) > 1 else {}
    return sorted(
        frame.tasks.items(),
        key=lambda entry: places.get(entry[1].node, 0) if isinstance(entry[1].target, str) else -1,
    )


def next_nodes(frame: Frame, nodes: Iterable[str] = (), *, latest: bool = True) -> list[str]:
    """The nodes of the `latest` step that have work left. A step of the past names all that it had.

    So does one whose tasks have all finished, since an empty `next` would say that the thread is done.
    """
    tasks = [task for _, task in listed(frame, nodes)]
    left = [task for task in tasks if not task.routed] if latest else tasks
    return [task.node for task in left or tasks]


def node_path(fold: Fold, frame: Frame, node: str) -> str:
    """A node's name, after those of the subgraphs that it is in: `research/search`."""
    while frame.parent and (outer := fold.frames.get(frame.parent[0])):
        node = f"{frame.parent[2]}/{node}"
        frame = outer
    return node
