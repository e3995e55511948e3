"""One behaviour suite for both caches."""

import asyncio
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from retoma.cache.memory import InMemoryCache
from retoma.cache.sqlite import SqliteCache
from retoma.errors import RetomaWarning, SerializationError, StorageError
from retoma.store.sqlite import SqliteStore

A, B, C = (("a",), "k"), (("a", "b"), "k"), (("a,b",), "k\ud800")


@pytest.fixture(params=["memory", "sqlite"])
def cache(request, tmp_path):
    return InMemoryCache() if request.param == "memory" else SqliteCache(path=tmp_path / "cache.db")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr("retoma.cache._encoded.time", lambda: clock.now)
    return clock


def test_values_come_back_exactly_and_unshared(cache):
    value = [(1, 2), {3}, 2**80]
    cache.set({A: (value, None), C: (None, None)})
    value.clear(), cache.get([A])[A].clear()
    assert cache.get([A, B, C]) == {A: [(1, 2), {3}, 2**80], C: None}


def test_a_refused_value_stores_nothing(cache):
    with pytest.raises(SerializationError):
        cache.set({A: (1, None), B: (object(), None)})
    assert cache.get([A, B]) == {}


def test_clear_takes_exact_namespaces(cache):
    cache.set({A: (1, None), B: (2, None), C: (3, None)})
    cache.clear([])
    cache.clear([("a",), ("a,b",)])
    with pytest.raises(TypeError, match="tuple"):
        cache.clear(("a", "b"))
    assert cache.get([A, B, C]) == {B: 2}
    cache.clear()
    assert cache.get([B]) == {}


def test_entries_expire(cache, clock):
    cache.set({A: (1, 10), B: (2, None), C: (3, 0)})
    assert cache.get([A, B, C]) == {A: 1, B: 2}
    clock.now += 10
    assert cache.get([A, B, C]) == {B: 2}


def test_expired_entries_do_not_pile_up(cache, clock, tmp_path):
    for n in range(100):
        cache.set({(("a",), str(n)): (n, 3)})
        clock.now += 1
    if isinstance(cache, InMemoryCache):
        assert len(cache._entries) <= 6
    else:
        with closing(sqlite3.connect(tmp_path / "cache.db")) as conn:
            assert conn.execute("SELECT count(*) FROM retoma_cache").fetchone() == (3,)


def test_async_twins(cache):
    async def use():
        await cache.aset({A: (1, None), B: (2, None)})
        await cache.aclear([A[0]])
        return await cache.aget([A, B])

    assert asyncio.run(use()) == {B: 2}


def test_a_file_outlives_its_cache_and_can_hold_a_store_too(tmp_path):
    with SqliteCache(path=tmp_path / "a.db") as cache, SqliteStore(tmp_path / "a.db") as store:
        store.put(*A, {"n": 0})
        cache.set({A: (1, None)})
    with pytest.raises(StorageError, match="closed"):
        cache.get([A])
    assert SqliteCache(path=tmp_path / "a.db").get([A]) == {A: 1}


def test_an_entry_that_cannot_be_rebuilt_is_a_miss(tmp_path):
    cache = SqliteCache(path=tmp_path / "a.db")
    cache.set({A: (1, None)})
    with closing(sqlite3.connect(tmp_path / "a.db")) as conn, conn:
        conn.execute("UPDATE retoma_cache SET value = x'c1'")
    with pytest.warns(RetomaWarning, match="miss"):
        assert cache.get([A]) == {}


def test_serde_points_to_register_type():
    with pytest.raises(TypeError, match="register_type"):
        InMemoryCache(serde=object())
    with pytest.raises(TypeError, match="register_type"):
        SqliteCache(path=":memory:", serde=object())
