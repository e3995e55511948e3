"""A lock that is in the way for too long fails nothing for good."""

import sqlite3
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psycopg
import pytest
from support import postgres
from support.databases import sql, things
from support.postgres_runs import counter, on, once_free
from support.serving import Server, until

from retoma import open_checkpointer
from retoma._db import PassingError
from retoma._db.postgres import is_address

DONE = {"seen": [0, 1, 2]}


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "runs.db")
    return impatient_postgres()


def impatient_postgres():
    url = postgres.shared().new_database()
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET lock_timeout = '20ms'")
    return url


@contextmanager
def locked(db, table):
    """Someone else keeps writers out of the table, which on SQLite is the whole file."""
    if is_address(db):
        with psycopg.connect(db) as conn:
            conn.execute(f"SET lock_timeout = 0; LOCK TABLE {table} IN EXCLUSIVE MODE")
            yield
    else:
        with closing(sqlite3.connect(db, timeout=60, check_same_thread=False)) as conn:
            conn.execute("BEGIN IMMEDIATE")
            yield


def test_postgres_waits_out_its_lock_timeout():
    attempts = []

    def work(execute):
        attempts.append(1)
        execute("UPDATE things SET size = size + 1", ())

    with things(url := impatient_postgres()) as database, ThreadPoolExecutor() as pool:
        database.open()
        with locked(url, "things"):
            writing = pool.submit(database.write, work)
            until(lambda: len(attempts) > 2)
        writing.result()
        assert database.query("SELECT size FROM things") == [(13,)]


def test_postgres_repeats_the_loser_of_a_deadlock():
    url = postgres.shared().new_database()
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET deadlock_timeout = '20ms'")
    both_have_one, attempts = threading.Barrier(2, timeout=60), []

    def add_to_both(order):
        def work(execute):
            attempts.append(order)
            for number in order:
                execute("UPDATE things SET size = size + 1 WHERE number = ? RETURNING 1", [number])
                if number == order[0] and attempts.count(order) == 1:
                    both_have_one.wait()

        database.write(work)

    with things(url) as database, ThreadPoolExecutor() as pool:
        database.execute("INSERT INTO things (size) VALUES (12)")
        list(pool.map(add_to_both, [(1, 2), (2, 1)]))
        assert database.query("SELECT size FROM things") == [(14,), (14,)]
    assert len(attempts) > 2


def test_a_run_that_gives_up_on_a_lock_can_be_resumed(db, monkeypatch):
    def visit(n):
        visited.append(n)
        if visited == [0, 1]:
            lock.__enter__()

    monkeypatch.setattr("retoma._db.sqlite.opening.BUSY_SECONDS", 0.05)
    monkeypatch.setattr("retoma._db.postgres.database.PATIENCE_SECONDS", 0.05)
    visited, lock = [], locked(db, "retoma_records")
    with open_checkpointer(db) as saver:
        app = counter(saver, visit)
        with pytest.raises(PassingError, match=r"database is locked|lock timeout"):
            app.invoke({"seen": []}, on())
        lock.__exit__(None, None, None)
        assert sql(db, "SELECT status FROM retoma_threads") == [("running",)]
        assert once_free(lambda: app.invoke(None, on())) == DONE
    assert visited == [0, 1, 1, 2]


SERVED = """
    import time
    from pathlib import Path
    from typing import TypedDict

    import retoma._db.postgres.database
    import retoma._db.sqlite.opening
    from retoma import START, StateGraph
    from retoma.store.sqlite import SqliteStore

    retoma._db.sqlite.opening.BUSY_SECONDS = 0.05
    retoma._db.postgres.database.PATIENCE_SECONDS = 0.05
    store = SqliteStore("store.db")
    store.setup()

    def first(state):
        with open("marks", "a") as marks:
            marks.write("t first\\n")

    def second(state):
        with open("marks", "a") as marks:
            marks.write("t wait\\n")
        while not Path("t.go").exists():
            time.sleep(0.01)
        store.put(("things",), "one", {})
        return {"name": "done"}

    graph = StateGraph(TypedDict("State", {"name": str})).add_sequence([first, second])
    graph.add_edge(START, "first")
"""


@pytest.mark.parametrize("what", ["journal", "store"])
def test_a_server_tries_the_run_again(db, what, tmp_path):
    (tmp_path / "flow.py").write_text(textwrap.dedent(SERVED))
    with Server(tmp_path, "flow.py:graph", db=db) as server:
        run = server.begin("graph", "t")
        server.wait_until_held("t")
        with locked(db if what == "journal" else str(tmp_path / "store.db"), "retoma_records"):
            server.release("t")
            until(lambda: "lock" in server.log)
        assert server.client.runs.join("t", run) == {"name": "done"}
        assert server.client.runs.get("t", run)["status"] == "success"
        assert server.marks("t").count("first") == 1
