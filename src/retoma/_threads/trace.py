"""A thread's whole past, for the inspector: timed rows, checkpoints, and the edges that were taken.

It adds to `Timeline`, which covers only the latest input and knows no durations.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from retoma._journal import ids
from retoma._journal import records as r
from retoma._journal.codec import decode_plain
from retoma._journal.frame import Frame
from retoma._journal.reader import Reader
from retoma._threads import rules, values, waits
from retoma._threads.checkpoints import CheckpointList, Line
from retoma._threads.configs import timestamp
from retoma._threads.lazy_rows import LazyRow, LazyRows, spelled_out
from retoma._threads.rules import node_path
from retoma._threads.status import Status, TaskState, WaitKind
from retoma._threads.timeline import Place, TaskName, Timeline
from retoma._threads.views import Data
from retoma.constants import END, START

_SMALL = 1000  # bytes of a result that are kept in memory, for its row to show


class Trace(Timeline):
    def __init__(self, reader: Reader) -> None:
        self.rows = LazyRows()
        """The events of every input. A call of an effect is one row, which its outcome completes.

        An attempt has the time at which it `began`, in seconds, and the record that `ended` it.
        """
        self.edges: dict[tuple[str, str], bool] = {}
        """Between node paths. False where several nodes ran in a step, and any of them may have led on."""
        self.taken: set[tuple[str, str]] = set()
        """The edges of the latest input."""
        self._calls: dict[str, Data] = {}  # by an effect's key: its open row
        self._free: dict[str, int] = {}  # by the key of a task that has been tried: when it could go again
        self._usage: dict[str, Counter[str]] = defaultdict(Counter)  # by key, until its attempt ends
        self._results: dict[int, bytes | list[tuple[str, bytes | None]]] = {}  # by the record that has each
        self._followed: set[object] = set()  # the kinds of step whose edges are in `taken`
        self._checkpoints = CheckpointList(reader)
        self._asked: set[str] = set()
        self._earlier_scalars: Data | None = None
        super().__init__(reader)

    @property
    def scalars(self) -> Data:
        """What the journal has of the latest run's config. An edit begins like a run, but has none."""
        return self.fold.run.metadata or self._earlier_scalars or {}

    def checkpoints(self) -> list[Line]:
        return self._checkpoints.until(self.fold.seq)

    def outcomes(self) -> dict[str, Counter[str]]:
        """By node, its tasks of the latest input: done, rescued or unfinished in this run, or reused."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for work in self._latest().values():
            if work.seq > self.began:
                counts[work.node][
                    "unfinished" if not work.finished else "rescued" if work.by_handler else "done"
                ] += 1
            elif work.finished:
                counts[work.node]["reused"] += 1
        return counts

    def with_result(self, row: Data) -> Data:
        """A row with a glimpse of what it gave. A task's has each key that it wrote, and the small values."""
        kept = self._results.get(row.get("ended", 0))
        if kept is None or row["outcome"] not in ("finished", "rescued"):
            return row
        if isinstance(kept, bytes):
            return {**row, "result": decode_plain(kept)}
        written = {key: decode_plain(small) if small else "…" for key, small in kept}
        return {**row, "result": values.select(written)}

    def finished_rows(self) -> list[Data]:
        """Those of the tasks that `finished` counts."""
        ends = {work.seq for work in self._counted() if work.finished}
        return [row for row in self.rows if row.get("ended") in ends and not row["effect"]]

    def open_rows(self, status: Status) -> list[Data]:
        """The attempts that are under way, or that a crash has cut off. No record has ended them."""
        if self.fold.end or status not in (Status.RUNNING, Status.CRASHED, Status.QUEUED):
            return []
        is_running = status == Status.RUNNING
        return list(self._unended("running" if is_running else "cut_off", surely=False))

    def pending_rows(self, status: Status) -> dict[str, Data]:
        """By id, the latest row of each task of the current step. One that was never tried is `next`."""
        rows = {}
        for place in self._pending():
            task = self._task(place).fields()
            rows[task["task"]] = {"type": "attempt", "seq": self.fold.seq, **task, "outcome": "next"}
        for row in (*self.rows, *self.open_rows(status)):
            if row["type"] == "attempt" and row["task"] in rows and not row.get("effect"):
                rows[row["task"]] = row
        return rows

    def _pending(self) -> Iterator[Place]:
        for frame in self.fold.frames.values():
            if self.fold.is_active(frame):
                yield from ((frame.id, number) for number, task in frame.tasks.items() if task.node != START)

    def _unended(self, outcome: str, *, surely: bool) -> Iterator[Data]:
        """A start is stored only with the next record. Without `surely`, any that could have begun."""
        fold = self.fold
        for place in self._pending():
            frame = fold.frames[place[0]]
            task, key = frame.tasks[place[1]], frame.task_key(place[1])
            if task.writes is not None:
                continue
            earliest = self._earliest_start(place, key)
            started = task.started if task.started and task.started >= earliest else None
            if started or not (surely or self._stays_put(frame, place[1])):
                number, by_handler = self._next_attempt(place, key)
                row = {"type": "attempt", "seq": fold.seq, "time": timestamp(fold.at)}
                row |= self._task(place).fields() | {"attempt": number, "by_handler": by_handler}
                row |= {"outcome": outcome, "effect": None, "started": started and timestamp(started)}
                yield {**row, "began": (started or earliest) / 1e6}

    def _stays_put(self, frame: Frame, number: int) -> bool:
        """Whether this run will not start a task: it waits, or has just failed for good."""
        task = frame.tasks[number]
        state = rules.shown_state(self.fold, frame, task)
        has_been_tried = self._free.get(frame.task_key(number), 0) > self.fold.began
        is_failed = state == TaskState.FAILED and has_been_tried and not rules.is_handled(task)
        return is_failed or state in (TaskState.WAITING, TaskState.SLEEPING) or frame.at_breakpoint

    def _event(self, what: str, /, **fields: Any) -> None:
        super()._event(what, **fields)
        if what == "question":  # a subgraph's is recorded again by each of its callers
            if fields["id"] in self._asked:
                return
            self._asked.add(fields["id"])
        self.rows.append({**self._events[-1]})  # a copy, since a call's row is completed in place

    def _attempt(
        self, place: Place, task: TaskName, key: str, outcome: str, started: int | None, fields: Data
    ) -> LazyRow:
        began = started or self._earliest_start(place, key)
        fields["ended"] = self._seq
        if key in self._usage:
            fields.update(self._usage.pop(key))
        if began >= self.fold.began:  # otherwise it was in doubt, and a person has given its result
            fields["began"] = began / 1e6
            fields["seconds"] = max(0, self._at - began) / 1e6
        row = super()._attempt(place, task, key, outcome, started, fields)
        if call := self._calls.pop(key, None):
            call.update(spelled_out(row), seq=call["seq"], time=call["time"])
        else:
            self.rows.append(row)
        if outcome != "finished":
            self._free[key] = self._at
        return row

    def _earliest_start(self, place: Place, key: str) -> int:
        """For an attempt whose start is not on record: when it could first have begun."""
        frame = self.fold.frames.get(place[0])
        step = frame.checkpoint.at if frame and frame.checkpoint else 0
        return max(step, self.fold.began, self._free.get(key, 0))

    def _finished(self, place: Place, writes: Iterable[r.Write], started: int | None) -> None:
        super()._finished(place, writes, started)
        self._results[self._seq] = [(key, _if_small(written)) for key, written, _ in writes]

    def _cut_off(self, *, crashed: bool) -> None:
        if self.fold.end is None:
            self.rows.extend(self._unended("cut_off", surely=not crashed))

    def _on_begin(self, record: r.Begin) -> None:
        self._cut_off(crashed=True)
        super()._on_begin(record)
        self._earlier_scalars = None if record.fresh else self.scalars
        if record.fresh:
            self.taken, self._followed = set(), set()

    def _on_end(self, record: r.End) -> None:
        if not record.submission:
            self._cut_off(crashed=bool(record.verdict))
        super()._on_end(record)

    def _on_effectstarted(self, record: r.EffectStarted) -> None:
        super()._on_effectstarted(record)
        self._calls[record.key] = call = self.rows[-1]
        call.update(began=self._at / 1e6, model_call=record.model_call)

    def _on_effectfinished(self, record: r.EffectFinished) -> None:
        super()._on_effectfinished(record)
        if small := _if_small(record.result):
            self._results[self._seq] = small

    def _on_failed(self, record: r.Failed) -> None:
        super()._on_failed(record)
        if call := self._calls.pop(record.key, None):  # it asked a question, which is no error
            call["status"] = "paused"
        if record.retry_at:
            due = int(record.retry_at * 1e6)
            self._free |= dict.fromkeys((record.key, *self._keys_inside(record)), due)

    def _on_waiting(self, record: r.Waiting) -> None:
        if record.kind == WaitKind.EVENT:  # the question that stands for it would say the same
            self._asked.add(ids.public_id(self.fold.seed, record.key))
        until = record.until and waits.shown_time(record.until)
        task = self._task(record[:2]).fields()
        self._event("wait", **task, wait=record.kind, event=record.event, until=until)

    def _on_warned(self, record: r.Warned) -> None:
        self._event("warning", text=record.message)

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
        tasks = frame.tasks.values() if step.source == "loop" else ()
        if len(tasks) == 1 and not frame.joins:  # a long run repeats a few such steps
            (only,) = tasks
            kind = (frame.id, only.node, only.goto, step.next)
            if kind in self._followed:
                return
            self._followed.add(kind)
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


def _if_small(stored: object) -> bytes | None:
    return stored if isinstance(stored, bytes) and len(stored) <= _SMALL else None


def _node_of(target: r.Target) -> str:
    return target if isinstance(target, str) else target[0]
