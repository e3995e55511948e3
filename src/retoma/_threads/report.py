"""A thread with all that its latest input has led to, as JSON data for the command line and the inspector."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection, Mapping

from retoma._journal.backend import Backend
from retoma._journal.reader import Reader
from retoma._threads.configs import timestamp
from retoma._threads.cut import Cut
from retoma._threads.status import Status
from retoma._threads.timeline import Timeline, total_of
from retoma._threads.views import Data, ThreadView, status_of


class Report(ThreadView):
    """A thread as it stands. Making one reads all its records, and raises if one is damaged."""

    def __init__(self, reader: Reader, timeline: Timeline | None = None, until: int | None = None) -> None:
        """Given the timeline of an earlier report, it reads only the records added since."""
        self._created = reader.thread.created
        status = status_of(reader.backend, reader.thread)
        self.timeline = timeline or Timeline(reader)
        self.timeline.catch_up(until)
        fold = self.timeline.fold
        moved_on = fold.seq > reader.thread.seq and (fold.end or status != Status.CRASHED)
        super().__init__(fold, None if moved_on or until is not None else status)
        self._is_head = until is None

    @classmethod
    def open(cls, backend: Backend, thread_id: str, *, until: int | None = None) -> Report | None:
        reader = Reader.open(backend, thread_id)
        return cls(reader, until=until) if reader else None

    def everything(self) -> Data:
        fold = self.fold
        return {
            "thread": self.id,
            "status": self.status,
            "created": timestamp(self._created),
            "updated": self.updated,
            "target": self.target,
            "version": self.graph_version,
            "revision": self.revision,
            "checkpoint": fold.root.checkpoint_id,
            "step": fold.root.checkpoint and fold.root.checkpoint.step,
            "values": self.values(plain=True),
            "next": self.next(),
            "tasks": self.tasks(),
            "questions": self.questions(),
            "waits": self.waits(),
            "error": self.error,
            "warnings": self.warnings(),
            "attempts": self.attempts(),
            "effects": self.effects(),
            "spent": self.spent(),
            "spent_in_all": self.spent_in_all(),
            "budget": self.budget,
            "cut": self.cut(),
        }

    def attempts(self) -> list[Data]:
        """Each attempt of every task and effect that did not succeed at once."""
        return [
            {name: value for name, value in self.timeline.with_input(event).items() if name != "type"}
            for event in self.timeline.events
            if event["type"] == "attempt" and (event["attempt"] > 1 or event["kind"])
        ]

    def effects(self) -> list[Data]:
        """A `status` is finished, failed, running or in_doubt."""
        unsettled = "running" if self.status == Status.RUNNING else "in_doubt"
        return [
            {**effect, "status": unsettled} if effect["status"] == "started" else effect
            for effect in self.timeline.effects.values()
        ]

    @property
    def is_at_work(self) -> bool:
        """Whether the time that passes now counts as spent."""
        return self._is_head and self.status == Status.RUNNING and not self.fold.end and not self.waits()

    def _unrecorded_seconds(self) -> float:
        """A long node leaves no record until it ends."""
        return max(0, time.time() - self.fold.at / 1e6) if self.is_at_work else 0

    def spent_in_all(self) -> Data:
        """As `spent`, over every input that the journal still has."""
        total = total_of(self.timeline.turns)
        return {**total, "seconds": round(total["seconds"] + self._unrecorded_seconds(), 3)}

    def spent(self) -> Data:
        """Since the latest input, which is what a `Budget` limits, and for each node."""
        spent = self.fold.spent
        return {
            "model_calls": spent.model_calls,
            "tokens": spent.tokens,
            "usd": spent.usd,
            "seconds": round(self.fold.seconds + self._unrecorded_seconds(), 3),
            "steps": spent.steps,
            "nodes": self.timeline.usage,
        }

    def tally(self, since: int) -> dict[str, int]:
        """How many tasks its latest run reused, and how many it ran after record `since`."""
        return self.timeline.tally(max(since, self.timeline.began))

    def parts_of_the_cut(self) -> Mapping[str, str]:
        """By the id of each pending task, the part of `cut` that counts it."""
        return Cut(self.fold, None).parts

    def cut(self, answered: Collection[str] | None = None) -> Data:
        """What `invoke(None)` would do, or else a resume with the answers to these questions."""
        cut = Cut(self.fold, answered)
        effects = [effect for effect in self.effects() if effect["id"] in cut.effects]
        return {
            "reuse": dict(Counter(self.timeline.finished())),
            "run": dict(cut.run),
            "route": dict(cut.route),
            "waiting": dict(cut.waiting),
            "reuse_effects": [effect for effect in effects if effect["status"] == "finished"],
            "in_doubt": [effect for effect in effects if effect["status"] == "in_doubt"],
        }
