"""One thread as a SQLite file that needs nothing else, and whose ids are those of the original."""

from __future__ import annotations

import errno
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from retoma._db.keys import from_environment
from retoma._io.drivers import Program, run
from retoma._journal.backend import Backend
from retoma._journal.fold import Fold
from retoma._journal.log import Log, holding
from retoma._journal.reader import Entry, Reader
from retoma._journal.records import Begin, Restored
from retoma._journal.travel import source_reader
from retoma.checkpoint._inside import backend_of, database_of
from retoma.checkpoint._sql import ADD_THREAD
from retoma.checkpoint.sqlite import SqliteSaver


def export_thread(source: Backend, thread_id: str, path: Path) -> bool:
    """The file appears whole or not at all, and only its owner may read it. Says whether it is encrypted."""
    if path.exists():
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
    reader = source_reader(source, thread_id)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft, whole = Path(folder, "draft.db"), Path(folder, "whole.db")
        with SqliteSaver.from_conn_string(str(draft)) as saver:
            _copy(reader, backend_of(saver))
        with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
            connection.execute("VACUUM INTO ?", (str(whole),))  # one file, with no write-ahead log
        whole.chmod(0o600)
        whole.rename(path)
    return bool(from_environment())


def _copy(reader: Reader, target: Backend) -> None:
    thread, events, database = reader.thread, reader.backend.events, database_of(target)
    assert database is not None

    def write(log: Log) -> Program[None]:
        return target.read(lambda: log.repeat(map(_without_target, reader.entries(log.fold))))

    # With its salt, from which the ids of its tasks and questions are derived.
    with closing(database.beside(database.schema)) as writer:
        writer.execute(ADD_THREAD, (thread.id, thread.salt, thread.created, thread.updated))
    run(holding(target, thread.id, write))

    count = events.count(thread.id)
    sent = [event for name in events.names(thread.id) for event in events.after(thread.id, name, 0, count)]
    for event in sorted(sent, key=lambda event: event.number):
        target.events.add(thread.id, event)


def _without_target(entry: Entry) -> Entry:
    """`retoma resume` imports the target that a local file names. A shared database's is not trusted."""
    record = entry.record
    if isinstance(record, Begin):
        return entry._replace(record=record._replace(target=None))
    if isinstance(record, Restored) and record.origin is None:
        fold = Fold("", "")
        fold.load(record.state)
        fold.run = fold.run._replace(target=None)
        return entry._replace(record=record._replace(state=fold.dump()))
    return entry
