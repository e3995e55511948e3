"""The config and context with which a request goes on when it brings neither new input nor its own."""

from __future__ import annotations

from retoma._journal.backend import Backend
from retoma._journal.reader import Reader
from retoma._journal.records import Begin
from retoma._runs.submitting import Job
from retoma.server._bodies import Config, RunBody
from retoma.server._run_table import RunTable

_INHERITED = frozenset({"config", "context"})


def completed(
    backend: Backend, runs: RunTable, thread_id: str, graph: str, body: RunBody
) -> tuple[RunBody, list[str]]:
    """The request with what it takes from the thread's last run, and the secrets that this leaves out."""
    names = _INHERITED - body.model_fields_set if body.input is None else ()
    last = runs.last_begun(thread_id) if names else None
    if not (last and last.job and last.graph == graph and _has_same_input(backend, last.job)):
        return body, []
    stored = {"config": Config(**last.settings["config"]), "context": last.settings["context"]}
    lost = [place for place in last.settings["withheld"] if place.partition(".")[0] in names]
    return body.model_copy(update={name: stored[name] for name in names}), lost


def _has_same_input(backend: Backend, job: Job) -> bool:
    """Whether the thread is still on this run's work. Python and the command line can give it other input."""
    if (reader := Reader.open(backend, job.thread_id)) is None:
        return False
    head = reader.fold_until()
    if (ticket := job.ticket(head)) is None:
        return False
    if ticket.ended in (0, head.seq):
        return True
    since = reader.entries(reader.fold_until(ticket.ended))
    return not any(isinstance(entry.record, Begin) and entry.record.fresh for entry in since)
