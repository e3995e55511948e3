"""A worker's rules around a turn: when to let go of a run, when to keep it apart, and when to give up."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from retoma._io.drivers import Program, run
from retoma._journal.fold import Fold
from retoma._runs import submitting, waiting
from retoma._runs.crashes import ON_A_WORKER, SUSPECT_AFTER, progress, recorded_deaths
from retoma._runs.streaming.feed import Feed
from retoma._runs.streaming.table import ChunkTable
from retoma._runs.submitting import Closed, Job
from retoma._runs.turn import Turn
from retoma.checkpoint._inside import backend_of
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.errors import NewerThreadError, RetomaError, ThreadBusyError
from retoma.graph._compiled import CompiledGraph

logger = logging.getLogger("retoma.temporal")

# A run that is for newer code is offered to the workers again after a quarter of the time that it has waited.
_SOONEST_OFFER, _LATEST_OFFER = 0.5, 10.0


class TooNew:
    """The versions that a worker's graph has been refused for. It need not take a thread to learn that again.

    That matters where only a subgraph is newer, since finding out then runs the node that calls it.
    """

    def __init__(self) -> None:
        self._known: set[tuple[str | None, int]] = set()  # the subgraph's node, if any, and the version

    def add(self, refusal: NewerThreadError) -> None:
        self._known.add((refusal.node, refusal.thread_version))

    def holds_for(self, fold: Fold) -> bool:
        return any((frame.node, frame.version) in self._known for frame in fold.frames.values())


class Hosted(NamedTuple):
    """A graph that a worker was given."""

    name: str  # as in `flow:agent`
    graph: CompiledGraph
    too_new: TooNew
    on_loop: Callable[[Program[bool]], bool] | None = None  # the driver of a graph that needs asyncio


class Attempt:
    """`play` runs on a thread of its own, while the worker's loop calls `watch`.

    A worker runs one suspect at a time, until that one finishes a task, so that the runs that died
    together are not all given up on together.
    """

    def __init__(
        self,
        saver: BaseCheckpointSaver,
        hosted: Hosted,
        job: Job,
        suspects: threading.Lock,
        chunks: ChunkTable | None = None,
    ) -> None:
        self._backend = backend_of(saver)
        self._hosted, self._job, self._suspects = hosted, job, suspects
        self._chunks = chunks
        self._turn = Turn(self._backend, hosted.graph, job)
        self.control = self._turn.control
        self._probation: list[tuple[int, ...]] = []  # while it holds `suspects`: its progress at the start

    def position(self) -> int:
        """Where the thread stands, as far as that can be told without reading its records."""
        thread = self._backend.thread(self._job.thread_id)
        return thread.seq if thread else 0

    def play(self, losses: int = 0) -> float | None:
        """The seconds until the submission wants a worker again, or None once it has ended.

        `losses` is how many workers in a row it has lost with no commit in between, which the journal
        cannot tell.
        """
        if losses > 2 * ON_A_WORKER.limit:
            raise RetomaError(
                "Its workers die even of reading it, so it is left as it is. Resume it once they have "
                "more memory."
            )
        if (fold := self._read_if_open()) is None:
            return None
        if wait := self._seconds_asleep(fold):
            return wait
        if self._hosted.too_new.holds_for(fold):
            logger.info("Thread %r is left to a newer worker.", fold.thread_id)
            return _until_next_offer(fold)
        deaths = ON_A_WORKER.deaths(recorded_deaths(fold), losses)
        if refusal := self._wrong_graph(fold) or ON_A_WORKER.refusal(fold, deaths):
            run(self._turn.fail(refusal))
            return None
        if deaths >= SUSPECT_AFTER:
            if not self._suspects.acquire(blocking=False):
                raise ThreadBusyError("It has lost several workers, and waits for another such run.")
            self._probation.append(progress(fold))
        on_loop, feed = self._hosted.on_loop, self._feed(fold)
        try:
            ended = (on_loop or run)(self._turn.play(fold, is_async=on_loop is not None, stream=feed))
        except NewerThreadError as refusal:
            self._hosted.too_new.add(refusal)
            logger.warning("Thread %r is left to a newer worker. %s", fold.thread_id, refusal)
            return _until_next_offer(fold)
        finally:
            self._end_probation()
        if self._chunks and feed and feed.tape:
            self._chunks.store(feed.tape)
        return None if ended or (fold := self._read_if_open()) is None else self._seconds_asleep(fold)

    def _feed(self, fold: Fold) -> Feed | None:
        asked = fold.inbox.latest
        if self._chunks and asked and asked.stream_modes:
            return Feed(asked.stream_modes, asked.stream_subgraphs, self._chunks.new_tape)
        return None

    def watch(self) -> None:
        if (log := self._turn.log) is None or not log.lock.acquire(blocking=False):
            return
        try:
            if self._probation and progress(log.fold) not in self._probation:
                self._end_probation()
        finally:
            log.lock.release()

    def _seconds_asleep(self, fold: Fold) -> float:
        until = waiting.sleeps_until(self._backend, fold)
        return max(until - self._backend.now(), 0.0) if until else 0.0

    def _end_probation(self) -> None:
        try:
            self._probation.pop()  # atomic, and both threads may get here
        except IndexError:
            return
        self._suspects.release()

    def _read_if_open(self) -> Fold | None:
        fold = submitting.read(self._backend, self._job.thread_id)
        return fold if self._job.is_open(fold) else None

    def _wrong_graph(self, fold: Fold) -> RetomaError | None:
        assert fold.inbox.latest is not None
        if ":" in (wanted := fold.inbox.latest.graph) and wanted != self._hosted.name:
            return RetomaError(
                f"Thread {self._job.thread_id!r} was submitted to {wanted}, but the worker's graph of that "
                f"name is {self._hosted.name}. Give each its own name or task queue."
            )
        return None


def _until_next_offer(fold: Fold) -> float:
    waited = time.time() - fold.at / 1e6
    return min(max(waited / 4, _SOONEST_OFFER), _LATEST_OFFER)


def cancel(saver: BaseCheckpointSaver, job: Job) -> None:
    backend = backend_of(saver)
    if job.is_open(submitting.read(backend, job.thread_id)):  # otherwise a later run may hold the thread
        run(submitting.close(backend, job, Closed.CANCELLED))
