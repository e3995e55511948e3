"""One go of a worker at a submission: what to give `invoke`, when to let go, and when to give up.

Every decision is read from the journal, so a turn may be tried any number of times.
"""

from __future__ import annotations

import dataclasses
import random
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from retoma._engine.options import merge_configs
from retoma._engine.runs import CLAIM_KEY
from retoma._io.drivers import run
from retoma._journal.backend import Backend, busy
from retoma._journal.codec import decode
from retoma._journal.fold import Fold
from retoma._journal.frame import StoredTask
from retoma._journal.log import Log
from retoma._journal.progress import Progress
from retoma._journal.records import Submission, Turn
from retoma._secrets import secret_values
from retoma.budget import Budget
from retoma.errors import GraphDrained, RetomaError, ThreadBusyError
from retoma.graph._compiled import CompiledGraph
from retoma.retry._describe import describe
from retoma.runtime import RunControl
from retoma.temporal import _submitting as submitting
from retoma.temporal._outcomes import is_outage
from retoma.temporal._submitting import Job

LONG_BACK_OFF = 10.0
"""A run whose tasks all wait for longer than this many seconds gives its worker back."""
MAX_CRASHES = 5
_SUSPECT_AFTER = 2


class Served(NamedTuple):
    """A graph that a worker was given."""

    name: str  # as in `flow:agent`
    graph: CompiledGraph
    invoke: Callable[..., Any]


class Attempt:
    """`play` runs on a thread of its own, while the worker's loop calls `watch`.

    A run that kills its worker takes its neighbours with it. So that they are not all given up on
    together, a worker runs one suspect at a time, until that one finishes a task.
    """

    def __init__(self, backend: Backend, served: Served, job: Job, suspects: threading.Lock) -> None:
        self._backend, self._served, self._job, self._suspects = backend, served, job, suspects
        self.control = RunControl()
        self._log: Log | None = None
        self._probation: list[tuple[int, ...]] = []  # while it holds `suspects`: its progress at the start

    def play(self) -> float | None:
        """The seconds until the submission wants a worker again, or None once it has ended.

        Raises only for a busy lease or for the database.
        """
        if (fold := self._read_if_open()) is None:
            return None
        if wait := _back_off(fold):
            return wait
        crashes = _crashes(fold)
        if crashes >= MAX_CRASHES:
            return self._close(_given_up(fold))
        if crashes >= _SUSPECT_AFTER:
            if not self._suspects.acquire(blocking=False):
                return random.uniform(0.5, 2)
            self._probation.append(_progress(fold))
        try:
            return self._after(self._run(fold, crashes))
        finally:
            self._end_probation()

    def watch(self) -> None:
        if (log := self._log) is None or not log.lock.acquire(blocking=False):
            return
        try:
            if _back_off(log.fold) > LONG_BACK_OFF:
                self.control.request_drain("a long back-off")
            if self._probation and _progress(log.fold) not in self._probation:
                self._end_probation()
        finally:
            log.lock.release()

    def _end_probation(self) -> None:
        try:
            self._probation.pop()  # atomic, and both threads may get here
        except IndexError:
            return
        self._suspects.release()

    def _read_if_open(self) -> Fold | None:
        fold = submitting.read(self._backend, self._job.thread_id)
        return fold if self._job.is_open(fold) else None

    def _run(self, fold: Fold, crashes: int) -> BaseException | None:
        _, submission, taken = fold.inbox
        assert submission is not None
        graph = self._served.graph
        turn, seq = (
            Turn(graph._plan.root or list(graph._plan.output_keys), _progress(fold), crashes),
            fold.seq,
        )

        def claim(log: Log) -> Turn | None:
            if log.lease.thread_id != self._job.thread_id:  # a node's own run, which inherits the config
                return None
            if log.fold.seq != seq:  # what to give it was decided without the lease
                raise busy(self._job.thread_id)
            self._log = log
            return turn

        try:
            self._check_name(submission.graph)
            input = None if taken or submission.input is None else decode(submission.input)
            place = {"thread_id": fold.thread_id, "checkpoint_id": None if taken else submission.checkpoint}
            config = merge_configs(decode(submission.config), place, {CLAIM_KEY: claim})
            arguments = decode(submission.arguments) if submission.arguments else {}
            # Under a weaker durability, a crash could go uncounted.
            arguments.update(durability="sync", budget=None if taken else _budget(graph, fold, submission))
            self._served.invoke(input, config, control=self.control, **arguments)
        except BaseException as error:  # a node may even call sys.exit
            return error
        return None

    def _check_name(self, wanted: str) -> None:
        if ":" in wanted and wanted != self._served.name:
            raise RetomaError(
                f"Thread {self._job.thread_id!r} was submitted to {wanted}, but the worker's graph of that "
                f"name is {self._served.name}. Give each its own name or task queue."
            )

    def _after(self, error: BaseException | None) -> float | None:
        if (fold := self._read_if_open()) is None:  # its outcome is in the journal, a node's error too
            return None
        if error and (isinstance(error, ThreadBusyError) or is_outage(error)):
            raise error
        if isinstance(error, GraphDrained) and self.control.drain_requested:
            return _back_off(fold)
        return self._close(error)

    def _close(self, error: BaseException | None) -> float | None:
        facts = describe(error, secret_values(self._served.graph.config or {})) if error else None
        run(submitting.close(self._backend, self._job, "failed" if error else "void", facts))
        return None


def _budget(graph: CompiledGraph, fold: Fold, submission: Submission) -> Budget | None:
    """Each limit of a submission replaces one of the thread's, or of the graph's."""
    if not submission.limits:
        return None
    recorded = None if submission.fresh else fold.run.budget
    limits: dict[str, Any] = {
        **(recorded or dataclasses.asdict(graph.budget or Budget())),
        **submission.limits,
    }
    return Budget(**limits)


def _progress(fold: Fold) -> tuple[int, ...]:
    frames = fold.frames.values()
    newest = max((frame.checkpoint.seq for frame in frames if frame.checkpoint), default=0)
    return newest, sum(task.writes is not None for frame in frames for task in frame.tasks.values())


def _crashes(fold: Fold) -> int:
    """How many turns in a row were cut off with no task finished in between."""
    if fold.end or not fold.inbox.taken or not fold.run.turn:
        return 0
    last = Turn(*fold.run.turn)
    return last.crashes + 1 if tuple(last.progress) == _progress(fold) else 1


def _given_up(fold: Fold) -> RetomaError:
    nodes = ", ".join(sorted({task.node for task in fold.root.tasks.values() if not task.routed}))
    return RetomaError(
        f"The run on thread {fold.thread_id!r} lost its worker {MAX_CRASHES} times in a row, in {nodes}, "
        "without finishing a task. Look for what ends the process, such as too little memory, and resume it."
    )


def _back_off(fold: Fold) -> float:
    """The seconds until any task has something to do, if all of them wait for a retry or an answer."""
    if not fold.inbox.taken:
        return 0.0
    now = time.time()
    return min(
        (due - now for task in fold.root.tasks.values() for due in _dues(fold, task, now)), default=0.0
    )


def _dues(fold: Fold, task: StoredTask, now: float) -> Iterator[float]:
    progress = task.progress
    if task.routed or (
        progress and progress.waiting and len(fold.open_questions(task)) == len(progress.asked)
    ):
        return
    retries = {key: due for key, (_, due) in progress.retries.items() if due > now} if progress else {}
    inner = [task for frame in fold.subgraphs(task) for task in frame.tasks.values()]
    if progress and retries:
        yield now if any(_is_unjournaled(progress, key) for key in retries) else min(retries.values())
    elif inner:
        for inner_task in inner:
            yield from _dues(fold, inner_task, now)
    else:
        yield now


def _is_unjournaled(progress: Progress, key: str) -> bool:
    """Whether a retry is inside a subgraph with no checkpoints, whose finished steps a drain would lose."""
    while effect := progress.effects.get(key):
        key = effect.parent
    return ">" in key.removeprefix(progress.key)
