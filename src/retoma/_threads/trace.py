"""A thread's whole past, for the inspector: timed rows, checkpoints, and the edges that were taken.

It adds to `Timeline`, which covers only the latest input and knows no durations.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from retoma._journal import records as r
from retoma._journal.frame import Frame
from retoma._journal.reader import Reader, View
from retoma._threads.rules import node_path
from retoma._threads.timeline import Place, Timeline
from retoma._threads.views import CheckpointView, Data
from retoma.constants import END, START


class Trace(Timeline):
    def __init__(self, reader: Reader) -> None:
        self.rows: list[Data] = []
        """The events of every input. A call of an effect is one row, which its outcome completes."""
        self.checkpoints: dict[str, Data] = {}
        """By id, oldest first, those of subgraphs included."""
        self.edges: dict[tuple[str, str], bool] = {}
        """Between node paths. False where several nodes ran in a step, and any of them may have led on."""
        self.taken: set[tuple[str, str]] = set()
        """The edges of the latest input."""
        self._calls: dict[str, Data] = {}  # by an effect's key: its open row
        self._due: dict[str, int] = {}  # by a task's key: the time of its next attempt
        self._usage: dict[str, Counter[str]] = defaultdict(Counter)  # by key, until its attempt ends
        self._asked: set[str] = set()
        self._earlier_scalars: Data | None = None
        super().__init__(reader)

    @property
    def scalars(self) -> Data:
        """What the journal has of the latest run's config. An edit begins like a run, but has none."""
        return self.fold.run.metadata or self._earlier_scalars or {}

    def outcomes(self) -> dict[str, Counter[str]]:
        """By node, its tasks of the latest input: `done` or `unfinished` in this run, or `reused` by it."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for work in self._latest().values():
            if work.seq > self.began:
                counts[work.node]["done" if work.finished else "unfinished"] += 1
            elif work.finished:
                counts[work.node]["reused"] += 1
        return counts

    def _take(self, seq: int, at: int, record: r.Record) -> None:
        super()._take(seq, at, record)
        if isinstance(record, r.Step) and record.frame in self.fold.frames:
            self._list(self.fold.frames[record.frame])
        elif isinstance(record, r.End | r.Restored):
            for frame in self.fold.frames.values():
                self._list(frame)

    def _list(self, frame: Frame) -> None:
        if frame.checkpoint and not frame.checkpoint.hidden:
            made = CheckpointView(View(self.fold, frame, False))
            self.checkpoints.setdefault(made.id, counted_entry(made))

    def _event(self, what: str, /, **fields: Any) -> None:
        super()._event(what, **fields)
        if what == "question":  # a subgraph's is recorded again by each of its callers
            if fields["id"] in self._asked:
                return
            self._asked.add(fields["id"])
        self.rows.append(self.events[-1])

    def _attempt(self, place: Place, key: str, outcome: str, started: int | None, **fields: Any) -> None:
        super()._attempt(place, key, outcome, started, **fields)
        row = self.rows[-1]
        if call := self._calls.pop(key, None):
            call.update(self.rows.pop(), seq=call["seq"], time=call["time"])
            row = call
        began = started or self._earliest_start(place, key)
        row.update(self._usage.pop(key, {}))
        if began >= self.fold.began:  # otherwise it was in doubt, and a person has given its result
            row["seconds"] = max(0, self._at - began) / 1e6

    def _earliest_start(self, place: Place, key: str) -> int:
        """For an attempt whose start is not on record: when it could first have begun."""
        frame = self.fold.frames.get(place[0])
        step = frame.checkpoint.at if frame and frame.checkpoint else 0
        return max(step, self.fold.began, self._due.pop(key, 0))

    def _on_begin(self, record: r.Begin) -> None:
        super()._on_begin(record)
        self._earlier_scalars = None if record.fresh else self.scalars
        if record.fresh:
            self.taken = set()

    def _on_effectstarted(self, record: r.EffectStarted) -> None:
        super()._on_effectstarted(record)
        self._calls[record.key] = self.rows[-1]

    def _on_failed(self, record: r.Failed) -> None:
        super()._on_failed(record)
        if call := self._calls.pop(record.key, None):  # it asked a question, which is no error
            call["status"] = "paused"
        if record.retry_at:
            self._due[record.key] = int(record.retry_at * 1e6)

    def _on_usage(self, record: r.Usage) -> None:
        super()._on_usage(record)
        used: Data = {"input_tokens": record.input_tokens, "output_tokens": record.output_tokens}
        self._usage[record.key].update({**used, "usd": record.usd or 0.0})

    def _on_step(self, record: r.Step) -> None:
        super()._on_step(record)
        if record.source in ("update", r.MIGRATION):
            self._event("edit", keys=list(record.changes))
        elif frame := self.fold.frames.get(record.frame):
            self._follow(frame, record)

    def _on_restored(self, record: r.Restored) -> None:
        super()._on_restored(record)
        if record.origin is not None:
            self._event("travel")

    def _follow(self, frame: Frame, step: r.Step) -> None:
        """The journal holds which nodes ran and which came next, and leaves the edges to be inferred."""
        tasks = list(frame.tasks.values()) if step.source == "loop" else []
        ran = {task.node for task in tasks} or {START}
        routes = {(task.node, _node_of(target)) for task in tasks for target in task.goto}
        routes |= {(source, target) for target, sources, _ in frame.joins for source in sources}
        targets = {_node_of(target) for target in step.next if not isinstance(target, int)} or {END}
        for target in targets - {START}:
            known = {source for source, to in routes if to == target}
            for source in known or ran:
                edge = (node_path(self.fold, frame, source), node_path(self.fold, frame, target))
                self.edges[edge] = bool(known) or len(ran) == 1 or self.edges.get(edge, False)
                self.taken.add(edge)


def counted_entry(made: CheckpointView) -> Data:
    """A checkpoint's line in a history, in a size that does not grow with its tasks."""
    entry = made.entry()
    return {**entry, "ran": Counter(entry["ran"]), "next": Counter(entry["next"]), "subgraph": made.subgraph}


def _node_of(target: r.Target) -> str:
    return target if isinstance(target, str) else target[0]
