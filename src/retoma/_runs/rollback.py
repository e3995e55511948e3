"""Taking a thread back to where it was before one of its runs, once that run has ended.

The journal only grows, so the earlier state is appended, in a record that says what it undoes. History passes
over that stretch. What the run did to the outside world stays done, so its effects are named in a warning of
the thread, in the same commit.
"""

from __future__ import annotations

from retoma._common.reporting import listed
from retoma._io.drivers import Program
from retoma._journal.backend import Backend
from retoma._journal.fold import Fold
from retoma._journal.log import Log, holding
from retoma._journal.reader import Reader
from retoma._journal.records import Begin, End, Restored, Warned
from retoma._runs.submitting import Closed, Job
from retoma._threads.status import Status
from retoma._threads.timeline import Timeline
from retoma._threads.views import Data
from retoma.errors import ResumeError

_SHOWN = ("id", "name", "node", "status")


def roll_back(backend: Backend, job: Job, run_id: str) -> Program[list[Data]]:
    """The effects that the run had started. Doing it again changes nothing, and gives the same."""

    def write(log: Log) -> list[Data]:
        ticket = job.ticket(log.fold)
        ended = log.reader.fold_until(ticket.ended) if ticket and ticket.ended else None
        if ended is None or not ended.seq:
            raise ResumeError(f"Thread {job.thread_id!r} no longer has the run's records.")
        effects = _effects(log.reader, job.seq, ended.seq)
        since = [entry.record for entry in log.reader.entries(ended.copy())]
        if any(isinstance(record, Restored) and record.undoes == job.seq for record in since):
            return effects
        if log.fold.inbox.open or any(isinstance(record, Begin) for record in since):
            raise ResumeError(f"Thread {job.thread_id!r} has had other work since, which would be lost.")
        if effects:
            log.append(Warned(f"Run {run_id} was rolled back. {not_undone(effects)}"))
        _restore(log, job)
        end = log.fold.end or End((Status.STOPPED if log.fold.root.tasks else Status.DONE).value)
        log.end(End(end.status, end.error, verdict=Closed.CANCELLED.value))
        return effects

    return holding(backend, job.thread_id, lambda log: backend.read(lambda: write(log)))


def not_undone(effects: list[Data]) -> str:
    return f"These effects had run, and are not undone: {listed(effect['name'] for effect in effects)}."


def _restore(log: Log, job: Job) -> None:
    head = log.fold
    before = log.reader.fold_until(job.seq - 1) if job.seq > 1 else Fold(head.thread_id, head.salt)
    if before.seq != job.seq - 1:
        raise ResumeError(f"The history of thread {job.thread_id!r} has been pruned.")
    before.inbox, before.warnings = head.inbox, head.warnings
    before.began += head.at - before.at  # so that no budget counts the time in between
    # Idempotency keys derive from tasks' numbers, so no later task may have that of one which is undone.
    undone = log.reader.entries(before.copy())
    tasks = sum(len(getattr(entry.record, "next", ())) for entry in undone)
    for frame in before.frames.values():
        frame.task_count += tasks
    log.append(Restored(before.dump(), None, undoes=job.seq), head.at)


def _effects(reader: Reader, first: int, last: int) -> list[Data]:
    timeline = Timeline(reader)
    timeline.catch_up(last)
    started = {event["id"] for event in timeline.events if event["type"] == "effect" and event["seq"] > first}
    effects = [{name: effect[name] for name in _SHOWN} for effect in timeline.effects.values()]
    return [
        {**effect, "status": "in_doubt"} if effect["status"] == "started" else effect
        for effect in effects
        if effect["id"] in started
    ]
