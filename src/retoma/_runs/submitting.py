"""Writing a request to its thread's journal, where it is called a submission, and closing one from outside.

A thread has at most one open submission. Each has a key, which the thread remembers, so a request that is
written twice, by a caller who repeats it or by a server that takes it over, is still one run.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from retoma._common.reporting import listed, warn
from retoma._common.secrets import secret_values
from retoma._engine import resuming
from retoma._engine.options import PLACE, max_concurrency, merge_configs, recursion_limit
from retoma._io.drivers import Program
from retoma._io.requests import Sleep
from retoma._journal import ids, records
from retoma._journal.backend import Backend, busy
from retoma._journal.codec import decode, encode_for, fingerprint
from retoma._journal.fold import Fold
from retoma._journal.inbox import Ticket
from retoma._journal.log import Log, holding
from retoma._journal.reader import Reader
from retoma._journal.records import End, Submission
from retoma._runs import waiting
from retoma._runs.graphs import DEFAULT_TASK_QUEUE, Route, variable_of
from retoma._runs.request import WorkRequest
from retoma._threads import revisions, rules
from retoma._threads.status import Status
from retoma.errors import ResumeError, ThreadBusyError, UnknownInterruptError

_STORED_CONFIG = frozenset(
    {"configurable", "metadata", "tags", "run_name", "recursion_limit", "max_concurrency"}
)
_LEASE_PATIENCE = 5.0  # seconds; another submitter holds a thread only for a commit


class Closed(StrEnum):
    """Why a submission was ended from outside a run. The values are stored."""

    CANCELLED = records.CANCELLED
    FAILED = "failed"
    VOID = "void"  # its run found nothing to do


class Job(NamedTuple):
    """Which submission. This is all that Temporal is told."""

    thread_id: str
    salt: str  # tells the thread from a deleted one of the same id
    seq: int

    @classmethod
    def of(cls, fold: Fold | None, key: str | None = None) -> Job | None:
        """The thread's submission with a caller's key or, with no key, its open one."""
        if fold is None:
            return None
        ticket = fold.inbox.open if key is None else _with_key(fold, _stored_key(key))
        return cls(fold.thread_id, fold.salt, ticket.seq) if ticket else None

    def ticket(self, fold: Fold | None) -> Ticket | None:
        tickets = fold.inbox.tickets if fold and fold.salt == self.salt else ()
        return next((ticket for ticket in reversed(tickets) if ticket.seq == self.seq), None)

    def is_open(self, fold: Fold | None) -> bool:
        return (ticket := self.ticket(fold)) is not None and not ticket.ended


class Receipt(NamedTuple):
    job: Job
    route: Route | None  # None once it has ended
    repeated: bool


def read(backend: Backend, thread_id: str) -> Fold | None:
    reader = Reader.open(backend, thread_id)
    return reader.fold_until() if reader else None


def submit(backend: Backend, request: WorkRequest) -> Program[Receipt]:
    """Commit the submission for a worker to find, unless the thread has it already."""

    def clock() -> float | None:
        """The time to hold an answer's deadline against."""
        return backend.now() if request.answering and not request.in_time else None

    def write(log: Log) -> Program[Receipt]:
        now = yield from backend.read(clock)
        if receipt := _earlier(log.fold, request, key, now):
            return receipt
        job = add(log, submission_for(log.fold, request, now=now))
        return Receipt(job, route_of(log.fold), repeated=False)

    key, deadline = _key(request), time.monotonic() + _LEASE_PATIENCE
    while True:
        # First without the lease, which a worker holds for as long as it runs.
        fold, now = yield from backend.read(lambda: (read(backend, request.thread_id), clock()))
        if fold and (receipt := _earlier(fold, request, key, now)):
            return receipt
        try:
            return (yield from holding(backend, request.thread_id, write))
        except ThreadBusyError:
            if time.monotonic() > deadline:
                raise
        yield Sleep(0.05)


def add(log: Log, submission: Submission) -> Job:
    """Append it to the thread's records. It is on disk with the log's next commit."""
    fold = log.fold
    if fold.inbox.open:
        raise busy(fold.thread_id)
    log.end(End(Status.QUEUED.value, submission=submission))
    return Job(fold.thread_id, fold.salt, fold.seq)


def close(
    backend: Backend, work: Job | WorkRequest, why: Closed, error: dict[str, Any] | None = None
) -> Program[None]:
    """End a submission that no run has ended, if it is still open. This needs the thread's lease.

    A request that the journal does not have yet is written first, so that a resume can take up its input.
    """

    def write(log: Log) -> Program[None]:
        yield from ()
        fold = log.fold
        job = (
            work if isinstance(work, Job) else Job.of(fold, work.key) or add(log, submission_for(fold, work))
        )
        if not job.is_open(fold):
            return
        ends_a_wait = why == Closed.CANCELLED and waiting.has_alarm(fold)
        if fold.end and not (fold.inbox.taken or ends_a_wait):  # it is left as the submission found it
            log.end(End(fold.end.status, error or fold.end.error, verdict=why.value))
        else:
            status = Status.FAILED if error else Status.STOPPED
            log.end(End(status.value, error, verdict=why.value))

    return holding(backend, work.thread_id, write)


def route_of(fold: Fold) -> Route | None:
    """That of the thread's open submission."""
    latest = fold.inbox.latest
    return Route(latest.graph, latest.queue) if latest and fold.inbox.open else None


# What is a repeat


def _stored_key(key: str) -> str:
    return ids.digest(f"key:{key}")


def _with_key(fold: Fold, stored_key: str) -> Ticket | None:
    return next((ticket for ticket in reversed(fold.inbox.tickets) if ticket.key == stored_key), None)


def _key(request: WorkRequest) -> str:
    if request.key is not None:
        return _stored_key(request.key)
    _encode(request.input)  # for its error, which says whose value it is
    graph = variable_of(request.graph) if request.fresh and request.graph else ""
    return ids.digest(f"input:{graph}:{request.checkpoint_id}:{fingerprint(request.input)}")


def _repeat_of(fold: Fold, ticket: Ticket) -> Receipt:
    job = Job(fold.thread_id, fold.salt, ticket.seq)
    return Receipt(job, None if ticket.ended else route_of(fold), repeated=True)


def _earlier(fold: Fold, request: WorkRequest, key: str, now: float | None) -> Receipt | None:
    """The submission that this one repeats, if any. Another that is still open is an error."""
    inbox, same = fold.inbox, _with_key(fold, key)
    if same and (request.key is not None or not same.ended or not _applies_again(fold, request, key)):
        if request.fresh and request.key is None and same != inbox.tickets[-1]:
            warn(
                f"Thread {fold.thread_id!r} had this input earlier, so it was taken for a repeat and did "
                "not run. To run it again, give the submission a key of its own."
            )
        return _repeat_of(fold, same)
    if inbox.open and not request.continues:
        refuse_if_late(fold, request, now)
        raise ThreadBusyError(
            f"Thread {fold.thread_id!r} has another submission that has not ended. Wait for it, or cancel it."
        )
    is_last_word = inbox.tickets and inbox.tickets[-1].ended == fold.seq
    if request.continues and (inbox.open or (is_last_word and is_finished(fold))):
        return _repeat_of(fold, inbox.tickets[-1])
    return None


def _applies_again(fold: Fold, request: WorkRequest, key: str) -> bool:
    """Whether it is a plain resume, an answer that the thread waits for, or input that never ran."""
    if request.fresh:
        unused = _unused_input(fold)
        return bool(unused and unused.key == key and fold.end and fold.end.verdict == Closed.FAILED)
    if request.checkpoint_id or not request.answering:
        return request.continues
    answer, asked = request.input.resume, rules.open_questions(fold)
    if rules.is_by_id(answer):
        return any(ids.public_id(fold.seed, question[0]) in answer for question in asked)
    return bool(asked) or rules.is_at_breakpoint(fold)


def is_finished(fold: Fold) -> bool:
    """Whether there is nothing to continue."""
    return rules.last_status(fold) == Status.DONE and not _unused_input(fold)


def _unused_input(fold: Fold) -> Submission | None:
    """New input that was cancelled or refused before it ran, if nothing has happened since."""
    tickets, latest, taken = fold.inbox
    return latest if latest and latest.fresh and not taken and tickets[-1].ended == fold.seq else None


# What is stored


def submission_for(
    fold: Fold, request: WorkRequest, *, with_input: bool = True, now: float | None = None
) -> Submission:
    """The request, completed from the thread's last submission. Raises if the thread cannot take it.

    An answer is late if its deadline has been applied, or has passed by `now`.
    """
    last = fold.inbox.latest
    revisions.check(fold, request.if_revision, request.input)
    unused = _unused_input(fold) if request.continues and not request.wakes else None
    if not unused:
        _check_fits(fold, request)
    if not (graph := request.graph or (last and last.graph)):
        raise ResumeError(
            f"Thread {fold.thread_id!r} was never submitted, so name its graph with name= (--target)."
        )
    continued = None if request.fresh else last
    followed = continued if request.config is None else None
    # Breakpoints are for one run. So they are kept only with input that has not had its run yet, and for a
    # wake-up, where nobody could give them again.
    kept = arguments_of(unused or followed)
    keeps_all = unused or request.wakes
    arguments = {name: kept[name] for name in kept if keeps_all or name == "context"} | request.arguments
    submission = Submission(
        key=_key(request),
        graph=graph,
        queue=request.task_queue or (continued.queue if continued else DEFAULT_TASK_QUEUE),
        fresh=request.fresh,
        input=_encode(_input_of(fold, request, now)) if with_input else None,
        config=followed.config if followed else _stored_config(request.config),
        limits={**(unused.limits if unused else {}), **(request.limits or {})},
        arguments=_without_secrets(arguments) if arguments else None,
        checkpoint=request.checkpoint_id,
        stream_modes=request.stored_modes,
        stream_subgraphs=bool(request.stored_modes) and request.stream_subgraphs,
    )
    if unused:
        return submission._replace(fresh=True, input=unused.input, checkpoint=unused.checkpoint)
    return submission


def _check_fits(fold: Fold, request: WorkRequest) -> None:
    if request.wakes:
        waiting.check_still_waits(fold, request.wakes)
    if (request.input is None or request.answering) and not fold.root.checkpoint:
        raise ResumeError(f"Thread {fold.thread_id!r} has never run, so there is nothing to continue.")
    if request.fresh and fold.root.tasks and not (request.restart or request.checkpoint_id):
        raise ResumeError(
            f"Thread {fold.thread_id!r} is unfinished. Resume it, choose another thread, or drop its pending "
            "work with restart=True (--restart)."
        )


def _input_of(fold: Fold, request: WorkRequest, now: float | None) -> Any:
    if request.answering and not request.checkpoint_id:
        return addressed(fold, request.input, may_repeat=True, now=now)
    return request.input


def arguments_of(submission: Submission | None) -> dict[str, Any]:
    return decode(submission.arguments) if submission and submission.arguments else {}


def addressed(fold: Fold, command: Any, *, may_repeat: bool, now: float | None) -> Any:
    """The command with its answer under its question's id, so that it cannot reach one that is asked later.

    With `may_repeat`, the answer that a question has had already passes, and only continues the thread.
    """
    thread, answer = fold.thread_id, command.resume
    by_id = rules.is_by_id(answer)
    if not (by_id or rules.open_questions(fold) or rules.is_at_breakpoint(fold)):
        _refuse_if_late(fold, answer, now)
        raise ResumeError(
            f"Thread {thread!r} has no open question, so this answer did not act. "
            "Someone else may have answered first."
        )
    answers = resuming.address(fold, answer, warn, was_paused=rules.is_paused(fold), now=now)
    if answers is None and not may_repeat:
        raise ResumeError(
            f"That question on thread {thread!r} has been answered already, so this did not act."
        )
    if by_id or not answers:
        return command
    return dataclasses.replace(command, resume={ids.public_id(fold.seed, key): answer for key in answers})


def refuse_if_late(fold: Fold, request: WorkRequest, now: float | None) -> None:
    """For a busy thread: its run may be acting on what a deadline decided, which is what to tell."""
    if request.answering and not request.checkpoint_id:
        _refuse_if_late(fold, request.input.resume, now)


def _refuse_if_late(fold: Fold, answer: Any, now: float | None) -> None:
    try:
        resuming.address(fold, answer, lambda _: None, was_paused=False, now=now)
    except ResumeError as error:
        if isinstance(error, UnknownInterruptError) and error.reason == "timed_out":
            raise


def _stored_config(given: Mapping[str, Any] | None) -> bytes:
    config = merge_configs(given)
    config["configurable"].pop("checkpoint_id", None)  # it applies once, so it is kept apart
    if not config["configurable"].get("checkpoint_ns"):
        config["configurable"].pop("checkpoint_ns", None)
    names = [name for name in config["configurable"] if name in PLACE or str(name).startswith("__")]
    if refused := [*(config.keys() - _STORED_CONFIG), *names]:
        raise ValueError(f"A submission's config cannot hold {listed(refused)}.")
    recursion_limit(config)
    max_concurrency(config)
    return _without_secrets(config)


def _without_secrets(settings: Mapping[str, Any]) -> bytes:
    if secret_values({"configurable": settings}):
        raise ValueError(
            "A submission's settings are stored in the journal, and this one holds a secret. "
            "Give it to the workers in their environment instead."
        )
    return _encode(dict(settings))


def _encode(value: Any) -> bytes:
    return encode_for(value, "A submission", "the thread")
