"""Whether a thread can take a run, and the row that says that it did."""

from __future__ import annotations

from collections.abc import Sequence
from uuid import uuid4

from retoma._journal.reader import Reader
from retoma._reporting import listed
from retoma._runs import submitting
from retoma._threads import configs
from retoma.server import _settings
from retoma.server._bodies import RunBody
from retoma.server._context import Context, Served
from retoma.server._errors import Refusal, not_supported
from retoma.server._live import JOURNALED
from retoma.server._run_table import Json, Run, RunTable
from retoma.server._thread_table import Head, ThreadTable, now

_KEPT = {
    "stream_mode",
    "stream_subgraphs",
    "interrupt_before",
    "interrupt_after",
    "multitask_strategy",
}


class Settling(Exception):
    """The thread's run has ended in the journal, and its row is about to say so."""


def private_settings(body: RunBody) -> Json:
    """The part of a request that may hold secrets."""
    return {"config": body.config.model_dump(exclude_defaults=True), "context": body.context}


def new_run(thread_id: str, served: Served, body: RunBody, owner: str, lost: Sequence[str]) -> Run:
    """`lost` names the secrets that its inherited settings lack."""
    _settings.check(body.config.configurable, "config.configurable")
    _settings.check(body.context, "context")
    _settings.check_state(served, [body.input, body.command and body.command.model_dump()])
    if body.checkpoint.checkpoint_ns and "checkpoint_id" not in body.place():
        raise Refusal("invalid", "A run from a subgraph's checkpoint needs its `checkpoint_id`.")
    try:
        served.graph._breakpoints(body.interrupt_before)
        served.graph._breakpoints(body.interrupt_after)
    except ValueError as error:
        raise Refusal("invalid", str(error)) from None
    withheld = [*lost]
    settings = {
        **body.model_dump(include=_KEPT),
        **{
            name: _settings.without_secrets(part, name, withheld)
            for name, part in private_settings(body).items()
        },
        "metadata": _settings.masked(body.metadata),
        "checkpoint_id": body.place().get("checkpoint_id"),
        "budget": body.budget.model_dump(exclude_none=True),
        "withheld": withheld,
    }
    return Run(str(uuid4()), thread_id, served.name, owner, (created := now()), created, settings)


def local_only(run: Run) -> list[str]:
    """What a run asks for that a submission cannot carry to a worker."""
    settings = run.settings
    modes = [mode for mode in settings["stream_mode"] if mode not in JOURNALED]
    return [*settings["withheld"], *(f"stream_mode={mode}" for mode in modes)]


def check_for_fleet(run: Run) -> None:
    if names := local_only(run):
        raise not_supported(
            f"With --temporal, {listed(names)}",
            "Workers take secrets from their environment, and stream only values and updates.",
        )


class Admission:
    def __init__(self, context: Context, threads: ThreadTable, runs: RunTable) -> None:
        self._context, self._threads, self._runs = context, threads, runs

    def admit(self, run: Run, body: RunBody) -> None:
        """Commit the run, or raise why not. What it was judged on must still hold at the commit."""
        served = self._context.graphs[run.graph]
        metadata = {"graph_id": served.name, "assistant_id": served.assistant_id}
        queues = body.multitask_strategy == "enqueue" and body.input is not None
        while True:
            latest = "".join(other.id for other in self._runs.of_thread(run.thread, None, 1))
            head = self._threads.get(run.thread)
            if head is None and body.if_not_exists == "reject":
                raise no_thread(run.thread)
            if head and not queues:
                self.check_free(head, is_approval=body.input is None)
            if self._runs.add(run, self._given(run, body), metadata, follows=None if queues else latest):
                return

    def check_free(self, head: Head, *, is_approval: bool = False) -> None:
        if head.status != "busy":
            return
        active = self._runs.active(head.id)
        if len(active) == 1 and self._has_ended(active[0]):
            raise Settling
        if not active and (again := self._threads.get(head.id)) and again.status != "busy":
            return
        raise _busy(head.id, active, is_approval)

    def _has_ended(self, run: Run) -> bool:
        reader = Reader.open(self._context.backend, run.thread)
        if not (run.job and reader) or reader.thread.status in ("running", "queued"):
            return False
        return not run.job.is_open(reader.fold_until())

    def _given(self, run: Run, body: RunBody) -> Json:
        command = body.command.model_dump(exclude_unset=True) if body.command else None
        given = {"input": body.input, "command": command or None}
        checkpoint_id = run.settings["checkpoint_id"]
        steers = bool(command) and "resume" not in (command or ())  # which may also open a thread
        if (body.input is not None or steers) and not checkpoint_id:
            return given
        if (reader := Reader.open(self._context.backend, run.thread)) is None:
            raise Refusal("conflict", f"Thread {run.thread!r} has never run. Start it with an `input`.")
        if checkpoint_id and not reader.view(checkpoint_id).is_head:
            return given
        fold = reader.fold_until()
        if command and "resume" in command:
            command["resume"] = submitting.addressed(fold, command["resume"], may_repeat=False)
        elif body.input is None and not command and submitting.is_finished(fold):
            raise Refusal(
                "conflict",
                f"Thread {run.thread!r} has finished, so there was nothing to continue. "
                "Someone else may have continued it first.",
            )
        return given


def no_thread(thread_id: str) -> Refusal:
    return Refusal("not_found", f"There is no thread {thread_id!r}.")


def _busy(thread_id: str, active: Sequence[Run], is_approval: bool) -> Refusal:
    who = (
        f"run {active[0].id}, accepted at {configs.timestamp(active[0].created)}"
        if active
        else "another process"
    )
    advice = (
        "Someone else has answered or continued it first, or it is not waiting yet, so this did not act."
        if is_approval
        else "Wait for it or cancel it. New input can also wait its turn, with multitask_strategy='enqueue'."
    )
    return Refusal("busy", f"Thread {thread_id!r} is busy with {who}. {advice}")
