"""A thread's checkpoints, with the keys that each changed. Listing them decodes no value."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from retoma._journal import ids
from retoma._journal import records as r
from retoma._journal.fold import Fold
from retoma._journal.frame import Checkpoint, Encoded, Frame
from retoma._journal.reader import Reader
from retoma._threads import rules
from retoma._threads.views import Data


class Line(NamedTuple):
    made: Checkpoint
    frame: int
    subgraph: str
    ran: Sequence[str]
    keys: Sequence[str]

    @property
    def id(self) -> str:
        return ids.checkpoint_id(self.made.seq, self.frame, self.made.at)

    def entry(self) -> Data:
        return {
            "checkpoint": self.id,
            "step": self.made.step,
            "source": self.made.source,
            "subgraph": self.subgraph,
            "ran": Counter(self.ran),
            "keys": self.keys,
        }


class CheckpointList:
    """A fold of its own, so that only whoever looks at checkpoints pays for it."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._fold = Fold(reader.thread.id, reader.thread.salt)
        self._lines: dict[tuple[int, int], Line] = {}  # by record and frame
        self._changed: dict[int, dict[str, None]] = defaultdict(dict)  # by frame, since its last line

    def until(self, last: int) -> list[Line]:
        """Oldest first, those of subgraphs included. It reads only the records that are new to it."""
        fold = self._fold
        for seq, at, record, _ in self._reader.entries(fold, last):
            if isinstance(record, (r.Step, r.Amended)) and (frame := fold.frames.get(record.frame)):
                written = list(_written(frame, record))
                fold.apply(seq, at, record)
                self._changed[frame.id] |= {old.key: None for old in written if old.differs_in(frame)}
                self._list(frame)
                continue
            fold.apply(seq, at, record)
            if isinstance(record, (r.End, r.Restored)):
                for frame in fold.frames.values():
                    self._list(frame)
        return list(self._lines.values())

    def _list(self, frame: Frame) -> None:
        made = frame.checkpoint
        if made is None or made.hidden:
            return
        keys = list(self._changed.pop(frame.id, ()))
        if (line := self._lines.get((made.seq, frame.id))) is None:
            subgraph = rules.node_path(self._fold, frame, "").removesuffix("/")
            self._lines[made.seq, frame.id] = Line(made, frame.id, subgraph, frame.writers, keys)
        elif keys:
            self._lines[made.seq, frame.id] = line._replace(keys=list(dict.fromkeys([*line.keys, *keys])))


class _Written(NamedTuple):
    """A value just before a record writes to it. It may be changed in place, and is too dear to copy."""

    key: str
    value: Encoded | None
    size: int
    is_spliced: bool

    def differs_in(self, frame: Frame) -> bool:
        new = frame.values.get(self.key)
        if new is self.value:
            return self.is_spliced or len(new or b"") != self.size
        return new != self.value


def _written(frame: Frame, record: r.Step | r.Amended) -> Iterator[_Written]:
    own = record.task_writes if isinstance(record, r.Step) else None
    writes = own or [write for task in frame.tasks.values() for write in task.writes or ()]
    taken = {key: new for key, new, _ in writes}
    for key, change in (record.changes or (taken if own else {})).items():
        patch = taken.get(key) if change == r.TAKE else change
        value = frame.values.get(key)
        yield _Written(key, value, len(value or b""), isinstance(patch, tuple) and bool(patch))
