"""One go at a run, on a server or a worker: what to give the graph, and closing what its run did not end.

What to give the graph is decided from a fold that was read without the thread's lease, and `claim` checks
under the lease that it still holds. So a turn may be tried any number of times, by any number of processes.

A request that is not in the journal yet is written there by its first turn, under the lease of its run and in
the same commit as the run's first records. The journal then has either none of it, or its input applied.
"""

from __future__ import annotations

from asyncio import CancelledError
from functools import reduce
from typing import Any

from retoma._common.secrets import secret_values
from retoma._db import Rider
from retoma._engine.options import merge_configs
from retoma._engine.versions import is_too_new
from retoma._io.drivers import Program, arun
from retoma._journal import records
from retoma._journal.backend import Backend, busy
from retoma._journal.codec import decode
from retoma._journal.fold import Fold
from retoma._journal.log import Log
from retoma._running.waiting import Parked
from retoma._runs import crashes, outcomes, submitting, waiting
from retoma._runs.outcomes import EndedRun
from retoma._runs.remote import on_a_loop
from retoma._runs.request import Secrets, WorkRequest
from retoma._runs.streaming.feed import Feed
from retoma._runs.submitting import Closed, Job
from retoma._runs.user import USER, introduce
from retoma._threads.views import ThreadView
from retoma.budget import with_limits
from retoma.errors import GraphDrained
from retoma.graph._compiled import CompiledGraph
from retoma.graph._factories import RUNNING, declared, is_made_per_run, made_for
from retoma.graph._inside import (
    as_program,
    claiming,
    edit_from_json,
    masking,
    parking,
    plan_of,
    serving,
    with_hook,
)
from retoma.retry._describe import describe
from retoma.runtime import RunControl
from retoma.types import Command


class Turn:
    """To stop it and leave the run open, drain `control`. After that it may be cancelled too."""

    def __init__(
        self, backend: Backend, graph: CompiledGraph, work: Job | WorkRequest, secrets: Secrets | None = None
    ) -> None:
        self._backend, self._graph, self._work = backend, graph, work
        self._secrets = secrets or Secrets()
        self.control = RunControl()
        self._rider: Rider | None = None
        # Once it has the thread:
        self.log: Log | None = None
        self.job: Job | None = None

    def play(
        self, fold: Fold, *, is_async: bool, stream: Feed | None = None, rider: Rider | None = None
    ) -> Program[bool]:
        """Whether the run has ended. The `rider` is for the commit in which it lets go of its thread.

        Raises only an error that passes, one that could not be recorded, or the `NewerThreadError` which
        says that the run is for newer code.
        """
        has_ended, self._rider = False, rider
        try:
            has_ended = yield from self._play(fold, is_async, stream)
        finally:
            self._rider = None  # it may refer to this turn, and a cycle would keep the state in memory
            if self.log:
                self.log.lease.rider = None
            if stream and stream.tape:
                stream.tape.end(with_its_run=has_ended)
        return has_ended

    def _play(self, fold: Fold, is_async: bool, stream: Feed | None) -> Program[bool]:
        try:
            yield from self._run(fold, is_async, stream)
        except GeneratorExit:
            raise
        except BaseException as error:  # a node may even call sys.exit
            if self.ended():  # then the error is in the journal
                return True
            if outcomes.is_passing(error) or is_too_new(error, self._work.thread_id):
                raise
            if isinstance(error, Parked):
                return False
            if isinstance(error, GraphDrained | CancelledError) and self.control.drain_requested:
                return False
            yield from self.fail(error)
        else:
            if not self.ended():
                yield from submitting.close(self._backend, self._work, Closed.VOID)
        return True

    def fail(self, error: BaseException) -> Program[None]:
        facts = describe(error, self._secret_values())
        return submitting.close(self._backend, self._work, Closed.FAILED, facts)

    def _secret_values(self) -> list[str]:
        config = merge_configs(self._graph.config, self._secrets.config)
        credentials = getattr(config["configurable"].get(USER), "credentials", ())
        return [*secret_values(config), *secret_values({"configurable": self._secrets.context}), *credentials]

    def ended(self) -> EndedRun | None:
        """The outcome, if `play` is over and the graph's own run has committed it."""
        log = self.log
        if log is None or self.job is None or log.lease.error or log.lease.next <= log.fold.seq:
            return None
        return None if self.job.is_open(log.fold) else EndedRun(log.fold)

    def _run(self, fold: Fold, is_async: bool, stream: Feed | None) -> Program[Any]:
        work, seq = self._work, fold.seq
        submission, input, taken = self._starting_point(fold)

        def claim(log: Log) -> records.Claim:
            if _is_outdated(work, seq, log.fold):
                raise busy(work.thread_id)
            # The run records the input itself.
            self.job = work if isinstance(work, Job) else submitting.add(log, submission._replace(input=None))
            self.log = log
            log.lease.rider = self._rider
            if stream and stream.tape:
                stream.tape.begin(self.job, log)
            return records.Claim(
                progress=crashes.progress(log.fold), crashes=crashes.recorded_deaths(log.fold)
            )

        place = {"thread_id": work.thread_id, "checkpoint_id": None if taken else submission.checkpoint}
        config = merge_configs(decode(submission.config), self._secrets.config, place)
        if stream and stream.tape:
            stream.mask(self._secret_values())
            config = merge_configs(config, {"callbacks": stream.callbacks or None})
        info = introduce(config)
        arguments: Any = submitting.arguments_of(submission)
        recorded = None if submission.fresh else fold.run.budget
        # Under a weaker durability, a crash could go uncounted.
        arguments.update(durability="sync", control=self.control)
        if self._secrets.context is not None:
            arguments["context"] = self._secrets.context

        def program(graph: CompiledGraph, **changes: Any) -> Program[Any]:
            budget = None if taken else with_limits(graph.budget, recorded, submission.limits)
            graph = claiming(masking(serving(graph, info), self._secrets.context), claim)
            # An answer was held against its deadline when it was accepted, however long ago that is by now.
            graph = parking(graph, waiting.LONG_WAIT, accepted_at=0.0)
            graph = reduce(with_hook, stream.hooks_for(plan_of(graph)) if stream else (), graph)
            given: Any = {**arguments, "budget": budget, **changes}
            is_edit = isinstance(input, Command) and input.update is not None
            typed = edit_from_json(graph, input, ThreadView(fold).checkpoint) if is_edit else input
            return as_program(graph, typed, config, given, is_async=is_async, stream=stream)

        async def on_a_new_graph() -> None:
            context = arguments.get("context")
            async with made_for(self._graph, RUNNING, config, context) as graph:
                await arun(program(graph, context=declared(context, graph)))  # the rest was for the factory

        if is_made_per_run(self._graph):
            yield on_a_loop(on_a_new_graph)
        else:
            yield from program(self._graph)

    def _starting_point(self, fold: Fold) -> tuple[records.Submission, Any, bool]:
        """The submission, what to give the graph, and whether an earlier turn has applied the input."""
        work = self._work
        if isinstance(work, Job):
            _, submission, taken = fold.inbox
            assert submission is not None
        elif work.fresh:
            return submitting.submission_for(fold, work, with_input=False), work.input, False
        else:
            submission, taken = submitting.submission_for(fold, work), False
        return submission, None if submission.input is None else decode(submission.input), taken


def _is_outdated(work: Job | WorkRequest, seq: int, now: Fold) -> bool:
    """Whether what was decided at record `seq` must be decided again."""
    if isinstance(work, WorkRequest) and work.fresh and work.restart and not work.if_revision:
        return Job.of(now, work.key) is not None  # it depends on nothing in the thread
    return now.seq != seq
