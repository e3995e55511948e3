"""A run's way into the queue and out of it: whether its thread can take it, and copying how it ended.

Everything here blocks, but for `admit`, which is a program.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from retoma._common.reporting import listed
from retoma._io import drivers
from retoma._io.drivers import Program
from retoma._io.requests import Blocking
from retoma._journal.fold import Fold
from retoma._journal.reader import Reader
from retoma._journal.records import Begin, Restored
from retoma._runs import outcomes, rollback, submitting, waiting
from retoma._runs.graphs import assistant_id
from retoma._runs.outcomes import EndedRun, Gone
from retoma._runs.queue import AT_REST, Also, Queue, displacement
from retoma._runs.queued_run import Cancel, Json, QueuedRun, RunStatus
from retoma._runs.request import WorkRequest
from retoma._runs.submitting import Job
from retoma._runs.thread_table import Head, ThreadTable, now
from retoma._threads import revisions
from retoma._threads.configs import timestamp
from retoma.checkpoint._sql import SqlBackend
from retoma.errors import ResumeError, RetomaError, ThreadBusyError
from retoma.retry._describe import describe

logger = logging.getLogger("retoma.server")

CANCELLED = {"error": "RunCancelledError", "message": "The run was cancelled. Its thread can be resumed."}
ROLLED_BACK: Json = {"error": "RunRolledBackError", "message": "The run was rolled back."}

WriteNotice = Callable[[QueuedRun, EndedRun | None], Mapping[str, Json]]
"""What webhooks are to be told of a run that has ended, by the notice's id."""


class NoSuchThread(RetomaError):
    def __init__(self, thread_id: str) -> None:
        super().__init__(f"There is no thread {thread_id!r}.")


class NeedsServer(RetomaError):
    """A request asks for what no worker can give. The message lists that."""


class Accepted(NamedTuple):
    """A run, with what its next turn needs."""

    run: QueuedRun
    input: Any
    fold: Fold | None  # its thread, if that has records and was read


@dataclass(frozen=True)
class Admission:
    backend: SqlBackend
    threads: ThreadTable
    queue: Queue
    server: str
    notice: WriteNotice
    notifies: bool
    on_fleet: bool

    def admit(self, request: WorkRequest, has_room: bool) -> Program[Accepted]:
        """Commit the run, whose id is the request's key, or raise why not.

        It is added only if no other has been since it was judged. So of two answers at once, the second is
        judged again, and finds the thread busy.
        """
        # New input depends on nothing in a thread at rest, so the usual run needs no read beforehand.
        is_usual = _stands_alone(request) and not (self.on_fleet and request.local_only)
        if is_usual and (accepted := (yield from self._add(request, None, has_room, AT_REST))):
            return accepted
        while True:
            completed, fold, follows = yield Blocking(partial(self._judge, request))
            if accepted := (yield from self._add(completed, fold, has_room, follows)):
                return accepted

    def _judge(self, request: WorkRequest) -> tuple[WorkRequest, Fold | None, str | None]:
        """What `_completed` gives, and the run that must still be the latest. None if it takes its turn."""
        latest = self.queue.latest_id(request.thread_id)
        head = self.threads.get(request.thread_id)
        if head is None and not request.create_thread:
            raise NoSuchThread(request.thread_id)
        waits = head is not None and self._takes_a_turn(request, head)
        if head and not waits:
            self._check_free_for(request, head)
        completed, fold = self._completed(request)
        if self.on_fleet and completed.local_only:
            raise NeedsServer(listed(completed.local_only))
        return completed, fold, None if waits else latest

    def _add(
        self, request: WorkRequest, fold: Fold | None, has_room: bool, follows: str | None
    ) -> Program[Accepted | None]:
        assert request.key and request.graph
        stored, created = request._replace(input=None, secrets=None), now()
        begins = has_room and follows is not None and not request.after_seconds
        status = RunStatus.RUNNING if begins else RunStatus.PENDING
        run = QueuedRun(request.key, request.graph, stored, created, created, status, notify=self.notifies)
        due = (yield Blocking(self.backend.now)) + request.after_seconds if request.after_seconds else None
        # Only at rest does a refusal undo the whole commit, and so leave the thread to whoever may have it.
        begins_here = begins and follows == AT_REST and not self.on_fleet
        reservation = self.backend.reservation(run.thread) if begins_here else None
        adding = self.queue.add(run, request.input, self.server, follows=follows, due=due, rider=reservation)
        if not (yield from adding):
            return None
        if reservation:
            self.backend.keep_reservation(reservation)
        return Accepted(run, request.input, fold)

    def _takes_a_turn(self, request: WorkRequest, head: Head) -> bool:
        """Whether it is to follow the thread's other runs, or to displace them."""
        if request.when_busy == "reject" or not request.fresh:
            return False
        # A scheduled run does not make its thread busy, and is displaced all the same.
        return head.is_busy or bool(displacement(request.when_busy) and self.queue.open_on(head.id))

    def _check_free_for(self, request: WorkRequest, head: Head) -> None:
        try:
            self.check_free(head, is_approval=not request.fresh)
        except ThreadBusyError:
            if request.answering and (fold := submitting.read(self.backend, head.id)):
                submitting.refuse_if_late(fold, request, self.backend.now())
            raise

    def check_free(self, head: Head, *, is_approval: bool = False) -> None:
        if not head.is_busy:
            return
        first = self.queue.first_on(head.id)
        # Whoever has seen the journal's question may answer it, although the row does not say so yet.
        if first and not self._has_ended(first):
            raise _busy(head.id, first, is_approval)
        if (again := self.threads.get(head.id)) and again.is_busy:
            raise _busy(head.id, self.queue.first_on(head.id), is_approval)

    def _has_ended(self, run: QueuedRun) -> bool:
        return run.status == RunStatus.RUNNING and not self.catch_up(run)[0].active

    # The copy in a row

    def catch_up(self, run: QueuedRun) -> tuple[QueuedRun, Fold | None]:
        """The run as the journal has it, and its thread. If it has ended there, its row is ended too."""
        # The journal first: if the thread has been deleted by now, the row then says so.
        fold = submitting.read(self.backend, run.thread)
        stored = self.queue.get(run.id) or deleted(run)
        if not stored.active:
            return stored, fold
        run = stored._replace(job=Job.of(fold, run.id) or stored.job or run.job)
        try:
            ended = outcomes.if_ended(self.backend, run.job, fold) if run.job else None
        except Gone as error:
            return self.fail(run, error), fold
        return self.end(run, ended) if ended else run, fold

    def end(self, run: QueuedRun, ended: EndedRun | None, also: Also = None) -> QueuedRun:
        """With no outcome, it was cancelled before it got into the journal."""
        if ended is None or ended.cancelled:
            return self._write(run, RunStatus.INTERRUPTED, CANCELLED, ended, also)
        if ended.error:
            return self._write(run, RunStatus.ERROR, brief(ended.error), ended, also)
        return self._write(run, RunStatus.SUCCESS, None, ended, also)

    def owes_notices(self, run: QueuedRun) -> bool:
        return run.notify or self.notifies or bool(run.request.webhook)

    def fail(self, run: QueuedRun, error: BaseException) -> QueuedRun:
        """For an error that the journal cannot hold."""
        facts = gone(str(error)) if isinstance(error, Gone) else brief(describe(error))
        return self._write(run, RunStatus.ERROR, facts, None)

    def _write(
        self, run: QueuedRun, status: RunStatus, error: Json | None, ended: EndedRun | None, also: Also = None
    ) -> QueuedRun:
        run = run._replace(status=status, error=error, updated=now())
        if run.cancelled >= Cancel.ROLLBACK or not self._end_row(run, ended, also):
            stored = self.queue.get(run.id) or run
            # Unless someone else was quicker, a rollback has been asked for.
            return self._roll_back(run) if stored.active else stored
        if error and status == RunStatus.ERROR:
            logger.warning("Run %s on thread %r failed. %s: %s", run.id, run.thread, *error.values())
        return run

    def _end_row(self, run: QueuedRun, ended: EndedRun | None, also: Also = None) -> bool:
        return self.queue.end(run, self.notice(run._replace(notify=run.notify or self.notifies), ended), also)

    def _roll_back(self, run: QueuedRun) -> QueuedRun:
        """The row ends last, so the next run waits for this, and after a crash it is done again."""
        run = run._replace(status=RunStatus.INTERRUPTED, cancelled=Cancel.ROLLED_BACK, error=ROLLED_BACK)
        try:
            effects = drivers.run(rollback.roll_back(self.backend, run.job, run.id)) if run.job else []
        except RetomaError as error:
            if outcomes.is_passing(error):
                raise
            facts = {
                "error": "RollbackError",
                "message": f"The run was stopped, and not rolled back. {error}",
            }
            run = run._replace(status=RunStatus.ERROR, cancelled=Cancel.ROLLBACK, error=facts)
        else:
            if effects:
                message = f"{ROLLED_BACK['message']} {rollback.not_undone(effects)}"
                left = {**ROLLED_BACK, "message": message, "effects": effects}
                run = run._replace(cancelled=Cancel.ROLLBACK, error=left)
        return run if self._end_row(run, None) else self.queue.get(run.id) or run

    # A request that depends on its thread

    def _completed(self, request: WorkRequest) -> tuple[WorkRequest, Fold | None]:
        """With its answer addressed, and with what it inherits. Raises if it has nothing to act on."""
        if _stands_alone(request):
            return request, None
        thread_id = request.thread_id
        if (reader := Reader.open(self.backend, thread_id)) is None:
            revisions.check(None, request.if_revision)
            if request.input is None or request.answering or request.checkpoint_id:
                raise ResumeError(f"Thread {thread_id!r} has never run. Start it with an `input`.")
            return request, None  # a command that only steers may open a thread
        fold = reader.fold_until()
        revisions.check(fold, request.if_revision, request.input)
        if not request.checkpoint_id or reader.view(request.checkpoint_id).is_head:
            if request.answering:
                answer = submitting.addressed(fold, request.input, may_repeat=False, now=self.backend.now())
                request = request._replace(input=answer)
            elif request.wakes:
                waiting.check_still_waits(fold, request.wakes)
            elif request.input is None and submitting.is_finished(fold):
                raise ResumeError(
                    f"Thread {thread_id!r} has finished, so there was nothing to continue. "
                    "Someone else may have continued it first."
                )
        return request if request.fresh else self._inheriting(request, reader, fold), fold

    def _inheriting(self, request: WorkRequest, reader: Reader, fold: Fold) -> WorkRequest:
        """With the last run's config, context and caller, where it has none. No secret was stored."""
        names = [name for name in ("config", "context", "caller") if getattr(request, name) is None]
        last = self.queue.last_begun(request.thread_id) if names else None
        if not (
            last and last.job and last.graph == request.graph and _has_same_input(reader, fold, last.job)
        ):
            return request
        if request.wakes:  # nobody has had the chance to give these again
            names += ["interrupt_before", "interrupt_after", "metadata", "webhook"]
        # Whoever names only the graph, as a wake-up and the inspector do, goes on with the same assistant.
        if request.wakes or request.labels["assistant_id"] == assistant_id(last.graph) != last.assistant_id:
            names.append("assistant")
        lost = [place for place in last.request.withheld if place.partition(".")[0] in names]
        inherited = {name: getattr(last.request, name) for name in names}
        return request._replace(**inherited, withheld=[*lost, *request.withheld])


def _stands_alone(request: WorkRequest) -> bool:
    return request.fresh and not (request.checkpoint_id or request.if_revision)


def _has_same_input(reader: Reader, head: Fold, job: Job) -> bool:
    """Whether the thread is still on this run's work. Python and the command line can give it other input."""
    if (ticket := job.ticket(head)) is None:
        return False
    if ticket.ended in (0, head.seq):
        return True
    inputs: list[int] = []
    for seq, _, record, _ in reader.entries(reader.fold_until(ticket.ended)):
        if isinstance(record, Begin) and record.fresh:
            inputs.append(seq)
        elif isinstance(record, Restored) and record.undoes:
            inputs = [earlier for earlier in inputs if earlier < record.undoes]
    return not inputs


def brief(facts: Mapping[str, Any]) -> Json:
    """A described error, as a row holds it."""
    return {"error": facts["class"].rpartition(".")[2], "message": facts["message"]}


def gone(message: str) -> Json:
    return {"error": "RunGoneError", "message": message}


def deleted(run: QueuedRun) -> QueuedRun:
    """A run whose row is no more."""
    return run._replace(status=RunStatus.ERROR, error=gone("The thread was deleted."))


def _busy(thread_id: str, run: QueuedRun | None, is_approval: bool) -> ThreadBusyError:
    who = f"run {run.id}, accepted at {timestamp(run.created)}" if run else "another process"
    advice = (
        "Someone else has answered or continued it first, or it is not waiting yet, so this did not act."
        if is_approval
        else "Wait for it or cancel it. New input can also wait its turn, with multitask_strategy='enqueue'."
    )
    return ThreadBusyError(f"Thread {thread_id!r} is busy with {who}. {advice}")
