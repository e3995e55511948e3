"""Threads as JSON data, for the command line and the inspector. None of it needs the user's code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from retoma._journal import ids
from retoma._journal.backend import Backend, Thread
from retoma._journal.reader import Reader
from retoma._threads import rules
from retoma._threads.configs import timestamp
from retoma._threads.status import Status
from retoma._threads.timeline import Timeline
from retoma._threads.views import Data, ThreadView, status_of
from retoma.constants import START


def threads(backend: Backend, status: str | None = None) -> Iterator[Data]:
    """The most recently updated first. This reads no records."""
    for thread in backend.all_threads("running" if status == "crashed" else status):
        if (found := status_of(backend, thread)) == status or status is None:
            yield entry(thread, found)


def entry(thread: Thread, status: str) -> Data:
    times = {"created": timestamp(thread.created), "updated": timestamp(thread.updated)}
    return {"thread": thread.id, "status": status, **times}


class Report(ThreadView):
    """A thread as it stands. Making one reads all its records, and raises if one is damaged."""

    def __init__(self, reader: Reader, timeline: Timeline | None = None) -> None:
        """Given the timeline of an earlier report, it reads only the records added since."""
        self._thread = reader.thread
        status = status_of(reader.backend, reader.thread)
        if timeline:
            timeline.catch_up()
        self.timeline = timeline or Timeline(reader)
        fold = self.timeline.fold
        if fold.seq > reader.thread.seq and (fold.end or status != Status.CRASHED):  # it moved on meanwhile
            status = rules.last_status(fold)
        super().__init__(fold, status)

    @classmethod
    def open(cls, backend: Backend, thread_id: str) -> Report | None:
        reader = Reader.open(backend, thread_id)
        return cls(reader) if reader else None

    def everything(self) -> Data:
        fold = self.fold
        return {
            **entry(self._thread._replace(updated=fold.at), self.status),
            "target": fold.run.target,
            "checkpoint": fold.root.checkpoint_id,
            "step": fold.root.checkpoint and fold.root.checkpoint.step,
            "values": self.values(plain=True),
            "next": self.next(),
            "tasks": self.tasks(),
            "questions": self.questions(),
            "error": fold.end and fold.end.error,
            "warnings": self.warnings(),
            "attempts": self.attempts(),
            "effects": self.effects(),
            "spent": self.spent(),
            "budget": fold.run.budget,
            "cut": self.cut(),
        }

    def attempts(self) -> list[Data]:
        """Each attempt of every task and effect that did not succeed at once."""
        return [
            {name: value for name, value in event.items() if name != "type"}
            for event in self.timeline.events
            if event["type"] == "attempt" and (event["attempt"] > 1 or event["kind"])
        ]

    def effects(self) -> list[Data]:
        """A `status` is finished, failed, running or in_doubt."""
        unsettled = "running" if self.status == "running" else "in_doubt"
        return [
            {**effect, "status": unsettled} if effect["status"] == "started" else effect
            for effect in self.timeline.effects.values()
        ]

    def spent(self) -> Data:
        """In the terms of a `Budget`, and for each node."""
        spent = self.fold.spent
        return {
            "model_calls": spent.model_calls,
            "tokens": spent.tokens,
            "usd": spent.usd,
            "seconds": round(self.fold.seconds, 3),
            "steps": spent.steps,
            "nodes": self.timeline.usage,
        }

    def cut(self, answered: Collection[str] = ()) -> Data:
        """What a resume would do, with answers to these questions. Tasks are counted by node."""
        run, waiting, unfinished = Counter[str](), Counter[str](), set()
        for frame, number, task in self._pending():
            if (state := rules.task_state(self.fold, task)) != "finished" and task.node != START:
                name = {"node": self._path(frame, number), "task": self._task_id(frame, number)}
                asked = (ids.public_id(self.fold.seed, q[0]) for q in self.fold.open_questions(task))
                waits = state == "waiting" and not any(id in answered for id in asked)
                (waiting if waits else run)[name["node"]] += 1
                unfinished.add(name["task"])
        effects = [effect for effect in self.effects() if effect["task"] in unfinished]
        return {
            "reuse": dict(Counter(self.timeline.finished())),
            "run": dict(run),
            "waiting": dict(waiting),
            "reuse_effects": [effect for effect in effects if effect["status"] == "finished"],
            "in_doubt": [effect for effect in effects if effect["status"] == "in_doubt"],
        }
