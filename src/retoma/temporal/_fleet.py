"""`Fleet` and `RunHandle`. Each rule is one program, which the sync and the async methods both drive."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack

from retoma._engine.results import INTERRUPT
from retoma._io.drivers import Program, arun, run
from retoma._journal.fold import Fold
from retoma._reporting import listed
from retoma._runs import dispatch, outcomes, submitting
from retoma._runs.dispatch import call
from retoma._runs.submitting import Job, Order, Receipt
from retoma._threads import configs
from retoma.budget import Budget
from retoma.checkpoint._open import open_checkpointer
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.errors import ResumeError
from retoma.temporal._errors import FleetError, RunCancelledError, RunFailedError, require_sdk
from retoma.types import All, Command, _Unset

if TYPE_CHECKING:
    from temporalio.service import TLSConfig

T = TypeVar("T")


class SubmitArguments(TypedDict, total=False):
    """The keywords that `submit` and `resume` share."""

    key: str | None
    """Submissions to one thread with the same key are one submission. By default, the input is the key."""
    config: Mapping[str, Any] | None
    """It is stored, so it can hold no secret and no callback. A resume keeps the last one by default."""
    budget: Budget | None
    interrupt_before: All | Sequence[str] | None
    interrupt_after: All | Sequence[str] | None


class Fleet:
    """Hands runs to workers. It needs none of the graphs' code, and threads may share it.

    `db` is the journal that the workers use: a URL, a path or an open checkpointer. `tls` is True or a
    `temporalio.service.TLSConfig`, and is on by default when there is an `api_key`. Each method has an
    async twin, whose name starts with `a`.
    """

    def __init__(
        self,
        address: str,
        db: str | os.PathLike[str] | BaseCheckpointSaver,
        *,
        namespace: str = "default",
        task_queue: str | None = None,
        tls: bool | TLSConfig | None = None,
        api_key: str | None = None,
    ) -> None:
        require_sdk()
        from retoma.temporal._connection import Connection

        self._temporal, self._queue = Connection(address, namespace, tls, api_key), task_queue
        self._saver = db if isinstance(db, BaseCheckpointSaver) else open_checkpointer(db)
        self._backend, self._owns_saver = self._saver._backend, self._saver is not db

    def submit(
        self, name: str, input: Any, *, thread_id: str, restart: bool = False, **more: Unpack[SubmitArguments]
    ) -> RunHandle:
        """Have a worker run its graph of this name. Once this returns, the submission cannot be lost.

        `input` is what `invoke` takes. An unfinished thread takes new input only with `restart`.
        """
        return run(self._submit(self._order(thread_id, input, name, more, restart)))

    async def asubmit(
        self, name: str, input: Any, *, thread_id: str, restart: bool = False, **more: Unpack[SubmitArguments]
    ) -> RunHandle:
        return await arun(self._submit(self._order(thread_id, input, name, more, restart)))

    def resume(
        self,
        thread_id: str,
        *,
        answer: Any = _Unset.UNSET,
        name: str | None = None,
        **more: Unpack[SubmitArguments],
    ) -> RunHandle:
        """Continue a thread, on the graph that it was submitted to unless `name` is given.

        `answer` is what `Command(resume=...)` takes. With none, a run that is still going is just joined.
        """
        return run(self._submit(self._order(thread_id, _answering(answer), name, more)))

    async def aresume(
        self,
        thread_id: str,
        *,
        answer: Any = _Unset.UNSET,
        name: str | None = None,
        **more: Unpack[SubmitArguments],
    ) -> RunHandle:
        return await arun(self._submit(self._order(thread_id, _answering(answer), name, more)))

    def cancel(self, thread_id: str, *, key: str | None = None, timeout: float | None = None) -> bool:
        """Stop the thread's run once its tasks in flight finish, and wait for that. It can be resumed.

        False means that no submission was open (with this `key`, if one is given), or that it ended by
        itself first.
        """
        return run(self._cancel_thread(thread_id, key, timeout))

    async def acancel(self, thread_id: str, *, key: str | None = None, timeout: float | None = None) -> bool:
        return await arun(self._cancel_thread(thread_id, key, timeout))

    def close(self) -> None:
        """Close the journal, if the fleet opened it. Submitted runs go on."""
        if self._owns_saver:
            self._saver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await arun(self._backend.read(self.close))

    def _order(
        self, thread_id: str, input: Any, name: str | None, more: SubmitArguments, restart: bool = False
    ) -> Order:
        known = SubmitArguments.__annotations__.keys()
        if unknown := more.keys() - known:
            raise TypeError(f"Unexpected keyword {min(unknown)!r}. A submission takes {listed(known)}.")
        if not isinstance(budget := more.get("budget"), Budget | None):
            raise TypeError(f"budget= takes a retoma.Budget, not {budget!r}.")
        if name is not None:
            submitting.check_name(name)
        limits = dataclasses.asdict(budget) if budget else None
        breakpoints = {k: v for k, v in more.items() if k.startswith("interrupt_") and v}
        key, config = more.get("key"), more.get("config")
        return Order(_checked(thread_id), input, name, self._queue, key, config, limits, restart, breakpoints)

    def _submit(self, order: Order) -> Program[RunHandle]:
        yield call(self._temporal.client)  # so that a wrong address leaves nothing in the journal
        receipt = yield from submitting.submit(self._backend, order)
        if receipt.submission:
            yield call(self._temporal.start, receipt.job, receipt.submission)
        return RunHandle(self, receipt)

    def _cancel_thread(self, thread_id: str, key: str | None, timeout: float | None) -> Program[bool]:
        fold = yield from self._backend.read(partial(submitting.read, self._backend, _checked(thread_id)))
        if fold is None:
            raise ResumeError(f"There is no thread {thread_id!r} to cancel.")
        return (job := Job.of(fold, key)) is not None and (yield from self._cancel(job, timeout))

    def _cancel(self, job: Job, timeout: float | None) -> Program[bool]:
        return _as_fleet(dispatch.cancel(self._backend, self._temporal, job, timeout))


class RunHandle:
    """One submission. `repeated` says that the thread had it already, so that nothing new was started."""

    def __init__(self, fleet: Fleet, receipt: Receipt) -> None:
        self._fleet, self._job, self._submission = fleet, receipt.job, receipt.submission
        self.thread_id, self.repeated = receipt.job.thread_id, receipt.repeated

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the run to end or pause, and return its output as `invoke` does.

        Raises `RunFailedError`, `RunCancelledError`, or `TimeoutError`, after which the run goes on.
        """
        return result_of(run(self._wait(timeout)))

    async def aresult(self, timeout: float | None = None) -> Any:
        return result_of(await arun(self._wait(timeout)))

    def cancel(self, timeout: float | None = None) -> bool:
        """As `Fleet.cancel`, but it leaves a later submission to the thread alone."""
        return run(self._fleet._cancel(self._job, timeout))

    async def acancel(self, timeout: float | None = None) -> bool:
        return await arun(self._fleet._cancel(self._job, timeout))

    def __repr__(self) -> str:
        return f"RunHandle(thread_id={self.thread_id!r}, repeated={self.repeated})"

    def _wait(self, timeout: float | None) -> Program[Fold]:
        return _as_fleet(outcomes.wait_for_end(self._fleet._backend, self._job, timeout))

    def _lacks_workers(self) -> bool:
        with suppress(FleetError):
            if self._submission:
                return not call(self._fleet._temporal.has_workers, self._submission).block()
        return False


def _checked(thread_id: str) -> str:
    if thread_id is None or thread_id == "":
        raise ValueError("A submission needs a thread_id, which is also how a repeat of it is known.")
    return configs.thread_id_of({"configurable": {"thread_id": thread_id}})


def _answering(answer: Any) -> Command[Any] | None:
    return None if answer is _Unset.UNSET else Command(resume=answer)


def _as_fleet(program: Program[T]) -> Program[T]:
    try:
        return (yield from program)
    except outcomes.Gone as error:
        raise FleetError(str(error)) from None


def result_of(fold: Fold) -> Any:
    """What `invoke` would have returned or raised."""
    if outcomes.was_cancelled(fold):
        raise RunCancelledError(f"The run on thread {fold.thread_id!r} was cancelled. It can be resumed.")
    if fold.end and fold.end.error:
        raise RunFailedError(fold.thread_id, fold.end.error)
    value, interrupts = outcomes.output_of(fold), outcomes.interrupts_of(fold)
    return {**(value if isinstance(value, dict) else {}), INTERRUPT: interrupts} if interrupts else value
