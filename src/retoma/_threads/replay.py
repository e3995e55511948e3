"""The `values` and `updates` that a run streams, read from its records.

So they are the same for whoever asks, whenever, and wherever the run took place, and none is uncommitted.
So are two more modes: `checkpoint` names each checkpoint, and `answer` each question that is answered.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from retoma._journal import ids
from retoma._journal import records as r
from retoma._journal.backend import Backend
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.reader import Reader
from retoma._threads import values
from retoma._threads.views import Schema, ThreadView
from retoma.constants import START
from retoma.errors import RetomaError
from retoma.types import Overwrite

_RECORDS_PER_READ = 100


class Gone(RetomaError):
    """A run's records were deleted or pruned."""


class Chunk(NamedTuple):
    seq: int  # the record that gives it
    mode: str
    namespace: str
    data: Callable[[], Any]  # decodes it, if called before the next chunk is taken


class Replay:
    def __init__(
        self,
        backend: Backend,
        thread_id: str,
        after: int,
        is_open: Callable[[Fold], bool],
        *,
        goes_back: bool,
        schema: Schema | None,
    ) -> None:
        """Of the run that was accepted by record `after`, and that lasts for as long as `is_open`."""
        reader = Reader.open(backend, thread_id)
        if reader is None:
            raise Gone
        self._reader = reader
        self._fold = reader.fold_until(after)
        if not is_open(self._fold):
            raise Gone
        self._is_open, self._goes_back, self._schema = is_open, goes_back, schema
        self._calls: dict[str, str] = {}  # the names of the `@task` calls in flight, by key
        self.caught_up = False
        self.at = self._fold.at
        """The time of the latest chunk's record, in microseconds."""

    @property
    def thread(self) -> ThreadView:
        """As of the last record read."""
        return ThreadView(self._fold)

    @property
    def seq(self) -> int:
        return self._fold.seq

    @property
    def ended(self) -> bool:
        return not self._is_open(self._fold)

    def read(self, is_due: Callable[[int, int], bool]) -> Iterator[Chunk]:
        """The chunks of the next few records, up to the first that by its number and time is not due."""
        fold = self._fold
        until = fold.seq + _RECORDS_PER_READ
        for seq, at, record, _ in () if self.ended else self._reader.entries(fold, until):
            if isinstance(record, r.Restored) and record.origin is None:
                raise Gone
            if not is_due(seq, at):
                break
            self.at = at
            yield from self._updates(seq, record)
            changed = self._changed_by(record)
            fold.apply(seq, at, record)
            if isinstance(record, r.Answered) and record.answer is not None and record.event is None:
                yield Chunk(seq, "answer", "", partial(ids.public_id, fold.seed, record.key))
            yield from self._checkpoint(seq, record.frame if isinstance(record, r.Step) else changed)
            if changed is not None and (frame := fold.frames.get(changed)):
                yield Chunk(seq, "values", fold.namespace(frame), partial(self._state, frame))
            if self.ended:
                break
        self.caught_up = fold.seq < until

    def _updates(self, seq: int, record: r.Record) -> Iterator[Chunk]:
        """A write may be a patch on the state before its record, so it is read before that is applied."""
        frame = self._fold.frames.get(getattr(record, "frame", -1))
        if frame is None:
            return
        if isinstance(record, r.Step) and record.task_writes is not None:
            yield from self._update(seq, frame, next(iter(frame.tasks)), record.task_writes)
        elif isinstance(record, r.Done) and record.writes is not None and not record.for_parent:
            yield from self._update(seq, frame, record.task, record.writes)
        elif isinstance(record, r.EffectStarted) and record.is_task:
            self._calls[record.key] = record.name
        elif isinstance(record, r.EffectFinished) and (name := self._calls.pop(record.key, None)):
            yield Chunk(
                seq, "updates", self._fold.namespace(frame), lambda: {name: values.load(record.result)}
            )

    def _update(self, seq: int, frame: Frame, number: int, writes: Sequence[r.Write]) -> Iterator[Chunk]:
        task = frame.tasks.get(number)
        if task and task.node != START and task.writes is None:  # otherwise it was only its router
            namespace = self._fold.namespace(frame)
            yield Chunk(seq, "updates", namespace, lambda: {task.node: _written(frame, writes)})

    def _changed_by(self, record: r.Record) -> int | None:
        """The frame whose state is shown after this record, if any."""
        if isinstance(record, r.Begin):  # a state graph that continues shows first where it stands
            continues = not (record.fresh or self._fold.inbox.taken or self._goes_back)
            is_entrypoint = self._schema and self._schema.is_entrypoint
            return r.ROOT if continues and record.turn and not is_entrypoint else None
        if isinstance(record, r.Restored):
            return None if record.hidden else r.ROOT
        if isinstance(record, r.Step) and record.source != "input" and record.frame in self._fold.frames:
            tasks = self._fold.frames[record.frame].tasks.values()
            if record.changes or record.task_writes or any(task.writes for task in tasks):
                return record.frame
        return None

    def _checkpoint(self, seq: int, number: int | None) -> Iterator[Chunk]:
        frame = None if number is None else self._fold.frames.get(number)
        if frame and (made := frame.checkpoint) and not made.hidden:

            def data() -> dict[str, Any]:
                parent = made.parent and ids.checkpoint_id(made.parent[0], frame.id, made.parent[1])
                about = {"id": frame.checkpoint_id, "step": made.step, "source": made.source}
                return {**about, "parent_id": parent} if parent else about

            yield Chunk(seq, "checkpoint", self._fold.namespace(frame), data)

    def _state(self, frame: Frame) -> Any:
        schema = self._schema
        keys = schema.state_keys(self._fold.namespace(frame), frame.version) if schema else None
        return values.select(values.stored_state(frame, values.load, latest=False), keys)


def _written(frame: Frame, writes: Sequence[r.Write]) -> Any:
    """An `Overwrite` has the spelling that a client would give it."""
    pairs = [
        (key, {"__overwrite__": value.value} if isinstance(value, Overwrite) else value)
        for key, value in values.stored_writes(frame, writes, values.load)
    ]
    return values.update_of(pairs, values.whole_key(dict(pairs)))
