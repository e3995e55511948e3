"""The folds behind `show` and `resume`, on every backend."""

import json
import operator
from typing import Annotated, TypedDict

import pytest

from retoma import START, Command, Send, StateGraph, effect, interrupt, record_usage
from retoma._threads.report import Report
from retoma._threads.views import status_of

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    log: Annotated[list, operator.add]


def sequence(*names, **special):
    nodes = [(name, special.get(name, lambda state, name=name: {"log": [name]})) for name in names]
    return StateGraph(State).add_sequence(nodes).add_edge(START, names[0])


def report(saver, thread="t"):
    return Report.open(saver._backend, thread)


def fail(state):
    raise ValueError("no")


def test_only_the_current_input_counts(saver):
    app = sequence("a", "b", a=lambda state: record_usage(input_tokens=5)).compile(saver)
    app.invoke({}, CONFIG)
    app.invoke({}, CONFIG, interrupt_before=["b"])
    found = report(saver)
    assert (found.cut()["reuse"], found.cut()["run"]) == ({"a": 1}, {"b": 1})
    assert found.spent()["nodes"]["a"]["input_tokens"] == found.spent()["tokens"] == 5


def test_work_left_behind_by_going_back_is_not_reused(saver):
    app = sequence("a", "b", "c").compile(saver)
    app.invoke({}, CONFIG)
    history = {state.next: state.config for state in app.get_state_history(CONFIG)}
    for node, reused in (("b", 1), ("a", 0), ("c", 2)):
        since = report(saver).fold.seq
        app.invoke(None, history[node,])
        assert report(saver).timeline.tally(since) == {"reused": reused, "ran": 3 - reused}


def test_a_node_is_reused_when_only_its_router_failed(saver):
    with pytest.raises(ValueError, match="no"):
        sequence("a").add_conditional_edges("a", fail).compile(saver).invoke({}, CONFIG)
    before = report(saver)
    assert (before.cut()["reuse"], before.cut()["run"], before.next()) == ({"a": 1}, {}, ["a"])
    assert before.cut()["route"] == {"a": 1}
    sequence("a").compile(saver).invoke(None, CONFIG)
    assert report(saver).timeline.tally(before.fold.seq) == {"reused": 1, "ran": 0}


def test_a_subgraphs_question_is_listed_once_under_the_node_that_asked(saver):
    inner = sequence("x", "y", y=lambda state: {"log": [interrupt({"sure": (1, 2)})]}).compile()
    app = sequence("a", "sub", sub=inner).compile(saver)
    (asked,) = app.invoke({}, CONFIG)["__interrupt__"]
    found = report(saver)
    assert [(q["id"], q["node"], q["value"]) for q in found.questions()] == [
        (asked.id, "sub/y", {"sure": [1, 2]})
    ]
    assert (found.cut()["reuse"], found.cut()["run"]) == ({"a": 1, "sub/x": 1}, {"sub/y": 1})
    assert found.needs_answer and found.cut(answered=[])["waiting"] == {"sub/y": 1}
    assert found.cut(answered=[asked.id])["run"] == {"sub/y": 1}
    app.invoke(Command(resume="yes"), CONFIG)
    found.timeline.catch_up()
    events = json.loads(json.dumps(found.timeline.events))
    assert [e["value"] for e in events if e["type"] == "answer"] == ["yes"]
    assert [e["status"] for e in events if e["type"] == "run"] == ["started", "paused", "resumed", "done"]


def test_pruned_history_keeps_its_effects_and_a_fork_does_not(saver):
    app = sequence("a", a=lambda state: fail(effect(lambda: 1, name="pay")())).compile(saver)
    with pytest.raises(ValueError, match="no"):
        app.invoke({}, CONFIG)
    app.fork(CONFIG, thread_id="copy")
    effects = report(saver).cut()["reuse_effects"]
    saver.prune(["t"])
    assert [e["name"] for e in effects] == ["pay"]
    assert report(saver).cut()["reuse_effects"] == effects
    assert report(saver, "copy").cut()["reuse_effects"] == []


def test_a_run_that_has_just_ended_is_not_a_crash(saver):
    backend, seen = saver._backend, []
    sequence("a", a=lambda state: seen.append(backend.thread("t"))).compile(saver).invoke({}, CONFIG)
    assert (seen[0].status, status_of(backend, seen[0])) == ("running", "done")


def test_a_task_has_the_input_of_its_send_and_its_own_start(saver):
    def work(item):
        return fail(item) if item["n"] == 2 else {"log": [item["n"]]}

    graph = StateGraph(State).add_node("work", work)
    graph.add_conditional_edges(START, lambda state: [Send("work", {"n": n}) for n in range(4)])
    with pytest.raises(ValueError, match="no"):
        graph.compile(saver).invoke({}, {**CONFIG, "max_concurrency": 1})
    found = report(saver)
    tasks = found.tasks()
    assert [task["input"] for task in tasks] == [{"n": n} for n in range(4)]
    assert tasks[0]["started"] < tasks[1]["started"] < tasks[2]["started"] and tasks[3]["started"] is None
    rows = [found.timeline.with_input(e) for e in found.timeline.events if e["type"] == "attempt"]
    assert [(row["input"], row["started"]) for row in rows] == [(t["input"], t["started"]) for t in tasks[:3]]
    assert rows[0]["started"] <= rows[0]["time"] <= rows[1]["started"]
    assert [attempt["input"] for attempt in found.attempts()] == [{"n": 2}]


def test_a_fan_out_of_subgraphs_is_counted_once(saver):
    inner = sequence("x", "y", y=lambda state: {"log": [interrupt("?")]}).compile()
    graph = StateGraph(State).add_node("sub", inner)
    app = graph.add_conditional_edges(START, lambda state: [Send("sub", {"log": []})] * 3).compile(saver)
    first, *_ = app.invoke({}, CONFIG)["__interrupt__"]
    cut = report(saver).cut(answered=[first.id])
    assert (cut["reuse"], cut["run"], cut["waiting"]) == ({"sub/x": 3}, {"sub/y": 1}, {"sub/y": 2})
    since = report(saver).seq
    app.invoke(Command(resume={first.id: 1}), CONFIG)
    assert report(saver).tally(since) == {"reused": 3, "ran": 1}
