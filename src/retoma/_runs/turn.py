"""One go at a submission: what to give the graph, claiming the thread, and closing what no run has ended.

Every decision is read from the journal, so a turn may be tried any number of times.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Mapping
from typing import Any

from retoma._engine.events import Stream
from retoma._engine.options import merge_configs
from retoma._engine.runs import CLAIM_KEY
from retoma._io.drivers import Program
from retoma._journal import records
from retoma._journal.backend import Backend, busy
from retoma._journal.codec import decode
from retoma._journal.fold import Fold
from retoma._journal.log import Log
from retoma._runs import outcomes, submitting
from retoma._runs.submitting import Job
from retoma._secrets import secret_values
from retoma.budget import _with_limits
from retoma.constants import START
from retoma.errors import GraphDrained, RetomaError
from retoma.graph._compiled import CompiledGraph
from retoma.retry._describe import describe
from retoma.runtime import RunControl

SUSPECT_AFTER = 2
"""A run that kills its process takes its neighbours with it. After this many crashes it is kept apart."""


class Turn:
    """To stop it and leave the submission open, drain `control`. After that it may be cancelled too."""

    def __init__(self, backend: Backend, graph: CompiledGraph, job: Job) -> None:
        self._backend, self._graph, self._job = backend, graph, job
        self.control = RunControl()
        self.log: Log | None = None
        """Once it has the thread."""

    def play(
        self,
        fold: Fold,
        *,
        is_async: bool,
        stream: Stream | None = None,
        config: Mapping[str, Any] | None = None,
        context: Any = None,
    ) -> Program[bool]:
        """Whether the submission, which is open in `fold`, has ended. Raises only an error that passes.

        `config` and `context` are what this process knows beyond the stored ones.
        """
        try:
            yield from self._run(fold, is_async, stream, config, context)
        except GeneratorExit:
            raise
        except BaseException as error:  # a node may even call sys.exit
            if self._has_ended():  # then the error is in the journal
                return True
            if outcomes.is_passing(error):
                raise
            if isinstance(error, GraphDrained | CancelledError) and self.control.drain_requested:
                return False
            yield from self.fail(error, config)
        else:
            if not self._has_ended():  # it found nothing to do
                yield from submitting.close(self._backend, self._job, "void")
        return True

    def fail(self, error: BaseException, config: Mapping[str, Any] | None = None) -> Program[None]:
        facts = describe(error, secret_values(merge_configs(self._graph.config, config)))
        return submitting.close(self._backend, self._job, "failed", facts)

    def _run(
        self, fold: Fold, is_async: bool, stream: Stream | None, more: Mapping[str, Any] | None, context: Any
    ) -> Program[Any]:
        graph, (_, submission, taken) = self._graph, fold.inbox
        assert submission is not None
        outputs = graph._plan.root or list(graph._plan.output_keys)
        record, seq = records.Turn(outputs, progress(fold), crashes(fold)), fold.seq

        def claim(log: Log) -> records.Turn | None:
            if log.lease.thread_id != fold.thread_id:  # a node's own run, which inherits the config
                return None
            if log.fold.seq != seq:  # what to give it was decided without the lease
                raise busy(fold.thread_id)
            self.log = log
            return record

        input = None if taken or submission.input is None else decode(submission.input)
        place = {"thread_id": fold.thread_id, "checkpoint_id": None if taken else submission.checkpoint}
        config = merge_configs(decode(submission.config), more, place, {CLAIM_KEY: claim})
        arguments: Any = submitting.arguments_of(submission)
        recorded = None if submission.fresh else fold.run.budget
        budget = None if taken else _with_limits(graph.budget, recorded, submission.limits)
        # Under a weaker durability, a crash could go uncounted.
        arguments.update(durability="sync", budget=budget, control=self.control)
        if context is not None:
            arguments["context"] = context
        if stream is None:
            return graph._invoke(input, config, arguments, is_async)
        return graph._run(input, config, arguments, is_async, stream)

    def _has_ended(self) -> bool:
        """Whether this turn has committed the submission's outcome."""
        if (log := self.log) is None or log.lease.error:
            return False
        return log.lease.next > log.fold.seq and not self._job.is_open(log.fold)


def progress(fold: Fold) -> tuple[int, ...]:
    frames = fold.frames.values()
    newest = max((frame.checkpoint.seq for frame in frames if frame.checkpoint), default=0)
    return newest, sum(task.writes is not None for frame in frames for task in frame.tasks.values())


def crashes(fold: Fold) -> int:
    """How many turns in a row were cut off with no task finished in between."""
    if fold.end or not fold.inbox.taken or not fold.run.turn:
        return 0
    last = records.Turn(*fold.run.turn)
    return last.crashes + 1 if tuple(last.progress) == progress(fold) else 1


def given_up(fold: Fold, what_happened: str) -> RetomaError:
    nodes = sorted({task.node for task in fold.root.tasks.values() if not task.routed})
    where = ", ".join(nodes) if nodes and fold.inbox.taken else START
    return RetomaError(
        f"The run on thread {fold.thread_id!r} {what_happened}, in {where}, without finishing a task. "
        "Look for what ends the process, such as too little memory, and resume the thread."
    )
