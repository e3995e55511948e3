"""Each finding of `retoma check`, with a graph that has it and a near twin that has not."""

import operator
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pytest
from support.cli import Cli
from support.driving import config
from support.graphs_to_check import Bare, ask, codes, count, graph, keyed, note

from retoma import (
    END,
    START,
    Budget,
    Command,
    Send,
    effect,
    open_checkpointer,
)
from retoma.channels import UntrackedValue
from retoma.checkpoint.memory import InMemorySaver
from retoma.diagnostics._check import check
from retoma.errors import RetomaWarning
from retoma.graph import _targets
from retoma.graph._inside import found_at


def either(state) -> Literal["a", "b"]:
    return "a" if state["n"] else "b"


def both(state):
    return ["a", "b"]


def again(state) -> Literal["a", "__end__"]:
    return "a" if state["n"] < 3 else END


def scatter(state):
    return [Send("a", n) for n in range(3)]


def leave(state):
    return Command(goto=END if state["n"] else "a")


@dataclass
class Client:
    name: str


CASES = {
    "write-conflict": (
        [
            graph("S>a S>b", a=count, b=count),
            graph("", a=count, b=count).add_conditional_edges(START, both, ["a", "b"]),
            graph("", a=lambda n: {"n": n}).add_conditional_edges(START, scatter, ["a"]),
            graph("S>a S>b", a=count, b=graph("S>a", Bare, a=count).compile()),
        ],
        [
            graph("S>a S>b"),
            graph("S>a a>b", a=count, b=count),
            graph("", a=count, b=count).add_conditional_edges(START, either),
        ],
    ),
    "uneven-merge": (
        [graph("S>a S>b b>c a>d c>d")],
        [
            graph("S>a S>b a>d b>d"),
            graph("S>a S>b b>c a+c>d"),
            graph("b>c a>d c>d").add_conditional_edges(START, either),
        ],
    ),
    "dead-join": ([graph("a+b>c").add_conditional_edges(START, either)], [graph("S>a S>b a+b>c")]),
    "endless-cycle": (
        [graph("S>a a>b b>a"), graph("S>a a>b b>a", b=leave)],
        [graph("S>a").add_conditional_edges("a", again), graph("S>a a>b", b=leave), graph("S>a a>a", a=ask)],
    ),
    "no-budget": ([graph("S>a").add_conditional_edges("a", again)], [graph("S>a a>b")]),
    "unreachable": (
        [graph("S>a b>c")],
        [
            graph("S>b", a=note, b=leave),
            graph("S>a", b=note).add_conditional_edges("a", operator.itemgetter("n")),
        ],
    ),
    "undeclared-targets": (
        [graph("", a=note, b=note).add_conditional_edges(START, both)],
        [graph("", a=note, b=note).add_conditional_edges(START, either)],
    ),
    "whole-state": (
        [graph("S>a", a=lambda state: state), graph("S>a", a=lambda state: {**state, "n": 1})],
        [graph("S>a", Bare, a=lambda state: state), graph("S>a", a=lambda state: {**state, "log": []})],
    ),
    "shared-list": (
        [graph("S>a", a=graph("S>a").compile())],
        [graph("S>a", a=graph("S>a", Bare, a=count).compile())],
    ),
    "secret-field": (
        [keyed(api_key=str)],
        [keyed(api_key=Annotated[str, UntrackedValue], max_tokens=int, tokens=int)],
    ),
    "connection-field": (
        [keyed(db=sqlite3.Connection | None), keyed(llm=object)],
        [keyed(db=Annotated[sqlite3.Connection, UntrackedValue], client=Client, connection=str)],
    ),
    "plain-function": ([graph("S>a a>b")], [graph("S>a a>b", b=ask), graph("S>a S>b")]),
    "measure-cycle": ([graph("S>a").add_conditional_edges("a", again)], [graph("S>a a>b")]),
}


@pytest.mark.parametrize("code", CASES)
def test_a_finding_and_its_absence(code):
    having, lacking = CASES[code]
    assert [code in codes(builder) for builder in having] == [True] * len(having)
    assert [code in codes(builder) for builder in lacking] == [False] * len(lacking)


def test_a_budget_bounds_a_cycle():
    assert "no-budget" not in codes(graph("S>a").add_conditional_edges("a", again), budget=Budget(steps=9))


def test_a_finding_in_a_subgraph_names_its_path_and_line():
    (found,) = [
        f
        for f in check(graph("S>o", o=graph("S>a", Bare, a=count, b=count).compile()).compile())
        if f.level == "warning"
    ]
    assert (found.code, found.place) == ("unreachable", "node o/b")
    assert found.location == f"{count.__code__.co_filename}:{count.__code__.co_firstlineno}"


def test_a_thread_that_this_code_cannot_resume():
    saver = InMemorySaver()
    graph("S>a", a=ask).compile(saver).invoke({"n": 0}, config())
    assert "stranded-thread" in codes(graph("S>b", b=ask), saver)
    assert "stranded-thread" not in codes(graph("S>b", b=ask), saver, renamed={"a": "b"})
    assert "stranded-thread" not in codes(keyed(other=str), saver)


def test_a_thread_that_this_version_would_refuse():
    saver, asking = InMemorySaver(), graph("S>a", a=ask)
    asking.compile(saver, version=2).invoke({"n": 0}, config())
    assert "other-version" in codes(asking, saver)
    assert "other-version" in codes(asking, saver, version=3, migrations={2: lambda state: state["typo"]})
    assert "other-version" not in codes(asking, saver, version=3, migrations={2: dict})


def test_a_thread_of_another_copy_of_the_code_is_checked_too():
    saver, renamed = InMemorySaver(), graph("S>b", b=ask).compile()
    old = found_at(graph("S>a", a=ask).compile(saver), "/old/flow.py:graph")
    old.invoke({"n": 0}, {"thread_id": "t"})
    assert [f.code for f in check(renamed, saver._backend, "/new/flow.py:graph")] == ["stranded-thread"]
    assert check(renamed, saver._backend, "/old/flow.py:other") == []


def test_a_damaged_thread_is_passed_over_with_a_warning(tmp_path):
    with open_checkpointer(tmp_path / "runs.db") as saver:
        for thread in ("damaged", "sound"):
            graph("S>a", a=ask).compile(saver).invoke({"n": 0}, {"configurable": {"thread_id": thread}})
        with closing(sqlite3.connect(tmp_path / "runs.db")) as conn, conn:
            conn.execute(
                "UPDATE retoma_records SET data = x'00' WHERE place = (SELECT min(place) FROM retoma_records)"
            )
        with pytest.warns(RetomaWarning, match="not checked.*damaged"):
            found = check(graph("S>b", b=ask).compile(), saver._backend)
    assert [finding.place for finding in found] == ["thread sound"]


@pytest.mark.parametrize(("size", "found"), [(2_000_000, True), (2000, False)])
def test_a_key_that_dominates_the_journal(size, found):
    saver, builder = InMemorySaver(), graph("S>a", a=lambda state: {"log": [os.urandom(size)]})
    builder.compile(saver).invoke({"n": 0}, config())
    assert ("heavy-key" in codes(builder, saver)) is found


@pytest.mark.parametrize(("node", "found"), [(count, True), (effect(count), False)])
def test_steps_that_are_cheaper_to_repeat(node, found):
    saver = InMemorySaver()
    builder = graph("S>a", a=node).add_conditional_edges("a", again)
    builder.compile(saver).invoke({"n": -500}, config())
    assert ("cheap-steps" in codes(builder, saver)) is found


EXAMPLES = [
    p for p in sorted(Path(__file__).parents[2].glob("examples/*.py")) if "\ngraph = " in p.read_text()
]
APPS = ["ask:linear", "ask:cyclic", "summarize:build_graph", "tutor:build_graph"]


@pytest.mark.parametrize(
    "target",
    [*(f"{path}:graph" for path in EXAMPLES), *(f"retoma.apps.{app}" for app in APPS)],
    ids=lambda target: Path(target).name,
)
def test_no_alarm_on_the_examples_and_applications(target, monkeypatch):
    monkeypatch.syspath_prepend(".")  # so that what loading adds to the path is undone
    assert [finding for finding in check(_targets.load(target)) if finding.level != "advice"] == []


def test_the_command_exits_1_on_an_error_and_makes_no_journal(tmp_path):
    with Cli(tmp_path) as cli:
        cli.write(
            "flow.py",
            "from retoma import StateGraph\n"
            "good = StateGraph(dict).add_node('a', lambda s: s).add_edge('__start__', 'a').compile()\n"
            "bad = good.builder.add_edge('a', 'a')\n",
        )
        assert "0 errors" in cli("check", "flow.py:good", code=0).out
        report = cli("check", "flow.py:bad", "--json", code=1).json
    assert (report["ok"], report["findings"][0]["code"]) == (False, "endless-cycle")
    assert report["findings"][0].keys() == {"code", "level", "place", "location", "message", "fix"}
    assert not (tmp_path / ".retoma").exists()
