"""The engine's two ways in: run a graph on a thread, or edit the thread. Both hold it as its only writer."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from retoma._engine import editing, loading, opening, snapshots, versions
from retoma._engine.holding import hold_and_run
from retoma._engine.plan import Plan
from retoma._engine.request import RunRequest
from retoma._engine.running import Place, RunningGraph
from retoma._engine.scheduler import Scheduler
from retoma._engine.tracing import add_tracer, around_graph
from retoma._io.drivers import Program
from retoma._journal import ids, travel
from retoma._journal.backend import Backend
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.log import Log, holding
from retoma._journal.records import End
from retoma._running.run import Run
from retoma._running.waiting import Parked
from retoma._threads import configs, reopening, waits
from retoma._threads.status import Status
from retoma.constants import END
from retoma.errors import GraphInterrupt, InvalidUpdateError, ResumeError
from retoma.types import Interrupt


class Outcome(NamedTuple):
    value: Any
    interrupts: tuple[Interrupt, ...]

    @property
    def traced_output(self) -> Any:
        return self.value


def run_graph(request: RunRequest, backend: Backend | None) -> Program[Outcome]:
    add_tracer(request, None)
    return around_graph(request, hold_and_run(request, backend, partial(_run, request)))


def _run(request: RunRequest, run: Run) -> Program[Outcome]:
    log = run.log
    start = yield from opening.open_run(request, run)
    graph = RunningGraph(request, run, log.fold.root if log else None)
    scheduler = Scheduler(graph)

    if start.stays_paused:
        editing.resume(scheduler, None)
        if log and run.warned:  # otherwise there is nothing to keep
            log.end(End(Status.PAUSED))
            run.accepted = True
        return _outcome(scheduler)

    if start.is_new:
        scheduler.start(start.input)
        run.accepted = True  # it is committed with the first step
    else:
        if log:
            loading.check_subgraphs(graph, log.fold, graph.plan, log.fold.root)
        editing.resume(scheduler, start.input, start.answered)
        # Resuming a finished thread leaves no trace.
        has_only_begun = log is not None and log.fold.seq == log.first_seq
        # An answer is on disk before its node runs, even where steps are written in the background.
        if not (start.was_done and has_only_begun) and (sent := run.commit(urgent=bool(start.answered))):
            yield sent

    with suppress(GraphInterrupt):  # a pause is no error
        yield from scheduler.steps()
    wakes_at = _sleeps_until(scheduler) if scheduler.agenda.tasks else None
    status = Status.SLEEPING if wakes_at else Status.PAUSED if scheduler.agenda.tasks else Status.DONE
    end = End(status, shown=run.shown)
    if log:
        log.end(end)
    for hook in run.hooks:
        hook.noted(end)
    if wakes_at:
        raise Parked(wakes_at)
    return _outcome(scheduler)


def _sleeps_until(scheduler: Scheduler) -> float | None:
    """When a run whose step is unfinished can go on, if it waits for nothing but time."""
    log, wakes_at = scheduler.graph.run.log, scheduler.wakes_at()
    return wakes_at if wakes_at and log and not (scheduler.questions() or waits.is_held(log.fold)) else None


def _outcome(scheduler: Scheduler) -> Outcome:
    return Outcome(scheduler.output(), tuple(question.interrupt for question in scheduler.questions()))


def edit_thread(
    request: RunRequest, backend: Backend, as_node: str | None, task_id: str | None
) -> Program[dict[str, Any]]:
    """`update_state`, with the request's input as the values: one step whose writes the caller supplies."""
    only_copies = as_node == "__copy__"

    def edit(log: Log) -> Program[dict[str, Any]]:
        fold = log.fold
        last_end = fold.end
        versions.refuse_if_newer(request.plan, fold, fold.root)
        for hook in request.hooks:
            hook.claim(log)
        if as_node == "__reopen__":
            if request.input is not None:
                raise InvalidUpdateError('"__reopen__" writes no values. Make the edit by itself.')
            reopening.reopen(log)
            return configs.config_of(fold, fold.root)
        yield from opening.begin(request, log)
        frame = yield from backend.read(lambda: _frame_to_edit(log, request, only_copies))
        if not only_copies:
            namespace = fold.namespace(frame)
            if frame is not fold.root:
                versions.migrate(request.plan, log, fold.root)
            request.plan = _plan_to_edit(request.plan, namespace)
            versions.migrate(request.plan, log, frame, drops_tasks=as_node == END)
            run = Run(request.config, log, "exit")  # all of an edit is kept, or none
            scheduler = Scheduler(RunningGraph(request, run, frame, Place(frame.key, namespace)))
            scheduler.load()
            yield from editing.Editor(scheduler).update_state(request.input, as_node, task_id)
        log.end(_end_of_edit(fold, last_end))
        return configs.config_of(fold, frame)

    return holding(backend, configs.thread_id_of(request.config), edit)


def _end_of_edit(fold: Fold, last_end: End | None) -> End:
    tasks = fold.root.tasks.values()
    if not tasks:
        return End(Status.DONE)
    if last_end and last_end.status == Status.FAILED and any(t.progress and t.progress.error for t in tasks):
        return last_end
    # A pause would count as having told someone of a breakpoint that a crash kept them from seeing.
    if any(frame.at_breakpoint for frame in fold.frames.values()):
        return End(Status.STOPPED)
    return End(Status.PAUSED)


def _plan_to_edit(plan: Plan, namespace: str) -> Plan:
    found = snapshots.plan_at(plan, namespace)
    if found is None:
        raise ValueError(
            f"Subgraph {ids.without_ids(namespace)} not found: its node does not show which graph it calls."
        )
    return found


def _frame_to_edit(log: Log, request: RunRequest, only_copies: bool) -> Frame:
    """The frame that the config names. If that is in the past, or is to be copied, go back there first."""
    fold = log.fold
    checkpoint_id = configs.checkpoint_id_of(request.config)
    if checkpoint_id:
        frame = travel.current_frame(fold, checkpoint_id)
    else:
        namespace = configs.namespace_of(request.config)
        _plan_to_edit(request.plan, namespace)  # for its error, which says more than the one below
        frame = fold.find(namespace)
        if frame is None or (only_copies and frame.checkpoint is None):
            raise ResumeError(
                f"Thread {fold.thread_id!r} has no pending checkpoint in the namespace {namespace!r}."
            )
        checkpoint_id = frame.checkpoint_id
    if frame is not None and not only_copies:
        return frame
    assert checkpoint_id is not None
    past = travel.afresh(log.reader, checkpoint_id, keep_questions=not only_copies)
    frame = travel.current_frame(past, checkpoint_id)
    assert frame is not None
    travel.go_back(log, past, checkpoint_id, hidden=not only_copies)
    return fold.frames[frame.id]
