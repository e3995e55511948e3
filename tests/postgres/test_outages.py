"""Lost connections, restarts and refused writes: a run goes on, or stops where it can be resumed."""

import random
import threading

import pytest
from support.postgres import PgBouncer, Postgres, sql
from support.postgres_runs import Count, Link, counter, on, once_free

from retoma import open_checkpointer
from retoma._journal.backend import Batch, Lease
from retoma.errors import StorageError, ThreadBusyError
from retoma.graph import START, StateGraph
from retoma.store.postgres import PostgresStore

DONE = {"seen": [0, 1, 2]}


@pytest.fixture(scope="module")
def server():
    with Postgres() as server:
        yield server


@pytest.mark.parametrize("lost", ["request", "answer"])
def test_any_commit_may_lose_its_connection(url, drive, lost):
    def visit(n):
        visited.append(n)
        link.cut = lost

    visited, cuts = [], []
    with Link(url) as link, open_checkpointer(link.url) as saver:
        link.cut, link.on_cut = lost, lambda: cuts.append(len(visited))
        app = counter(saver, visit)
        assert drive.invoke(app, {"seen": []}, on()) == DONE
        assert (visited, cuts) == ([0, 1, 2], [0, 1, 2, 3])
        assert len(list(app.get_state_history(on()))) == 5
        assert not saver._backend.is_owned(saver._backend.thread("t"))


@pytest.mark.parametrize("lost", ["request", "answer"])
def test_a_commit_is_settled_even_after_another_has_taken_the_thread(url, lost, monkeypatch):
    def take_over():
        sql(url, "UPDATE retoma_threads SET epoch = 1")
        sql(url, "INSERT INTO retoma_records VALUES (%s, 'theirs') ON CONFLICT DO NOTHING", [place])

    monkeypatch.setattr("retoma.checkpoint.postgres._backend.RENEW_SECONDS", 3600)
    with Link(url) as link, open_checkpointer(link.url) as saver:
        saver._backend.acquire(lease := Lease("t", next=1)).block()
        place = (lease.thread.number << 32) + 1
        link.cut, link.on_cut = lost, take_over
        append = saver._backend.append(lease, Batch(1, [b"ours"]))
        if lost == "answer":
            append.block()
        else:
            with pytest.raises(ThreadBusyError):
                append.block()
    assert sql(url, "SELECT data FROM retoma_records") == [(b"ours" if lost == "answer" else b"theirs",)]


@pytest.mark.parametrize("pooler", [False, True], ids=["direct", "pooled"])
def test_a_run_and_a_store_outlast_a_restart(server, pooler, request):
    def visit(n):
        visited.append(n)
        store.put(("visits",), str(n), {})
        if n == 1:
            server.stop()
            starter.start()

    url, visited, starter = server.new_database(), [], threading.Thread(target=server.start)
    if pooler:
        request.addfinalizer((bouncer := PgBouncer(server)).close)
        url = bouncer.in_front_of(url)
    with open_checkpointer(url) as saver, PostgresStore.from_conn_string(url) as store:
        app = counter(saver, visit)
        assert app.invoke({"seen": []}, on()) == app.get_state(on()).values == DONE
        assert len(store.search(("visits",))) == 3
    starter.join()
    assert visited == [0, 1, 2]


def test_a_restart_does_not_hand_a_living_owners_thread_to_another(server):
    url = server.new_database()
    with open_checkpointer(url) as saver, open_checkpointer(url) as other:
        saver._backend.acquire(Lease("t")).block()
        with saver._backend._commits.writing:  # so that it cannot reconnect
            server.restart()
            with pytest.raises(ThreadBusyError):
                other._backend.acquire(Lease("t")).block()


def test_a_long_outage_fails_the_run_and_the_thread_is_freed_afterwards(server, monkeypatch):
    def visit(n):
        visited.append(n)
        if visited == [0, 1]:
            server.stop()

    url, visited = server.new_database(), []
    with open_checkpointer(url) as saver:
        with (
            monkeypatch.context() as patch,
            pytest.raises(StorageError, match="Cannot write to the Postgres"),
        ):
            patch.setattr("retoma._db.postgres.database.PATIENCE_SECONDS", 0.1)
            counter(saver, visit).invoke({"seen": []}, on())
        server.start()
        sql(url, "UPDATE retoma_threads SET owner = NULL, renewed = renewed + interval '1 hour'")
        with open_checkpointer(url) as other:
            assert once_free(lambda: counter(other, visit).invoke(None, on())) == DONE
    assert visited == [0, 1, 1, 2]


def test_commits_lost_in_a_failover_leave_no_gap(url):
    def visit(n):
        ends.append(sql(url, "SELECT max(place) FROM retoma_records")[0][0])
        if n == 2:
            sql(url, "DELETE FROM retoma_records WHERE place > %s", [ends[1]])

    ends = []
    with open_checkpointer(url) as saver:
        with pytest.raises(StorageError, match="lost commits to thread 't'"):
            counter(saver, visit).invoke({"seen": []}, on())
        assert counter(saver).invoke(None, on()) == DONE


def test_a_write_that_is_refused_does_not_fail_those_beside_it(url):
    with open_checkpointer(url) as saver:
        sql(url, "ALTER TABLE retoma_threads ADD CHECK (id <> 'b')")
        jobs = [saver._backend.acquire(Lease(name)) for name in "abc"]
        jobs[0].block()
        jobs[2].block()
        with pytest.raises(StorageError):
            jobs[1].block()


def test_a_commit_waits_for_the_disk_whatever_the_servers_default(url):
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    with open_checkpointer(url) as saver, PostgresStore.from_conn_string(url) as store:
        for table in ("retoma_records", "retoma_store"):
            sql(url, f"ALTER TABLE {table} ADD CHECK (current_setting('synchronous_commit') = 'on')")
        assert counter(saver, lambda n: store.put(("n",), "n", {})).invoke({"seen": []}, on()) == DONE


def test_a_state_of_more_than_ten_megabytes(either):
    parts = [random.Random(n).randbytes(4 << 20) for n in range(3)]
    builder = StateGraph(Count).add_edge(START, "n0")
    builder.add_sequence([(f"n{n}", lambda state: {"seen": [parts[len(state["seen"])]]}) for n in range(3)])
    with open_checkpointer(either) as saver:
        builder.compile(checkpointer=saver).invoke({"seen": []}, on())
    with open_checkpointer(either) as saver:
        intact = saver.get(on())["channel_values"]["seen"] == parts
    assert intact
