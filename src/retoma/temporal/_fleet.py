"""`Fleet` and `RunHandle`: the sync and async methods drive the same programs of `_runs.remote`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack

from retoma._common.reporting import listed
from retoma._io.drivers import Program, arun, run
from retoma._runs.graphs import check_name
from retoma._runs.live import off_loop
from retoma._runs.outcomes import EndedRun, Gone
from retoma._runs.remote import RemoteDispatcher
from retoma._runs.request import WorkRequest, checkpoint_id_in
from retoma._runs.submitting import Receipt
from retoma._threads import configs
from retoma._threads.catalog import Threads
from retoma.budget import Budget
from retoma.checkpoint._inside import backend_of
from retoma.checkpoint._open import open_checkpointer
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.temporal._errors import FleetError, RunCancelledError, RunFailedError, require_sdk
from retoma.types import UNSET, All, Command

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

        connection = Connection(address, namespace, tls, api_key)
        self._queue = task_queue
        self._saver = db if isinstance(db, BaseCheckpointSaver) else open_checkpointer(db)
        self._owns_saver = self._saver is not db
        self._dispatcher = RemoteDispatcher(self._saver, connection)

    def submit(
        self, name: str, input: Any, *, thread_id: str, restart: bool = False, **more: Unpack[SubmitArguments]
    ) -> RunHandle:
        """Have a worker run its graph of this name. Once this returns, the submission cannot be lost.

        `input` is what `invoke` takes. An unfinished thread takes new input only with `restart`.
        """
        return run(self._submit(self._request(thread_id, input, name, more, restart)))

    async def asubmit(
        self, name: str, input: Any, *, thread_id: str, restart: bool = False, **more: Unpack[SubmitArguments]
    ) -> RunHandle:
        return await arun(self._submit(self._request(thread_id, input, name, more, restart)))

    def resume(
        self,
        thread_id: str,
        *,
        answer: Any = UNSET,
        name: str | None = None,
        **more: Unpack[SubmitArguments],
    ) -> RunHandle:
        """Continue a thread, on the graph that it was submitted to unless `name` is given.

        `answer` is what `Command(resume=...)` takes. With none, a run that is still going is just joined.
        """
        return run(self._submit(self._request(thread_id, _answering(answer), name, more)))

    async def aresume(
        self,
        thread_id: str,
        *,
        answer: Any = UNSET,
        name: str | None = None,
        **more: Unpack[SubmitArguments],
    ) -> RunHandle:
        return await arun(self._submit(self._request(thread_id, _answering(answer), name, more)))

    def cancel(self, thread_id: str, *, key: str | None = None, timeout: float | None = None) -> bool:
        """Stop the thread's run once its tasks in flight finish, and wait for that. It can be resumed.

        A thread that is paused until a time or an event is no longer woken. False means that there was
        nothing to stop (with this `key`, if one is given), or that the run ended by itself first.
        """
        return run(self._cancel_thread(thread_id, key, timeout))

    async def acancel(self, thread_id: str, *, key: str | None = None, timeout: float | None = None) -> bool:
        return await arun(self._cancel_thread(thread_id, key, timeout))

    def send(self, thread_id: str, name: str, payload: Any, *, key: str | None = None) -> bool:
        """Give a thread an event, for `wait_for(name)`. It is on disk when this returns, and wakes it.

        False means that the thread has had an event with this `key`, so that this one was ignored.
        """
        return Threads(backend_of(self._saver)).send(_checked(thread_id), name, payload, key)

    async def asend(self, thread_id: str, name: str, payload: Any, *, key: str | None = None) -> bool:
        return await off_loop(self.send, thread_id, name, payload, key=key)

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
        await off_loop(self.close)

    def _request(
        self, thread_id: str, input: Any, name: str | None, more: SubmitArguments, restart: bool = False
    ) -> WorkRequest:
        known = SubmitArguments.__annotations__.keys()
        if unknown := more.keys() - known:
            raise TypeError(f"Unexpected keyword {min(unknown)!r}. A submission takes {listed(known)}.")
        if not isinstance(budget := more.get("budget"), Budget | None):
            raise TypeError(f"budget= takes a retoma.Budget, not {budget!r}.")
        if name is not None:
            check_name(name)
        return WorkRequest(
            _checked(thread_id),
            input,
            graph=name,
            task_queue=self._queue,
            key=more.get("key"),
            config=more.get("config"),
            checkpoint_id=checkpoint_id_in(more.get("config")),
            limits=dataclasses.asdict(budget) if budget else None,
            interrupt_before=more.get("interrupt_before") or None,
            interrupt_after=more.get("interrupt_after") or None,
            restart=restart,
        )

    def _submit(self, request: WorkRequest) -> Program[RunHandle]:
        return RunHandle(self._dispatcher, (yield from self._dispatcher.submit(request)))

    def _cancel_thread(self, thread_id: str, key: str | None, timeout: float | None) -> Program[bool]:
        job = yield from self._dispatcher.find(_checked(thread_id), key)
        if job is None:
            return key is None and (yield from self._dispatcher.end_wait(_checked(thread_id)))
        return (yield from _as_fleet(self._dispatcher.cancel(job, timeout)))


class RunHandle:
    """One submission. `repeated` says that the thread had it already, so that nothing new was started."""

    def __init__(self, fleet: RemoteDispatcher, receipt: Receipt) -> None:
        self._dispatcher, self._job = fleet, receipt.job
        self.thread_id, self.repeated = receipt.job.thread_id, receipt.repeated

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the run to end or pause, and return its output as `invoke` does.

        Raises `RunFailedError`, `RunCancelledError`, or `TimeoutError`, after which the run goes on.
        """
        return result_of(run(_as_fleet(self._dispatcher.wait(self._job, timeout))))

    async def aresult(self, timeout: float | None = None) -> Any:
        return result_of(await arun(_as_fleet(self._dispatcher.wait(self._job, timeout))))

    def cancel(self, timeout: float | None = None) -> bool:
        """As `Fleet.cancel`, but it leaves a later submission to the thread alone."""
        return run(_as_fleet(self._dispatcher.cancel(self._job, timeout)))

    async def acancel(self, timeout: float | None = None) -> bool:
        return await arun(_as_fleet(self._dispatcher.cancel(self._job, timeout)))

    def __repr__(self) -> str:
        return f"RunHandle(thread_id={self.thread_id!r}, repeated={self.repeated})"


def _checked(thread_id: str) -> str:
    if thread_id is None or thread_id == "":
        raise ValueError("A submission needs a thread_id, which is also how a repeat of it is known.")
    return configs.thread_id_of({"configurable": {"thread_id": thread_id}})


def _answering(answer: Any) -> Command[Any] | None:
    return None if answer is UNSET else Command(resume=answer)


def _as_fleet(program: Program[T]) -> Program[T]:
    try:
        return (yield from program)
    except Gone as error:
        raise FleetError(str(error)) from None


def result_of(ended: EndedRun) -> Any:
    """What `invoke` would have returned or raised."""
    if ended.cancelled:
        raise RunCancelledError(f"The run on thread {ended.id!r} was cancelled. It can be resumed.")
    if ended.error:
        raise RunFailedError(ended.id, ended.error)
    return ended.result()
