"""The first records of a run: what it makes of its input, given how the thread stands.

    the input            the run
    anything else        starts the graph from the top
    None                 continues the pending step
    Command(resume=...)  records the answers, and continues
    Command(...)         edits the pending step, and continues; on a new thread it is input

A config that names an old checkpoint first takes the thread back there, on a new branch. A thread that
earlier code has left is then migrated. None of this is committed here, so an error changes nothing.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from retoma._common.secrets import storable_metadata
from retoma._engine import drift, refusals, resuming, versions, waking
from retoma._engine.request import RunRequest
from retoma._io.drivers import Program
from retoma._journal import travel
from retoma._journal.fold import Fold
from retoma._journal.log import Log
from retoma._journal.records import CANCELLED, Answered, Begin, Claim, End
from retoma._running.run import Run
from retoma._threads import configs, rules
from retoma._threads.status import Status
from retoma.budget import Budget
from retoma.constants import START
from retoma.errors import EmptyInputError, ResumeError


class Opening(NamedTuple):
    input: Any  # None if an answer came too late, and has taken its update with it
    is_new: bool
    answered: Sequence[str] = ()  # the keys of the questions that it has answered
    stays_paused: bool = False  # a late answer must not pass the pause that the thread is in now
    was_done: bool = False


def open_run(request: RunRequest, run: Run) -> Program[Opening]:
    log, input = run.log, request.input
    is_entrypoint = request.plan.entry.name != START
    if log is None:
        _check_without_journal(input)
        return Opening(input, rules.is_new_input(input, None, is_entrypoint=is_entrypoint))

    fold = log.fold
    versions.refuse_if_newer(request.plan, fold, fold.root)
    turn = next(filter(None, (hook.claim(log) for hook in request.hooks)), None)
    is_new = rules.is_new_input(input, fold, is_entrypoint=is_entrypoint)
    answering = rules.brings_answers(input)
    past = _past_checkpoint(fold, request)
    if fold.root.checkpoint is None and not past:
        _check_on_a_new_thread(fold.thread_id, input)

    # How the last run ended, which `Begin` forgets:
    was_paused = rules.is_paused(fold)
    was_done = rules.last_status(fold) == Status.DONE
    run.asks_again = rules.asks_again(fold, answering=answering)
    yield from begin(request, log, is_new=is_new, turn=turn)

    if not (is_new or past):
        yield from waking.look(run, log)

    answers: resuming.Answers | None = {}
    if past and answering:
        answers = yield from log.backend.read(
            lambda: resuming.answer_in_the_past(run, log, past, input.resume)
        )
    elif past:
        checkpoint = yield from log.backend.read(lambda: travel.afresh(log.reader, past))
        travel.go_back(log, checkpoint, past, hidden=is_new)
    elif answering:
        now = run.continued_at if request.accepted_at is None else request.accepted_at
        answers = resuming.address(fold, input.resume, run.warn, was_paused=was_paused, now=now)
    if past:  # that may be the very moment of a refusal
        refusals.take_back_edit(log)
    # Before the answers, so that going back to the migration's checkpoint finds the questions open.
    versions.migrate(request.plan, log, fold.root, drops_tasks=is_new)

    if fold.run.budget is not None:  # its own, or that of the run which it continues
        run.budget = Budget(**fold.run.budget)  # type: ignore[arg-type]
    if answers is None:
        return Opening(None, is_new=False, stays_paused=was_paused, was_done=was_done)
    for key, answer in answers.items():
        log.append(Answered(key, answer))
    return Opening(input, is_new, list(answers), was_done=was_done)


def begin(request: RunRequest, log: Log, *, is_new: bool = False, turn: Claim | None = None) -> Program[None]:
    """Record that a run, or an edit, has taken the thread."""
    yield from drift.recall_reducers(log)
    if is_new and turn is None and log.fold.inbox.open and log.fold.inbox.taken:
        # This input drops a server's or a worker's unfinished run, which must not get its outcome.
        log.end(End(Status.STOPPED, verdict=CANCELLED))
    log.begin(
        Begin(
            metadata=storable_metadata(request.config),
            durability=request.durability,
            fresh=is_new,
            budget=dataclasses.asdict(request.budget) if request.budget else None,
            target=request.target,
            turn=turn,
            outputs=request.plan.root or request.plan.output_keys,
        )
    )
    refusals.take_back_edit(log)  # in case a kill came between a refusal and that


def _past_checkpoint(fold: Fold, request: RunRequest) -> str | None:
    """The checkpoint that the config names, unless the thread is still at it."""
    checkpoint_id = configs.checkpoint_id_of(request.config)
    frame = travel.current_frame(fold, checkpoint_id) if checkpoint_id else None
    return None if frame and fold.is_active(frame) else checkpoint_id


def _check_without_journal(input: Any) -> None:
    if input is None:
        raise EmptyInputError(
            "Received no input for __start__, and there is no checkpointer to continue from."
        )
    if rules.brings_answers(input):
        raise ResumeError(
            "Cannot use Command(resume=...) without checkpointer: nothing was kept of the pause."
        )


def _check_on_a_new_thread(thread_id: str, input: Any) -> None:
    if input is None:
        raise EmptyInputError(
            f"Received no input for __start__, and thread {thread_id!r} has nothing to continue."
        )
    if rules.brings_answers(input):
        raise ResumeError(f"Thread {thread_id!r} has never run, so it has no question to answer.")
