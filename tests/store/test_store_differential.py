"""Random operations give the same answers as LangGraph's InMemoryStore."""

import random

import pytest
from langgraph.store.base import get_text_at_path as reference_text
from langgraph.store.memory import InMemoryStore as Reference

from retoma.store.base import get_text_at_path
from retoma.store.memory import InMemoryStore
from retoma.store.sqlite import SqliteStore


def embed(texts):
    return [[rng.uniform(-1, 1) for _ in range(4)] for rng in map(random.Random, texts)]


def namespace(rng, shortest, labels=("a", "b", "ab")):
    return tuple(rng.choices(labels, k=rng.randint(shortest, 3)))


def document(rng):
    inner = {"flag": rng.choice([True, False, None]), "tags": rng.sample("pq", rng.randint(0, 2))}
    return {"n": rng.randrange(5), "inner": inner, "text": str(rng.random())}


def a_filter(rng):
    operator = rng.choice(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"])
    like = document(rng)
    parts = [{"n": {operator: like["n"]}}, {"inner": {"tags": like["inner"]["tags"]}}, {"missing": None}]
    return rng.choice([None, {"inner": like["inner"]}, *parts, parts[0] | parts[1]])


def without_empty_namespaces(reference):
    """LangGraph also lists the namespaces that were emptied or merely read. We do not."""
    copy = Reference()
    for item in reference.search((), limit=99):
        copy.put(item.namespace, item.key, item.value)
    return copy


def facts(items):
    return [(item.namespace, item.key, item.value, item.score and round(item.score, 9)) for item in items]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("backend", ["memory", "sqlite"])
def test_random_operations(backend, seed):
    rng = random.Random(seed)
    index = {"embed": embed, "dims": 4, "fields": rng.choice([["text"], ["$"]])}
    ours = InMemoryStore(index=index) if backend == "memory" else SqliteStore(":memory:", index=index)
    both = ours, Reference(index=index)
    for _ in range(100):
        address, value = (namespace(rng, 1), rng.choice("xy")), document(rng)
        for store in both:
            store.put(*address, value) if value["n"] else store.delete(*address)
        mine, theirs = (getattr(store.get(address[0], "x"), "value", None) for store in both)
        assert mine == theirs

        prefix, filter = namespace(rng, 0)[:2], a_filter(rng)
        mine, theirs = (sorted(facts(store.search(prefix, filter=filter, limit=99))) for store in both)
        assert mine == theirs

        page = {"limit": rng.randint(1, 5), "offset": rng.randrange(3)}
        mine, theirs = (facts(s.search(prefix, query=value["text"], filter=filter, **page)) for s in both)
        assert mine == theirs

        ends = {end: namespace(rng, 0, ("a", "b", "*"))[:2] for end in ("prefix", "suffix")}
        depth = rng.choice([None, 1, 2])
        listers = ours, without_empty_namespaces(both[1])
        mine, theirs = (store.list_namespaces(**ends, max_depth=depth, **page) for store in listers)
        assert mine == theirs


def test_paths_pick_the_same_texts():
    value = {"a": {"b": "é", "c": 2, "none": None}, "l": [{"t": "p", "u": [1, True]}, {"t": "q"}]}
    paths = "$ a a.b a.none a.* * l l[*].t l[-1] l[5] l[x] l[0].u[*] l.*.t l.t a[*] {a.b,l} l[*].{t,u} no"
    for path in paths.split():
        assert get_text_at_path(value, path) == reference_text(value, path), path
