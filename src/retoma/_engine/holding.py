"""Taking a thread for a run, and letting go of it however the run ends.

A run that fails before it has committed anything leaves no trace: its records are dropped. Once it has,
its end is recorded with why. Its last chunks are handed out only after the thread is free, so that
whoever reads a question can answer it at once.
"""

from __future__ import annotations

from collections.abc import Callable

from retoma._db import PassingError
from retoma._engine.request import RunRequest
from retoma._engine.versions import is_too_new
from retoma._io.drivers import Program, T
from retoma._journal.backend import Backend
from retoma._journal.log import Log, RunOver
from retoma._journal.records import End
from retoma._running.run import Run
from retoma._threads import configs
from retoma._threads.status import Status
from retoma.errors import GraphDrained, is_invalid_resume


def hold_and_run(
    request: RunRequest, backend: Backend | None, work: Callable[[Run], Program[T]]
) -> Program[T]:
    log = Log(backend, configs.thread_id_of(request.config)) if backend else None
    if log:
        log.lease.may_lag = request.durability != "exit"
    budget = request.budget or request.default_budget
    run = Run(
        request.config, log, request.durability, budget, request.control, request.hooks, request.secrets
    )
    run.park_after = request.park_after
    program = _run_to_the_end(request, run, work)
    return log.hold(program) if log else program


def _run_to_the_end(request: RunRequest, run: Run, work: Callable[[Run], Program[T]]) -> Program[T]:
    log = run.log
    try:
        if log:
            yield from log.open()
        outcome = yield from work(run)
        yield from _let_go(run)
    except BaseException as error:
        is_error = isinstance(error, Exception)  # Ctrl-C and cancellation must arrive as themselves
        try:
            if not run.over:
                yield from _let_go(run, error)
        except Exception:
            if is_error:
                raise
        if is_error and request.stream and not (log and log.lease.error):
            yield from request.stream.deliver()
        raise
    if request.stream:
        yield from request.stream.deliver()
    return outcome


def _let_go(run: Run, error: BaseException | None = None) -> Program[None]:
    try:
        if error:
            _record_failure(run, error)
    finally:
        run.over = True
        if run.log:
            yield from run.log.close(keep=run.accepted)


def _record_failure(run: Run, error: BaseException) -> None:
    log = run.log
    if log is None or not run.accepted or log.lease.error or log.fold.end:
        return
    # A stopped run stays open, so its server or worker tries it again.
    is_tried_again = isinstance(error, PassingError) and log.fold.inbox.open is not None
    is_left_to_another = isinstance(error, GraphDrained) or is_too_new(error, log.fold.thread_id)
    if is_tried_again or is_left_to_another or not isinstance(error, Exception):
        end = End(Status.STOPPED)
    elif is_invalid_resume(error):  # the question is open again
        end = End(Status.PAUSED, run.describe(error))
    else:
        end = End(Status.FAILED, run.describe(error))
    try:
        log.end(end._replace(shown=run.shown))
    except RunOver:  # interrupted in the middle of a record: it will look like a crash, and resume like one
        run.accepted = False
