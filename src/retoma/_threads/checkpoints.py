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


class _Before(NamedTuple):
    """A value that a record writes to. It may be changed in place, and is too dear to copy."""

    value: Encoded | None
    size: int
    is_spliced: bool


class CheckpointList:
    """Call `before` and `after` around each record that the fold takes."""

    def __init__(self) -> None:
        self.lines: dict[tuple[int, int], Line] = {}
        """By record and frame, oldest first, those of subgraphs included."""
        self._written: dict[str, _Before] = {}
        self._changed: dict[int, dict[str, None]] = defaultdict(dict)  # by frame, since its last line

    def before(self, fold: Fold, record: r.Record) -> None:
        if not (isinstance(record, r.Step | r.Amended) and (frame := fold.frames.get(record.frame))):
            return
        changes = list(record.changes.items())
        if isinstance(record, r.Step):
            writes = record.task_writes or [w for task in frame.tasks.values() for w in task.writes or ()]
            takes_all = record.task_writes and not record.changes
            changes += [
                (key, new) for key, new, _ in writes if takes_all or record.changes.get(key) == r.TAKE
            ]
        self._written = {}
        for key, change in changes:
            value = frame.values.get(key)
            self._written[key] = _Before(value, len(value or b""), isinstance(change, tuple) and bool(change))

    def after(self, fold: Fold, record: r.Record) -> None:
        if isinstance(record, r.Step | r.Amended) and (frame := fold.frames.get(record.frame)):
            for key, old in self._written.items():
                if _differs(old, frame.values.get(key)):
                    self._changed[frame.id][key] = None
            self._list(fold, frame)
        elif isinstance(record, r.End | r.Restored):
            for frame in fold.frames.values():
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


def _differs(old: _Before, new: Encoded | None) -> bool:
    if new is old.value:
        return old.is_spliced or len(new or b"") != old.size
    return new != old.value
