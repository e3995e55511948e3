"""The excerpts' vectors: making those that are missing, and finding the nearest to a question."""

from __future__ import annotations

import heapq
import sqlite3
from importlib import import_module

from retoma.apps._index import storage
from retoma.apps._index.meaning import Models
from retoma.apps._index.model import Excerpt
from retoma.apps._index.updating import Progress

_BATCH = 64  # the most embedding that a kill loses
_SCANNED = 4096  # vectors in memory at once
_ONE_EXCERPT = f"SELECT {storage.EXCERPT} FROM excerpts WHERE digest = ? ORDER BY path, id LIMIT 1"


def update(db: sqlite3.Connection, models: Models, progress: Progress | None) -> None:
    missing = db.execute(
        "SELECT digest FROM excerpts WHERE digest NOT IN (SELECT digest FROM vectors WHERE model = ?)"
        " GROUP BY digest ORDER BY length(passages)",  # like lengths together, for less padding
        (models.embedding,),
    ).fetchall()
    for start in range(0, len(missing), _BATCH):
        if progress:
            progress(start, len(missing))
        if batch := _excerpts(db, [digest for (digest,) in missing[start : start + _BATCH]]):
            embedded = models.embed([excerpt.in_context for excerpt in batch.values()])
            rows = [(models.embedding, key, row.tobytes()) for key, row in zip(batch, embedded, strict=True)]
            with storage.transaction(db, write=True):
                db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", rows)
    if missing and progress:
        progress(len(missing), len(missing))


class Nearness:
    """The cosine between a question and each excerpt."""

    def __init__(self, db: sqlite3.Connection, models: Models, question: str) -> None:
        numpy = import_module("numpy")  # it comes with the extra
        (asked,) = models.embed([question])
        self._db, self._cosines = db, dict[bytes, float]()
        stored = db.execute("SELECT digest, vector FROM vectors WHERE model = ?", (models.embedding,))
        while rows := stored.fetchmany(_SCANNED):
            digests, vectors = zip(*rows, strict=True)
            matrix = numpy.frombuffer(b"".join(vectors), "float32").reshape(len(rows), -1)
            self._cosines.update(zip(digests, (matrix @ asked).tolist(), strict=True))

    def nearest(self, count: int) -> list[Excerpt]:
        digests = heapq.nlargest(count, self._cosines, key=self._cosines.__getitem__)
        return list(_excerpts(self._db, digests).values())

    def of(self, excerpt: Excerpt) -> float:
        return self._cosines.get(storage.digest(excerpt), 0)


def _excerpts(db: sqlite3.Connection, digests: list[bytes]) -> dict[bytes, Excerpt]:
    """Another process may have just removed some."""
    return {digest: storage.unpack(row) for digest in digests for row in db.execute(_ONE_EXCERPT, (digest,))}
