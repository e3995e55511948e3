"""Nothing acknowledged is lost when a process closes the database's files, deletes them, or forks."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from types import SimpleNamespace

import pytest
from support import sqlite_locks
from support.driving import config
from support.killing import child, trials
from support.small_graphs import chain, says
from support.sqlite_locks import add, read_folder, stranger, things

import retoma
from retoma._db.sqlite import folder, locks
from retoma.cache.sqlite import SqliteCache
from retoma.checkpoint.sqlite import SqliteSaver
from retoma.errors import StorageError, ThreadBusyError
from retoma.store.sqlite import SqliteStore

lasting = pytest.mark.skipif(not locks.DESCRIPTION_LOCKS, reason="needs Linux's description locks")
either_locks = pytest.mark.parametrize("kind", [pytest.param("lasting", marks=lasting), "process"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def marks_of(kind, *arguments):
    with child(sqlite_locks.__file__, kind, *arguments) as program:
        return program.finish()


def column(path, sql):
    with closing(sqlite3.connect(path)) as conn:
        assert conn.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return {value for (value,) in conn.execute(sql)}


def finished_threads(path):
    return column(path, "SELECT id FROM retoma_threads WHERE status = 'done'")


def names(path):
    return column(path, "SELECT name FROM things")


@lasting
def test_runs_are_kept_after_a_node_reads_the_folder(path):
    assert marks_of("lasting", "search_the_folder", path) == ["before", "during", "after"]
    assert finished_threads(path) == {"before", "during", "after"}


def test_without_lasting_locks_a_commit_to_a_lost_wal_fails(path):
    before, during, after = marks_of("process", "search_the_folder", path)
    assert "deleted or replaced" in during and "deleted or replaced" in after
    assert finished_threads(path) == {before}


@lasting
def test_the_store_and_the_cache_are_kept_too(tmp_path):
    with (
        SqliteStore.from_conn_string(tmp_path / "s.db") as store,
        SqliteCache(path=tmp_path / "c.db") as cache,
    ):
        store.put(("n",), "before", {})
        read_folder(tmp_path / "s.db")
        assert stranger(tmp_path / "s.db") and stranger(tmp_path / "c.db")
        store.put(("n",), "after", {})
        cache.set({(("n",), "after"): (1, None)})
        shutil.copytree(tmp_path, copy := tmp_path.with_name(f"{tmp_path.name}-copy"))
    assert column(copy / "s.db", "SELECT count(*) FROM retoma_store") == {2}
    assert column(copy / "c.db", "SELECT count(*) FROM retoma_cache") == {1}


@lasting
def test_a_thread_stays_locked_after_its_node_reads_the_folder(path):
    with child(sqlite_locks.__file__, "lasting", "hold_after_a_search", path) as owner:
        owner.wait_for("holding")
        with retoma.open_checkpointer(path) as saver, pytest.raises(ThreadBusyError):
            chain(a=says("a")).compile(saver).invoke(None, config())
        # A lock of the older kind is refused as well.
        with path.with_name("runs.db-lock").open("r+b") as file:
            assert not locks.ProcessLock(file.fileno(), locks.Range(1)).take()


def test_without_lasting_locks_the_next_commit_locks_the_thread_again(path):
    with child(sqlite_locks.__file__, "process", "hold_in_the_next_step", path) as owner:
        owner.wait_for("holding")
        with retoma.open_checkpointer(path) as saver, pytest.raises(ThreadBusyError):
            chain(a=says("a"), b=says("b")).compile(saver).invoke(None, config())


@lasting
def test_the_write_lock_survives_a_close_in_the_middle_of_a_commit(path):
    assert marks_of("lasting", "close_in_a_commit", path) == ["ours"]
    assert names(path) == {"ours"}


@either_locks
def test_a_writer_that_slips_in_as_a_commit_begins_is_built_upon(kind, path, monkeypatch):
    monkeypatch.setattr(locks, "DESCRIPTION_LOCKS", kind == "lasting")
    with closing(things(path)) as database:
        database.transact(lambda conn: add(conn, "first"))  # so that its pages are cached
        guard = database._guard

        def slip_in():
            del guard._take_write_lock
            read_folder(path)
            for lock in guard._in_use:  # only the write lock is to be lost
                lock.take()
            assert stranger(path, "INSERT INTO things VALUES ('theirs', NULL)")
            return guard._take_write_lock()

        guard._take_write_lock = slip_in
        database.transact(lambda conn: add(conn, "ours"))
    assert names(path) == {"first", "theirs", "ours"}


def test_without_lasting_locks_a_commit_that_was_overtaken_fails(path):
    theirs, ours = marks_of("process", "close_in_a_commit", path)
    assert ours.startswith("refused")
    assert names(path) == {theirs}


@lasting
def test_a_read_keeps_its_snapshot_after_a_close(path):
    with closing(things(path)) as database:
        database.transact(lambda conn: [add(conn, str(number)) for number in range(50)])
        database.read(lambda conn: conn.execute("PRAGMA shrink_memory"))
        with database.scan("SELECT length(filler) FROM things", ()) as rows:
            first = next(rows)
            read_folder(path)
            assert stranger(path, "DELETE FROM things; PRAGMA wal_checkpoint(TRUNCATE)")
            assert [first, *rows] == [(9000,)] * 50


@either_locks
@pytest.mark.parametrize("given", ["path", "connection"])
@pytest.mark.parametrize("uses", ["inherited", "own"])
def test_a_forked_childs_runs_outlive_the_parents_close(kind, uses, given, path):
    expected = ["parent", "early", "parent again", "late"]
    assert marks_of(kind, "fork_and_close", path, uses, given) == expected
    assert finished_threads(path) == set(expected)


@either_locks
def test_a_fork_during_a_commit_leaves_both_sides_able_to_write(kind, path):
    marks_of(kind, "fork_in_a_commit", path)
    assert names(path) == {"parent", "inherited", "own"}


@either_locks
def test_a_dead_writers_child_does_not_keep_the_file_locked(kind, path):
    with child(sqlite_locks.__file__, kind, "stop_in_a_commit_beside_a_child", path) as writer:
        writer.wait_for("writing")
        assert not stranger(path, "BEGIN IMMEDIATE")
        writer.kill()
        with closing(things(path)) as database:
            database.transact(lambda conn: add(conn, "next"))
    assert names(path) == {"next"}


@either_locks
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
def test_a_commit_fails_once_a_file_is_deleted_or_replaced(kind, suffix, replace, path, monkeypatch):
    monkeypatch.setattr(locks, "DESCRIPTION_LOCKS", kind == "lasting")
    file = path.with_name(path.name + suffix)

    def clean_up(state):
        content = file.read_bytes()
        file.unlink()
        if replace:
            file.write_bytes(content)

    with retoma.open_checkpointer(path) as saver, pytest.raises(StorageError, match="deleted or replaced"):
        chain(a=clean_up).compile(saver).invoke({}, config())


@either_locks
@pytest.mark.parametrize("moved", ["runs.db", "runs.db-wal", "runs.db-shm", "."])
def test_a_commit_fails_for_a_file_that_goes_after_a_long_quiet(kind, moved, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "DESCRIPTION_LOCKS", kind == "lasting")
    with closing(things(tmp_path / "data" / "runs.db")) as database:
        while not (database._guard and database._guard._folder._trusted):
            database.transact(lambda conn: None)
        (tmp_path / "data" / moved).rename(tmp_path / "elsewhere")
        for _ in range(2):
            with pytest.raises(StorageError, match="deleted or replaced"):
                database.transact(lambda conn: add(conn, "lost"))


@pytest.mark.parametrize(("mtime_ns", "tick"), [(7_010_000_000, 0.01), (8_000_000_000, 2)])
def test_a_folders_times_are_not_trusted_within_one_tick_of_its_clock(mtime_ns, tick, monkeypatch):
    status = SimpleNamespace(st_dev=1, st_ino=2, st_mtime_ns=mtime_ns, st_ctime_ns=mtime_ns)
    monkeypatch.setattr(folder, "os", SimpleNamespace(stat=lambda path: status))
    watched, checked = folder.Folder("data"), []
    for now in 0, tick, tick, 10, 11:
        monkeypatch.setattr(folder, "monotonic", lambda now=now: now)
        watched.unless_unchanged(partial(checked.append, now))
    assert checked == [0, tick, tick, 10]


@lasting
def test_closing_saves_what_a_deleted_wal_held(path):
    with closing(things(path)) as database:
        database.transact(lambda conn: add(conn, "kept"))
        path.with_name("runs.db-wal").unlink()
    with closing(things(path)) as database:
        assert database.query("SELECT name FROM things", ()) == [("kept",)]


def test_a_new_connection_is_refused_while_an_old_one_has_a_deleted_index(path):
    with closing(things(path)):
        path.with_name("runs.db-shm").unlink()
        path.with_name("runs.db-shm").touch()
        with pytest.raises(StorageError, match="deleted or replaced"):
            things(path)


def test_a_reader_of_the_old_index_does_not_keep_the_database_from_opening(path):
    with closing(things(path)):
        passing = path.with_name("runs.db-shm").open("rb")
    with passing:
        assert stranger(path)  # the last user, who deletes it
        with closing(things(path)) as database:
            database.transact(lambda conn: add(conn, "again"))
    assert names(path) == {"again"}


@either_locks
def test_the_users_connection_works_beside_ours_and_keeps_its_locks(kind, path, monkeypatch):
    monkeypatch.setattr(locks, "DESCRIPTION_LOCKS", kind == "lasting")
    with closing(sqlite3.connect(path, isolation_level=None)) as conn:
        with SqliteSaver(conn) as saver:
            chain(a=lambda state: None).compile(saver).invoke({}, config())
            conn.execute("CREATE TABLE mine (name)")
            chain(a=lambda state: None).compile(saver).invoke({}, config("next"))
        assert stranger(path)
        assert path.with_name("runs.db-wal").exists()
    assert finished_threads(path) == {"t", "next"}


@either_locks
def test_closing_leaves_one_file_and_no_descriptor(kind, path, monkeypatch):
    monkeypatch.setattr(locks, "DESCRIPTION_LOCKS", kind == "lasting")
    things(path).close()
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    with closing(things(path)), closing(things(path)):
        pass
    assert len(os.listdir("/dev/fd")) <= before  # noqa: PTH208
    assert list(path.parent.iterdir()) == [path]


def test_a_program_that_ends_without_closing_leaves_no_wal(path):
    code = "import retoma, sys; saver = retoma.open_checkpointer(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, path], check=True)
    assert not path.with_name("runs.db-wal").exists()


@lasting
@pytest.mark.parametrize("trial", trials(1))
def test_processes_commit_while_their_threads_read_and_close_the_files(trial, path):
    things(path).close()
    with ExitStack() as stack:

        def start(*arguments):
            return stack.enter_context(child(sqlite_locks.__file__, "lasting", *arguments))

        other = start("come_and_go", path)
        writers = [start("hammer", path, name, 60) for name in "abc"]
        acknowledged = [name for program in (*writers, other) for name in program.finish()]
    assert len(acknowledged) > 180
    assert names(path) == set(acknowledged)
