"""A program that moves over keeps its connection string, so retoma opens a database that LangGraph filled."""

import sqlite3
from contextlib import closing
from importlib import import_module
from typing import TypedDict

import pytest
from support import postgres
from support.driving import config

import retoma
from retoma.errors import ResumeError, RetomaWarning, StorageError

pytest.importorskip("langgraph.checkpoint.sqlite")

from retoma._importing.items import copy_items
from retoma._importing.mirror import mirror
from retoma._importing.source import open_source
from retoma._importing.threads import move_thread


class Place:
    """A database, and each runtime's saver and store on it."""

    def __init__(self, kind, where):
        self.kind, self.where = kind, where

    def saver(self, package):
        module = import_module(f"{package}.checkpoint.{self.kind}")
        return getattr(module, f"{self.kind.title()}Saver").from_conn_string(self.where)

    def store(self, package, **options):
        module = import_module(f"{package}.store.{self.kind}")
        return getattr(module, f"{self.kind.title()}Store").from_conn_string(self.where, **options)


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    is_file = request.param == "sqlite"
    return Place(request.param, str(tmp_path / "app.db") if is_file else postgres.shared().new_database())


def counter(package, saver):
    builder = import_module(f"{package}.graph").StateGraph(TypedDict("Count", {"n": int}))
    builder.add_node("count", lambda state: {"n": state.get("n", 0) + 1})
    return builder.add_edge("__start__", "count").compile(saver)


def test_a_thread_of_langgraphs_is_refused_until_it_is_imported_or_deleted(place, drive):
    with place.saver("langgraph") as theirs:
        theirs.setup()
        for thread in ("kept", "dropped"):
            counter("langgraph", theirs).invoke({"n": 4}, config(thread))
    with place.saver("retoma") as saver:
        app = counter("retoma", saver)
        for use in (
            lambda: drive.invoke(app, {}, config("kept")),
            lambda: app.get_state(config("kept")),
            lambda: list(app.get_state_history(config("kept"))),
            lambda: app.update_state(config("kept"), {"n": 0}),
        ):
            with pytest.raises(ResumeError, match=r"'kept'.*retoma import-langgraph .* --in-place") as raised:
                use()
            assert postgres.PASSWORD not in str(raised.value)
        assert drive.invoke(app, {}, config("new")) == {"n": 1}
        saver.delete_thread("dropped")
        assert drive.invoke(app, {}, config("dropped")) == {"n": 1}

        with open_source(place.where) as source:
            move_thread(source, mirror(app, source.saver), app, "kept", saver._backend)
        assert drive.invoke(app, {}, config("kept")) == {"n": 6}
        saver.delete_thread("kept")
        assert app.get_state(config("kept")).values == {}


def test_memories_are_not_taken_for_forgotten_and_are_copied(place):
    with place.store("langgraph") as theirs:
        theirs.setup()
        theirs.put(("users", "ana"), "likes", {"food": "pão", "scores": [1, 2.5]})
        theirs.put(("users", "ana"), "code", {"n": 7}, ttl=60)
        theirs.put(("users", "ana"), "expired", {"n": 8}, ttl=-60)
        theirs.put(("users", "bo"), "likes", {"food": "old"})
        before = theirs.get(("users", "ana"), "likes")
    with place.store("retoma") as store:
        with pytest.raises(StorageError, match="retoma import-langgraph"):
            store.search(("users",))
        store.put(("users", "bo"), "likes", {"food": "new"})
        with pytest.warns(RetomaWarning, match="retoma import-langgraph"):
            store.list_namespaces()
        with open_source(place.where) as source:
            [copied] = copy_items(source, [store, store, None])
        assert (copied.copied, copied.kept) == (2, 1)
    with place.store("retoma") as store:
        after = store.get(("users", "ana"), "likes")
        assert after.value == before.value
        assert after.created_at.replace(tzinfo=before.created_at.tzinfo) == before.created_at
        assert {item.key for item in store.search(("users", "ana"))} == {"likes", "code"}
        assert store.get(("users", "bo"), "likes").value == {"food": "new"}


@pytest.mark.skipif(not hasattr(sqlite3.Connection, "enable_load_extension"), reason="sqlite-vec cannot load")
def test_embeddings_are_copied(tmp_path):
    def embed(texts):
        return [[text.count("cat") + 0.1, text.count("dog") + 0.1] for text in texts]

    place, index = Place("sqlite", str(tmp_path / "app.db")), {"embed": embed, "dims": 2}
    with place.store("langgraph", index=index) as theirs:
        theirs.setup()
        for pet in ("cat", "dog"):
            theirs.put(("pets",), pet, {"text": pet})
    with place.store("retoma", index=index) as store, open_source(place.where) as source:
        copy_items(source, [store])
        best, other = store.search(("pets",), query="dog")
    assert (best.key, other.key) == ("dog", "cat") and best.score == pytest.approx(1)


def test_an_applications_own_table_of_checkpoints_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as connection:
        connection.execute("CREATE TABLE checkpoints AS SELECT 't' AS thread_id")
    with retoma.open_checkpointer(tmp_path / "app.db") as saver:
        assert counter("retoma", saver).invoke({}, config("t")) == {"n": 1}
