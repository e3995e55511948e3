"""A run that a server has accepted, and how a row of the queue holds it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

from retoma._db import Keys
from retoma._runs.request import WorkRequest
from retoma._runs.shelf import Shelved
from retoma._runs.submitting import Job
from retoma._runs.tables import RUNS
from retoma._threads.rules import brings_answers
from retoma.types import Command, Send

Json = dict[str, Any]


class RunStatus(StrEnum):
    """The values are stored and shown."""

    PENDING = "pending"
    RUNNING = "running"
    SUCCESS = "success"  # also when it paused
    ERROR = "error"
    INTERRUPTED = "interrupted"  # cancelled


class Cancel(IntEnum):
    """A row's `cancelled`. It only ever goes up."""

    NO = 0
    INTERRUPT = 1
    ROLLBACK = 2  # the row cannot end until the thread has been taken back
    ROLLED_BACK = 3  # and no effect had run, so clients are told that there is no such run


SHOWN_AS: dict[str, RunStatus] = {
    Shelved.SCHEDULED: RunStatus.PENDING,
    Shelved.BEHIND: RunStatus.PENDING,
    Shelved.SLEEPING: RunStatus.RUNNING,
}


class QueuedRun(NamedTuple):
    id: str
    graph: str
    request: WorkRequest  # without its input and its secrets
    created: int
    updated: int
    status: RunStatus = RunStatus.PENDING
    job: Job | None = None  # its submission, once that is known to be in the journal
    error: Json | None = None
    cancelled: Cancel = Cancel.NO
    notify: bool = False  # the server that accepted it has a webhook

    @property
    def thread(self) -> str:
        return self.request.thread_id

    @property
    def is_hidden(self) -> bool:
        return self.cancelled == Cancel.ROLLED_BACK

    @property
    def assistant_id(self) -> str:
        return self.request.labels["assistant_id"]

    @property
    def active(self) -> bool:
        return self.status in (RunStatus.PENDING, RunStatus.RUNNING)


# A request as a row holds it. The names in `settings` and `given` are part of the storage format.


COLUMNS = "id, thread, graph, settings, created, updated, status, salt, seq, error, cancelled"
_SETTINGS = {
    "config": "config",
    "context": "context",
    "checkpoint_id": "checkpoint_id",
    "limits": "budget",
    "interrupt_before": "interrupt_before",
    "interrupt_after": "interrupt_after",
    "when_busy": "multitask_strategy",
    "metadata": "metadata",
    "stream_modes": "stream_mode",
    "stream_subgraphs": "stream_subgraphs",
    "withheld": "withheld",
    "wakes": "wakes",
    "if_revision": "if_revision",
    "caller": "caller",
    "assistant": "assistant",
    "webhook": "webhook",
}


def stored_settings(run: QueuedRun) -> Json:
    return {name: getattr(run.request, field) for field, name in _SETTINGS.items()} | {"notify": run.notify}


def sealed(keys: Keys, run: QueuedRun, column: str, value: Json) -> str:
    return keys.seal(RUNS, column, json.dumps(value), run.thread, run.id)


def as_run(keys: Keys, row: Sequence[Any]) -> QueuedRun:
    stored = dict(zip(COLUMNS.split(", "), row, strict=True))
    for column in ("settings", "error"):
        stored[column] = keys.unseal(RUNS, column, stored[column], stored["thread"], stored["id"])
    settings = json.loads(stored["settings"])
    fields = {field: settings[name] for field, name in _SETTINGS.items() if name in settings}
    request = WorkRequest(stored["thread"], None, stored["graph"], key=stored["id"], **fields)
    return QueuedRun(
        stored["id"],
        stored["graph"],
        request,
        stored["created"],
        stored["updated"],
        status=SHOWN_AS.get(stored["status"]) or RunStatus(stored["status"]),
        job=Job(stored["thread"], stored["salt"], stored["seq"]) if stored["salt"] else None,
        error=stored["error"] and json.loads(stored["error"]),
        cancelled=Cancel(stored["cancelled"]),
        notify=settings.get("notify", False),
    )


def as_input(input: Any, command: Mapping[str, Any] | None) -> Any:
    """What `invoke` takes, from JSON."""
    if not command:
        return input
    goto = [
        to if isinstance(to, str) else Send(to["node"], to.get("input")) for to in command.get("goto", ())
    ]
    update = command.get("update")
    if isinstance(update, list):
        update = [tuple(pair) for pair in update]
    answer = {"resume": command["resume"]} if "resume" in command else {}
    return Command(update=update, goto=goto, **answer)


def stored_input(input: Any) -> Json:
    if not isinstance(input, Command):
        return {"input": input, "command": None}
    targets: Any = input.goto
    goto = [{"node": to.node, "input": to.arg} if isinstance(to, Send) else to for to in targets]
    answer = {"resume": input.resume} if brings_answers(input) else {}
    return {"input": None, "command": {"update": input.update, "goto": goto, **answer}}
