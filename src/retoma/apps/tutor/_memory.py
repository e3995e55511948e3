"""What is known about each student, kept in the long-term store.

Each fact is an item of its own, so two processes never overwrite each other's, and writing one again
after a crash changes nothing.
"""

from __future__ import annotations

import re
import unicodedata
from fractions import Fraction
from typing import Any, NotRequired, TypedDict
from urllib.parse import quote

from retoma.apps._documents.language import Language
from retoma.apps._index.terms import terms
from retoma.apps.tutor._numbers import Value
from retoma.apps.tutor._text import fold
from retoma.store.base import BaseStore, Item

_LISTS = {
    "topics": 20,
    "difficulties": 20,
    "recent": 4,
    "mistakes": 20,
    "examples": 10,
}  # and how many of each are kept
_ALL = 1000


class LastResult(TypedDict):
    fraction: str | None
    """None after algebra."""
    exact: bool
    working: list[str]
    asked: NotRequired[str]
    """The calculation or problem, for a follow-up to vary."""
    formula: NotRequired[str]
    """The result of algebra."""


class Exercise(TypedDict):
    skill: str
    """One of `_exercises.SKILLS`, or "recall" for a sentence of the material with a gap."""
    topic: str
    question: str
    problem: str
    """For the calculator or for algebra; or the whole sentence, with its citation."""
    answer: str
    hints: int
    """How many have been given."""
    was_missed: bool


class Practice(TypedDict):
    count: int
    """How many exercises and worked examples have been made. It seeds the next."""
    topic: str
    question: str


class Memory(TypedDict):
    """Its lists have the newest last."""

    name: str | None
    language: Language | None
    topics: list[str]
    difficulties: list[str]
    last_result: LastResult | None
    ended_on_a_sum: bool
    """Whether the last result is newer than any topic or difficulty. It is not stored."""
    recent: list[list[str]]
    """The last few messages, each with a model's reply."""
    # A turn that an earlier release began has none of these.
    exercise: NotRequired[Exercise | None]
    """The one that awaits an answer."""
    mistakes: NotRequired[list[Exercise]]
    practice: NotRequired[Practice | None]
    examples: NotRequired[list[str]]
    """The starts of those already shown."""
    ended_on_an_exercise: NotRequired[bool]
    """As `ended_on_a_sum`."""
    newest_subject: NotRequired[str | None]
    """Of the topics and the difficulties. It is not stored."""


def value_of(last: LastResult | None) -> Value | None:
    return Value(Fraction(last["fraction"]), last["exact"]) if last and last["fraction"] else None


def related(text: str, known: list[str], language: Language) -> str | None:
    """The newest of the known subjects that shares a meaningful word with the text."""
    wanted = _stems(text, language)
    return next((subject for subject in reversed(known) if wanted & _stems(subject, language)), None)


def _stems(text: str, language: Language) -> set[str]:
    return set(terms(re.sub(r"oes\b", "ao", fold(text)), language))  # the stemmer parts fração from frações


class Notebook:
    """One student's part of the store. Names that differ only in case are one student."""

    def __init__(self, store: BaseStore, student: str) -> None:
        name = unicodedata.normalize("NFC", " ".join(student.casefold().split()))
        self._store = store
        self._namespace = ("tutor", quote(name, safe="", errors="replace").replace(".", "%2E"))

    def read(self) -> Memory:
        memory: Any = {part: [] if part in _LISTS else None for part in Memory.__annotations__}
        memory["ended_on_a_sum"] = memory["ended_on_an_exercise"] = False
        for item in self._items():
            part, value = item.value["part"], item.value["value"]
            memory[part] = [*memory[part], value] if part in _LISTS else value
            if part in ("last_result", "topics", "difficulties", "exercise", "practice"):
                memory["ended_on_a_sum"] = part == "last_result"
                memory["ended_on_an_exercise"] = part in ("exercise", "practice")
            if part in ("topics", "difficulties"):
                memory["newest_subject"] = value
        return memory  # type: ignore[no-any-return]

    def write(self, part: str, value: Any) -> None:
        self._store.put(self._namespace, self._key(part, value), {"part": part, "value": value})
        if part in _LISTS:
            for item in self._items(part)[: -_LISTS[part]]:
                self._store.delete(self._namespace, item.key)

    def remove(self, part: str, value: Any) -> None:
        self._store.delete(self._namespace, self._key(part, value))

    def erase(self, part: str | None = None) -> None:
        for item in self._items(part):
            self._store.delete(self._namespace, item.key)

    def _items(self, part: str | None = None) -> list[Item]:
        found = self._store.search(self._namespace, filter={"part": part} if part else None, limit=_ALL)
        return sorted(found, key=lambda item: item.updated_at)

    @staticmethod
    def _key(part: str, value: Any) -> str:
        if part == "mistakes":
            value = value["question"]
        return f"{part}:{fold(str(value))[:200]}" if part in _LISTS else part
