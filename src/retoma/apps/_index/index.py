"""A folder's index: FTS5 and the vectors find the candidates, and `ranking` puts them in order."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from retoma.apps._documents.language import LANGUAGES, Language, detect_language
from retoma.apps._index import quoting, ranking, storage, updating, vectors
from retoma.apps._index.meaning import Models
from retoma.apps._index.model import Contents, Excerpt, Hit, IndexUnavailable, Quote
from retoma.apps._index.question import Corpus, Question
from retoma.apps._index.spelling import respell
from retoma.apps._index.terms import terms

_T = TypeVar("_T")
_CANDIDATES, _COPIES = 30, 25
_RERANKED_BY_WORDS, _RERANKED_BY_MEANING = 8, 8
_ON_TOPIC = 2


class Index:
    """The index of a folder, or of one file. It is cheap to open; use each from one thread.

    With `models` it searches by meaning as well as by words.
    """

    def __init__(self, folder: str | Path, models: Models | None = None) -> None:
        self._models = models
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

    def embed(self, progress: updating.Progress | None = None) -> None:
        """After `update`, make the vectors of the excerpts that have none. `progress` counts excerpts."""
        if models := self._models:
            self._using(lambda db: vectors.update(db, models, progress))

    def search(self, question: str, limit: int = 5, *, about: str = "") -> list[Hit]:
        """The excerpts that share a word or their meaning with the question, best first, and each text once.

        Any text is safe as a question. See `Hit.is_evidence` before trusting a hit. `about` is what a
        follow-up question takes for granted: hits that mention it move up.
        """
        return self._using(lambda db: _search(db, question, about, limit, self._models))

    def quotes(self, question: str, hits: Sequence[Hit]) -> list[Quote]:
        """The sentences or blocks of a search's hits that best answer it; none if no hit is evidence."""
        evidence = [hit for hit in hits if hit.is_evidence]
        return self._using(lambda db: quoting.quotes(_weigh(db, question), evidence))

    def language_of(self, question: str) -> Language:
        """Its own; or if it is only keywords, which tell none, that of most of the documents."""
        if len({len(terms(question, language)) for language in LANGUAGES}) > 1:
            return detect_language(question)
        query = "SELECT language FROM (SELECT language FROM excerpts LIMIT 999) GROUP BY 1 ORDER BY -count(*)"
        usual = self._using(lambda db: db.execute(query).fetchone())
        return "pt" if usual == ("pt",) else detect_language(question)

    def respell(self, question: str) -> str:
        """The question, with each word that no document has changed to one a slip away that some have."""
        return self._using(lambda db: respell(question, partial(_holding, db)))

    def get(self, refs: Iterable[str]) -> list[Excerpt]:
        """Those of these excerpts that their files still hold, in the same order."""
        query, wanted = f"SELECT {storage.EXCERPT} FROM excerpts WHERE ref = ?", list(refs)
        return self._using(
            lambda db: [storage.unpack(row) for ref in wanted for row in db.execute(query, (ref,))]
        )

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


def _search(db: sqlite3.Connection, text: str, about: str, limit: int, models: Models | None) -> list[Hit]:
    if models:
        vectors.update(db, models, None)  # there are none if the index had to be built again
    with storage.transaction(db):
        question, count = _weigh(db, text), max(_CANDIDATES, 2 * limit)
        topic = _weigh(db, about) if about else None
        if not question.terms:
            return []
        found = _candidates(db, _any_of(question), count)
        if topic and topic.terms:
            found += _candidates(db, f"({_any_of(question)}) AND ({_any_of(topic)})", count)
        hits = _best([_judge(question, topic, excerpt) for excerpt in found])
        if not models:
            return [hit for hit in hits if hit.score > 0][:limit]
        asked = f"{about} {question.text}".strip()
        nearness = vectors.Nearness(db, models, asked)
        near = [_judge(question, topic, excerpt) for excerpt in nearness.nearest(_RERANKED_BY_MEANING)]
    hits = _best(hits[:_RERANKED_BY_WORDS] + near)
    odds = models.relevance(asked, [hit.in_context for hit in hits])
    hits = ranking.with_meaning(question, hits, odds, [nearness.of(hit) for hit in hits])
    return _best([_unless_empty(question, hit) for hit in hits])[:limit]


def _judge(question: Question, topic: Question | None, excerpt: Excerpt) -> Hit:
    hit = _unless_empty(question, ranking.judge(question, excerpt))
    if not topic:
        return hit
    return replace(hit, score=hit.score * (1 + _ON_TOPIC * ranking.judge(topic, excerpt).coverage))


def _unless_empty(question: Question, hit: Hit) -> Hit:
    """A title, or the question itself in a list of exercises, matches every word and answers nothing."""
    return hit if quoting.has_answer(question, hit) else replace(hit, score=hit.score / 2, evidence="none")


def _best(hits: list[Hit]) -> list[Hit]:
    distinct: dict[str, Hit] = {}
    for hit in sorted(hits, key=lambda hit: (-hit.score, hit.path, hit.passages[0].number)):
        distinct.setdefault(hit.text.casefold(), hit)
    return list(distinct.values())


def _any_of(question: Question) -> str:
    return " OR ".join(f'"{term}"' for term in question.terms)  # a term cannot hold a quote


def _candidates(db: sqlite3.Connection, match: str, count: int) -> list[Excerpt]:
    """Each text once, so that the copies of one file cannot crowd out the rest."""
    query = (
        f"SELECT {storage.EXCERPT} FROM excerpts JOIN (SELECT rowid, rank FROM search WHERE search MATCH ?"
        " ORDER BY rank LIMIT ?) AS found ON id = found.rowid ORDER BY rank, path, id"
    )
    distinct: dict[str, Excerpt] = {}
    for excerpt in map(storage.unpack, db.execute(query, (match, count * _COPIES)).fetchall()):
        distinct.setdefault(excerpt.in_context, excerpt)
        if len(distinct) == count:
            break
    return list(distinct.values())


def _weigh(db: sqlite3.Connection, text: str) -> Question:
    excerpts, length = db.execute("SELECT total(excerpts), total(length) FROM files").fetchone()
    return Question(text, Corpus(max(1, excerpts), max(1, length) / max(1, excerpts), partial(_holding, db)))


def _holding(db: sqlite3.Connection, term: str) -> int:
    return int(db.execute("SELECT total(doc) FROM vocabulary WHERE term = ?", (term,)).fetchone()[0])
