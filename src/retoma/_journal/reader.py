"""Reading a thread: its head, one checkpoint, or its history a page at a time.

Every read starts from the newest snapshot before the place that it wants, and folds forward from there.
A checkpoint is shown with all that happened during its *stay*, from the record that made it to the one
that replaced it, so that its tasks have their results and questions.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from retoma._journal import ids
from retoma._journal.backend import Backend, Thread
from retoma._journal.fields import NewerData
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.recent import Recent
from retoma._journal.records import Opened, Record, Restored
from retoma._journal.rows import LARGE_BYTES, DamagedRow, from_row, unpack, unseal
from retoma.errors import CorruptJournalError, ResumeError, RetomaError

_ROWS_PER_READ = 2000
_BYTES_PER_PAGE = 32 << 20
ROW_WEIGHT = 200
"""Folding a row costs about as much as reading this many bytes more."""


class Entry(NamedTuple):
    seq: int
    at: int
    record: Record
    size: int


class View(NamedTuple):
    """A checkpoint, with everything that happened at it before the next one replaced it."""

    fold: Fold
    frame: Frame
    is_head: bool


class Reader:
    def __init__(self, backend: Backend, thread: Thread) -> None:
        self.backend, self.thread = backend, thread
        # After `fold_until`, for the writer to decide on the next snapshot:
        self.snapshot_size = self.weight = self.unkept_weight = 0

    @classmethod
    def open(cls, backend: Backend, thread_id: str) -> Reader | None:
        thread = backend.thread(thread_id)
        if thread and thread.seq:
            return cls(backend, thread)
        if backend.unimported:
            backend.unimported.refuse(thread_id)
        return None

    def fold_until(self, until: int | None = None) -> Fold:
        fold = self.start(until)
        for seq, at, record, size in self.entries(fold, until):
            fold.apply(seq, at, record)
            self.weight += size + ROW_WEIGHT
        return fold

    def fold_again(self, recent: Recent | None) -> Fold:
        """As `fold_until()`, but with next to no reading if the thread is still as `recent` has it."""
        if recent is None or recent.fold.salt != self.thread.salt:
            return self.fold_until()
        seq = recent.fold.seq
        from_its_last = self.backend.rows(self.thread, after=seq - 1, until=None, limit=2)
        if list(map(tuple, from_its_last)) != [(seq, recent.last_row)]:
            return self.fold_until()
        self.snapshot_size = recent.snapshot_size
        self.weight = recent.weight
        self.unkept_weight = recent.unkept_weight
        return recent.fold.copy()  # the outcome of its own run may still be read from it

    def start(self, until: int | None) -> Fold:
        """The newest sound snapshot up to `until`, or an empty thread. Snapshots are only a cache."""
        self.snapshot_size = self.weight = self.unkept_weight = 0
        while found := self.backend.snapshot(self.thread, until):
            seq, row = found
            fold = Fold(self.thread.id, self.thread.salt)
            with suppress(DamagedRow, NewerData):  # the records say the same, or say what is wrong
                unkept_weight, state, *_ = unpack(unseal(seq, row))
                fold.load(state)
                if not _lacks_earlier_questions(fold):
                    self.unkept_weight = unkept_weight
                    self.snapshot_size = len(state)
                    return fold
            until = seq - 1
        return Fold(self.thread.id, self.thread.salt)

    def entries(self, fold: Fold, until: int | None = None) -> Iterator[Entry]:
        """The checked records that follow `fold`, which the caller advances."""
        last = fold.seq
        while True:
            rows = list(self.backend.rows(self.thread, last, until, _ROWS_PER_READ))
            count = len(rows)
            rows.reverse()
            while rows:  # each is let go of once it has been read
                seq, row = rows.pop()
                try:
                    at, record = from_row(seq, row)
                except DamagedRow:
                    raise self._damage(fold, f"record {seq} is damaged") from None
                if seq != last + 1 and not (isinstance(record, Restored) and record.origin is None):
                    raise self._damage(fold, f"record {last + 1} is missing")
                yield Entry(last := seq, at, record, len(row))
            if count < _ROWS_PER_READ:
                break
        if until is None and last < self.thread.seq:
            raise self._damage(fold, f"the records after {last} are missing")

    def _damage(self, fold: Fold, what: str) -> CorruptJournalError:
        good = fold.root.checkpoint_id
        advice = (
            f"The last good checkpoint is {good}: fork it to a new thread to go on from there."
            if good
            else "It has no good checkpoint before that."
        )
        return CorruptJournalError(f"In the journal of thread {self.thread.id!r}, {what}. {advice}")

    def head(self, namespace: str = "") -> View | None:
        fold = self.fold_until()
        if frame := fold.find(namespace):
            return View(fold, frame, True) if frame.checkpoint else None
        return next(self.history(namespace, limit=1), None)

    def reach(self, checkpoint_id: str) -> tuple[Fold, Frame]:
        """The thread at the moment when a checkpoint was made."""
        if place := ids.checkpoint_place(checkpoint_id):
            fold = self.fold_until(place[0])
            if not fold.seq:  # pruned: the first record may still hold it
                for entry in self.entries(fold):
                    fold.apply(*entry[:3])
                    break
            if (frame := fold.frames.get(place[1])) and frame.checkpoint_id == checkpoint_id:
                return fold, frame
        raise unknown_checkpoint(self.thread.id, checkpoint_id)

    def stay(self, fold: Fold, frame: Frame) -> Iterator[Entry]:
        """Advance `fold` for as long as `frame` stays at its checkpoint, yielding before each record.

        The last record yielded may be the one that would end the stay; it is not applied.
        """
        for entry in self.entries(fold):
            yield entry
            if fold.would_replace(frame, entry.record):
                return
            fold.apply(*entry[:3])

    def view(self, checkpoint_id: str) -> View:
        fold, frame = self.reach(checkpoint_id)
        last = None
        try:
            for last in self.stay(fold, frame):  # noqa: B007
                pass
        except CorruptJournalError:  # the checkpoint itself is sound, and the way out of the damage
            return View(fold, fold.frames[frame.id], False)
        if replaced := last is not None and last.seq > fold.seq:
            fold.foresee(last.record)
        return View(fold, fold.frames[frame.id], not replaced)

    def history(
        self, namespace: str, *, before: str | None = None, limit: int | None = None
    ) -> Iterator[View]:
        """A namespace's checkpoints, newest first, read one stretch between snapshots at a time.

        `limit` is how many the caller expects to take. It may take more.
        """
        until, newest = None, None
        undone: list[range] = []
        if before is not None:
            until = self.view(before).fold.seq + 1
            newest = (ids.checkpoint_place(before) or (0,))[0] - 1
        while until is None or until > 0:
            start = self.start(None if until is None else until - 1)
            stretch = _Stretch(self, start, until, namespace)
            undone += stretch.undone
            for view in stretch.views(limit):
                if _was_undone(view, undone):
                    continue
                if newest is None or (view.frame.checkpoint and view.frame.checkpoint.seq <= newest):
                    yield view
                del view  # a whole state, which need not wait beside the next
            until = start.seq

    def history_of_all(self, *, before: str | None = None) -> Iterator[View]:
        """The checkpoints of every namespace, newest first. This reads the whole thread."""
        fold = Fold(self.thread.id, self.thread.salt)
        found: list[View] = []
        for entry in self.entries(fold):
            if undone := _undone_by(entry):
                found = [view for view in found if not _was_undone(view, undone)]
            closing = [
                f.id for f in fold.frames.values() if _is_listed(f) and fold.would_replace(f, entry.record)
            ]
            if closing:
                twin = fold.copy()
                twin.foresee(entry.record)
                found += [View(twin, twin.frames[number], False) for number in closing]
            fold.apply(*entry[:3])
        found += [View(fold, frame, True) for frame in fold.frames.values() if frame.checkpoint]
        found.sort(key=lambda view: view.frame.checkpoint_id or "", reverse=True)
        return (view for view in found if before is None or (view.frame.checkpoint_id or "") < before)


class _Stretch:
    """The records after one snapshot, and the checkpoints that they replace."""

    def __init__(self, reader: Reader, start: Fold, until: int | None, namespace: str) -> None:
        self._reader, self._start = reader, start
        self._first_entries: list[Entry] = []  # a page's worth. Each page reads the rest again.
        self._stops: list[tuple[int, int]] = []  # the seq of a replacing record, and the frame it replaces
        self.undone: list[range] = []
        fold, room = start.copy(), _BYTES_PER_PAGE
        frame = fold.find(namespace)
        for entry in reader.entries(fold, until):
            if frame and _is_listed(frame) and fold.would_replace(frame, entry.record):
                self._stops.append((entry.seq, frame.id))
            room -= entry.size
            if room >= 0:
                self._first_entries.append(entry)
            self.undone += _undone_by(entry)
            fold.apply(*entry[:3])
            if isinstance(entry.record, Restored) or (frame and frame.id not in fold.frames):
                frame = fold.find(namespace)
            elif frame is None and isinstance(entry.record, Opened):
                opened = fold.frames.get(entry.seq)
                frame = opened if opened and fold.namespace(opened) == namespace else None
        self._head = View(fold, frame, True) if until is None and frame and frame.checkpoint else None
        self._weight = size if (size := fold.size()) > LARGE_BYTES else len(fold.dump())

    def views(self, wanted: int | None) -> Iterator[View]:
        if self._head:
            yield self._head
            self._head = None  # it holds a whole state
        most = max(1, _BYTES_PER_PAGE // self._weight)
        page = min(wanted or most, most)
        while self._stops:
            stops, self._stops = dict(self._stops[-page:]), self._stops[:-page]
            yield from reversed(list(self._capture(stops)))
            page = min(page * 4, most)

    def _capture(self, stops: dict[int, int]) -> Iterator[View]:
        fold, last = self._start.copy(), max(stops)
        # The reader goes on from wherever the first entries leave the fold.
        for entry in chain(self._first_entries, self._reader.entries(fold, last)):
            if entry.seq in stops:
                twin = fold if entry.seq == last else fold.copy()
                twin.foresee(entry.record)
                yield View(twin, twin.frames[stops[entry.seq]], False)
            if entry.seq == last:
                return
            fold.apply(*entry[:3])
        raise RetomaError(
            f"Thread {fold.thread_id!r} was pruned or deleted while its history was read. Read it again."
        )


def _undone_by(entry: Entry) -> list[range]:
    """The records that a rollback undoes."""
    record = entry.record
    return [range(record.undoes, entry.seq)] if isinstance(record, Restored) and record.undoes else []


def _was_undone(view: View, undone: list[range]) -> bool:
    """The checkpoint that a rollback returns to counts too, since it has a second stay after that."""
    return any(view.fold.seq in records for records in undone)


def _lacks_earlier_questions(fold: Fold) -> bool:
    """A snapshot of format 1 has a task's answers, but only the questions of its latest pause."""
    tasks = [task for frame in fold.frames.values() for task in frame.tasks.values()]
    known = {key for task in tasks if task.progress for key in task.progress.questions}
    return fold.run.outputs is None and not fold.answers.keys() <= known


def _is_listed(frame: Frame) -> bool:
    return frame.checkpoint is not None and not frame.checkpoint.hidden


def unknown_checkpoint(thread_id: str, checkpoint_id: object) -> ResumeError:
    return ResumeError(
        f"Thread {thread_id!r} has no checkpoint {checkpoint_id!r}. Its history lists the ones that it has."
    )
