"""With pgvector a search reads less, and finds exactly what it finds without."""

import itertools
import os
import random
import subprocess
import sys

import pytest
from support import postgres, release, secrecy

from retoma._runs.rekeying import rekey
from retoma.store import _vectors
from retoma.store.postgres import PostgresStore
from retoma.store.sqlite import SqliteStore

TRIALS = int(os.environ.get("RETOMA_TRIALS", "150"))


def embed(texts):
    """A text spells its vector."""
    return [[float(number) for number in text.split()] for text in texts]


INDEX = {"embed": embed, "fields": ["texts[*]"]}


@pytest.fixture
def db():
    return postgres.with_pgvector().new_database()


@pytest.fixture
def store(db):
    with PostgresStore(db, index=INDEX) as store:
        yield store


def copies(db):
    return postgres.sql(db, "SELECT count(*) FROM retoma_store_vectors")[0][0]


def keys(store, query, **more):
    return [item.key for item in store.search(("n",), query=query, **more)]


def test_random_searches_find_what_they_find_without_it(db, store, monkeypatch):
    rng, moments = random.Random(0), itertools.count(1000)

    def text():  # many are equal, and many differ by less than single precision can tell
        return " ".join(repr(rng.choice([-1, 0, 1, 2]) + rng.choice([0, 0, 1e-9, 3e-8])) for _ in range(3))

    def found(store, prefix, asked):
        return [(item.namespace, item.key, item.value, item.score) for item in store.search(prefix, **asked)]

    with SqliteStore(":memory:", index=INDEX) as plain:
        for _ in range(TRIALS):
            monkeypatch.setattr("retoma.store._stores.time", lambda now=next(moments): now)  # noqa: B008
            for _ in range(2):
                place = ("n", rng.choice("ab")), str(rng.randrange(60))
                value = {"texts": [text() for _ in range(rng.randrange(3))], "kind": rng.randrange(6)}
                value, ttl = rng.choice([value] * 9 + [None]), rng.choice([None, None, 1])
                for each in (plain, store):
                    each.put(*place, value, ttl=ttl) if value else each.delete(*place)
            prefix = rng.choice([(), ("n", "a")])
            asked = {"query": text(), "limit": rng.randrange(5), "offset": rng.choice([0, 0, 3, 70])}
            asked["filter"] = rng.choice([None, {"kind": 1}])
            assert found(store, prefix, asked) == found(plain, prefix, asked)
    assert copies(db) > 0


def test_a_search_fetches_only_a_shortlist(store, monkeypatch):
    for number in range(50):
        store.put(("n",), str(number), {"texts": [f"1 {number / 10}"]})
    scored, best_score = [], _vectors.best_score
    monkeypatch.setattr(_vectors, "best_score", lambda *both: scored.append(both) or best_score(*both))
    assert keys(store, "1 0", limit=2) == ["0", "1"]
    assert len(scored) == 4
    with pytest.raises(ValueError, match="The query has 3 dimensions"):
        keys(store, "1 0 0")


def test_the_last_release_can_write_before_and_beside_it(db, store, tmp_path):
    script = """if True:
        import sys
        from retoma.store.postgres import PostgresStore
        index = {"embed": lambda texts: [[*map(float, text.split())] for text in texts], "fields": ["text"]}
        with PostgresStore(sys.argv[1], index=index) as store:
            for key, text in zip("abcd", sys.argv[2:]):
                store.put(("n",), key, {"text": text})
    """
    env = {**os.environ, "PYTHONPATH": str(release.source(tmp_path))}

    def old_puts(*texts):
        subprocess.run([sys.executable, "-P", "-c", script, db, *texts], env=env, check=True)

    old_puts("0 1", "1 2", "1 1", "2 1")
    assert keys(store, "1 0", limit=1) == ["d"]
    assert copies(db) == 4
    old_puts("1 0")
    assert keys(store, "1 0", limit=1) == ["a"]


def test_under_a_key_no_vector_stays_in_the_clear(db, store, monkeypatch):
    store.put(("n",), "before", {"texts": ["1 0"]})
    assert copies(db) == 1
    monkeypatch.setenv(secrecy.VARIABLE, secrecy.NEW)
    rekey(db)
    with PostgresStore(db, index=INDEX) as sealed:
        sealed.put(("n",), "after", {"texts": ["0 1"]})
        assert keys(sealed, "1 0") == ["before", "after"]
    assert copies(db) == 0


def test_a_role_that_cannot_create_the_extension_searches_without_it(db, caplog):
    postgres.sql(db, "CREATE ROLE modest LOGIN PASSWORD 'modest'; GRANT ALL ON SCHEMA public TO modest")
    with PostgresStore(f"postgresql://modest:modest@{db.rpartition('@')[2]}", index=INDEX) as store:
        store.put(("n",), "a", {"texts": ["1 0"]})
        assert keys(store, "1 1") == ["a"]
    assert "searches without pgvector" in caplog.text
