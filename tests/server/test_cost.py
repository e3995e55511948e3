"""What a short run asks of the database, and what runs that share a commit may not do to each other."""

import asyncio
import threading
from contextlib import asynccontextmanager, closing, nullcontext

import pytest
from support import postgres

import retoma
from retoma._db import Schema
from retoma._db.sqlite import SqliteDatabase
from retoma._io.drivers import arun
from retoma._runs import local
from retoma._runs.graphs import Served
from retoma._runs.request import WorkRequest
from retoma._runs.user import USER
from retoma.checkpoint._inside import backend_of
from retoma.errors import StorageError
from retoma.server._bodies import RunBody
from retoma.server._context import Context
from retoma.server._service import Service
from retoma.server._webhook import Webhooks


async def add_one(state):
    return {"n": state["n"] + 1}


def a_service(saver, concurrency=100, node=add_one, **more):
    graph = retoma.StateGraph(dict).add_sequence([(name, node) for name in "abc"])
    served = Served("short", "flow.py:short", graph.add_edge(retoma.START, "a").compile(saver))
    context, webhooks = Context(saver, {"short": served}, ""), Webhooks.of(None, [], "")
    options = {"concurrency": concurrency, "workers": None, "timetable": None, "stream_ttl": 60}
    return closing(Service(context, webhooks=webhooks, **options, **more))


@asynccontextmanager
async def short_runs(db):
    """The service is not started, so it makes no rounds of its own that would be counted."""
    with retoma.open_checkpointer(db) as saver, a_service(saver) as service:

        async def short_run(thread):
            await arun(service.threads.create(thread, {}))
            run = await service.accept(thread, RunBody(assistant_id="short", input={"n": 0}))
            _, ended = await service.dispatcher.outcome(run)
            assert ended.output() == {"n": 3}

        await short_run("warm-up")
        yield short_run


@pytest.mark.parametrize("waits_for", ["room", "its thread", "its user's share"])
def test_a_backlog_begins_in_order_and_costs_a_few_rows_for_each_run(tmp_path, monkeypatch, waits_for):
    size, rows_read, begun, query = 120, [], [], SqliteDatabase.query
    user = {"configurable": {USER: {"identity": "ana"}}} if waits_for == "its user's share" else None

    def counting(database, sql, args=()):
        rows = query(database, sql, args)
        rows_read.extend(rows if "retoma_server_runs" in sql else ())
        return rows

    def request(number):
        thread = "t" if waits_for == "its thread" else f"t{number}"
        return WorkRequest(thread, {"n": number}, "short", when_busy="enqueue", caller=user)

    async def main(saver):
        all_accepted = asyncio.Event()

        async def node(state):
            begun.append(state["n"])
            await all_accepted.wait()
            return state

        with a_service(saver, 1 if waits_for == "room" else 100, node, user_concurrency=1) as service:
            await service.dispatcher.start()
            runs = [await service.admit(request(number)) for number in range(size)]
            all_accepted.set()
            while begun.count(size - 1) < 3:  # not by asking the queue, which would be counted
                await service.dispatcher.run_ended.wait()
                service.dispatcher.run_ended.clear()
            await service.dispatcher.drain()
            assert {service.runs.get(run.id).status for run in runs} == {"success"}

    monkeypatch.setattr(local, "_TICK", 3600)  # each would read the whole queue, for what other servers did
    monkeypatch.setattr(SqliteDatabase, "query", counting)
    with retoma.open_checkpointer(tmp_path / "runs.db") as saver:
        asyncio.run(main(saver))
    assert begun == [number for number in range(size) for _ in "abc"]
    assert len(rows_read) < 20 * size


def test_a_run_in_the_backlog_hears_that_another_server_has_cancelled_it(tmp_path):
    async def main(saver):
        with a_service(saver, concurrency=0) as full, a_service(saver) as other:
            await full.dispatcher.start()
            run = await full.admit(WorkRequest("t", {"n": 0}, "short"))
            while run.id not in full.dispatcher._backlog:
                await asyncio.sleep(0.01)
            await other.cancel([run], wait=True)
            await full.dispatcher.drain()
            assert other.runs.get(run.id).status == "interrupted"

    with retoma.open_checkpointer(tmp_path / "runs.db") as saver:
        asyncio.run(main(saver))


def test_what_a_short_run_sends_to_postgres(monkeypatch):
    import psycopg

    from retoma.checkpoint.postgres import _backend

    db, round_trips, wait = postgres.shared().new_database(), [], psycopg.Connection.wait

    def noting_wait(conn, *args, **options):
        if "pool" not in threading.current_thread().name:  # otherwise it is making a new connection
            round_trips.append(conn)
        return wait(conn, *args, **options)

    def transactions():
        """A number that goes up with each that writes, and with each look at it."""
        return postgres.sql(db, "SELECT txid_current()")[0][0]

    async def main():
        async with short_runs(db) as short_run:
            before = transactions()
            with monkeypatch.context() as patch:
                patch.setattr(psycopg.Connection, "wait", noting_wait)
                await short_run("t")
            return transactions() - before - 1

    monkeypatch.setattr(_backend, "RENEW_SECONDS", 3600)
    commits = asyncio.run(main())
    # One more of each if the last step and the release missed each other.
    assert (len(round_trips), commits) in [(9, 6), (10, 7)]


def test_a_write_that_fails_takes_nothing_from_those_that_share_its_commit(tmp_path):
    def insert(*values, then=None):
        def work(execute):
            for value in values:
                execute("INSERT INTO numbers VALUES (?)", [value])
            if then:
                raise then
            return values

        return arun(tables.writing(work))

    async def main():
        with backend._commits.writing:  # so that all are queued before any is made
            writes = [insert(1), insert(2, 1), insert(3, then=KeyError()), insert(4)]
            outcomes = asyncio.gather(*writes, return_exceptions=True)
            await asyncio.sleep(0)
        return await outcomes

    schema = Schema("numbers", [["CREATE TABLE numbers (n INTEGER UNIQUE)"]])
    with retoma.open_checkpointer(tmp_path / "runs.db") as saver:
        backend = backend_of(saver)
        with closing(backend.busy_tables(schema, read_only=False)) as tables:
            first, duplicate, raised, last = asyncio.run(main())
            assert (first, type(duplicate), type(raised), last) == ((1,), StorageError, KeyError, (4,))
            assert tables.query("SELECT n FROM numbers ORDER BY n") == [(1,), (4,)]

            tables.execute("UPDATE retoma_formats SET version = 2 WHERE component = 'numbers'")
            with pytest.raises(StorageError, match="Upgrade retoma"):
                tables.execute("INSERT INTO numbers VALUES (5)")


@pytest.mark.parametrize("is_pooled", [False, True])
def test_kept_plans_outlast_a_statement_that_fails_and_are_not_kept_behind_a_pooler(is_pooled):
    def insert_both(table, number):
        def work(execute):
            execute(f"INSERT INTO {table} VALUES (?)", [number])
            execute("INSERT INTO numbers VALUES (-?::int)", [number])
            return execute("SELECT EXISTS (SELECT FROM pg_prepared_statements)", ())

        return tables.write(work)

    db = postgres.shared().new_database()
    schema = Schema("numbers", [["CREATE TABLE numbers (n INTEGER PRIMARY KEY)"]], keeps_plans=True)
    with postgres.PgBouncer(postgres.shared()) if is_pooled else nullcontext() as bouncer:
        saver = retoma.open_checkpointer(bouncer.in_front_of(db) if bouncer else db)
        with saver, closing(backend_of(saver).busy_tables(schema, read_only=False)) as tables:
            for number in range(1, 6):
                with pytest.raises(StorageError, match='"missing" does not exist'):
                    insert_both("missing", number)
                assert insert_both("numbers", number) == [(not is_pooled,)]
                with pytest.raises(StorageError, match="duplicate key"):
                    insert_both("numbers", number)
            assert tables.query("SELECT COUNT(*) FROM numbers") == [(10,)]
