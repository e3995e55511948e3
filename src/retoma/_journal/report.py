"""Threads as JSON data, for the command line and the inspector. None of it needs the user's code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from retoma._journal import ids
from retoma._journal.backend import Backend, Thread
from retoma._journal.codec import decode_plain
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.reader import Reader, View
from retoma._journal.report_timeline import Data, Timeline, node_path
from retoma._journal.views import timestamp
from retoma.constants import END, START

WHOLE_STATE = ("__root__", END)  # the keys of a state that has no fields, and of an entrypoint's result


def status_of(backend: Backend, thread: Thread) -> str:
    """Running, crashed, failed, paused, stopped or done. A crashed one has no end, and no owner."""
    while not backend.is_owned(thread):
        if thread.status != "running":
            return thread.status
        again = backend.thread(thread.id)  # its run may have ended since it was read
        if again is None or again == thread:
            return "crashed"
        thread = again
    return "running"


def threads(backend: Backend, status: str | None = None) -> Iterator[Data]:
    """The most recently updated first. This reads no records."""
    for thread in backend.all_threads("running" if status == "crashed" else status):
        if (found := status_of(backend, thread)) == status or status is None:
            yield entry(thread, found)


def entry(thread: Thread, status: str) -> Data:
    times = {"created": timestamp(thread.created), "updated": timestamp(thread.updated)}
    return {"thread": thread.id, "status": status, **times}


class Standing:
    """The current step of a thread, for which a fold from its latest snapshot is enough."""

    def __init__(self, fold: Fold, status: str) -> None:
        self.fold, self.status = fold, status

    def _pending(self) -> Iterator[tuple[Frame, int, StoredTask]]:
        """The tasks of the current step, and then those of the subgraphs that they are in."""
        for frame in self.fold.frames.values():
            if self.fold.is_active(frame):
                yield from ((frame, number, task) for number, task in frame.tasks.items())

    def _name(self, frame: Frame, number: int) -> Data:
        return {
            "node": node_path(self.fold, frame, frame.tasks[number].node),
            "task": ids.task_id(self.fold.seed, frame.task_key(number)),
        }

    def _state_of(self, task: StoredTask) -> str:
        if task.writes is not None and not self.fold.open_questions(task):
            return "finished"
        if (progress := task.progress) is None:
            return "pending"
        unanswered = progress.asked and len(self.fold.open_questions(task)) == len(progress.asked)
        if unanswered and (progress.waiting or self.status == "paused"):
            return "waiting"
        return "retrying" if progress.retries else "failed" if progress.error else "pending"

    def states(self) -> Iterator[tuple[str, str]]:
        """The node and the status of each task of the current step."""
        for frame, _, task in self._pending():
            if task.node != START:
                yield node_path(self.fold, frame, task.node), self._state_of(task)

    def next(self) -> list[str]:
        """The nodes of the current step that have work left."""
        tasks = self.fold.root.tasks.values()
        return [task.node for task in tasks if not task.routed] or [task.node for task in tasks]

    def tasks(self) -> list[Data]:
        """The current step. What a finished task `writes` joins the values when the step ends."""
        return [
            {**self._name(frame, number), "status": self._state_of(task), "writes": _writes(frame, task)}
            for frame, number, task in self._pending()
            if task.node != START
        ]

    def questions(self) -> list[Data]:
        fold = self.fold
        # A subgraph's question is also its caller's, and the innermost task comes last.
        askers = {q[0]: (f, n) for f, n, task in self._pending() for q in fold.open_questions(task)}
        return [
            {
                "id": ids.public_id(fold.seed, key),
                **self._name(*askers[key]),
                "value": decode_plain(value),
                "response_schema": decode_plain(schema),
            }
            for task in fold.root.tasks.values()
            for key, value, schema in fold.open_questions(task)
        ]

    def warnings(self) -> list[Data]:
        return [
            {"time": timestamp(at), "node": node, "message": message}
            for message, (at, node) in self.fold.warnings.items()
        ]

    def answered(self) -> list[str]:
        """The ids of the questions of the current step that have their answers, oldest first."""
        return [ids.public_id(self.fold.seed, key) for key in self.fold.answers]


class Report(Standing):
    """A thread as it stands. Making one reads all its records, and raises if one is damaged."""

    def __init__(self, reader: Reader, timeline: Timeline | None = None) -> None:
        """Given the timeline of an earlier report, it reads only the records added since."""
        self._thread = reader.thread
        status = status_of(reader.backend, reader.thread)
        if timeline:
            timeline.catch_up()
        self.timeline = timeline or Timeline(reader)
        fold = self.timeline.fold
        if fold.seq > reader.thread.seq and (fold.end or status != "crashed"):  # it moved on meanwhile
            status = fold.end.status if fold.end else "running"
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
            "values": values(fold.root),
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
            if (state := self._state_of(task)) != "finished" and task.node != START:
                name = self._name(frame, number)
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


def values(frame: Frame) -> Any:
    """The state at a frame's checkpoint."""
    state = {key: decode_plain(value) for key, value in frame.values.items()}
    return next((state[key] for key in WHOLE_STATE if key in state), state)


def _writes(frame: Frame, task: StoredTask) -> Data | None:
    if task.writes is None:
        return None
    return {key: decode_plain(frame.resolve(key, value)) for key, value, _ in task.writes}


def checkpoint(view: View) -> Data:
    """An entry of a thread's history, without its `values`."""
    frame, made = view.frame, view.frame.checkpoint
    assert made is not None
    return {
        "checkpoint": frame.checkpoint_id,
        "parent": made.parent and ids.checkpoint_id(made.parent[0], frame.id, made.parent[1]),
        "step": made.step,
        "time": timestamp(made.at),
        "source": made.source,
        "ran": list(frame.writers),
        "next": [task.node for task in frame.tasks.values()],
    }
