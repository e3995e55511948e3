"""A run from its first record to its last: take the thread, enter the graph, let go."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from retoma._engine import drift, editing, loading, refusals, resuming, snapshots
from retoma._engine.events import Events
from retoma._engine.holding import hold_and_run
from retoma._engine.options import TARGET_KEY, Options
from retoma._engine.plan import Plan
from retoma._engine.scheduler import Scheduler
from retoma._engine.subgraphs import resume
from retoma._engine.tracing import traced
from retoma._io.drivers import Program
from retoma._journal import ids, travel
from retoma._journal.backend import Backend
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.log import Log, holding
from retoma._journal.records import Answered, Begin, End, Turn
from retoma._running.run import Run
from retoma._secrets import storable_metadata
from retoma._threads import configs
from retoma.budget import Budget
from retoma.constants import START
from retoma.errors import EmptyInputError, GraphInterrupt, ResumeError
from retoma.types import Command, Interrupt, _Unset

CLAIM_KEY = "__retoma_claim"
"""Under `configurable`: a worker's function of the leased log, which gives its `Turn` or refuses to run."""

_STAY = object()
"""In place of the input: report the pause that the thread is in, and leave it there."""


class Outcome(NamedTuple):
    value: Any
    interrupts: tuple[Interrupt, ...]

    @property
    def traced_output(self) -> Any:
        return self.value


def run_graph(plan: Plan, options: Options, input: Any, backend: Backend | None) -> Program[Outcome]:
    work = traced(
        plan,
        options,
        None,
        input,
        hold_and_run(options, backend, lambda run: _enter(plan, options, run, input)),
    )
    return observer.run(plan.name, options.config, work) if (observer := Run.observer) else work


def _enter(plan: Plan, options: Options, run: Run, input: Any) -> Program[Program[Outcome]]:
    """Get ready, and return the run itself: every request passes through each program around it."""
    log, fresh = run.log, input is not None and not isinstance(input, Command)
    if isinstance(input, Command) and input.resume is _Unset.UNSET and plan.entry.name == START:
        fresh = log is None or log.fold.root.checkpoint is None  # with nothing to continue, it is input
    idle = bool(log and log.fold.end and log.fold.end.status == "done")
    answered: list[str] = []
    if log:
        input, answered = yield from _take_up(plan, log, options, run, input, fresh)
    elif not fresh:
        _check_without_journal(input)
    level = Scheduler(plan, options, run, log.fold.root if log else None, None)
    level.events, level.answered = Events.of(level), answered
    return _run(level, input, fresh, idle)


def _run(level: Scheduler, input: Any, fresh: bool, idle: bool) -> Program[Outcome]:
    run, log, status = level.run, level.run.log, "done"
    if fresh:
        level.start(input)
        run.accepted = True
    elif input is _STAY:
        resume(level, None)
        asked = [question for task in level.tasks for question in loading.still_waiting(task) or ()]
        if log and run.warned:  # otherwise there is nothing to keep
            log.end(End("paused"))
            run.accepted = True
        return Outcome(level.output(), tuple(question.interrupt for question in asked))
    else:
        if log:
            loading.check_subgraphs(level, log.fold, level.plan, log.fold.root)
        resume(level, input)
        # Resuming a finished thread leaves no trace.
        if log and not (idle and log.fold.seq == log.first_seq) and (sent := run.commit()):
            yield sent
    try:
        yield from level.steps()
    except GraphInterrupt:
        status = "paused" if level.tasks else "done"
    if log:
        log.end(End(status, shown=run.shown))
    if observer := Run.observer:
        observer.noted(End(status))
    return Outcome(level.output(), tuple(question.interrupt for question in level.questions))


def _check_without_journal(input: Command[Any] | None) -> None:
    if input is None:
        raise EmptyInputError(
            "Received no input for __start__, and there is no checkpointer to continue from."
        )
    if input.resume is not _Unset.UNSET:
        raise ResumeError(
            "Cannot use Command(resume=...) without checkpointer: nothing was kept of the pause."
        )


def _take_up(
    plan: Plan, log: Log, options: Options, run: Run, input: Any, fresh: bool
) -> Program[tuple[Any, list[str]]]:
    """Record the start of the run, go back in time if asked to, and record any answers.

    Returns the input to go on with, and the keys of the questions that were answered.
    """
    fold, backend = log.fold, log.backend
    turn = claim(log) if (claim := options.config["configurable"].get(CLAIM_KEY)) else None
    answering = isinstance(input, Command) and input.resume is not _Unset.UNSET
    checkpoint_id = configs.checkpoint_id_of(options.config)
    frame = travel.current_frame(fold, checkpoint_id) if checkpoint_id else None
    past = checkpoint_id if checkpoint_id and not (frame and fold.is_active(frame)) else None
    if fold.root.checkpoint is None and not past:
        _check_unused(fold.thread_id, input, answering)
    paused = fold.end is not None and fold.end.status == "paused"
    run.retry_waiting = paused and not answering
    yield from drift.recall_reducers(log)
    _begin(plan, log, options, fresh, turn)
    answers = (
        resuming.address(fold, input.resume, run.warn, was_paused=paused) if answering and not past else {}
    )
    if past and answering:
        answers = yield from backend.read(lambda: resuming.answer_in_the_past(run, log, past, input.resume))
    elif past:
        yield from backend.read(
            lambda: travel.go_back(log, travel.afresh(log.reader, past), past, hidden=fresh)
        )
    if past:  # that may be the very moment of a refusal
        refusals.take_back_edit(log)
    for key, answer in (answers or {}).items():
        log.append(Answered(key, answer))
    if fold.run.budget is not None:
        run.budget = Budget(**fold.run.budget)  # type: ignore[arg-type]
    if answers is None:  # it came too late: it takes its update with it, and opens no breakpoint
        return (_STAY if paused else None), []
    return input, list(answers)


def _check_unused(thread_id: str, input: Any, answering: bool) -> None:
    if answering:
        raise ResumeError(f"Thread {thread_id!r} has never run, so it has no question to answer.")
    if input is None:
        raise EmptyInputError(
            f"Received no input for __start__, and thread {thread_id!r} has nothing to continue."
        )


def _begin(plan: Plan, log: Log, options: Options, fresh: bool, turn: Turn | None = None) -> None:
    config = options.config
    budget = dataclasses.asdict(options.budget) if options.budget else None
    log.begin(
        Begin(
            storable_metadata(config),
            options.durability,
            fresh,
            budget,
            config["configurable"].get(TARGET_KEY),
            turn,
            plan.root or plan.output_keys,
        )
    )
    refusals.take_back_edit(log)  # if a kill came between the refusal and that


def edit_thread(
    plan: Plan, options: Options, backend: Backend, values: Any, as_node: str | None, task_id: str | None
) -> Program[dict[str, Any]]:
    """`update_state`: the same lease and scheduler as a run, for one step that the caller writes."""

    def edit(log: Log) -> Program[dict[str, Any]]:
        fold, before, copy = log.fold, log.fold.end, as_node == "__copy__"
        yield from drift.recall_reducers(log)
        _begin(plan, log, options, False)
        frame = yield from backend.read(lambda: _frame_to_edit(log, plan, options.config, copy))
        if not copy:
            namespace = fold.namespace(frame)
            run = Run(options.config, log, "exit", None, None)  # all of an edit is kept, or none
            level = Scheduler(_plan_to_edit(plan, namespace), options, run, frame, None)
            level.key, level.namespace = frame.key, namespace
            level.load()
            yield from editing.update_state(level, values, as_node, task_id)
        log.end(_after_edit(fold, before))
        return configs.config_of(fold, frame)

    return holding(backend, configs.thread_id_of(options.config), edit)


def _after_edit(fold: Fold, before: End | None) -> End:
    if not fold.root.tasks:
        return End("done")
    if (
        before
        and before.status == "failed"
        and any(t.progress and t.progress.error for t in fold.root.tasks.values())
    ):
        return before
    # "paused" would count as having told someone of a breakpoint that a crash kept them from seeing.
    return End("stopped" if any(frame.at_breakpoint for frame in fold.frames.values()) else "paused")


def _plan_to_edit(plan: Plan, namespace: str) -> Plan:
    if (found := snapshots.plan_at(plan, namespace)) is None:
        raise ValueError(
            f"Subgraph {ids.without_ids(namespace)} not found: its node does not show which graph it calls."
        )
    return found


def _frame_to_edit(log: Log, plan: Plan, config: dict[str, Any], copy: bool) -> Frame:
    fold, checkpoint_id = log.fold, configs.checkpoint_id_of(config)
    if checkpoint_id is None:
        namespace = configs.namespace_of(config)
        _plan_to_edit(plan, namespace)
        frame = fold.find(namespace)
        if frame is None or (copy and frame.checkpoint is None):
            raise ResumeError(
                f"Thread {fold.thread_id!r} has no pending checkpoint in the namespace {namespace!r}."
            )
        checkpoint_id = frame.checkpoint_id
    else:
        frame = travel.current_frame(fold, checkpoint_id)
    if frame is not None and not copy:
        return frame
    assert checkpoint_id is not None
    past = travel.afresh(log.reader, checkpoint_id, keep_questions=not copy)
    frame = travel.current_frame(past, checkpoint_id)
    assert frame is not None
    travel.go_back(log, past, checkpoint_id, hidden=not copy)
    return fold.frames[frame.id]
