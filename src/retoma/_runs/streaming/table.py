"""Where chunks are stored, so that any server can stream a run, during it and afterwards.

A row is a batch of one run's chunks, compressed and sealed. One thread writes what all the runs of its
process have made, in one transaction every `PACE` seconds. A server stores a run's last batch in the commit
that ends the run, so a short run has no commit for its stream. Batches may overlap, and readers
go by the chunks' numbers.
"""

from __future__ import annotations

import json
import logging
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from retoma._common.secrets import redact
from retoma._db import Database, Execute, Schema, Table
from retoma._io.requests import Blocking
from retoma._runs.streaming.tape import Chunk, Tape
from retoma._runs.submitting import Job
from retoma._runs.upkeep import again_and_again
from retoma.errors import RetomaError

logger = logging.getLogger("retoma.server")

PACE = 0.05
_SWEEP_EVERY = 60.0
_PAUSE = 1.0  # seconds between tries, while the database is away
_ROW_SIZE = 1_000_000  # characters, before compression; a larger chunk has a row to itself
_ROWS_PER_READ = 50
_ROWS_PER_SWEEP = 5000

_TABLES = (
    # `submission` is the record that accepted the run, and `last` the number of the row's last chunk.
    """CREATE TABLE retoma_chunks (
        thread TEXT NOT NULL, submission BIGINT NOT NULL, last BIGINT NOT NULL, written BIGINT NOT NULL,
        chunks {blob} NOT NULL, PRIMARY KEY (thread, submission, last))""",
    "CREATE INDEX retoma_chunks_by_time ON retoma_chunks (written)",
)
_KEY = ("thread", "submission", "last")
_CHUNKS = Table("retoma_chunks", key=_KEY, sealed=("chunks",), bound_to=_KEY, of_thread="thread = ?")
SCHEMA = Schema("chunks", [_TABLES], tables=[_CHUNKS])

# A batch that is late must not bring back the text of a deleted thread, or join a new one of the same id.
_ADD = """INSERT INTO retoma_chunks (thread, submission, last, written, chunks)
    SELECT id, ?, ?, ?, ? FROM retoma_threads WHERE id = ? AND salt = ? ON CONFLICT DO NOTHING"""
_AFTER = """SELECT last, chunks FROM retoma_chunks
    WHERE thread = ? AND submission = ? AND last > ? ORDER BY last LIMIT ?"""
_EXPIRE = """DELETE FROM retoma_chunks WHERE (thread, submission, last) IN
    (SELECT thread, submission, last FROM retoma_chunks WHERE written < ? LIMIT ?)"""


class Batch:
    """What some tapes have not stored yet. Call it with a transaction, and then tell it `committed`."""

    def __init__(self, database: Database, tapes: list[Tape]) -> None:
        self._taken = [(tape, chunks) for tape in tapes if tape.job and (chunks := tape.unstored())]
        self._rows = [
            _row(database, tape.job, part)
            for tape, chunks in self._taken
            for part in _parts(chunks)
            if tape.job
        ]

    def __bool__(self) -> bool:
        return bool(self._rows)

    def __call__(self, execute: Execute) -> None:
        for row in self._rows:
            execute(_ADD, row)

    def committed(self) -> None:
        for tape, chunks in self._taken:
            tape.note_stored(chunks[-1].number)


class ChunkTable:
    """Its methods block, but for `new_tape` and `keep_expiring`."""

    def __init__(self, journal: Database, *, read_only: bool = False) -> None:
        self._journal, self._read_only = journal, read_only
        self._opened: Database | None = None
        self._opening = threading.Lock()
        self._tapes: dict[Tape, float] = {}  # each with the time before which the writer leaves it alone
        self._writer: threading.Thread | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()
        if writer := self._writer:
            writer.join()
        if self._opened:
            self._opened.close()

    @property
    def _db(self) -> Database:
        """A worker whose runs stream nothing needs no table, and no connection for it."""
        with self._opening:
            self._opened = self._opened or self._journal.beside(SCHEMA, read_only=self._read_only)
            return self._opened

    # Writing

    def new_tape(self) -> Tape:
        """One that is stored as it grows."""
        return Tape(self._keep_storing)

    def store(self, *tapes: Tape) -> bool:
        """Now. False if the database is away, and then the writer tries again."""
        try:
            if batch := Batch(self._db, list(tapes)):
                self._db.write(batch)
                batch.committed()
        except RetomaError as error:
            logger.warning("Streams cannot be stored for now: %s", redact(str(error)))
            return False
        return True

    @contextmanager
    def rest_of(self, tape: Tape | None) -> Iterator[Batch]:
        """For a caller that is about to commit anyway."""
        batch = Batch(self._db, [tape] if tape else [])
        yield batch
        batch.committed()

    def _keep_storing(self, tape: Tape) -> None:
        with self._lock:
            self._tapes[tape] = time.monotonic() + PACE / 2
            if self._writer is None:
                self._writer = threading.Thread(target=self._write, name="retoma-streams", daemon=True)
                self._writer.start()

    def _write(self) -> None:
        pause = PACE
        while not self._closed.wait(pause):
            with self._lock:
                self._tapes = {tape: since for tape, since in self._tapes.items() if not tape.is_spent}
                if not self._tapes:
                    self._writer = None
                    return
                due = [tape for tape, since in self._tapes.items() if since <= time.monotonic()]
            pause = PACE if self.store(*due) else _PAUSE

    # Reading

    def after(self, job: Job, number: int) -> tuple[list[Chunk], bool]:
        """The next chunks of a run, and whether more may be stored already."""
        rows = self._db.query(_AFTER, [job.thread_id, job.seq, number, _ROWS_PER_READ])
        found: list[Chunk] = []
        for last, stored in rows:
            packed = self._db.keys.unseal(_CHUNKS, "chunks", stored, job.thread_id, job.seq, last)
            chunks = (Chunk(**fields) for fields in json.loads(zlib.decompress(packed)))
            found += [chunk for chunk in chunks if chunk.number > number]
            number = last
        return found, len(rows) == _ROWS_PER_READ

    # Expiry

    async def keep_expiring(self, ttl: float) -> None:
        every = min(max(ttl, _PAUSE), _SWEEP_EVERY)
        await again_and_again(
            lambda: Blocking(partial(self._expire, ttl)).wait(), every, "Cannot expire streams"
        )

    def _expire(self, ttl: float) -> None:
        before = int((time.time() - ttl) * 1e6)
        while self._db.query("SELECT 1 FROM retoma_chunks WHERE written < ? LIMIT 1", [before]):
            self._db.execute(_EXPIRE, [before, _ROWS_PER_SWEEP])


def _parts(chunks: list[Chunk]) -> Iterator[list[Chunk]]:
    start, size = 0, 0
    for end, chunk in enumerate(chunks, 1):
        size += len(chunk.data)
        if size >= _ROW_SIZE or end == len(chunks):
            yield chunks[start:end]
            start, size = end, 0


def _row(database: Database, job: Job, chunks: list[Chunk]) -> list[Any]:
    last = chunks[-1]
    packed = zlib.compress(json.dumps([chunk._asdict() for chunk in chunks]).encode(), 1)
    sealed = database.keys.seal(_CHUNKS, "chunks", packed, job.thread_id, job.seq, last.number)
    return [job.seq, last.number, last.at, sealed, job.thread_id, job.salt]
