"""The ways to name a database, from Python and from the command line, and what is said of a wrong one."""

import asyncio
import sys
import traceback

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool
from support import postgres
from support.cli import Cli
from support.postgres import PASSWORD, sql
from support.postgres_runs import counter, on

from retoma import open_checkpointer
from retoma._db.postgres import masked
from retoma.checkpoint.postgres import PostgresSaver
from retoma.checkpoint.postgres.aio import AsyncPostgresSaver
from retoma.errors import StorageError
from retoma.store.postgres import AsyncPostgresStore, PostgresStore

DONE = {"seen": [0, 1, 2]}
TENANT = "SET search_path = tenant"


def check(conn, url, schema):
    with PostgresSaver(conn) as saver, PostgresStore(conn) as store:
        assert counter(saver, lambda n: store.put(("n",), "n", {"n": n})).invoke({"seen": []}, on()) == DONE
        assert store.get(("n",), "n").value == {"n": 2}
    tables = "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename ^@ 'retoma_'"
    assert sql(url, tables) == [(schema,)]
    assert sql(url, f"SELECT id, status FROM {schema}.retoma_threads") == [("t", "done")]


def test_a_connection_names_the_database_and_keeps_its_own_transaction(url):
    sql(url, "CREATE SCHEMA tenant")
    with psycopg.connect(url, row_factory=dict_row) as conn:
        conn.execute(TENANT)
        check(conn, url, "tenant")
        assert conn.info.transaction_status.name == "INTRANS"


def test_a_pool_with_langgraphs_settings(either):
    kwargs = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    with ConnectionPool(either, kwargs=kwargs, min_size=1) as pool:
        check(pool, either, "public")


@pytest.mark.parametrize("kind", [ConnectionPool, AsyncConnectionPool])
def test_a_pool_that_configures_its_connections(url, kind):
    async def configure(conn):
        await conn.execute(TENANT)

    sql(url, "CREATE SCHEMA tenant")
    hook = configure if kind is AsyncConnectionPool else lambda conn: conn.execute(TENANT)
    check(kind(url, open=False, configure=hook), url, "tenant")


def test_the_async_classes(url):
    async def main():
        async with AsyncPostgresSaver.from_conn_string(url) as saver:
            await saver.setup()
            assert await counter(saver).ainvoke({"seen": []}, on()) == DONE
        async with await psycopg.AsyncConnection.connect(url) as conn, AsyncPostgresSaver(conn) as saver:
            assert (await saver.aget(on()))["channel_values"] == DONE
        index = {"dims": 1, "embed": lambda texts: [[1]] * len(texts), "ann_index_config": {"kind": "hnsw"}}
        async with AsyncPostgresStore.from_conn_string(
            url, index=index, pool_config={"max_size": 2}
        ) as store:
            await asyncio.gather(*(store.aput(("n",), str(n % 5), {"n": n}) for n in range(20)))
            assert [item.score for item in await store.asearch(("n",), query="any")] == [1] * 5

    asyncio.run(main())


def test_other_spellings_of_an_address(url):
    as_words = psycopg.conninfo.make_conninfo(**psycopg.conninfo.conninfo_to_dict(url))
    for address in (url.replace("postgresql", "postgres"), url.replace("://", "+psycopg://"), as_words):
        with open_checkpointer(address) as saver:
            assert isinstance(saver, PostgresSaver)


def test_another_format_is_refused(url):
    open_checkpointer(url).close()
    sql(url, "UPDATE retoma_formats SET version = 99")
    with pytest.raises(StorageError, match=r"format 99, newer.*Upgrade"):
        open_checkpointer(url)


def test_a_closed_saver_says_so(url):
    with open_checkpointer(url) as saver:
        pass
    with pytest.raises(StorageError, match="is closed"):
        counter(saver).invoke({"seen": []}, on())


def test_thread_ids(url):
    with open_checkpointer(url) as saver:
        for name in ("", "'); --\\u0000 %s ? \"é😀\n"):
            assert counter(saver).invoke({"seen": []}, on("t" + name)) == DONE
            assert saver.get(on("t" + name))["channel_values"] == DONE
        for name in ("a\0b", "\ud800", "x" * 3000):
            with pytest.raises(ValueError, match="thread id"):
                counter(saver).invoke({"seen": []}, on(name))
            assert saver._backend.thread(name) is None


def test_wrong_arguments():
    with pytest.raises(TypeError, match="psycopg 3 connection or pool"):
        PostgresSaver(object())
    with pytest.raises(ValueError, match="cosine"):
        PostgresStore("postgresql://", index={"dims": 1, "embed": len, "distance_type": "l2"})


def test_without_psycopg_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    for opener in (open_checkpointer, PostgresStore):
        with pytest.raises(StorageError, match=r"pip install .*\[postgres\]"):
            opener("postgresql://")


@pytest.mark.parametrize(
    "password", ["opensesame", "open%zzsesame", "open@sesame", "12/sesame", "a/b?sesame"]
)
def test_a_wrong_password_is_in_no_message(password, caplog):
    address = postgres.shared().url().replace(PASSWORD, password)
    with pytest.raises(StorageError, match=r"authentication failed|percent-encode") as caught:
        open_checkpointer(address)
    assert "sesame" not in "".join(traceback.format_exception(caught.value)) + caplog.text + masked(address)
    assert caught.value.__context__ is None


def test_the_command_line(url, tmp_path):
    flow = """
        from typing import TypedDict
        from retoma.graph import START, StateGraph
        from retoma.types import interrupt

        State = TypedDict("State", {"answer": str})
        graph = StateGraph(State).add_node("ask", lambda _: {"answer": interrupt("ok?")})
        graph.add_edge(START, "ask")
    """
    with Cli(tmp_path) as cli:
        cli.write("flow.py", flow)
        missing = cli("show", "t", "--db", url, code=2)
        assert not sql(url, "SELECT 1 FROM pg_tables WHERE schemaname = 'public'")
        paused = cli("run", "flow.py:graph", "--input", "{}", "--thread", "t", env={"RETOMA_DB": url}, code=3)
        assert "--db" not in paused.err
        shown = cli("show", "t", "--db", url, code=0)
        assert "--target" in shown.out + shown.err
        answer = ("--target", "flow.py:graph", "--answer", '"yes"')
        done = cli("resume", "t", *answer, "--db", url, code=0)
        assert "yes" in done.out
        assert cli("prune", "--keep-last", "0", "--db", url, "--json", code=0).json["deleted"] == ["t"]
    assert PASSWORD not in repr([missing, paused, shown, done])


def test_the_tutor_keeps_its_memory_there(url, tmp_path):
    with Cli(tmp_path, RETOMA_DB=url) as cli:
        cli("tutor", "What is 17 * 23?", code=0)
        assert sql(url, "SELECT 1 FROM retoma_store")
        assert "391" in cli("tutor", "show my memory", code=0).out
    assert not sql(url, "SELECT 1 FROM retoma_records WHERE position(%s IN data) > 0", [PASSWORD.encode()])
    assert not (tmp_path / ".retoma").exists()
