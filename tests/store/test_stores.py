"""One behaviour suite for every store, through its sync and its async methods."""

import asyncio
import threading
from datetime import UTC, date, datetime
from types import SimpleNamespace

import pytest
from langchain_core.embeddings import Embeddings
from support import postgres

from retoma._journal import codec
from retoma.errors import RetomaWarning, SerializationError
from retoma.store.base import GetOp, InvalidNamespaceError, Item, PutOp, SearchOp
from retoma.store.memory import InMemoryStore
from retoma.store.postgres import PostgresStore
from retoma.store.sqlite import SqliteStore

NS = ("users", "1")


class ThroughAsync:
    """Calls the async twin of each method that has one."""

    def __init__(self, store):
        self.store = store

    def __getattr__(self, name):
        if twin := getattr(self.store, "a" + name, None):
            return lambda *args, **kwargs: asyncio.run(twin(*args, **kwargs))
        return getattr(self.store, name)


@pytest.fixture(params=["memory", "memory-async", "sqlite", "sqlite-async", "postgres"])
def make(request, tmp_path):
    def make(**settings):
        if request.param.startswith("memory"):
            store = InMemoryStore(**settings)
        elif request.param.startswith("sqlite"):
            store = SqliteStore(tmp_path / "store.db", **settings)
        else:
            store = PostgresStore(request.getfixturevalue("database"), **settings)
        request.addfinalizer(store.close)
        return ThroughAsync(store) if request.param.endswith("async") else store

    return make


@pytest.fixture
def database():
    return postgres.shared().emptied_database()


@pytest.fixture
def store(make):
    return make()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(minutes=0)
    monkeypatch.setattr("retoma.store._stores.time", lambda: clock.minutes * 60.0)
    return clock


def keys(items):
    return [item.key for item in items]


def letters(texts):
    return [[text.count(letter) for letter in "xyz"] for text in texts]


async def async_letters(texts):
    await asyncio.sleep(0)
    return letters(texts)


class Letters(Embeddings):
    def embed_documents(self, texts):
        return letters(texts)

    def embed_query(self, text):
        return letters([text])[0]


def test_put_replace_delete(store, clock):
    store.put(NS, "k", {"n": 1})
    clock.minutes = 1
    store.put(NS, "k", {"n": 2})
    times = [datetime(1970, 1, 1, 0, minute, tzinfo=UTC) for minute in (0, 1)]
    assert store.get(NS, "k") == Item(NS, "k", {"n": 2}, *times)
    assert store.get(NS[:1], "k") is None
    store.delete(NS, "k"), store.delete(NS, "k")
    assert (store.get(NS, "k"), store.list_namespaces()) == (None, [])


def test_values_come_back_exactly_and_unshared(store):
    value = {"pair": (1, True), "big": 2**80, 7: {b"x"}, "day": date(2020, 1, 2)}
    written = repr(value)
    store.put(NS, "k", value)
    value.clear(), store.get(NS, "k").value.clear()
    assert repr(store.get(NS, "k").value) == written


def test_found_items_can_be_kept_in_a_graphs_state(store):
    store.put(NS, "k", {})
    items = [store.get(NS, "k"), *store.search(NS)]
    assert repr(codec.decode(codec.encode(items))) == repr(items)
    assert [type(item)(**item.dict()) for item in items] == items


def test_a_bad_operation_fails_the_whole_batch(store):
    store.put(NS, "k", {"n": 1})
    with pytest.raises(SerializationError, match="item 'bad'"):
        store.batch([PutOp(NS, "k", None), PutOp(NS, "bad", {"lock": threading.Lock()})])
    with pytest.raises(TypeError, match="must be a dict"):
        store.put(NS, "k", "text")
    with pytest.raises(ValueError, match="limit"):
        store.batch([PutOp(NS, "k", None), SearchOp(NS, limit=-1)])
    assert store.get(NS, "k").value == {"n": 1}


def test_a_batch_reads_before_it_writes(store):
    assert store.batch([PutOp(NS, "k", {"n": 1}), GetOp(NS, "k"), PutOp(NS, "k", {"n": 2})]) == [None] * 3
    assert store.get(NS, "k").value == {"n": 2}


@pytest.mark.parametrize("namespace", [(), ("a.b",), ("",), (1,), None])
def test_bad_namespaces(store, namespace):
    with pytest.raises(InvalidNamespaceError):
        store.put(namespace, "k", {})
    with pytest.raises(InvalidNamespaceError):
        store.batch([PutOp(namespace, "k", {})])


def test_a_prefix_matches_whole_labels_literally(store):
    labels = ["a", "ab", "A", "a%", "a_", "a/", "a\0", "é", "\ud800", "'"]
    store.batch(PutOp((label, "x"), label, {}) for label in labels)
    assert [keys(store.search((label,))) for label in labels] == [[label] for label in labels]
    assert store.list_namespaces(max_depth=1) == [(label,) for label in sorted(labels)]


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({"n": {"$gt": 1, "$lte": 10}}, "b"),
        ({"n": {"$ne": 1}}, "bc"),
        ({"n": None}, "c"),
        ({"n": {"$gt": "9"}}, "b"),
        ({"day": {"$gte": "2024-02-01"}}, "b"),
        ({"who": {"name": "x"}}, "a"),
        ({"who.age": {"$lt": 5}}, "a"),
        ({"tags": ["p", "q"]}, "c"),
        ({"tags": ["p"]}, ""),
    ],
)
def test_filters(store, filter, expected):
    store.put(NS, "a", {"n": 1, "day": "2024-01-31", "who": {"name": "x", "age": 3}})
    store.put(NS, "b", {"n": 10, "day": "2024-02-01", "who": "x"})
    store.put(NS, "c", {"tags": ("p", "q")})
    assert sorted(keys(store.search(NS, filter=filter))) == list(expected)


@pytest.mark.parametrize("filter", [{"n": {"$in": [1]}}, {"$or": []}])
def test_an_unknown_operator_fails_on_an_empty_store(store, filter):
    with pytest.raises(ValueError, match="Unsupported operator"):
        store.search(NS, filter=filter)


@pytest.mark.parametrize(("filter", "count"), [(None, 9), ({"odd": 1}, 4)])
def test_pages_cover_the_result_once(store, filter, count):
    store.batch(PutOp(NS, str(n), {"odd": n % 2}) for n in range(9))
    pages = [store.search(NS, filter=filter, limit=3, offset=offset) for offset in (0, 3, 6, 9)]
    assert [item for page in pages for item in page] == store.search(NS, filter=filter)
    assert sum(map(len, pages)) == count


def test_items_expire_unless_read(make, clock):
    store = make(ttl={"default_ttl": 10})
    store.batch([PutOp(("gone",), "k", {}, ttl=10)])
    for key in ("got", "found", "peeked"):
        store.put(NS, key, {"is": key})
    store.put(NS, "forever", {}, ttl=None)
    clock.minutes = 9
    store.get(NS, "got"), store.search(NS, filter={"is": "found"}), store.get(NS, "peeked", refresh_ttl=False)
    clock.minutes = 10
    assert (store.get(NS, "peeked"), store.list_namespaces()) == (None, [NS])
    assert store.sweep_ttl() == 2
    assert sorted(keys(store.search(()))) == ["forever", "found", "got"]


def test_refresh_can_be_off_and_writes_clear_expired_items(make, clock):
    store = make(ttl={"default_ttl": 2, "refresh_on_read": False})
    for clock.minutes in range(30):
        store.put(NS, str(clock.minutes), {})
        assert len(store.search(NS)) <= 2
    assert store.sweep_ttl() <= 2


def test_the_sweeper_runs_until_stopped(store, clock, monkeypatch):
    store.put(NS, "k", {}, ttl=1)
    swept = threading.Event()
    monkeypatch.setattr("retoma.store._stores.time", lambda: swept.set() or 60.0)
    done = store.start_ttl_sweeper(1e-5)
    assert store.start_ttl_sweeper() is done
    assert swept.wait(30) and store.stop_ttl_sweeper() and done.done()
    assert store.sweep_ttl() == 0


@pytest.mark.parametrize("embed", [letters, async_letters, lambda texts: async_letters(texts), Letters()])
def test_search_ranks_by_the_best_field(make, embed):
    store = make(index={"embed": embed, "dims": 3, "fields": ["title", "parts[*].text"]})
    store.put(NS, "unindexed", {"title": "x"}, index=False)
    store.put(NS, "far", {"title": "y", "other": "x"})
    store.put(NS, "near", {"title": "z", "parts": [{"text": "y"}, {"text": "xx"}]})
    store.put(NS, "half", {"other": "xy"}, index=["other"])
    found = store.search(NS, query="x")
    assert keys(found) == ["near", "half", "far", "unindexed"]
    assert [item.score for item in found] == [1, pytest.approx(0.5**0.5), 0, None]
    assert keys(store.search(NS, query="x", filter={"title": {"$ne": "z"}}, offset=1, limit=1)) == ["far"]
    store.put(NS, "near", {"title": "x"}, index=False)
    assert keys(store.search(NS, query="x", limit=1)) == ["half"]


@pytest.mark.parametrize("answer", [[], [[]], [[float("nan")]], [1.0], None])
def test_a_broken_embedder_changes_nothing(make, answer):
    store = make(index={"embed": lambda texts: answer})
    with pytest.raises(ValueError, match="embedder"):
        store.put(NS, "k", {})
    assert store.get(NS, "k") is None


def test_a_changed_embedder_is_noticed(make):
    store = make(index={"embed": lambda texts: [[1] * len(text) for text in texts], "fields": ["text"]})
    store.put(NS, "k", {"text": "four"})
    with pytest.raises(ValueError, match="2 dimensions"):
        store.search(NS, query="to")


def test_a_query_without_an_embedder_warns(store):
    with pytest.warns(RetomaWarning, match="index="):
        store.put(NS, "k", {}, index=["text"])
    with pytest.warns(RetomaWarning, match="query="):
        assert keys(store.search(NS, query="x")) == ["k"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ttl": {"default": 1}}, "default_ttl"),
        ({"ttl": {"default_ttl": -1}}, "positive"),
        ({"ttl": 5}, "dict"),
        ({"index": {"dims": 3}}, "embed"),
    ],
)
def test_bad_settings(make, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(**settings)
