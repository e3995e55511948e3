"""Bringing the index up to date with its folder, by reading only the files that changed."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from retoma.apps._documents import Unreadable, read_document
from retoma.apps._index import analysis, cutting
from retoma.apps._index.listing import File, list_files
from retoma.apps._index.model import Contents, Excerpt, Skipped
from retoma.apps._index.storage import pack, transaction

Progress = Callable[[int, int], None]
"""Told how many files have been read, and how many there are to read."""

_BATCH_SECONDS = 0.5  # the most reading that a kill loses
_NOT_THE_FILES_FAULT = ("cannot be opened", "missing", "reading ")  # the last: a library is not installed


class _Reading(NamedTuple):
    file: File
    excerpts: list[tuple[Excerpt, list[str]]]
    problem: str | None


def update(connection: sqlite3.Connection, folder: Path, progress: Progress | None) -> Contents:
    known = dict(connection.execute("SELECT path, stamp FROM files"))
    files = list_files(folder)
    if gone := known.keys() - files.keys():
        with transaction(connection, write=True):
            for name in gone:
                _forget(connection, name)
    changed = [file for file in files.values() if known.get(file.name) != file.stamp]
    read = 0
    for batch in _batches(connection, changed, progress):
        with transaction(connection, write=True):
            for reading in batch:
                _store(connection, reading)
        read += len(batch)
    if gone or read:
        connection.execute("DELETE FROM vectors WHERE digest NOT IN (SELECT digest FROM excerpts)")
    (documents,) = connection.execute("SELECT count(*) FROM files WHERE excerpts > 0").fetchone()
    skipped = connection.execute("SELECT path, problem FROM files WHERE problem IS NOT NULL ORDER BY path")
    return Contents(documents, read, [Skipped(*row) for row in skipped])


def _batches(
    connection: sqlite3.Connection, files: list[File], progress: Progress | None
) -> Iterator[list[_Reading]]:
    """Files are read outside any transaction, so that another process is never kept waiting for long."""
    batch: list[_Reading] = []
    started = time.monotonic()
    for done, file in enumerate(files, 1):
        stored = connection.execute("SELECT stamp FROM files WHERE path = ?", (file.name,)).fetchone()
        if stored != (file.stamp,):  # or another process has just read it
            batch.append(_read(file))
        if done == len(files) or time.monotonic() - started > _BATCH_SECONDS:
            yield batch
            if progress:
                progress(done, len(files))
            batch, started = [], time.monotonic()


def _read(file: File) -> _Reading:
    try:
        document = read_document(file.path, file.name)
    except Unreadable as reason:
        try_again = str(reason).startswith(_NOT_THE_FILES_FAULT)
        return _Reading(file._replace(stamp="") if try_again else file, [], str(reason))
    distinct = {excerpt.ref: excerpt for excerpt in cutting.excerpts(document, file.name)}
    excerpts = [(e, analysis.indexed_terms(e)) for e in distinct.values()]
    pages = ", ".join(map(str, document.unread_pages))
    return _Reading(file, excerpts, f"in part: pages that are only pictures ({pages})" if pages else None)


def _store(connection: sqlite3.Connection, reading: _Reading) -> None:
    file, excerpts, problem = reading
    _forget(connection, file.name)
    length = sum(len(found) for _, found in excerpts)
    connection.execute(
        "INSERT INTO files VALUES (?, ?, ?, ?, ?)", (file.name, file.stamp, len(excerpts), length, problem)
    )
    for excerpt, found in excerpts:
        insert = "INSERT INTO excerpts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
        id = connection.execute(insert, pack(excerpt)).lastrowid
        connection.execute("INSERT INTO search (rowid, terms) VALUES (?, ?)", (id, " ".join(found)))


def _forget(connection: sqlite3.Connection, name: str) -> None:
    for (id,) in connection.execute("SELECT id FROM excerpts WHERE path = ?", (name,)).fetchall():
        connection.execute("DELETE FROM search WHERE rowid = ?", (id,))
    connection.execute("DELETE FROM excerpts WHERE path = ?", (name,))
    connection.execute("DELETE FROM files WHERE path = ?", (name,))
