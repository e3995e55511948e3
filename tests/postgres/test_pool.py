"""The pool outlasts Ctrl-C, a fork and a full server, and leaves nothing behind."""

import gc
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support.databases import things
from support.postgres import Postgres, sql
from support.serving import until

from retoma.errors import StorageError
from retoma.store.postgres import PostgresStore

OURS = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'retoma'"


def interrupted(call, at):
    """Whether Ctrl-C at the start of the function call with that number cut it short."""
    calls = itertools.count()

    def trace(frame, event, argument):
        module = frame.f_globals["__name__"]
        if module.startswith(("psycopg_pool", "retoma")) and frame.f_code.co_name != "__del__":  # noqa: SIM102
            if next(calls) == at:
                raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def test_ctrl_c_anywhere_costs_no_connection(url):
    both = threading.Barrier(2, timeout=20)
    with things(url) as database, ThreadPoolExecutor() as threads:
        database.open()
        for at in itertools.count():
            if not interrupted(lambda: database.execute("UPDATE things SET size = 1"), at):
                break
            list(threads.map(lambda _: database.write(lambda execute: both.wait()), range(2)))
    assert at > 15
    until(lambda: not sql(url, OURS))


def test_a_store_that_is_dropped_closes_its_connections(url):
    store = PostgresStore(url)
    store.put(("n",), "n", {})
    assert sql(url, OURS)
    del store
    gc.collect()
    until(lambda: not sql(url, OURS))


def test_both_sides_of_a_fork_go_on_and_exit_in_silence(either):
    script = """if True:
        import os, sys
        from retoma.store.postgres import PostgresStore

        store = PostgresStore(sys.argv[1])
        store.put(("n",), "before", {})
        child = os.fork()
        for n in range(20):
            store.put(("n",), f"{bool(child)} {n}", {})
        if child:
            assert os.waitpid(child, 0)[1] == 0
            print(len(store.search(("n",), limit=100)))
    """
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, either],
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr, done.returncode) == ("41\n", "", 0)


def test_an_outage_is_told_in_the_servers_words(monkeypatch):
    monkeypatch.setattr("retoma._db.postgres.database.PATIENCE_SECONDS", 0.2)
    with Postgres() as server, things(server.new_database()) as database:
        database.open()
        server.stop()
        with pytest.raises(StorageError, match="Connection refused"):
            database.query("SELECT 1")
        server.start()
        assert database.query("SELECT 1") == [(1,)]


def test_a_server_with_room_for_one_connection_is_enough():
    with Postgres(max_connections=5, superuser_reserved_connections=0) as server:
        url = server.new_database()
        with things(url) as database, ThreadPoolExecutor(4) as threads:
            database.open()
            others = [psycopg.connect(url) for _ in range(4)]
            list(threads.map(lambda _: database.execute("UPDATE things SET size = size + 1"), range(40)))
            assert database.query("SELECT size FROM things") == [(52,)]
            for conn in others:
                conn.close()
