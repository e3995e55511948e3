"""Breakpoints, questions and retries, as the step loop sees them."""

from contextlib import suppress

import pytest
from support.driving import config
from support.small_graphs import Logged, chain, says, side_by_side, talkers

from retoma.errors import EmptyInputError, ResumeError, RetomaWarning
from retoma.graph import START, StateGraph
from retoma.types import Command, RetryPolicy, interrupt


def asks(name, calls=None):
    return lambda state: {"log": [*says(name, calls)(state)["log"], interrupt(name)]}


@pytest.mark.parametrize("breakpoint", [{"interrupt_before": ["b"]}, {"interrupt_after": ["a"]}])
def test_a_breakpoint_stops_once(breakpoint, drive, saver):
    app = chain(**talkers("abc")).compile(saver, **breakpoint)
    assert drive.invoke(app, {}, config()) == {"log": ["a"]}
    assert drive.state(app, config()).next == ("b",)
    assert drive.invoke(app, None, config()) == {"log": list("abc")}


@pytest.mark.parametrize("answer", [None, False, 0, "", {"a": 1}])
def test_any_value_is_an_answer(answer, drive, saver):
    app = chain(a=asks("a")).compile(saver)
    assert [question.value for question in drive.invoke(app, {}, config())["__interrupt__"]] == ["a"]
    assert drive.invoke(app, Command(resume=answer), config()) == {"log": ["a", answer]}


def test_an_answer_is_not_reused_for_the_next_question(drive, saver):
    app = chain(a=lambda _: {"log": [interrupt(1), interrupt(2)]}).compile(saver)
    drive.invoke(app, {}, config())
    drive.invoke(app, Command(resume="x"), config())
    assert drive.invoke(app, None, config())["__interrupt__"][0].value == 2
    assert drive.invoke(app, Command(resume="y"), config()) == {"log": ["x", "y"]}


def test_answering_one_question_leaves_the_other_task_paused(drive, saver):
    calls = []
    app = side_by_side(a=asks("a", calls), b=asks("b", calls)).compile(saver)
    a, b = drive.invoke(app, {}, config())["__interrupt__"]
    with pytest.raises(ResumeError, match=a.id):
        drive.invoke(app, Command(resume="which?"), config())
    assert drive.invoke(app, Command(resume={b.id: 2}), config())["__interrupt__"] == [a]
    assert drive.invoke(app, Command(resume=1), config()) == {"log": ["a", 1, "b", 2]}
    assert sorted(calls) == list("aabb")


def test_a_swallowed_interrupt_still_pauses(drive, saver):
    def careless(state):
        with suppress(Exception):
            return {"value": interrupt("?")}
        return {"value": "no answer"}

    app = chain(a=careless).compile(saver)
    assert "value" not in drive.invoke(app, {}, config())
    assert drive.invoke(app, Command(resume="yes"), config())["value"] == "yes"


def test_new_input_drops_pending_work_with_a_warning(drive, saver):
    app = chain(**talkers("ab")).compile(saver)
    drive.invoke(app, {}, config(), interrupt_before=["b"])
    with pytest.warns(RetomaWarning, match="drops.*'b'"):
        assert drive.invoke(app, {}, config()) == {"log": list("aab")}


@pytest.mark.parametrize(("input", "error"), [(None, EmptyInputError), (Command(resume=1), ResumeError)])
def test_an_unused_thread_cannot_be_resumed(input, error, drive, saver):
    with pytest.raises(error, match="'t'"):
        drive.invoke(chain(a=says("a")).compile(saver), input, config())
    assert list(saver.list(None)) == []


def test_resuming_a_finished_thread_changes_nothing(drive, saver):
    app = chain(a=says("a")).compile(saver)
    result, history = drive.invoke(app, {}, config()), drive.history(app, config())
    assert (drive.invoke(app, None, config()), drive.history(app, config())) == (result, history)


def test_a_renamed_node_resumes_once_it_is_declared(drive, saver):
    drive.invoke(chain(old=asks("a")).compile(saver), {}, config())
    app = chain(new=asks("a")).compile(saver, renamed={"old": "new"})
    assert drive.invoke(app, Command(resume=1), config()) == {"log": ["a", 1]}


def test_retry_defaults():
    policy = RetryPolicy()
    assert (policy.initial_interval, policy.backoff_factor, policy.max_interval) == (0.5, 2, 128)


@pytest.mark.parametrize(("error", "attempts"), [(ConnectionError, 3), (ValueError, 1)])
def test_attempts_count_the_first_and_start_afresh_on_resume(error, attempts, drive, saver):
    calls = []

    def call(state):
        calls.append(1)
        raise error

    graph = StateGraph(Logged).add_node(call, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    app = graph.add_edge(START, "call").compile(saver)
    for runs, input in enumerate([{}, None], 1):
        with pytest.raises(error):
            drive.invoke(app, input, config())
        assert len(calls) == attempts * runs


def test_a_waiting_node_runs_although_a_deploy_has_ceased_to_defer_it(drive, saver):
    def graph(defer):
        builder = chain(**talkers("abc")).add_node("late", says("late"), defer=defer).add_edge("a", "late")
        return builder.compile(saver, interrupt_after=["b"])

    drive.invoke(graph(defer=True), {}, config())
    assert drive.invoke(graph(defer=False), None, config())["log"] == ["a", "b", "c", "late"]
