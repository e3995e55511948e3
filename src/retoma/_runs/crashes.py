"""The crash policy: what becomes of a run whose process keeps dying.

A run that kills its process, as by using up its memory, takes its neighbours with it, and nothing says which
of them is to blame. So every run counts the deaths that it has met in a row without finishing a task:

    under SUSPECT_AFTER   it runs like any other
    from SUSPECT_AFTER    it is on probation: kept apart, so that the next death can be laid at its door
    at the limit          it fails, and its thread can be resumed by hand

The journal has the count, in the record with which each turn begins. A death before a turn's first commit
leaves no record, so a dispatcher also notes deaths in a place of its own, and the higher count holds.
"""

from __future__ import annotations

from typing import NamedTuple

from retoma._journal.fold import Fold
from retoma._threads import rules
from retoma.constants import START
from retoma.errors import RetomaError

SUSPECT_AFTER = 2


class CrashPolicy(NamedTuple):
    limit: int
    what_happened: str
    counts_only_on_probation: bool = False
    """Whether a suspect's other deaths are forgiven. A long task then outlasts any number of restarts."""

    def deaths(self, recorded: int, noted: int) -> int:
        if self.counts_only_on_probation:
            recorded = min(recorded, SUSPECT_AFTER)
        return max(recorded, noted)

    def refusal(self, fold: Fold, deaths: int) -> RetomaError | None:
        """The error to end the run with, once it has reached the limit."""
        if deaths < self.limit:
            return None
        nodes = sorted(set(rules.next_nodes(fold.root))) if fold.inbox.open and fold.inbox.taken else []
        return RetomaError(
            f"The run on thread {fold.thread_id!r} {self.what_happened}, in {', '.join(nodes) or START}, "
            "without finishing a task. Look for what ends the process, such as too little memory, and "
            "resume the thread."
        )


ON_A_WORKER = CrashPolicy(5, "lost its worker 5 times in a row")
ON_A_SERVER = CrashPolicy(
    SUSPECT_AFTER + 2,
    "kept killing the server, the last times with no other run beside it",
    counts_only_on_probation=True,
)


def progress(fold: Fold) -> tuple[int, ...]:
    """Changes whenever a task finishes."""
    frames = fold.frames.values()
    newest = max((frame.checkpoint.seq for frame in frames if frame.checkpoint), default=0)
    return newest, sum(task.writes is not None for frame in frames for task in frame.tasks.values())


def recorded_deaths(fold: Fold) -> int:
    """How many turns in a row were cut off with no task finished in between."""
    if fold.end or not fold.inbox.taken or not fold.run.turn:
        return 0
    last = fold.run.turn
    return last.crashes + 1 if tuple(last.progress) == progress(fold) else 1
