"""One writer for each thread, whoever dies, freezes or races."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import postgres_runs, warm
from support.killing import child
from support.postgres import sql
from support.postgres_runs import Link, counter, on, once_free

from retoma import START, StateGraph, open_checkpointer
from retoma._journal.backend import Batch, Lease
from retoma._threads.views import status_of
from retoma.errors import ThreadBusyError

DONE = {"seen": [0, 1, 2]}


def pass_time(url):
    """As if an hour had gone by without a renewal. A server that has only just started waits for owners."""
    [(wait,)] = sql(url, "SELECT extract(epoch FROM pg_postmaster_start_time() - now()) + 10")
    time.sleep(max(0, float(wait)))
    sql(url, "UPDATE retoma_threads SET renewed = renewed - interval '1 hour'")


def status(saver):
    return status_of(saver._backend, saver._backend.thread("t"))


@pytest.mark.parametrize("forks", ["forks", "alone"])
def test_a_dead_owner_is_noticed_without_waiting_for_its_lease(url, forks):
    visited = []
    with child(postgres_runs.__file__, url, forks) as owner, open_checkpointer(url) as saver:
        owner.wait_for("1")
        app = counter(saver, visited.append)
        assert status(saver) == "running"
        with pytest.raises(ThreadBusyError, match="someone else"):
            app.invoke(None, on())
        owner.kill()
        sql(url, "UPDATE retoma_threads SET renewed = now() + interval '1 hour'")
        assert once_free(lambda: app.invoke(None, on())) == DONE
    assert visited == [1, 2]


def test_behind_a_pooler_a_dead_owner_keeps_the_thread_until_its_lease_ends(url, pooled):
    with child(postgres_runs.__file__, pooled, "alone") as owner, open_checkpointer(pooled) as saver:
        owner.wait_for("1")
        owner.kill()
        here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        assert not sql(url, f"SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND {here}")
        assert status(saver) == "running"
        pass_time(url)
        assert status(saver) == "crashed"
        assert counter(saver).invoke(None, on()) == DONE


def test_a_frozen_owner_loses_the_thread_and_is_fenced_when_it_wakes(url, either):
    own_child = child(postgres_runs.__file__, either, "alone", imported=warm.NOTHING)  # for `waitpid`
    with own_child as owner, open_checkpointer(either) as saver:
        owner.wait_for("1")
        owner.process.send_signal(signal.SIGSTOP)
        os.waitpid(owner.process.pid, os.WUNTRACED)
        assert status(saver) == "running"
        pass_time(url)
        app = counter(saver)
        assert app.invoke(None, on()) == DONE
        history = list(app.get_state_history(on()))
        owner.process.send_signal(signal.SIGCONT)
        assert owner.finish() == ["0", "1", "fenced"]
        assert list(app.get_state_history(on())) == history


def test_a_lease_is_renewed_while_a_node_works(url, either):
    def visit(n):
        pass_time(url)
        while status(other) != "running":
            time.sleep(0.05)

    with open_checkpointer(either) as saver, open_checkpointer(either) as other:
        assert counter(saver, visit, steps=1).invoke({"seen": []}, on()) == {"seen": [0]}
        assert status(other) == "done"


def test_an_append_that_waited_for_a_takeover_is_fenced(url):
    import psycopg

    with open_checkpointer(url) as saver, psycopg.connect(url) as taker, ThreadPoolExecutor() as pool:
        saver._backend.acquire(lease := Lease("t", next=1)).block()
        taker.execute("UPDATE retoma_threads SET epoch = epoch + 1")
        append = pool.submit(saver._backend.append(lease, Batch(1, [b"row"])).block)
        while not sql(url, "SELECT 1 FROM pg_locks WHERE NOT granted"):
            time.sleep(0.01)
        taker.commit()
        with pytest.raises(ThreadBusyError, match="taken over"):
            append.result()
    assert not sql(url, "SELECT 1 FROM retoma_records")


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_replicas_that_race_set_up_once_and_win_each_thread_once(url, either, isolation):
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = '{isolation}'")
    start, end = threading.Barrier(4, timeout=60), threading.Barrier(4, timeout=60)

    def replica(number):
        start.wait()
        with open_checkpointer(either) as saver:
            leases = [Lease(f"t{n}") for n in range(20)][:: 1 if number % 2 else -1]
            start.wait()
            for lease in leases:
                saver._backend.acquire(lease)
            saver._backend._commits.commit()
            end.wait()
        assert all(lease.thread or isinstance(lease.error, ThreadBusyError) for lease in leases)
        return [lease.thread_id for lease in leases if lease.thread]

    with ThreadPoolExecutor(4) as pool:
        won = [thread for threads in pool.map(replica, range(4)) for thread in threads]
    assert sorted(won) == sorted(f"t{n}" for n in range(20))


@pytest.mark.parametrize(("routed", "trips"), [(False, 1), (True, 2)])
def test_a_step_is_one_round_trip_and_its_router_one_more(url, monkeypatch, routed, trips):
    monkeypatch.setattr("retoma.checkpoint.postgres._backend.RENEW_SECONDS", 3600)
    with Link(url) as link, open_checkpointer(link.url) as saver:
        counts = []

        def note(_):
            counts.append(link.round_trips)

        line = StateGraph(dict).add_sequence([(f"n{n}", note) for n in range(10)]).add_edge(START, "n0")
        app = counter(saver, note, steps=10) if routed else line.compile(saver)
        app.invoke({"seen": []}, on())
    # The input is committed beside the first.
    assert counts[1:] == [counts[1] + trips * step for step in range(9)]


def test_many_runs_share_a_few_connections(url):
    async def crowd():
        return await asyncio.gather(*(app.ainvoke({"seen": []}, on(f"t{n}")) for n in range(100)))

    with open_checkpointer(url) as saver:
        app = counter(saver)
        assert asyncio.run(crowd()) == [DONE] * 100
        with ThreadPoolExecutor(20) as pool:
            assert list(pool.map(lambda n: app.get_state(on(f"t{n}")).values, range(100))) == [DONE] * 100
        ours = "datname = current_database() AND application_name = 'retoma'"
        assert len(sql(url, f"SELECT 1 FROM pg_stat_activity WHERE {ours}")) <= 4
