"""A journal, a store and a cache written in format 1, which every later version must open and resume.

`fixtures/format_1.db` is never regenerated. If a test here fails, users' files would fail too: fix the code.
A new format gets a fixture of its own beside this one.
"""

import shutil
from pathlib import Path

import pytest
from fixtures import format_1_graphs as graphs
from fixtures.format_1_graphs import VALUES, calls, keys, thread

from retoma import Command, open_checkpointer
from retoma._journal.reader import Reader
from retoma.cache.sqlite import SqliteCache
from retoma.store.sqlite import SqliteStore


@pytest.fixture
def path(tmp_path):
    calls.clear()
    keys.clear()
    return shutil.copy(Path(__file__).parent / "fixtures" / "format_1.db", tmp_path)


@pytest.fixture
def old(path):
    with open_checkpointer(path) as saver:
        yield saver


def assert_exact(values):
    assert values == VALUES
    assert repr(values) == repr(VALUES)  # `==` takes True for 1, and a set for a frozenset


def history(app, name):
    return [(state.next, state.values.get("log")) for state in app.get_state_history(thread(name))]


def test_a_done_thread_has_its_values_and_history(old):
    app = graphs.line(old)
    state = app.get_state(thread("done"))
    assert_exact(state.values["values"])
    assert state.config["configurable"]["checkpoint_id"] == "00000005-0000-0000-0006-6370b9039ed6"
    assert state.created_at == "2026-12-25T08:00:51.773142+00:00"
    assert history(app, "done") == [
        ((), ["in", "a", "b"]),
        (("b",), ["in", "a"]),
        (("a",), ["in"]),
        (("__start__",), []),
    ]
    assert app.invoke(None, thread("done")) == state.values
    assert calls == []


def test_a_done_thread_takes_new_input(old):
    assert graphs.line(old).invoke({"log": ["more"]}, thread("done"))["log"] == [
        "in",
        "a",
        "b",
        "more",
        "a",
        "b",
    ]


def test_a_fork_goes_on_from_its_edit(old):
    app = graphs.line(old)
    assert history(app, "forked")[:2] == [(("b",), ["in", "a", "edit"]), (("b",), ["in", "a"])]
    assert app.invoke(None, thread("forked"))["log"] == ["in", "a", "edit", "b"]
    assert calls == ["b"]


@pytest.mark.parametrize(("name", "checkpoints"), [("paused", 3), ("pruned", 1)])
def test_a_pause_in_a_subgraph_keeps_its_steps_and_its_first_answer(old, name, checkpoints):
    app = graphs.nested(old)
    assert len(history(app, name)) == checkpoints
    state = app.get_state(thread(name), subgraphs=True)
    assert state.tasks[0].state.values == {"draft": "draft"}
    assert [question.value for question in state.interrupts] == ["Send the draft?"]
    result = app.invoke(Command(resume="two"), thread(name))
    assert result == {"log": ["before", "after"], "values": {"answers": ["one", "two"]}}
    assert calls == ["after"]


def test_a_question_keeps_the_id_that_was_handed_out(old):
    answer = Command(resume={"3528856d3870c34b7b27e9f84f2f6c02": "two"})
    assert graphs.nested(old).invoke(answer, thread("paused"))["values"] == {"answers": ["one", "two"]}


def test_a_failed_task_runs_again_without_its_siblings_and_fills_the_join(old):
    app = graphs.siblings(old)
    (error,) = [task.error for task in app.get_state(thread("failed")).tasks if task.error]
    assert "bad is down" in str(error)
    assert app.invoke(None, thread("failed")) == {"log": ["early", "good", "fine", "bad", "join"]}
    assert calls == ["bad", "join"]


def test_a_crash_repeats_only_the_effect_in_doubt_and_with_its_old_key(old):
    assert graphs.shop(old).invoke(None, thread("crashed-retry")) == {"log": ["cart", "reserve", "charge"]}
    assert (calls, keys) == (["charge"], ["b5383c8bc55522d96a8a4b21abd40624"])


def test_an_effect_in_doubt_is_put_to_a_person(old):
    app, config = graphs.shop(old, "ask"), thread("crashed-ask")
    assert len(app.invoke(None, config)["__interrupt__"]) == 1
    assert app.invoke(Command(resume={"result": "paid"}), config) == {"log": ["cart", "reserve", "paid"]}
    assert calls == []


def test_a_snapshot_is_used_and_agrees_with_the_records(old):
    reader = Reader.open(old._backend, "long")
    reader.fold_until(None)
    assert reader.snapshot_size > 0  # one that cannot be read is passed over in silence
    app = graphs.long(old)
    assert [log for _, log in history(app, "long")] == [list(range(n)) for n in (*range(20, -1, -1), 0)]
    assert app.invoke(Command(resume="no"), thread("long")) == {"log": [*range(20), "no"], "page": "t" * 1000}


def test_the_store_has_its_items(path):
    with SqliteStore.from_conn_string(path) as store:
        assert store.list_namespaces() == [("users", "1"), ("users", "2")]
        assert_exact(store.get(("users", "1"), "values").value)
        (found,) = store.search(("users",), filter={"cups": 3})
        assert (found.key, found.value) == ("taste", {"drink": "chá", "cups": 3})


def test_the_cache_has_its_items(path):
    with SqliteCache(path=path) as cache:
        key = (("notes",), "key")
        assert_exact(cache.get([key])[key])
        assert graphs.cached(cache).invoke({"log": ["in"]}) == {"log": ["in", "slow"]}
    assert calls == []
