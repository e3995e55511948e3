"""Where a run could have been killed, and what its journal held at that moment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from retoma._journal import records as r
from retoma._journal.fold import Fold
from retoma._journal.reader import Entry

# A stop after any other record resumes just as the stop before it does.
_BOUNDARIES = (r.Step, r.Done, r.Failed, r.Paused, r.Answered, r.EffectStarted, r.EffectFinished)


class Stop(NamedTuple):
    """Tasks are named by their keys."""

    seq: int
    finished: frozenset[str]
    pending: frozenset[str]
    in_doubt: frozenset[tuple[str, str]]  # a task, and the name of its effect


def boundaries(entries: Sequence[Entry]) -> list[int]:
    return [entry.seq for entry in entries if isinstance(entry.record, _BOUNDARIES)]


def stops(entries: Sequence[Entry], chosen: set[int]) -> Iterator[Stop]:
    fold, finished = Fold("", ""), set[str]()
    for seq, at, record, _ in entries:
        if isinstance(record, r.Step | r.Done) and (frame := fold.frames.get(record.frame)):
            numbers = [record.task] if isinstance(record, r.Done) else frame.tasks
            finished.update(map(frame.task_key, numbers))
        fold.apply(seq, at, record)
        if seq in chosen:
            yield _describe(fold, frozenset(finished))


def _describe(fold: Fold, finished: frozenset[str]) -> Stop:
    tasks = {f.task_key(number): task for f in fold.frames.values() for number, task in f.tasks.items()}
    in_doubt = frozenset(
        (key, effect.name)
        for key, task in tasks.items()
        if task.progress
        for effect in task.progress.effects.values()
        if effect.status == "started"
    )
    return Stop(fold.seq, finished, frozenset(tasks) - finished, in_doubt)
