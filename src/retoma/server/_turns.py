"""From a run's row to its submission in the journal, and one go at that: here, or on a fleet.

The journal says whether a submission's input was applied, so each of these may be done any number of times.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from retoma._engine.options import TARGET_KEY, merge_configs
from retoma._engine.runs import CLAIM_KEY
from retoma._io.drivers import arun
from retoma._journal.backend import Backend, busy
from retoma._journal.codec import decode
from retoma._journal.fold import Fold
from retoma._journal.log import Log
from retoma._journal.records import Turn
from retoma._reporting import listed
from retoma._secrets import secret_values
from retoma.constants import START
from retoma.errors import GraphDrained, RetomaError, ThreadBusyError
from retoma.graph._runnable import RunArguments
from retoma.retry._describe import describe
from retoma.server._context import Served, assistant_id
from retoma.server._live import Feed, Live
from retoma.server._run_table import Json, Run
from retoma.temporal import Fleet, FleetError
from retoma.temporal import _outcomes as outcomes
from retoma.temporal import _submitting as submitting
from retoma.temporal._submitting import Job, Order
from retoma.temporal._turn import _crashes, _progress
from retoma.types import Command, Send

SHUTDOWN = "the server is stopping"
_SECRETS_KEY = "__retoma_secrets"
"""Under `configurable`, where the engine looks for what to mask in stored errors: the context's secrets."""


class Workers(NamedTuple):
    fleet: Fleet
    names: dict[str, str]  # from a served graph's name to the one that workers know


def _as_input(given: Json) -> Any:
    if not (command := given["command"]):
        return given["input"]
    goto = [
        to if isinstance(to, str) else Send(to["node"], to.get("input")) for to in command.get("goto", ())
    ]
    update = command.get("update")
    update = [tuple(pair) for pair in update] if isinstance(update, list) else update
    return Command(update=update, goto=goto, **{key: command[key] for key in command.keys() & {"resume"}})


def _config(run: Run, config: Json) -> Json:
    names = {"run_id": run.id, "graph_id": run.graph, "assistant_id": assistant_id(run.graph)}
    return merge_configs({"metadata": run.settings["metadata"]}, config, {"metadata": names})


def _goes_back(run: Run, given: Json) -> bool:
    """A submission is judged by the thread's head. What is meant for its past stays in the run's row."""
    return bool(run.settings["checkpoint_id"]) and given["input"] is None


def order(run: Run, given: Json, workers: Workers | None) -> Order:
    config = _config(run, run.settings["config"])
    config.pop("run_name", None)
    input = Command[Any]() if _goes_back(run, given) else _as_input(given)
    graph = workers.names.get(run.graph, run.graph) if workers else run.graph
    return Order(run.thread, input, graph, workers and workers.fleet._queue, run.id, config, restart=True)


def job_of(run: Run, fold: Fold | None) -> Job | None:
    """The submission of a run whose row does not name one, if a crash came between the two commits."""
    key = submitting._key(Order(run.thread, None, key=run.id))
    ticket = next((ticket for ticket in fold.inbox.tickets if ticket.key == key), None) if fold else None
    return Job(run.thread, fold.salt, ticket.seq) if fold and ticket else None


def as_it_ended(backend: Backend, job: Job) -> Fold | None:
    """The thread as a submission left it, unless that has been deleted or pruned since."""
    try:
        return outcomes._Watch(backend, job).look()
    except FleetError:
        return None


def given_up(fold: Fold) -> Json:
    nodes = listed(sorted({task.node for task in fold.root.tasks.values() if not task.routed}) or [START])
    return describe(
        RetomaError(
            f"The server kept dying with thread {fold.thread_id!r} in {nodes}, "
            "the last times with no other run started beside it. Look for what ends the process, such as "
            "too little memory, and resume the thread."
        )
    )


async def on_fleet(workers: Workers, job: Job, fold: Fold) -> None:
    assert fold.inbox.latest is not None
    await workers.fleet._temporal.start(job, fold.inbox.latest)
    await arun(outcomes.wait_for_end(workers.fleet._backend, job, None))


async def here(backend: Backend, served: Served, live: Live, fold: Fold, given: Json, private: Json) -> None:
    """Run until the submission ends or is drained. Raises only for a busy thread or for the database."""
    run, settings = live.run, live.run.settings
    assert run.job is not None
    own = {"thread_id": run.thread, TARGET_KEY: served.target, CLAIM_KEY: _claim(served, live, fold)}
    own[_SECRETS_KEY] = secret_values({"configurable": private["context"]})
    if not fold.inbox.taken:
        own["checkpoint_id"] = settings["checkpoint_id"]
    config = merge_configs(_config(run, private["config"]), own)
    arguments = RunArguments(
        context=private["context"],
        control=live.control,
        interrupt_before=settings["interrupt_before"],
        interrupt_after=settings["interrupt_after"],
    )
    facts = None
    try:
        await arun(served.graph._run(_next_input(run, fold, given), config, arguments, True, Feed(live)))
    except (Exception, SystemExit) as error:
        is_ours = live.log is None or live.log.lease.error or not live.log.fold.end  # else it is a node's
        if is_ours and (isinstance(error, ThreadBusyError) or outcomes.is_outage(error)):
            raise
        if isinstance(error, GraphDrained) and live.control.drain_reason == SHUTDOWN:
            return
        facts = describe(error, secret_values(config))
    if not _has_ended(live.log, run.job):  # it was refused before it began, or found nothing to do
        await arun(submitting.close(backend, run.job, "failed" if facts else "void", facts))


def _has_ended(log: Log | None, job: Job) -> bool:
    return log is not None and log.lease.next > log.fold.seq and not job.is_open(log.fold)


def _next_input(run: Run, fold: Fold, given: Json) -> Any:
    _, submission, taken = fold.inbox
    if taken or submission is None or submission.input is None:
        return None
    return _as_input(given) if _goes_back(run, given) else decode(submission.input)


def _claim(served: Served, live: Live, fold: Fold) -> Any:
    plan, seq = served.graph._plan, fold.seq
    turn = Turn(plan.root or list(plan.output_keys), _progress(fold), _crashes(fold))
    live.log = None

    def claim(log: Log) -> Turn | None:
        if log.lease.thread_id != fold.thread_id:  # a node's own run, which inherits the config
            return None
        if log.fold.seq != seq:  # what to give it was decided without the lease
            raise busy(fold.thread_id)
        live.log = log
        return turn

    return claim
