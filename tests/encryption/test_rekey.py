"""`retoma rekey`, also when it is killed and when others write meanwhile."""

import ast
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from fixtures.release_c3f7662 import data, views
from fixtures.release_c3f7662.threads import THREADS
from support.cli import Cli
from support.databases import sql
from support.driving import config
from support.killing import child, mark, wait_to_be_killed
from support.sealed_graphs import FINISHED, INPUT, begin, finish, opened, store_in
from support.secrecy import NEW, OLD, PLANTED, WRONG, shows, stolen

import retoma
from retoma._db import resealing
from retoma._runs import rekeying
from retoma._runs.rekeying import rekey
from retoma.cache.sqlite import SqliteCache
from retoma.errors import EncryptionKeyError, StorageError


def test_the_command_seals_what_is_clear_and_what_has_an_old_key(db, keys, tmp_path):
    begin(db, "clear")
    with store_in(db) as store:
        store.put(("likes",), "tea", {"text": f"{PLANTED} tea"})
    keys(OLD)
    begin(db, "old")
    keys(NEW, OLD)
    with Cli(tmp_path) as cli:
        assert "needs no other key" in cli("rekey", "--db", db, code=0).err
    assert not shows(db)
    keys(NEW)
    assert rekey(db).sealed == 0
    assert finish(db, "clear") == finish(db, "old") == FINISHED
    with store_in(db) as store:
        assert [item.value for item in store.search(("likes",), query="tea")] == [{"text": f"{PLANTED} tea"}]


@pytest.mark.parametrize("backend", data.BACKENDS)
def test_what_the_last_release_stored_is_sealed_and_reads_the_same(backend, keys, tmp_path):
    db = data.restore(backend, tmp_path)
    keys(NEW)
    done = rekey(db)
    assert (done.sealed > 0, done.damaged, done.left) == (True, [], 0)
    frozen = data.expected(backend)["threads"]
    with retoma.open_checkpointer(db) as saver:
        for name, thread in THREADS.items():
            assert views.state(thread.graph(saver), name) == frozen[name]["state"]


def test_nothing_is_left_in_free_pages_or_in_the_wal_of_a_file_that_is_open(tmp_path, keys):
    db = str(tmp_path / "runs.db")
    begin(db, "kept", "gone")
    with closing(sqlite3.connect(db, isolation_level=None)) as conn:
        conn.execute("PRAGMA secure_delete = OFF")  # as most builds of SQLite have it
        conn.execute("DELETE FROM retoma_records WHERE place >> 32 = 2")
        keys(NEW)
        rekey(db, vacuum=False)
        assert shows(db)
        assert rekey(db).sealed == 0
        assert not shows(db)


def test_a_file_with_only_a_cache_gets_no_journal(tmp_path, keys):
    db, entry = str(tmp_path / "cache.db"), (("node",), "digest")
    with SqliteCache(path=db) as cache:
        cache.set({entry: (PLANTED, None)})
    keys(NEW)
    assert rekey(db).sealed == 1
    assert sql(db, "SELECT component FROM retoma_formats") == [("cache",)]
    with SqliteCache(path=db) as cache:
        assert cache.get([entry]) == {entry: PLANTED}


def test_a_kill_leaves_all_readable_and_the_next_attempt_does_the_rest(db, keys):
    keys(OLD)
    begin(db, "a", "b")
    [(total,)] = sql(db, "SELECT (SELECT count(*) FROM retoma_records) + count(*) FROM retoma_snapshots")
    keys(NEW, OLD)
    with child(__file__, db) as process:
        process.wait_for("in the second transaction")
        process.kill()
    assert finish(db, "a") == FINISHED
    assert 0 < rekey(db).sealed <= total - 3
    keys(NEW)
    assert finish(db, "b") == FINISHED


def _rekey_until_killed(db):
    from retoma._db.database import _Beside

    resealing._ROWS_PER_PAGE = 3
    write, done = _Beside.write, []

    def stop_in_the_second(database, work):
        def watched(execute):
            done.append(work(execute))
            if len(done) == 2:
                mark("in the second transaction")
                wait_to_be_killed()
            return done[-1]

        return write(database, watched)

    _Beside.write = stop_in_the_second
    rekey(db)


def test_runs_go_on_meanwhile(db, keys, tmp_path):
    keys(OLD)
    begin(db, "t")
    keys(NEW, OLD)
    with Cli(tmp_path) as cli, opened(db) as app, ThreadPoolExecutor(1) as pool:
        rekeying, count = pool.submit(cli, "rekey", "--db", db, code=0), 0
        while not rekeying.done() or not count:
            app.update_state(config(), {"log": [count]}, as_node="work")
            count += 1
        rekeying.result()
    keys(NEW)
    with opened(db) as app:
        assert app.get_state(config()).values["log"][2:] == list(range(count))


def test_a_value_that_is_written_meanwhile_is_not_undone_and_its_old_key_is_told_of(db, keys, monkeypatch):
    keys(OLD)
    with store_in(db) as store:
        store.put(("likes",), "drink", {"is": "tea"}, index=False)
        keys(NEW, OLD)
        reseal = resealing.SealedColumn._reseal

        def put_after_the_read(column, page, tally):
            write = column._database.write

            def late(work):
                store.put(("likes",), "drink", {"is": "milk"}, index=False)
                return write(work)

            monkeypatch.setattr(column._database, "write", late)
            reseal(column, page, tally)

        monkeypatch.setattr(resealing.SealedColumn, "_reseal", put_after_the_read)
        done = rekey(db)
        assert (done.sealed, done.left) == (0, 1)
        assert store.get(("likes",), "drink").value == {"is": "milk"}


def test_with_a_key_missing_nothing_is_changed(tmp_path, keys):
    db = str(tmp_path / "runs.db")
    begin(db, "clear")
    keys(OLD)
    begin(db, "old")
    before = stolen(db)
    for has, says in (([], "no key to encrypt with"), ([WRONG], "another key")):
        keys(*has)
        with pytest.raises(EncryptionKeyError, match=says):
            rekey(db)
    assert stolen(db) == before


def test_damage_is_named_and_the_rest_is_done(db, keys):
    keys(OLD)
    begin(db, "a", "b")
    sql(db, "UPDATE retoma_records SET data = substr(data, 1, 30) WHERE place = 4294967296 + 1")
    keys(NEW, OLD)
    done = rekey(db)
    assert (len(done.damaged), done.left) == (1, 0)
    assert "of 'a' in retoma_records" in done.damaged[0]
    keys(NEW)
    assert finish(db, "b") == FINISHED


def test_a_database_that_is_absent_or_newer_is_refused(db, keys):
    keys(NEW)
    with pytest.raises(StorageError, match="There is no journal"):
        rekey(db)
    with opened(db) as app:
        app.invoke(INPUT, config())
    sql(db, "INSERT INTO retoma_formats VALUES ('novelty', 1)")
    with pytest.raises(StorageError, match=r"novelty.*Upgrade retoma"):
        rekey(db)


def test_rekey_knows_every_schema():
    calls = (
        node
        for file in Path(retoma.__file__).parent.rglob("*.py")
        if "retoma._db" in (text := file.read_text()) and "Schema(" in text
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Schema"
    )
    with_tables = {call.args[0].value for call in calls if len(call.args) > 1}
    listed = {schema.component for schema in rekeying.BESIDE_THE_JOURNAL}
    assert with_tables == {"journal", *listed}, "List a new Schema in _runs/rekeying.py."


if __name__ == "__main__":
    _rekey_until_killed(*sys.argv[1:])
