"""A folder's index: FTS5 finds the candidates, and `ranking` puts them in order."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from retoma.apps._index import storage, updating
from retoma.apps._index.model import Contents, Excerpt, Hit, IndexUnavailable, Quote
from retoma.apps._index.ranking import Question

_T = TypeVar("_T")
_CANDIDATES = 40
_COLUMNS = "ref, path, text, heading, language, unit, numbers"


class Index:
    """The index of a folder, or of one file. It is cheap to open; use each from one thread."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(os.path.realpath(folder))
        if not str(folder) or not self.folder.exists():
            raise IndexUnavailable(f"There is no folder {str(folder)!r}.")
        self.location = storage.location(self.folder)
        self._connection: sqlite3.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def update(self, progress: updating.Progress | None = None) -> Contents:
        """Read the files that are new or changed, and forget those that are gone."""
        return self._using(lambda db: updating.update(db, self.folder, progress))

    def search(self, question: str, limit: int = 5) -> list[Hit]:
        """The excerpts that share a word with the question, best first, and each text once.

        Any text is safe as a question. See `Hit.is_evidence` before trusting a hit.
        """
        return self._using(lambda db: _search(db, question, limit))

    def quotes(self, question: str, hits: Sequence[Hit]) -> list[Quote]:
        """The few sentences of a search's hits that best answer it; none if no hit is evidence."""
        evidence = [hit for hit in hits if hit.is_evidence]
        return self._using(lambda db: _weigh(db, question)[0].quotes(evidence))

    def get(self, refs: Iterable[str]) -> list[Excerpt]:
        """Those of these excerpts that their files still hold, in the same order."""
        query, wanted = f"SELECT {_COLUMNS} FROM excerpts WHERE ref = ?", list(refs)
        return self._using(lambda db: [_excerpt(row) for ref in wanted for row in db.execute(query, (ref,))])

    def _using(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        """The index is only a cache, so a damaged one is built again."""
        try:
            try:
                return work(self._connected())
            except sqlite3.DatabaseError as error:
                if not storage.is_damage(error):
                    raise
            self.close()
            storage.discard(self.location)
            updating.update(self._connected(), self.folder, None)
            return work(self._connected())
        except (sqlite3.OperationalError, OSError) as error:
            raise storage.unavailable(self.location, error) from error

    def _connected(self) -> sqlite3.Connection:
        self._connection = self._connection or storage.connect(self.location)
        return self._connection


def _search(db: sqlite3.Connection, text: str, limit: int) -> list[Hit]:
    with storage.transaction(db):
        question, usual_length = _weigh(db, text)
        if not question.terms:
            return []
        rows = db.execute(
            f"SELECT {_COLUMNS} FROM excerpts JOIN (SELECT rowid FROM search WHERE search MATCH ?"
            " ORDER BY rank LIMIT ?) AS found ON id = found.rowid",
            # Terms hold only letters and digits, so none can end its quotes.
            (" OR ".join(f'"{term}"' for term in question.terms), max(_CANDIDATES, 2 * limit)),
        ).fetchall()
    hits = [question.judge(_excerpt(row), usual_length) for row in rows]
    distinct: dict[str, Hit] = {}
    for hit in sorted(hits, key=lambda hit: (-hit.score, hit.path, hit.numbers)):
        if hit.score > 0:
            distinct.setdefault(hit.text.casefold(), hit)
    return list(distinct.values())[:limit]


def _weigh(db: sqlite3.Connection, text: str) -> tuple[Question, float]:
    """The question, and the mean length of an excerpt."""

    def holding(term: str) -> int:
        return int(db.execute("SELECT total(doc) FROM vocabulary WHERE term = ?", (term,)).fetchone()[0])

    excerpts, length = db.execute("SELECT total(excerpts), total(length) FROM files").fetchone()
    return Question(text, max(1, int(excerpts)), holding), max(1, length) / max(1, excerpts)


def _excerpt(row: Sequence[Any]) -> Excerpt:
    ref, path, text, heading, language, unit, numbers = row
    return Excerpt(ref, path, text, heading, language, unit, tuple(map(int, numbers.split())))
