"""The index's SQLite file: where it lives, its tables, and how several processes share it."""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from retoma.apps._documents import Passage
from retoma.apps._index.model import Excerpt, IndexUnavailable

FORMAT = 4
"""Raise it when the tables, the reader, the cutting or the terms change. Each format has its own file."""

_VARIABLE = "RETOMA_CACHE_DIR"
_PATIENCE = 60.0  # seconds
_FIELDS = attrgetter(*(field.name for field in fields(Passage)))
_TABLES = (
    "CREATE TABLE files (path TEXT PRIMARY KEY, stamp TEXT NOT NULL, excerpts INTEGER NOT NULL,"
    " length INTEGER NOT NULL, problem TEXT) WITHOUT ROWID",
    "CREATE TABLE excerpts (id INTEGER PRIMARY KEY, ref TEXT UNIQUE, path TEXT, language TEXT,"
    " passages TEXT, context TEXT, is_cut INTEGER, digest BLOB)",
    # By the digest of the text, so that an edit to a file costs only the excerpts that it changed.
    "CREATE TABLE vectors (model TEXT, digest BLOB, vector BLOB, UNIQUE (digest, model))",
    "CREATE INDEX excerpts_of_digest ON excerpts (digest)",
    "CREATE INDEX excerpts_of_file ON excerpts (path)",
    "CREATE VIRTUAL TABLE search USING fts5 (terms, tokenize = 'ascii')",  # terms are already cut and folded
    "CREATE VIRTUAL TABLE vocabulary USING fts5vocab (search, 'row')",
)

EXCERPT = "ref, path, language, passages, context, is_cut"
"""The columns that `unpack` reads."""


def pack(excerpt: Excerpt) -> tuple[object, ...]:
    """Its row, without the id."""
    passages, context = (json.dumps([*map(_FIELDS, run)]) for run in (excerpt.passages, excerpt.context))
    return excerpt.ref, excerpt.path, excerpt.language, passages, context, excerpt.is_cut, digest(excerpt)


def digest(excerpt: Excerpt) -> bytes:
    return hashlib.blake2b(excerpt.in_context.encode(), digest_size=12).digest()


def unpack(row: Sequence[Any]) -> Excerpt:
    ref, path, language, *runs, is_cut = row
    passages, context = (tuple(Passage(*values) for values in json.loads(run)) for run in runs)
    return Excerpt(ref, path, language, passages, context, bool(is_cut))


def location(folder: Path) -> Path:
    cache = Path(os.path.realpath(_cache_directory()))
    if cache.is_relative_to(folder):
        raise IndexUnavailable(
            f"The index would be kept in {str(cache)!r}, inside the folder being searched. "
            f"Set {_VARIABLE} to a folder outside it."
        )
    return cache / f"index-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]}-v{FORMAT}.sqlite"


def connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)  # it holds the documents' text
    connection = sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None)
    try:
        _prepare(connection)
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection, *, write: bool = False) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    with connection:
        yield


def is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def discard(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def unavailable(path: Path, error: Exception) -> IndexUnavailable:
    return IndexUnavailable(
        f"Cannot keep the index in {str(path.parent)!r}: {getattr(error, 'strerror', None) or error}. "
        f"Set {_VARIABLE} to a folder that can be written."
    )


def _cache_directory() -> Path:
    chosen = os.environ.get(_VARIABLE)
    return Path(chosen).expanduser() if chosen else user_cache_path("retoma", appauthor=False, opinion=False)


def _prepare(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA synchronous = NORMAL")  # a lost commit is only read again
    if _has_tables(connection):
        return
    _turn_on_wal(connection)
    with transaction(connection, write=True):
        if not _has_tables(connection):
            for statement in (*_TABLES, f"PRAGMA user_version = {FORMAT}"):
                connection.execute(statement)


def _has_tables(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("PRAGMA user_version").fetchone()[0] == FORMAT)


def _turn_on_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this takes, when two processes make the file at once."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
