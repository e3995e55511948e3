"""What happened on a thread since its last new input: tasks, attempts, effects and spending.

It is a fold of the records, beside `Fold`, which keeps only what a run needs. Results are JSON data.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, get_args

from retoma._journal import ids
from retoma._journal import records as r
from retoma._journal.codec import decode_plain
from retoma._journal.fold import Fold
from retoma._journal.frame import StoredTask
from retoma._journal.progress import Spent
from retoma._journal.reader import Reader
from retoma._threads.configs import timestamp
from retoma._threads.lazy_rows import LazyRow, LazyRows
from retoma._threads.rules import is_handled, is_subgraph_node, node_path
from retoma._threads.tool_errors import ToolError, ToolErrors
from retoma._threads.views import Data, sent_input
from retoma.constants import START

Place = tuple[int, int]  # a frame, and a task's number in it
_ERROR_FIELDS = ("kind", "class", "message", "status", "advice")
_NO_ERROR = {"effect": None, "retry_at": None, **dict.fromkeys(_ERROR_FIELDS)}


@dataclass(slots=True)
class TaskName:
    """Which task a row is of. Its id takes a hash, so it is made only for a row that is read."""

    node: str  # its path
    step: int | None
    seed: str
    key: str  # empty for one that the journal no longer has

    @property
    def id(self) -> str | None:
        return ids.task_id(self.seed, self.key) if self.key else None

    def fields(self) -> Data:
        return {"node": self.node, "task": self.id, "step": self.step}


_UNKNOWN_TASK = TaskName("?", None, "", "")


@dataclass(slots=True)
class _Work:
    """A task's node ran, and ended at this record."""

    seq: int
    place: Place
    node: str
    finished: bool
    is_subgraph: bool = False  # then it is not counted, since the subgraph's tasks are
    by_handler: bool = False  # its node failed, and the error handler took over


@dataclass(slots=True)
class Turn:
    """One new input, and all the runs that it led to."""

    given: int = 0  # the record that has its input
    last: int = 0
    input: dict[str, bytes] = field(default_factory=dict)
    status: str | None = None  # how its latest run ended
    spent: Spent = field(default_factory=Spent)


def total_of(turns: Sequence[Turn]) -> Data:
    """What they spent, in the terms of a `Budget`."""
    names = ("model_calls", "tokens", "usd", "seconds", "steps")
    return {name: sum(getattr(turn.spent, name) for turn in turns) for name in names}


class Timeline:
    def __init__(self, reader: Reader) -> None:
        """It is empty until `catch_up`."""
        self.reader = reader
        self.fold = Fold(reader.thread.id, reader.thread.salt)
        self.began = 0
        """The record that began the latest run."""
        self.turns: list[Turn] = []
        """Every one that the journal still has, since none of their spending can be undone."""
        self._work: list[_Work] = []
        self._latest_work: tuple[int, dict[Place, _Work]] = (0, {})  # as of that record
        self._tool_errors = ToolErrors()
        self._rules: dict[type, Callable[[Any], None] | None] = {
            kind: getattr(self, f"_on_{kind.__name__.lower()}", None) for kind in get_args(r.Record)
        }
        self._inputs: list[int] = []
        self._sends: dict[
            str | None, r.Target
        ] = {}  # by task id; an input is decoded only for a row that is shown
        self._branches: list[tuple[int, int]] = []  # a record that went back, and the one that it went to
        self._forget()

    def _forget(self) -> None:
        self._events = LazyRows()
        self.effects: dict[str, Data] = {}
        """By idempotency key. A `status` is started, failed or finished."""
        self.usage: dict[str, Data] = {}
        """By node."""
        self._tasks: dict[Place, TaskName] = {}
        self._calls_started: dict[str, int] = {}  # by an effect's key
        self._failures: dict[tuple[int, str, bool], int] = {}
        self._failed_tasks: dict[str, Data] = {}  # by key: the last attempt of each that failed in this run

    @property
    def events(self) -> list[Data]:
        """In order. Each has a `type` (run, attempt, effect, question or answer), `seq` and `time`."""
        return list(self._events)

    def catch_up(self, until: int | None = None) -> None:
        """Read the records that have been added since."""
        for seq, at, record, _ in self.reader.entries(self.fold, until):
            self._take(seq, at, record)
        self._settle_turn()

    def _take(self, seq: int, at: int, record: r.Record) -> None:
        self._seq, self._at = seq, at
        if not self.turns or (type(record) is r.Begin and record.fresh):
            self._settle_turn()
            self.turns.append(Turn())
        if rule := self._rules[type(record)]:
            rule(record)
        self.fold.apply(seq, at, record)
        if type(record) is r.Restored:
            self._take_stock()

    def _settle_turn(self) -> None:
        if self.turns:
            fold, turn = self.fold, self.turns[-1]
            turn.last, turn.status = fold.seq, fold.end and fold.end.status
            turn.spent = replace(fold.spent, seconds=fold.seconds)

    def turns_to_head(self) -> list[Turn]:
        """Without those that the thread left behind by going back in time."""
        return [turn for turn in self.turns if self._leads_to_head(turn.given or turn.last)]

    def with_input(self, row: Data) -> Data:
        """An event of a task that a Send made, with the `input` that the Send gave it."""
        target = self._sends.get(row.get("task", ""))
        return {**row, "input": sent_input(target)} if target else row

    def finished(self) -> list[str]:
        """The node of each task of the current input that has finished, and will not run again."""
        return [work.node for work in self._counted() if work.finished]

    def tally(self, since: int) -> dict[str, int]:
        """How many tasks the runs after record `since` took from the journal, and how many they ran."""
        latest = self._counted()
        return {
            "reused": sum(work.finished and work.seq <= since for work in latest),
            "ran": sum(work.seq > since for work in latest),
        }

    def _counted(self) -> list[_Work]:
        return [work for work in self._latest().values() if not work.is_subgraph]

    def _latest(self) -> dict[Place, _Work]:
        if self._latest_work[0] != self.fold.seq:
            start = next((seq for seq in reversed(self._inputs) if self._leads_to_head(seq)), 0)
            latest = {w.place: w for w in self._work if w.seq > start and self._leads_to_head(w.seq)}
            self._latest_work = (self.fold.seq, latest)
        return self._latest_work[1]

    def _leads_to_head(self, seq: int) -> bool:
        """False for a record that the thread left behind by going back in time."""
        until = self.fold.seq
        for start, origin in reversed(self._branches):
            if start <= seq:
                break
            if start <= until:
                until = origin
        return seq <= until

    def _task(self, place: Place) -> TaskName:
        """Remembered, because a call may outlive the task that made it."""
        fold = self.fold
        if not ((frame := fold.frames.get(place[0])) and (stored := frame.tasks.get(place[1]))):
            return self._tasks.get(place, _UNKNOWN_TASK)
        step = frame.checkpoint.step + 1 if frame.checkpoint else None
        task = TaskName(node_path(fold, frame, stored.node), step, fold.seed, frame.task_key(place[1]))
        self._tasks[place] = task
        if not isinstance(stored.target, str):
            self._sends[task.id] = stored.target
        return task

    def _event(self, what: str, /, **fields: Any) -> None:
        self._events.append({"type": what, "seq": self._seq, "time": timestamp(self._at), **fields})

    def _attempt(
        self, place: Place, task: TaskName, key: str, outcome: str, started: int | None, fields: Data
    ) -> LazyRow:
        """The `key` is the task's own, or that of its effect."""
        number, by_handler = self._next_attempt(place, key)
        if outcome not in ("finished", "paused"):
            self._failures[self.fold.branch, key, by_handler] = number
        row = partial(_attempt_row, self._seq, self._at, task, number, by_handler, outcome, started, fields)
        # A later record may change what is said of a failure.
        event = row if outcome == "finished" else row()
        self._events.append(event)
        return event

    def _next_attempt(self, place: Place, key: str) -> tuple[int, bool]:
        """Its number, and whether it is an error handler's, which are counted apart from its node's."""
        task = self._stored(place)
        by_handler = bool(task and task.progress and is_handled(task) and key == task.progress.key)
        return self._failures.get((self.fold.branch, key, by_handler), 0) + 1, by_handler

    def _stored(self, place: Place) -> StoredTask | None:
        frame = self.fold.frames.get(place[0])
        return frame.tasks.get(place[1]) if frame else None

    def _tool_error(self, place: Place, key: str, name: str, error: ToolError) -> None:
        fields = {"effect": name, "kind": "handed_back", "class": "Tool error", "message": error.text}
        self._attempt(place, self._task(place), key, "tool_error", self._calls_started.get(key), fields)

    def _finished(self, place: Place, writes: Iterable[r.Write], started: int | None) -> None:
        """A node that calls its tools by itself has their errors in its writes alone."""
        if (task := self._stored(place)) is None:
            return
        if not is_subgraph_node(task):
            for _, written, _ in writes:
                for error in self._tool_errors.news(written):
                    self._tool_error(place, f"{self._seq}:{error.call}", error.tool, error)
        self._ran(place, task, "finished", started)

    def _keys_inside(self, record: r.Failed) -> Iterator[str]:
        """Those of the tasks in the subgraphs of a task that has failed as a whole."""
        task = self._stored(record[:2])
        if not (task and task.progress and task.progress.key == record.key):
            return
        frames = self.fold.subgraphs(task)
        while frames:
            frame = frames.pop()
            for number, inner in frame.tasks.items():
                yield frame.task_key(number)
                frames += self.fold.subgraphs(inner)

    def _ran(self, place: Place, stored: StoredTask, outcome: str, started: int | None = None) -> None:
        is_only_its_router = stored.writes is not None and outcome != "rejected"
        if is_only_its_router or stored.node == START:
            return
        task, finished = self._task(place), outcome == "finished"
        work = _Work(self._seq, place, task.node, finished, is_subgraph_node(stored), is_handled(stored))
        self._work.append(work)
        if finished or outcome == "paused":
            self._attempt(place, task, task.key, outcome, started or stored.started, {})

    def _start_of(self, place: Place, key: str) -> int | None:
        """When the current attempt of an effect or of a task's node began. A router's is not recorded."""
        frame = self.fold.frames.get(place[0])
        task = frame.tasks.get(place[1]) if frame else None
        if frame and task and task.writes is None and key == frame.task_key(place[1]):
            return task.started
        return self._calls_started.get(key)

    def _spend(self, place: Place, **amounts: float) -> None:
        nothing = {"model_calls": 0, "input_tokens": 0, "output_tokens": 0, "usd": 0.0}
        spent = self.usage.setdefault(self._task(place).node, nothing)
        for name, amount in amounts.items():
            spent[name] += amount

    def _effect(self, place: Place, key: str, name: str, status: str) -> Data:
        public = ids.public_id(self.fold.seed, key)
        effect = self.effects.setdefault(
            public, {"id": public, "name": name, **self._task(place).fields(), "calls": 0}
        )
        effect["status"] = status
        return effect

    def _settle(self, key: str, status: str) -> Data | None:
        if effect := self.effects.get(ids.public_id(self.fold.seed, key)):
            effect["status"] = status
        return effect

    def _take_stock(self) -> None:
        """The state was replaced, so what its pending tasks hold is all that is known of them."""
        fold, known = self.fold, self._latest()
        pending = {(f.id, n): task for f in fold.frames.values() for n, task in f.tasks.items()}
        pending_ids = {self._task(place).id for place in pending}
        self.effects = {key: e for key, e in self.effects.items() if e["task"] not in pending_ids}
        for place, task in pending.items():
            if task.writes is not None and task.node != START and place not in known:
                self._work.append(_Work(self._seq, place, self._task(place).node, True))
                self._latest_work = (0, {})
            for key, effect in task.progress.effects.items() if task.progress else ():
                self._effect(place, key, effect.name, effect.status)["calls"] = effect.starts

    # One rule for each kind of record. It sees the thread as it was before the record.

    def _on_begin(self, record: r.Begin) -> None:
        self.began = self._seq
        self._failed_tasks = {}
        if record.fresh:
            self._forget()
        self._event("run", status="started" if record.fresh else "resumed")

    def _on_end(self, record: r.End) -> None:
        self._event("run", status=record.status)

    def _on_step(self, record: r.Step) -> None:
        if record.source == "input" and record.frame == r.ROOT:
            self._inputs.append(self._seq)
            turn, root = self.turns[-1], self.fold.root
            turn.given = self._seq
            turn.input = {key: root.resolve(key, written) for key, written, _ in record.input or ()}
            if record.next and isinstance(sent := record.next[0], tuple):  # an entrypoint's has no keys
                turn.input.setdefault(START, sent[1])
            for given in turn.input.values():
                self._tool_errors.news(given)  # they are of the past
        if record.task_writes is not None and (frame := self.fold.frames.get(record.frame)):
            self._finished((frame.id, next(iter(frame.tasks))), record.task_writes, record.started)

    def _on_done(self, record: r.Done) -> None:
        if record.writes is not None:
            self._finished(record[:2], record.writes, record.started)

    def _on_failed(self, record: r.Failed) -> None:
        effect = self._settle(record.key, "failed")
        if record.error is None:
            return
        place = record[:2]
        if stored := self._stored(place):
            self._ran(place, stored, record.outcome)
        fields = {
            "effect": effect and effect["name"],
            "retry_at": record.retry_at and timestamp(int(record.retry_at * 1e6)),
            **{name: record.error.get(name) for name in _ERROR_FIELDS},
        }
        started = self._start_of(place, record.key)
        self._attempt(place, self._task(place), record.key, record.outcome, started, fields)
        if record.outcome in ("retry", "handled"):
            for key in self._keys_inside(record):  # what failed there shares its caller's fate
                self._failed_tasks.pop(key, {}).update(outcome=record.outcome)
        elif record.outcome == "failed" and effect is None:
            self._failed_tasks[record.key] = self._events[-1]

    def _on_paused(self, record: r.Paused) -> None:
        if stored := self._stored(record[:2]):
            self._ran(record[:2], stored, "paused")
        for key, value, _ in record.questions:
            question = {"id": ids.public_id(self.fold.seed, key), "value": decode_plain(value)}
            self._event("question", **self._task(record[:2]).fields(), **question)

    def _on_answered(self, record: r.Answered) -> None:
        value = record.answer and decode_plain(record.answer)
        public = ids.public_id(self.fold.seed, record.key)
        how = {"withdrawn": record.answer is None, "event": record.event, "timed_out": record.timed_out}
        self._event("answer", id=public, value=value, **how)

    def _on_effectstarted(self, record: r.EffectStarted) -> None:
        effect = self._effect(record[:2], record.key, record.name, "started")
        effect["calls"] += 1
        self._calls_started[record.key] = self._at
        self._event("effect", **effect)
        if record.model_call:
            self._spend(record[:2], model_calls=1)

    def _on_effectfinished(self, record: r.EffectFinished) -> None:
        effect = self._settle(record.key, "finished")
        if effect is None:
            return
        if errors := self._tool_errors.news(record.result, is_result=True):
            self._tool_error(record[:2], record.key, effect["name"], errors[0])
        else:
            place, started = record[:2], self._calls_started.get(record.key)
            self._attempt(
                place, self._task(place), record.key, "finished", started, {"effect": effect["name"]}
            )

    def _on_usage(self, record: r.Usage) -> None:
        self._spend(
            record[:2],
            input_tokens=record.input_tokens,
            output_tokens=record.output_tokens,
            usd=record.usd or 0.0,
        )

    def _on_restored(self, record: r.Restored) -> None:
        if record.undoes:
            self._branches.append((self._seq, record.undoes - 1))
        if record.origin is not None:
            past = Fold(self.fold.thread_id, self.fold.salt)
            past.load(record.state)
            self._branches.append((self._seq, past.seq))


def _attempt_row(
    seq: int,
    at: int,
    task: TaskName,
    number: int,
    by_handler: bool,
    outcome: str,
    started: int | None,
    fields: Data,
) -> Data:
    return {
        "type": "attempt",
        "seq": seq,
        "time": timestamp(at),
        **task.fields(),
        "attempt": number,
        "by_handler": by_handler,
        "outcome": "rescued" if by_handler and outcome == "finished" else outcome,
        "started": timestamp(started) if started else None,
        **_NO_ERROR,
        **fields,
    }
