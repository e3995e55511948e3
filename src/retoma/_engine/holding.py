"""Taking a thread for a run, and letting go of it however the run ends."""

from __future__ import annotations

from collections.abc import Callable

from retoma._engine.options import Options
from retoma._io.drivers import Program, T
from retoma._journal.backend import Backend
from retoma._journal.log import Log, RunOver
from retoma._journal.records import End
from retoma._running.run import Run
from retoma._threads import configs
from retoma.errors import GraphDrained, is_invalid_resume


def hold_and_run(
    options: Options, backend: Backend | None, enter: Callable[[Run], Program[Program[T]]]
) -> Program[T]:
    """`enter` gets the run ready, and returns its work."""
    log = Log(backend, configs.thread_id_of(options.config)) if backend else None
    run = Run(
        options.config, log, options.durability, options.budget or options.default_budget, options.control
    )
    program = _run_to_the_end(options, run, enter)
    return (yield from log.hold(program) if log else program)


def _run_to_the_end(options: Options, run: Run, enter: Callable[[Run], Program[Program[T]]]) -> Program[T]:
    log = run.log
    try:
        if log:
            yield from log.open()
        outcome = yield from (yield from enter(run))
        yield from _let_go(run)
    except BaseException as error:
        try:
            if not run.over:
                yield from _let_go(run, error)
        except Exception:
            if isinstance(error, Exception):  # Ctrl-C and cancellation must arrive as themselves
                raise
        if isinstance(error, Exception) and options.stream and not (log and log.lease.error):
            yield from options.stream.deliver()
        raise
    # Only now, so that whoever reads a question can answer it at once.
    if options.stream:
        yield from options.stream.deliver()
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
    if isinstance(error, GraphDrained) or not isinstance(error, Exception):
        end = End("stopped")
    else:
        end = End("paused" if is_invalid_resume(error) else "failed", run.describe(error))
    try:
        log.end(end._replace(shown=run.shown))
    except RunOver:  # interrupted in the middle of a record: it will look like a crash, and resume like one
        run.accepted = False
