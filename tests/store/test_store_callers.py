"""Stores among event loops, threads, connections and subclasses."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import aiosqlite
import pytest

from retoma.errors import StorageError
from retoma.store.base import BaseStore, GetOp, PutOp, SearchOp
from retoma.store.memory import InMemoryStore
from retoma.store.sqlite import AsyncSqliteStore, SqliteStore

NS = ("notes",)


def test_items_and_vectors_outlive_the_store_newest_first(tmp_path):
    path, index = tmp_path / "a.db", {"embed": lambda texts: [["x" in text, 1] for text in texts]}
    with SqliteStore.from_conn_string(path, index=index) as store:
        store.put(NS, "a", {"is": "x"}), store.put(NS, "b", {})
    with pytest.raises(StorageError, match="closed"):
        store.get(NS, "a")
    with closing(sqlite3.connect(path)) as conn, SqliteStore(conn, index=index) as store:
        assert [item.key for item in store.search(NS)] == ["b", "a"]
        assert [item.key for item in store.search(NS, query="x")] == ["a", "b"]


def test_the_async_class(tmp_path):
    async def use():
        async with AsyncSqliteStore.from_conn_string(tmp_path / "a.db") as store:
            await store.setup()
            await store.aput(NS, "k", {"n": 1})
            sweeper = await store.start_ttl_sweeper()
            assert await store.sweep_ttl() == 0
        await sweeper
        async with aiosqlite.connect(tmp_path / "a.db") as conn, AsyncSqliteStore(conn) as store:
            return store.get(NS, "k").value

    assert asyncio.run(use()) == {"n": 1}


def test_the_loop_runs_while_the_file_is_locked(tmp_path):
    async def use(store, other):
        other.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_soon(other.rollback)
        await store.aput(NS, "k", {})

    path = tmp_path / "a.db"
    with SqliteStore.from_conn_string(path) as store, closing(sqlite3.connect(path)) as other:
        asyncio.run(use(store, other))
        assert store.get(NS, "k")


def test_embedders_run_off_the_callers_loop():
    threads = []

    def embed(texts):
        threads.append(threading.current_thread())
        return [[1]]

    async def aembed(texts):
        return embed(texts)

    async def use():
        await InMemoryStore(index={"embed": embed}).aput(NS, "k", {})
        InMemoryStore(index={"embed": aembed}).put(NS, "k", {})

    asyncio.run(use())
    assert len(threads) == 2
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("backend", ["memory", "sqlite"])
def test_threads_lose_no_write(backend, tmp_path):
    stores = [InMemoryStore()] * 2 if backend == "memory" else [SqliteStore(tmp_path / "a.db") for _ in "ab"]

    def work(n):
        stores[n % 2].put((str(n % 7),), str(n), {})
        stores[n % 2].search((), filter={"n": 1})

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(60)))
    assert len(stores[0].search((), limit=100)) == 60


def test_a_subclass_needs_only_the_two_batch_methods():
    seen = []

    class Recorder(BaseStore):
        def batch(self, ops):
            seen.extend(ops)
            return [None]

        async def abatch(self, ops):
            return self.batch(ops)

    store = Recorder()
    (
        store.put(NS, 1, {}),
        store.get("notes", 1),
        store.delete(NS, "1"),
        asyncio.run(store.asearch(NS, query="q")),
    )
    assert seen == [PutOp(NS, "1", {}), GetOp(NS, "1"), PutOp(NS, "1", None), SearchOp(NS, query="q")]
    with pytest.raises(NotImplementedError, match="Recorder"):
        store.put(NS, "k", {}, ttl=1)


def test_the_base_module_is_light():
    script = "import sys, retoma.store.base; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"asyncio", "langchain_core", "pydantic", "retoma.store._batch"} & set(loaded)
