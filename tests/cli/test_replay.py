"""`retoma replay` and `retoma export`."""

import base64
import os
import runpy

import pytest
from support import postgres
from support.cli import Cli
from support.driving import config
from support.placing import chain

from retoma import Command, interrupt, open_checkpointer, wait_for
from retoma._threads.catalog import Threads
from retoma.diagnostics import replay
from retoma.graph._inside import found_at

FLOW = """
    from typing import TypedDict
    from retoma import START, StateGraph, effect, interrupt

    class State(TypedDict):
        cents: int

    @effect
    def pay(cents):
        with open("ledger", "a") as ledger:
            print(cents, file=ledger)

    def build(fee):
        def review(state):
            pay(state["cents"] + fee)
            if state["cents"]:
                interrupt("ship it?")

        return StateGraph(State).add_node(review).add_edge(START, "review")

    graph, edited = build(0).compile(), build(1).compile()
    other = StateGraph(TypedDict("Other", {"text": str})).add_node("ask", interrupt).add_edge(START, "ask")
    confirm = effect(lambda state: interrupt("sure?"), name="confirm")
    asking_inside = StateGraph(State).add_node("ask", confirm).add_edge(START, "ask")
"""


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path) as cli:
        cli.write("flow.py", FLOW)
        yield cli


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_a_deploy_is_gated_and_a_thread_is_exported(cli, backend, monkeypatch):
    url = postgres.shared().emptied_database() if backend == "postgres" else str(cli.folder / "runs.db")
    db = ["--db", url]
    monkeypatch.chdir(cli.folder)
    with open_checkpointer(url) as saver:
        graph = found_at(runpy.run_path("flow.py")["graph"].copy({"checkpointer": saver}), "flow.py:graph")
        runs = [graph.invoke({"cents": n}, config(f"t{n}")) for n in range(3)]
    passed = cli("replay", "flow.py:graph", *db, code=0)
    assert "of 2 threads. No findings." in passed.out
    assert "Code outside effects does run" in passed.err
    assert "Replaying 2 of 2" in passed.err

    failed = cli("replay", "flow.py:edited", "--all", "--json", *db, code=1).json
    (group,) = failed["findings"]
    assert (group["code"], group["node"], sorted(group["threads"])) == (
        "arguments-differ",
        "review",
        ["t0", "t1", "t2"],
    )
    assert [thread["ok"] for thread in failed["threads"]] == [False] * 3

    exported = cli("export", "t1", "--output", "cases/case.db", *db, code=0)
    assert "holds the whole conversation" in exported.err
    assert [file.name for file in (cli.folder / "cases").iterdir()] == ["case.db"]
    shown = cli("replay", "flow.py:edited", "t1", "--db", "cases/case.db", code=1).out
    assert "arguments-differ in review, 1 thread: t1" in shown
    assert '+"pay(2)"' in shown
    assert (cli.folder / "ledger").read_text().split() == ["0", "1", "2"]

    with open_checkpointer("cases/case.db") as saver:
        assert [thread.id for thread in saver._backend.all_threads()] == ["t1"]
        assert Threads(saver._backend).open("t1").target is None
        copy = graph.copy({"checkpointer": saver}).get_state(config("t1"))
    assert list(copy.interrupts) == runs[1]["__interrupt__"]  # with the same ids


def test_an_encrypted_journal_that_two_graphs_share(cli):
    env = {"RETOMA_ENCRYPTION_KEYS": base64.b64encode(os.urandom(32)).decode()}
    cli("run", "flow.py:graph", "--thread", "t", "--input", '{"cents": 1}', env=env)
    cli("run", "flow.py:other", "--thread", "foreign", "--input", '{"text": "a"}', env=env)
    assert cli("replay", "flow.py:graph", "--json", env=env, code=0).json["passed_over"] == ["foreign"]
    assert "encrypted" in cli("export", "t", "--output", "case.db", env=env, code=0).err
    before = (cli.folder / "case.db").read_bytes()
    assert b"ship it?" not in before
    assert "already exists" in cli("export", "t", "--output", "case.db", env=env, code=2).err
    assert (cli.folder / "case.db").read_bytes() == before
    cli("replay", "flow.py:graph", "--db", "case.db", env=env, code=0)


def test_a_gate_that_finds_no_journal_does_not_pass(cli):
    assert "no journal at" in cli("replay", "flow.py:graph", "--db", "typo.db", code=2).err
    assert not (cli.folder / "typo.db").exists()


def test_an_export_keeps_which_events_were_taken(cli):
    def collect(state):
        return {"out": [wait_for("paid"), interrupt("more?"), wait_for("paid")]}

    with open_checkpointer(str(cli.folder / "runs.db")) as saver:
        app = chain(collect).compile(saver)
        for name, payload in [("other", 0), ("paid", 1), ("paid", 2)]:
            app.send(config(), name, payload, key=f"key {payload}")
        app.invoke({}, config())
    cli("export", "t", "--output", "case.db", "--db", "runs.db", code=0)
    with open_checkpointer(str(cli.folder / "case.db")) as saver:
        app = chain(collect).compile(saver)
        assert replay(app, saver, "t").ok
        assert not app.send(config(), "paid", 1, key="key 1")
        assert app.invoke(Command(resume="yes"), config()) == {"out": [1, "yes", 2]}
        assert [event["name"] for event in app.get_events(config())] == ["other"]


def test_a_gate_says_what_it_left_out_and_can_fail_on_that(cli):
    cli("run", "flow.py:asking_inside", "--thread", "t", "--input", '{"cents": 1}')
    assert "Not replayed in full, 1 thread: t." in cli("replay", "flow.py:asking_inside", code=0).out
    assert not cli("replay", "flow.py:asking_inside", "--strict", "--json", code=1).json["complete"]
    cli("replay", "flow.py:asking_inside", "--strict", "--enter-paused", code=0)
