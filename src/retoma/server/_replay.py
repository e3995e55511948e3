"""The `values` and `updates` of a run, read from the journal.

So they are the same for whoever asks, whenever, and wherever the run took place, and none is uncommitted.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from retoma._engine import snapshots
from retoma._engine.plan import Plan
from retoma._engine.results import INTERRUPT
from retoma._journal import records as r
from retoma._journal.backend import Backend
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.reader import Reader
from retoma._runs.outcomes import Gone
from retoma._threads.values import WHOLE_STATE
from retoma.constants import START
from retoma.server import _shapes as shapes
from retoma.server._run_table import Run

Place = tuple[int, int]
"""A record's number, and that of an event among those that the record gives."""
_RECORDS_PER_READ = 100
_UPDATE, _VALUES, _ERROR = range(3)


class Event(NamedTuple):
    place: Place
    name: str
    data: bytes


class Replay:
    def __init__(
        self, backend: Backend, plan: Plan | None, run: Run, modes: Collection[str], after: Place
    ) -> None:
        assert run.job is not None
        self._job, self._plan, self._modes, self._after = run.job, plan, modes, after
        self._subgraphs, self._goes_back = run.settings["stream_subgraphs"], run.settings["checkpoint_id"]
        self._reader = Reader.open(backend, run.thread)
        self.fold = self._reader.fold_until(run.job.seq) if self._reader else Fold(run.thread, "")
        if not self._job.is_open(self.fold):
            raise Gone
        self._tasks: dict[str, str] = {}  # the names of the `@task` calls in flight
        self.caught_up = False

    @property
    def ended(self) -> bool:
        return not self._job.is_open(self.fold)

    def read(self) -> list[Event]:
        """The events of the next few records."""
        assert self._reader is not None
        events: list[Event] = []
        until = self.fold.seq + _RECORDS_PER_READ
        for seq, at, record, _ in () if self.ended else self._reader.entries(self.fold, until):
            if isinstance(record, r.Restored) and record.origin is None:
                raise Gone
            events += self._before(seq, record)
            changed = self._changed_by(record)
            self.fold.apply(seq, at, record)
            if changed is not None and (frame := self.fold.frames.get(changed)):
                events += self._event((seq, _VALUES), "values", frame, partial(self._values, frame))
            if self.ended:
                break
        self.caught_up = self.fold.seq < until
        return events

    def ending(self, run: Run) -> list[Event]:
        """Kept until the run's row has ended too, so that whoever reads a question can answer it at once."""
        fold, seq, root = self.fold, self.fold.seq, self.fold.root
        if run.error or not (fold.end and fold.end.status == "paused"):
            return failure(run, (seq, _ERROR), self._after)
        asked = shapes.questions(fold)
        events = [*self._event((seq, _UPDATE), "updates", root, lambda: {INTERRUPT: asked})]
        if asked:
            events += self._event(
                (seq, _VALUES), "values", root, lambda: shapes.with_questions(self._values(root), fold)
            )
        return events

    def _before(self, seq: int, record: r.Record) -> Iterator[Event]:
        """A write may be a patch on the state before its record, so it is read before that is applied."""
        frame = self.fold.frames.get(getattr(record, "frame", -1))
        if frame is None:
            return
        if isinstance(record, r.Step) and record.task_writes is not None:
            yield from self._update(seq, frame, next(iter(frame.tasks)), record.task_writes)
        elif isinstance(record, r.Done) and record.writes is not None and not record.for_parent:
            yield from self._update(seq, frame, record.task, record.writes)
        elif isinstance(record, r.EffectStarted) and record.is_task:
            self._tasks[record.key] = record.name
        elif isinstance(record, r.EffectFinished) and (name := self._tasks.pop(record.key, None)):
            yield from self._event(
                (seq, _UPDATE), "updates", frame, lambda: {name: shapes.stored(record.result)}
            )

    def _changed_by(self, record: r.Record) -> int | None:
        """The frame whose state is shown after this record, if any."""
        if isinstance(record, r.Begin):
            opens = not (record.fresh or self.fold.inbox.taken or self._goes_back)
            return r.ROOT if opens and record.turn and self._is_state_graph() else None
        if isinstance(record, r.Restored):
            return None if record.hidden else r.ROOT
        if (
            isinstance(record, r.Step)
            and record.source != "input"
            and (frame := self.fold.frames.get(record.frame))
        ):
            written = (
                record.changes or record.task_writes or any(task.writes for task in frame.tasks.values())
            )
            return frame.id if written else None
        return None

    def _is_state_graph(self) -> bool:
        return self._plan is None or self._plan.entry.name == START

    def _update(self, seq: int, frame: Frame, number: int, writes: Sequence[r.Write]) -> Iterator[Event]:
        task = frame.tasks.get(number)
        if task and task.node != START and task.writes is None:  # otherwise it was only its router
            yield from self._event(
                (seq, _UPDATE), "updates", frame, lambda: {task.node: _written(frame, writes)}
            )

    def _values(self, frame: Frame) -> Any:
        plan = self._plan and snapshots.plan_at(self._plan, self.fold.namespace(frame))
        return shapes.values(frame, (plan.root or list(plan.keys)) if plan else None)

    def _event(self, place: Place, mode: str, frame: Frame, data: Callable[[], Any]) -> Iterator[Event]:
        if mode in self._modes and place > self._after and (frame.id == r.ROOT or self._subgraphs):
            namespace = self.fold.namespace(frame)
            yield Event(place, f"{mode}|{namespace}" if namespace else mode, shapes.dumps(data()))


def failure(run: Run, place: Place, after: Place) -> list[Event]:
    return [Event(place, "error", shapes.dumps(run.error))] if run.error and place > after else []


def _written(frame: Frame, writes: Sequence[r.Write]) -> Any:
    """As the engine shows an update: a dict, a list of them if a key is written twice, or a whole value."""
    pairs = [(key, shapes.stored(frame.resolve(key, value))) for key, value, _ in writes]
    pairs = [
        (key, {"__overwrite__": value} if write[2] else value)
        for (key, value), write in zip(pairs, writes, strict=True)
    ]
    if whole := [value for key, value in pairs if key in WHOLE_STATE]:
        return whole[0] if len(whole) == 1 else whole
    return (dict(pairs) or None) if len(dict(pairs)) == len(pairs) else [dict([pair]) for pair in pairs]
