"""Opening SQLite files and creating tables in them."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

import aiosqlite
import pytest

from retoma._db import Schema
from retoma._db.sqlite import SqliteDatabase, location
from retoma.errors import StorageError

TABLES = ["CREATE TABLE retoma_things (name TEXT)"]


def things(path, version=1, tables=TABLES):
    database = SqliteDatabase(str(path), Schema("things", [tables] + [[]] * (version - 1)))
    database.open()
    return closing(database)


def test_a_new_file_is_durable_and_can_shrink(tmp_path):
    with things(tmp_path / "new" / "folder" / "a?b#c.db") as database:
        names = ["journal_mode", "synchronous", "auto_vacuum", "busy_timeout", "fullfsync"]
        assert [database.query(f"PRAGMA {name}", ())[0][0] for name in names] == ["wal", 2, 2, 30_000, 1]
        assert database.path == str(tmp_path / "new" / "folder" / "a?b#c.db")


@pytest.mark.parametrize("options", ["mode=rwc", "cache=shared", "vfs=unix-excl", "nolock=1"])
def test_a_uri_is_opened_with_its_options(options, tmp_path):
    with things(f"{(tmp_path / 'a.db').as_uri()}?{options}") as database:
        database.execute("INSERT INTO retoma_things VALUES ('x')")
    with things(tmp_path / "a.db") as database:
        assert database.query("SELECT * FROM retoma_things", ()) == [("x",)]


def test_a_bad_place_is_named_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database" * 100)
    for path in (notes, notes / "below.db", tmp_path):
        with pytest.raises(StorageError, match=path.name):
            things(path)
    assert notes.read_text() == "not a database" * 100


@pytest.mark.parametrize("name", ["", "sqlite:///a.db"])
def test_what_is_not_a_path_is_refused(name):
    with pytest.raises(StorageError, match="file path"):
        things(name)


def test_processes_race_to_create_the_same_files(tmp_path):
    script = f"""
import sys
from retoma._db import Schema
from retoma._db.sqlite import SqliteDatabase
print(flush=True), input()
for n in range(10):
    things = SqliteDatabase(f"{{sys.argv[1]}}/{{n}}.db", Schema("things", [{TABLES}]))
    things.execute(("INSERT INTO retoma_things VALUES ('x')"))
"""
    command = [sys.executable, "-c", script, tmp_path]
    racers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(4)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write(b"\n")
        racer.stdin.flush()
    for racer in racers:
        racer.communicate()
    assert [racer.returncode for racer in racers] == [0] * 4
    for n in range(10):
        with closing(sqlite3.connect(tmp_path / f"{n}.db")) as conn:
            assert conn.execute("SELECT count(*) FROM retoma_things").fetchone() == (4,)
            assert conn.execute("PRAGMA auto_vacuum").fetchone() == (2,)


def test_a_current_file_opens_while_someone_else_writes(tmp_path):
    with things(tmp_path / "a.db"), closing(sqlite3.connect(tmp_path / "a.db")) as writer:
        writer.execute("BEGIN IMMEDIATE")
        with things(tmp_path / "a.db") as reader:
            assert reader.query("SELECT * FROM retoma_formats", ()) == [("things", 1)]


def test_a_newer_format_is_refused(tmp_path):
    with things(tmp_path / "a.db", 2) as newer:
        with pytest.raises(StorageError, match="Upgrade retoma"):
            things(tmp_path / "a.db", 1, ["DROP TABLE retoma_things"])
        assert newer.query("SELECT * FROM retoma_things", ()) == []


def test_a_failed_setup_leaves_nothing(tmp_path):
    with pytest.raises(StorageError):
        things(tmp_path / "a.db", 1, [*TABLES, "nonsense"])
    with closing(sqlite3.connect(tmp_path / "a.db")) as conn:
        assert conn.execute("SELECT * FROM sqlite_master").fetchall() == []


def test_location_ignores_the_users_factories(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as conn:
        conn.row_factory, conn.text_factory = lambda cursor, row: {}, bytes
        assert location(conn) == str(tmp_path / "a.db")
    with pytest.raises(StorageError, match="closed"):
        location(conn)
    with pytest.raises(TypeError, match="connection"):
        location(42)


def test_location_of_aiosqlite_from_inside_its_loop(tmp_path):
    async def locate(name):
        async with aiosqlite.connect(name) as conn:
            return location(conn), location(aiosqlite.connect(name))

    for name in (str(tmp_path / "a.db"), ":memory:"):
        assert asyncio.run(locate(name)) == (name, name)
