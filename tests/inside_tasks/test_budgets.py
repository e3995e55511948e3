"""A budget covers one input, across its retries and resumes."""

import time
from contextlib import suppress
from decimal import Decimal
from itertools import count

import pytest
from support.driving import config
from support.placing import GO, State, chain, dying, tries

from retoma import Budget, effect, record_usage
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import BudgetExceededError
from retoma.graph import START, StateGraph
from retoma.types import Command, Send, interrupt


def model(calls, **options):
    @effect(model_call=True, **options)
    def call(*args):
        calls.append(args)
        record_usage(input_tokens=7, output_tokens=3, usd=0.1)

    return call


def calling(calls, times):
    call = model(calls)

    def node(state):
        for turn in range(times):
            call(turn)
        return {"out": "done"}

    return node


def counting(limit):
    def step(state):
        return {"out": state["out"] + 1}

    return chain(step).add_conditional_edges("step", lambda state: "step" if state["out"] < limit else [])


@pytest.mark.parametrize(("limit", "unit"), [("model_calls", 1), ("tokens", 10), ("usd", 0.1)])
def test_a_used_up_budget_resumes_under_a_larger_one_and_replay_is_free(drive, saver, place, limit, unit):
    calls = []
    app = place(calling(calls, 5), saver)
    for input, budget in ((GO, Budget(**{limit: 3 * unit})), (None, None)):
        with pytest.raises(BudgetExceededError) as stop:
            drive.invoke(app, input, config(), budget=budget)
        assert (stop.value.limit, stop.value.spent, len(calls)) == (limit, pytest.approx(3 * unit), 3)
    assert drive.invoke(app, None, config(), budget=Budget(**{limit: 5 * unit})) == {"out": "done"}
    assert len(calls) == 5


def test_it_holds_with_no_checkpointer(drive, place):
    calls = []
    with pytest.raises(BudgetExceededError):
        drive.invoke(place(calling(calls, 5), None), GO, budget=Budget(model_calls=2))
    assert len(calls) == 2


def test_a_compiled_budget_holds_wherever_its_graph_runs_and_across_resumes(drive, saver, place):
    calls = []
    builder = chain(calling(calls, 5))
    app = place.compile(builder, saver, budget=Budget(model_calls=2))
    for input in (GO, None):
        with pytest.raises(BudgetExceededError, match="budget of model_calls=2"):
            drive.invoke(app, input, config())
        assert len(calls) == 2
    larger = place.compile(builder, saver, budget=Budget(model_calls=5))
    assert drive.invoke(larger, None, config()) == {"out": "done"}
    assert len(calls) == 5


@pytest.mark.parametrize(("limit", "made"), [({"tokens": 20}, 2), ({"usd": 0.3}, 3), ({"seconds": 0}, 0)])
@pytest.mark.parametrize("journal", [True, False])
def test_every_limit_of_a_subgraph_holds(drive, place, limit, made, journal):
    calls = []
    app = place.compile(
        chain(calling(calls, 5)), InMemorySaver() if journal else None, budget=Budget(**limit)
    )
    with pytest.raises(BudgetExceededError):
        drive.invoke(app, GO, config())
    assert len(calls) == made


def test_a_subgraphs_steps_are_limited(drive, place):
    app = place.compile(counting(10), InMemorySaver(), budget=Budget(steps=3))
    with pytest.raises(BudgetExceededError, match=r"steps=3 .*\(3 spent"):
        drive.invoke(app, {"out": 0}, config())


def test_each_call_of_a_subgraph_has_the_whole_budget_and_the_run_limits_their_sum(drive):
    calls = []
    inner = chain(calling(calls, 2)).compile(budget=Budget(model_calls=2))

    def node(state):
        for turn in range(3):
            inner.invoke({"out": turn})

    with pytest.raises(BudgetExceededError, match="The budget of model_calls=5"):
        drive.invoke(chain(node).compile(InMemorySaver(), budget=Budget(model_calls=5)), GO, config())
    assert len(calls) == 5


def test_new_input_starts_afresh_under_the_compiled_budget(drive, saver):
    calls = []
    app = chain(calling(calls, 2)).compile(saver, budget=Budget(model_calls=2))
    for _ in range(2):
        assert drive.invoke(app, GO, config()) == {"out": "done"}
    assert len(calls) == 4


def test_dollars_may_be_a_decimal(drive, saver):
    calls = []
    with pytest.raises(BudgetExceededError):
        drive.invoke(chain(calling(calls, 5)).compile(saver), GO, config(), budget=Budget(usd=Decimal("0.2")))
    assert len(calls) == 2


def test_failed_attempts_count_and_neither_policy_nor_handler_gets_the_error(drive, saver, place):
    calls = []

    @effect(model_call=True, retry_policy=tries(9))
    def node(state):
        calls.append(1)
        raise ConnectionError

    app = place(node, saver, retry_policy=tries(9, retry_on=Exception), error_handler=lambda state: None)
    with pytest.raises(BudgetExceededError):
        drive.invoke(app, GO, config(), budget=Budget(model_calls=2))
    assert len(calls) == 2


def test_a_node_may_catch_a_used_up_budget_but_cannot_spend_more(drive, saver, place):
    calls = []
    call = model(calls)

    def node(state):
        for turn in range(3):
            with suppress(BudgetExceededError):
                call(turn)
        return {"out": "best draft"}

    result = drive.invoke(place(node, saver), GO, config(), budget=Budget(model_calls=1))
    assert (result, len(calls)) == ({"out": "best draft"}, 1)


@pytest.mark.parametrize("stored", [True, False])
def test_parallel_tasks_cannot_pass_model_calls(drive, saver, place, stored):
    calls = []
    builder = StateGraph(State).add_node("call", model(calls))
    builder.add_conditional_edges(START, lambda state: [Send("call", n) for n in range(20)])
    with pytest.raises(BudgetExceededError):
        drive.invoke(
            place.compile(builder, saver if stored else None), GO, config(), budget=Budget(model_calls=7)
        )
    assert len(calls) == 7


def test_a_death_at_any_commit_forgets_no_call(drive, saver, place):
    calls = []
    app = place(calling(calls, 5), saver)
    for commits in count(1):
        calls.clear()
        with suppress(BudgetExceededError), dying(saver, commits) as died:
            drive.invoke(app, GO, config(commits), budget=Budget(model_calls=2))
        if not died:
            break
        with pytest.raises(BudgetExceededError):
            drive.invoke(app, None, config(commits))
        assert len(calls) == 2
    assert commits > 4


def test_four_steps_lets_four_steps_run(drive, saver):
    assert drive.invoke(counting(4).compile(), {"out": 0}, budget=Budget(steps=4)) == {"out": 4}
    with pytest.raises(BudgetExceededError):
        drive.invoke(counting(5).compile(), {"out": 0}, budget=Budget(steps=4))
    app = counting(6).compile(saver)
    for input, steps in (({"out": 0}, 4), (None, 5)):
        with pytest.raises(BudgetExceededError):
            drive.invoke(app, input, config(), budget=Budget(steps=steps))
        assert drive.state(app, config()).values == {"out": steps}


def test_steps_stops_a_loop_in_a_subgraph(drive, saver, place):
    with pytest.raises(BudgetExceededError) as stop:
        drive.invoke(place.compile(counting(100), saver), {"out": 0}, config(), budget=Budget(steps=4))
    assert stop.value.spent == 4


def test_seconds_add_up_across_resumes_and_paused_time_is_free(drive, saver, place, monkeypatch):
    now = [time.time()]
    monkeypatch.setattr("time.time", lambda: now[0])
    monkeypatch.setattr("retoma._journal.log.time_ns", lambda: int(now[0] * 1e9))

    @effect(model_call=True)
    def work():
        now[0] += 40

    def node(state):
        for turn in count():
            work()
            interrupt(turn)

    app = place(node, saver)
    drive.invoke(app, GO, config(), budget=Budget(seconds=100))
    for _ in range(2):
        now[0] += 86400
        drive.invoke(app, Command(resume=1), config())
    with pytest.raises(BudgetExceededError) as stop:
        drive.invoke(app, Command(resume=1), config())
    assert (stop.value.limit, stop.value.spent) == ("seconds", pytest.approx(120))


def test_seconds_cuts_a_backoff_short(drive, saver):
    def node(state):
        raise ConnectionError

    app = chain(node, retry_policy=tries(2)._replace(initial_interval=100)).compile(saver)
    with pytest.raises(BudgetExceededError):
        drive.invoke(app, GO, config(), budget=Budget(seconds=0.05))


def test_usage_from_a_plain_node_stops_the_next_step(drive, saver, place):
    def spend(state):
        record_usage(input_tokens=500)

    def after(state):
        return {"out": "ran"}

    with pytest.raises(BudgetExceededError, match=r"tokens=100 .*500 spent"):
        drive.invoke(place.compile(chain(spend, after), saver), GO, config(), budget=Budget(tokens=100))


@pytest.mark.parametrize("amount", [-1, float("nan"), "3", True])
def test_bad_amounts_are_refused(amount):
    with pytest.raises((TypeError, ValueError), match="tokens"):
        Budget(tokens=amount)
    with pytest.raises((TypeError, ValueError), match="input_tokens"):
        record_usage(input_tokens=amount)
