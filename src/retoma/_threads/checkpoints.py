"""A thread's checkpoints, with the keys that each changed. Listing them decodes no value."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from retoma._journal import ids
from retoma._journal import records as r
from retoma._journal.fold import Fold
from retoma._journal.frame import Checkpoint, Encoded, Frame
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
    """Call `before` and `after` around the fold's taking of each record that they are typed for."""

    def __init__(self) -> None:
        self.lines: dict[tuple[int, int], Line] = {}
        """By record and frame, oldest first, those of subgraphs included."""
        # The values that the record writes to. They may be changed in place, and are too dear to copy.
        self._written: list[tuple[str, Encoded | None, int, bool]] = []  # key, value, size, whether spliced
        self._changed: dict[int, dict[str, None]] = defaultdict(dict)  # by frame, since its last line

    def before(self, fold: Fold, record: r.Step | r.Amended) -> None:
        self._written = []
        frame = fold.frames.get(record.frame)
        if frame is None:
            return
        own = record.task_writes if isinstance(record, r.Step) else None
        for key, change in (record.changes or {key: new for key, new, _ in own or ()}).items():
            value = frame.values.get(key)
            if change == r.TAKE and isinstance(value, bytearray):
                change = _taken(key, own or [w for task in frame.tasks.values() for w in task.writes or ()])
            self._written.append((key, value, len(value or b""), isinstance(change, tuple) and bool(change)))

    def after(self, fold: Fold, record: r.Step | r.Amended | r.End | r.Restored) -> None:
        if isinstance(record, (r.End, r.Restored)):
            for each in fold.frames.values():
                self._list(fold, each)
        elif frame := fold.frames.get(record.frame):
            changed = self._changed[frame.id]
            for key, old, size, is_spliced in self._written:
                new = frame.values.get(key)
                was_edited_in_place = new is old and (is_spliced or len(new or b"") != size)
                if was_edited_in_place or (new is not old and new != old):
                    changed[key] = None
            self._list(fold, frame)

    def _list(self, fold: Fold, frame: Frame) -> None:
        made = frame.checkpoint
        if made is None or made.hidden:
            return
        keys = list(self._changed.pop(frame.id, ()))
        if (line := self.lines.get((made.seq, frame.id))) is None:
            subgraph = rules.node_path(fold, frame, "").removesuffix("/")
            self.lines[made.seq, frame.id] = Line(made, frame.id, subgraph, frame.writers, keys)
        elif keys:
            self.lines[made.seq, frame.id] = line._replace(keys=list(dict.fromkeys([*line.keys, *keys])))


def _taken(key: str, writes: Sequence[r.Write]) -> r.Patch | None:
    return next((new for name, new, _ in reversed(writes) if name == key), None)
