"""What a thread waits for, other than a person, and until when. The engine and every screen ask here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypedDict

from retoma._journal import ids
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.progress import Progress
from retoma._journal.travel import FORKED
from retoma._threads import rules
from retoma._threads.configs import timestamp
from retoma._threads.status import WaitKind


class OpenWait(NamedTuple):
    frame: Frame
    task: int
    key: str
    kind: str
    until: float | None
    event: str | None = None


class WaitData(TypedDict):
    kind: str  # a `WaitKind`
    id: str  # for a question or an event, that of its interrupt
    node: str
    task: str
    event: str | None
    until: str | None
    needs_resume: bool  # nothing wakes it by itself, not even at `until`


def _unfinished(fold: Fold) -> Iterator[tuple[Frame, int, StoredTask, Progress]]:
    """A subgraph's tasks come before the task that called it."""
    for frame in reversed(fold.frames.values()):
        if fold.is_active(frame):
            for number, task in frame.tasks.items():
                if task.progress and not task.routed:
                    yield frame, number, task, task.progress


def open_waits(fold: Fold) -> list[OpenWait]:
    """Sleeps, back-offs that are parked, questions with a deadline, and awaited events."""
    found: list[OpenWait] = []
    asked = {key for key, _, _ in rules.open_questions(fold)}
    times: set[float | None] = set()
    for frame, number, task, progress in _unfinished(fold):
        wakes_at = rules.wakes_at(task)
        for key, wait in progress.waits.items():
            if rules.is_sleeping(progress, wait) if wait.kind == WaitKind.SLEEP else key in asked:
                found.append(OpenWait(frame, number, key, wait.kind, wait.until, wait.event))
                times.add(wait.until)
        if (
            wakes_at is not None and wakes_at not in times
        ):  # otherwise it is that of a sleep, or of a subgraph
            found.append(OpenWait(frame, number, progress.key, WaitKind.BACKOFF, wakes_at))
            times.add(wakes_at)
    return found


def is_held(fold: Fold) -> bool:
    """Whether a subgraph has stopped at a breakpoint, which only a person may pass."""
    return any(
        progress.waiting
        and not progress.asked
        and progress.wakes_at is None
        and _is_at_breakpoint(fold, task)
        for _, _, task, progress in _unfinished(fold)
    )


def _is_at_breakpoint(fold: Fold, task: StoredTask) -> bool:
    return rules.is_paused(fold) or any(frame.at_breakpoint for frame in fold.subgraphs(task))


def is_fresh_copy(fold: Fold) -> bool:
    """Nothing wakes a fork before its first resume, since it would do its source's work again, unasked."""
    return fold.end is not None and fold.end.verdict == FORKED


def due(fold: Fold) -> float | None:
    """When time alone lets the thread go on."""
    times = [wait.until for wait in open_waits(fold) if wait.until is not None]
    return min(times) if times and not is_held(fold) else None


def awaited(fold: Fold) -> list[str]:
    """The names of the events that would let the thread go on."""
    names = dict.fromkeys(wait.event for wait in open_waits(fold) if wait.event)
    return list(names) if names and not is_held(fold) else []


def as_data(fold: Fold, wait: OpenWait) -> WaitData:
    return {
        "kind": str(wait.kind),
        "id": ids.public_id(fold.seed, wait.key),
        "node": rules.node_path(fold, wait.frame, wait.frame.tasks[wait.task].node),
        "task": ids.task_id(fold.seed, wait.frame.task_key(wait.task)),
        "event": wait.event,
        "until": None if wait.until is None else shown_time(wait.until),
        "needs_resume": is_fresh_copy(fold),
    }


def shown_time(seconds: float) -> str:
    return timestamp(round(seconds * 1e6))
