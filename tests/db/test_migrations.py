"""Migrations run once and in order, whoever is killed and whoever else starts."""

from contextlib import ExitStack, closing

import pytest
from fixtures.release_c3f7662 import data
from support import databases, postgres
from support.databases import contents, formats, layout, sql, things
from support.killing import child
from support.postgres_runs import counter, on

from retoma import open_checkpointer
from retoma._db import Schema, marks
from retoma.checkpoint._inside import backend_of, database_of
from retoma.errors import StorageError
from retoma.store.postgres import PostgresStore
from retoma.store.sqlite import SqliteStore

SIZE = "SELECT size FROM things"
DONE = {"seen": [0, 1, 2]}


def create(db, format):
    with things(db, format) as database:
        database.open()


def go(process):
    process.process.stdin.write("\n")
    process.process.stdin.flush()


@pytest.mark.parametrize("start", [0, 1, 2, 3])
def test_the_missing_migrations_run_in_order(db, start):
    create(db, start)
    with things(db) as database:
        assert database.query(SIZE) == [(12,)]
        assert database.query("SELECT * FROM more") == []
    assert formats(db) == {"things": 3}


def test_one_text_serves_both_databases(db):
    with things(db) as database:
        database.execute("INSERT INTO things (size, data) VALUES (?, ?)", [7, b"\0?%s"])
        found = database.query(f"SELECT number, size % 4, data FROM things WHERE size IN {marks([7])}", [7])
        assert found == [(2, 3, b"\0?%s")]
        assert database.query(f"{SIZE} WHERE size IN {marks([])}") == []


def test_a_write_that_fails_leaves_nothing(db):
    def work(execute):
        execute("UPDATE things SET size = 0", ())
        raise KeyError

    with things(db) as database:
        with pytest.raises(KeyError):
            database.write(work)
        with pytest.raises(StorageError, match="Cannot write to"):
            database.execute("UPDATE things SET nonsense = 0")
        assert database.query(SIZE) == [(12,)]


@pytest.mark.parametrize("statement", ["ADD data", "size + 2", "INSERT INTO retoma_formats"])
def test_a_kill_midway_changes_nothing(db, statement):
    create(db, 1)
    before = contents(db)
    with child(databases.__file__, db, "things", statement) as process:
        go(process)
        process.wait_for("midway")
        process.kill()
    assert contents(db) == before
    with things(db) as database:
        assert database.query(SIZE) == [(12,)]


@pytest.mark.parametrize(("start", "is_killed"), [(0, False), (1, False), (1, True)])
def test_processes_that_start_together_migrate_once(db, start, is_killed):
    create(db, start)
    with ExitStack() as stack:
        first = stack.enter_context(child(databases.__file__, db, "things", "size * 10"))
        others = [stack.enter_context(child(databases.__file__, db, "things")) for _ in range(2)]
        for process in (first, *others):
            process.wait_for("ready")
        go(first)
        first.wait_for("midway")
        for process in others:
            go(process)
            process.wait_for(f"found {start}")
        if is_killed:
            first.kill()
        else:
            assert first.finish()[-1] == "size [(12,)]"
        assert [process.finish()[-1] for process in others] == ["size [(12,)]"] * 2


def test_a_newer_database_is_refused_even_to_one_who_is_connected(db):
    with things(db, 2) as older:
        older.open()
        create(db, 3)
        before = contents(db)
        with pytest.raises(StorageError, match=r"format 3, newer than format 2.*Upgrade retoma"):
            older.execute("DELETE FROM things")
    with pytest.raises(StorageError, match="Upgrade retoma"):
        create(db, 2)
    assert contents(db) == before


def test_a_format_that_can_be_read_is_upgraded_only_by_a_write(db):
    create(db, 2)
    with things(db, readable_from=2) as database:
        assert database.query(SIZE) == [(10,)]
        assert formats(db) == {"things": 2}
        assert database.write(lambda execute: execute(SIZE, ())) == [(12,)]
    assert formats(db) == {"things": 3}


def test_tables_beside_a_journal_are_left_alone_by_a_reader(db):
    with open_checkpointer(db) as saver:
        journal = database_of(backend_of(saver))
        old, new = Schema("things", databases.MIGRATIONS[:1]), Schema("things", databases.MIGRATIONS)
        reader = journal.beside(old, read_only=True)
        assert reader.query(SIZE) == []
        assert "things" not in formats(db)
        journal.beside(old).close()
        assert reader.query(SIZE) == [(1,)]
        with pytest.raises(StorageError, match="only for reading"):
            reader.execute("DELETE FROM things")
        with pytest.raises(StorageError, match="Open it once for writing"):
            journal.beside(new, read_only=True)
        assert journal.beside(new._replace(readable_from=1), read_only=True).query(SIZE) == [(1,)]
        with closing(journal.beside(new)) as writer:
            assert writer.query(SIZE) == [(12,)]


def test_a_journal_that_is_upgraded_under_a_run_lets_it_end_and_starts_no_other(db):
    with open_checkpointer(db) as saver:
        app = counter(saver, lambda n: sql(db, "UPDATE retoma_formats SET version = 99"))
        assert app.invoke({"seen": []}, on()) == DONE
        before = contents(db)
        for thread in ("t", "new"):
            with pytest.raises(StorageError, match="Upgrade retoma"):
                app.invoke({"seen": []}, on(thread))
        assert contents(db) == before


@pytest.mark.parametrize("backend", data.BACKENDS)
def test_the_journal_of_the_last_release_survives_a_kill_and_ends_up_like_a_new_one(backend, tmp_path):
    old = data.restore(backend, tmp_path)
    before = contents(old)
    with child(databases.__file__, old, "journal", "INSERT INTO retoma_formats") as process:
        process.wait_for("midway")
        process.kill()
    assert contents(old) == before

    new = str(tmp_path / "new.db") if backend == "sqlite" else postgres.shared().new_database()
    for db in (old, new):
        with (
            open_checkpointer(db) as saver,
            (SqliteStore if backend == "sqlite" else PostgresStore)(db) as store,
        ):
            saver.setup()
            store.setup()
    assert layout(new) <= layout(old)  # otherwise a released migration was changed, in place of adding one
    assert formats(new).items() <= formats(old).items()


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_role_that_may_not_create_tables_works_once_they_are_current(is_pooled, tmp_path, bouncer):
    owner = data.restore("postgres", tmp_path)
    name = owner.rpartition("/")[2]
    sql(
        owner,
        f"CREATE ROLE {name}; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {name}",
    )
    sql(owner, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    owners_saver = open_checkpointer(f"{owner}?options=-crole%3Dnone")
    sql(owner, f"ALTER DATABASE {name} SET role = {name}")  # as a pooler passes no such option on
    url = bouncer.in_front_of(owner) if is_pooled else owner
    assert sql(url, "SELECT current_user") == [(name,)]

    with owners_saver, open_checkpointer(url) as saver:
        assert backend_of(saver).thread("finished")
        with pytest.raises(StorageError, match=r"format 2, which this role may not do.*Nothing was changed"):
            counter(saver).invoke({"seen": []}, on())
        owners_saver.setup()
        assert counter(saver).invoke({"seen": []}, on()) == DONE
    with open_checkpointer(url) as saver, PostgresStore.from_conn_string(url) as store:
        saver.setup()
        assert counter(saver, lambda n: store.put(("n",), "n", {})).invoke({"seen": []}, on("u")) == DONE
