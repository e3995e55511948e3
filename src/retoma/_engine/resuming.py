"""Getting an answer to the question that it was given for, once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from retoma._common.reporting import listed
from retoma._engine.lateness import refuse_if_late
from retoma._journal import ids, travel
from retoma._journal.codec import encode_for
from retoma._journal.fold import Fold
from retoma._journal.log import Log
from retoma._journal.records import Answered, Restored
from retoma._running.run import Run
from retoma._threads import reopening, rules, waits
from retoma._threads.rules import is_by_id
from retoma.errors import ResumeError, UnknownInterruptError

Answers = dict[str, bytes]
"""From a question's key to its encoded answer."""
_TO_ANSWER_AGAIN = (
    'If its node failed, take the answer back with update_state(config, None, "__reopen__"), or with '
    "`retoma resume --again`."
)


def _encode(answer: Any) -> bytes:
    return encode_for(answer, "Command(resume=...)", "the thread")


def _open_keys(fold: Fold) -> list[str]:
    return [key for key, _, _ in rules.open_questions(fold)]


def _ids(fold: Fold, keys: Iterable[str]) -> dict[str, str]:
    return {ids.public_id(fold.seed, key): key for key in keys}


def address(
    fold: Fold, resume: Any, warn: Callable[[str], None], *, was_paused: bool, now: float | None = None
) -> Answers | None:
    """Match what was given to the open questions. None means that it is a repeat, and must not act.

    It is refused if its question has timed out, or has a deadline before `now`.
    """
    waiting = _ids(fold, _open_keys(fold))
    if is_by_id(resume):
        refuse_if_late(fold, resume, now)
        return _address_by_id(fold, resume, waiting)
    # An answer that names no question was given to one that a person saw, and is no event's payload.
    events = {wait.key: wait.event for wait in waits.open_waits(fold) if wait.event}
    waiting = {public: key for public, key in waiting.items() if key not in events}
    if len(waiting) > 1:
        raise ResumeError(
            f"Thread {fold.thread_id!r} has multiple pending interrupts, so say which one is answered: "
            f"Command(resume={{id: answer}}). The ids are {listed(waiting)}."
        )
    if waiting:
        refuse_if_late(fold, waiting, now)
        return {key: _encode(resume) for key in waiting.values()}
    if fold.went_unanswered:
        refuse_if_late(fold, _ids(fold, [fold.went_unanswered]), now)
    if events:
        raise ResumeError(
            f"Thread {fold.thread_id!r} has no open question: it waits for the event "
            f"{listed(dict.fromkeys(events.values()))}. Give it that with send(config, name, payload)."
        )
    if fold.root.tasks and was_paused:  # at a breakpoint
        return {}
    taken = [
        key
        for task in fold.root.tasks.values()
        if task.progress and not task.routed
        for key, _, _ in task.progress.asked
    ]
    if not taken:
        warn(f"No question is open on thread {fold.thread_id!r}, so the answer {resume!r:.100} was not used.")
    elif _encode(resume) not in [fold.answers[key] for key in taken]:
        raise ResumeError(
            f"The question on thread {fold.thread_id!r} already has another answer, which the run may have "
            f"acted on. Invoke it with None to go on. {_TO_ANSWER_AGAIN}"
        )
    return None


def _address_by_id(fold: Fold, resume: dict[Any, Any], waiting: dict[str, str]) -> Answers | None:
    taken, answers = _ids(fold, fold.answers), {}
    for given, answer in resume.items():
        if given in waiting:
            answers[waiting[given]] = _encode(answer)
        elif given not in taken or fold.answers[taken[given]] != _encode(answer):
            raise UnknownInterruptError(
                f"Thread {fold.thread_id!r} has no open question with the id {given!r}: it has been answered "
                f"already, or was asked elsewhere. Its open questions are: {listed(waiting)}."
                + (f" {_TO_ANSWER_AGAIN}" if reopening.failed_on(fold) else ""),
                interrupt_ids=[str(given)],
                pending_ids=list(waiting),
            )
    return answers or None


def answer_in_the_past(run: Run, log: Log, checkpoint_id: str, resume: Any) -> Answers | None:
    """Fork at the moment when the question was open, unless this very answer was given there last."""
    chosen: tuple[Fold, Answers] | None = None
    latest = _latest_answers(log, checkpoint_id)
    for past in travel.pauses(log.reader, checkpoint_id):
        waiting = _ids(past, _open_keys(past))
        if is_by_id(resume) and not waiting.keys() >= resume.keys():
            continue
        if chosen and not is_by_id(resume) and len(waiting) > 1:
            continue
        answers = address(past, resume, run.warn, was_paused=False) or {}
        if answers.items() <= latest.items():
            run.warn(
                f"The question at checkpoint {checkpoint_id} of thread {past.thread_id!r} has already had "
                "this answer, so it did not act again."
            )
            return None
        chosen = chosen or (past, answers)
    if chosen is None:
        past = travel.afresh(log.reader, checkpoint_id)
        chosen = past, (address(past, resume, run.warn, was_paused=False) or {}) if is_by_id(resume) else {}
    travel.go_back(log, chosen[0], checkpoint_id)
    return chosen[1]


def _latest_answers(log: Log, checkpoint_id: str) -> Answers:
    """What was answered on the branch that the thread is on, if that comes from this checkpoint."""
    answers: Answers = {}
    on_branch = True
    for entry in log.reader.entries(log.reader.reach(checkpoint_id)[0]):
        if isinstance(record := entry.record, Restored) and record.origin:
            answers, on_branch = {}, record.origin == checkpoint_id
        elif isinstance(record, Answered) and on_branch:
            answers[record.key] = record.answer or b""
    return answers
