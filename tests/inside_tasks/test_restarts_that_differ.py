"""A restart that takes another path: no call gets another's result or answer, or repeats, in silence."""

import asyncio
import subprocess
import sys
import textwrap
import types
from contextlib import suppress
from dataclasses import field, make_dataclass
from itertools import count

import pytest
from pydantic import create_model
from support.cli import Cli
from support.driving import config
from support.placing import GO, chain

from retoma import effect, idempotency_key, open_checkpointer
from retoma._running import order
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning, StrictModeError
from retoma.func import entrypoint, task
from retoma.types import Command, interrupt

YES = Command(resume="yes")


def answer_all(drive, app, answer):
    """Run a thread to its end, and return its output and the questions that it asked."""
    asked = []
    result = drive.invoke(app, GO, config())
    while "__interrupt__" in result:
        (question,) = result["__interrupt__"]
        asked.append(question.value)
        assert len(asked) < 10
        result = drive.invoke(app, Command(resume={question.id: answer(question.value)}), config())
    return result["out"], asked


def across_a_deploy(before, after, **settings):
    """Run `before` up to a pause, and resume with `after`. Returns what `after` gave."""
    saver = InMemorySaver()

    def deploy(work):
        def node(state):
            return {"out": (work(), interrupt("go on?"))[0]}

        return chain(node).compile(saver, **settings)

    deploy(before).invoke(GO, config())
    return deploy(after).invoke(YES, config())["out"]


# Answers


def test_answers_follow_their_questions_through_a_loop_that_shrinks(drive, place):
    pending, refunded = [5, 5000, 70, 9], []

    @effect(key=lambda amount: amount)
    def refund(amount):
        refunded.append(amount)
        pending.remove(amount)

    def review(state):
        for amount in list(pending):
            if interrupt({"refund": amount}):
                refund(amount)
        return {"out": pending}

    app = place.compile(chain(review), InMemorySaver(), strict=True)
    left, asked = answer_all(drive, app, lambda question: question["refund"] < 100)
    assert (left, refunded) == ([5000], [5, 70, 9])
    assert [question["refund"] for question in asked] == [5, 5000, 70, 9]


def test_answers_follow_their_questions_in_another_order(drive):
    names = ["a", "b", "c"]

    def node(state):
        found = {name: interrupt(name) for name in names}
        return {"out": found}

    def answer(name):
        if name == "c":
            names.reverse()
        return name.upper()

    found, _ = answer_all(drive, chain(node).compile(InMemorySaver(), strict=True), answer)
    assert found == {"a": "A", "b": "B", "c": "C"}


def test_equal_questions_keep_their_order(drive):
    def node(state):
        return {"out": [interrupt("again?") for _ in range(3)]}

    numbers = count()
    assert answer_all(drive, chain(node).compile(InMemorySaver()), lambda _: next(numbers))[0] == [0, 1, 2]


def test_a_question_that_changed_goes_by_position_after_a_warning_with_both_values(drive, place):
    clock, acted = count(), []

    def node(state):
        acted.append(interrupt(f"at {next(clock)}?"))

    app = place(node, InMemorySaver())
    drive.invoke(app, GO, config())
    with pytest.warns(RetomaWarning, match=r"asked 'at 1\?', where it had asked 'at 0\?'"):
        drive.invoke(app, YES, config())
    assert acted == ["yes"]


def test_an_open_question_that_changes_under_its_id_is_warned_of(drive):
    amounts = [5000, 5]
    app = chain(lambda state: interrupt(amounts.pop())).compile(InMemorySaver())
    drive.invoke(app, GO, config())
    with pytest.warns(RetomaWarning, match="asked 5000, where it had asked 5. It keeps that question's id"):
        drive.invoke(app, None, config())


def test_strict_stops_even_a_node_that_swallows_the_error_and_keeps_the_answer(drive, place):
    clock, paid = count(), []
    pay = effect(paid.append, name="pay")

    def node(state):
        answer = "guessed"
        with suppress(Exception):
            answer = interrupt(next(clock))
        with suppress(Exception):
            pay(answer)

    saver = InMemorySaver()
    strict = place(node, saver).copy({"strict": True})  # a subgraph inherits it
    drive.invoke(strict, GO, config())
    with pytest.raises(StrictModeError, match="asked 1, where it had asked 0"):
        drive.invoke(strict, YES, config())
    assert paid == []
    with pytest.warns(RetomaWarning):
        drive.invoke(place(node, saver), None, config())
    assert paid == ["yes"]


def test_warnings_stay_with_the_thread_through_pruning_and_show_lists_them(tmp_path):
    clock = count()
    with open_checkpointer(tmp_path / "runs.db") as saver:
        app = entrypoint(checkpointer=saver)(lambda _: interrupt(next(clock)))
        app.invoke(1, config())
        with pytest.warns(RetomaWarning):
            app.invoke(YES, config())
        with pytest.warns(RetomaWarning, match="was not used"):
            app.invoke(Command(resume="late"), config())
        saver.prune(["t"])
    with Cli(tmp_path) as cli:
        shown = cli("show", "t", "--db", "runs.db").out
    assert "where it had asked 0" in shown and "'late' was not used" in shown


# Subgraph calls


def worker(work, checkpointer=None):
    def job(state):
        return {"out": work(state["out"])}

    return chain(job).compile(checkpointer)


@pytest.mark.parametrize("keeps", [None, True, False])
@pytest.mark.parametrize("fails", ["inside", "between"])
def test_a_subgraph_call_never_gets_a_finished_calls_result(drive, keeps, fails):
    pending, outages = ["a", "b", "c"], [ConnectionError()]

    @effect(key=lambda job: job)
    def do(job):
        if job == "b" and fails == "inside" and outages:
            raise outages.pop()
        pending.remove(job)
        return f"did {job}"

    inner = worker(do, keeps)

    def node(state):
        done = {}
        for job in list(pending):
            done[job] = inner.invoke({"out": job})["out"]
            if fails == "between" and outages:
                raise outages.pop()
        return {"out": done}

    app = chain(node).compile(InMemorySaver())
    with pytest.raises(ConnectionError):
        drive.invoke(app, GO, config())
    with pytest.raises(StrictModeError):
        drive.invoke(app.copy({"strict": True}), None, config())
    with pytest.warns(RetomaWarning, match="with another input"):
        done = drive.invoke(app, None, config())["out"]
    assert not pending and done == {job: f"did {job}" for job in done} and "c" in done


def test_subgraphs_that_ask_come_to_an_end_although_their_inputs_hold_the_time(drive):
    clock = count()
    inner = worker(lambda given: interrupt(given[0]) if given[0] != "plain" else "none")

    def node(state):
        return {"out": [inner.invoke({"out": (job, next(clock))})["out"] for job in ("plain", "a", "b")]}

    with pytest.warns(RetomaWarning, match="with another input"):
        found, asked = answer_all(drive, chain(node).compile(InMemorySaver()), str.upper)
    assert (found, asked) == (["none", "A", "B"], ["a", "b"])


@pytest.mark.parametrize("keeps", [None, False])
def test_so_do_subgraphs_that_ask_side_by_side(monkeypatch, keeps):
    monkeypatch.setattr(order, "PATIENCE_SECONDS", 0.01)
    clock = count()
    inner = worker(lambda given: interrupt(given[0]), keeps)

    async def node(state):
        calls = [inner.ainvoke({"out": (job, next(clock))}) for job in "ab"]
        return {"out": [result["out"] for result in await asyncio.gather(*calls)]}

    app = chain(node).compile(InMemorySaver())
    asked = asyncio.run(app.ainvoke(GO, config()))["__interrupt__"]
    answers = Command(resume={question.id: question.value.upper() for question in asked})
    with pytest.warns(RetomaWarning, match="with another input"):
        assert asyncio.run(app.ainvoke(answers, config())) == {"out": ["A", "B"]}


# Effects


@pytest.fixture
def module(monkeypatch):
    """Makes a loaded module whose effect `send` notes the module's name."""

    def make(name, sent, *, down=False):
        made = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, made)

        def send(order):
            if down:
                raise ConnectionError
            sent.append(made.__name__)
            return made.__name__

        send.__module__, send.__qualname__ = name, "send"
        made.send = effect(send)
        return made

    return make


def test_effects_of_one_name_in_two_modules_keep_their_own_records(module):
    sent = []
    mail, sms = module("mail", sent), module("sms", sent)
    both = across_a_deploy(
        lambda: [mail.send(7), sms.send(7)], lambda: [sms.send(7), mail.send(7)], strict=True
    )
    assert (both, sent) == (["sms", "mail"], ["mail", "sms"])
    with pytest.warns(RetomaWarning):
        assert across_a_deploy(lambda: mail.send(7), lambda: sms.send(7)) == "sms"


@pytest.mark.parametrize("kind", ["closures", "objects", "methods"])
def test_a_failed_call_does_not_lend_its_key_to_another_function(kind):
    sent = []

    def deliver(channel):
        if channel == "mail":
            raise ConnectionError
        sent.append(channel)
        return channel

    class Client:
        def __init__(self, channel):
            self.channel = channel

        def send(self, order):
            return deliver(self.channel)

        recorded = effect(send)

    def sender(channel):
        def send(order):
            return deliver(channel)

        return {"closures": effect(send), "objects": effect(Client(channel).send)}.get(
            kind, Client(channel).recorded
        )

    def notify():
        results = []
        for channel in ("mail", "sms"):
            with suppress(ConnectionError):
                results.append(sender(channel)(7))
        return results

    assert (across_a_deploy(notify, notify, strict=True), sent) == (["sms"], ["sms"])


def test_a_closure_over_another_item_is_not_replayed_in_silence():
    def call(item):
        return effect(lambda: item)()

    with pytest.warns(RetomaWarning, match="closure held other values"):
        across_a_deploy(lambda: call(1), lambda: call(2))
    assert across_a_deploy(lambda: [call(1), call(2)], lambda: [call(2), call(1)], strict=True) == [2, 1]


def test_a_function_that_moves_or_runs_as_a_script_keeps_its_records(tmp_path):
    charge = """
        from retoma import effect
        @dataclass
        class Order:
            number: int
        @effect
        def charge(order):
            print("charged")
    """
    program = """
        import sys, retoma
        app = retoma.StateGraph(dict).add_node("n", lambda s: {"out": (charge(Order(7)), retoma.interrupt(1), retoma.interrupt(2))})
        app = app.add_edge(retoma.START, "n").compile(retoma.open_checkpointer("runs.db"), strict=True)
        def go(input):
            print(list(app.invoke(input, {"configurable": {"thread_id": "t"}})))
    """  # noqa: E501
    defining = "from dataclasses import dataclass" + textwrap.dedent(charge)
    (tmp_path / "shop.py").write_text(
        defining + textwrap.dedent(program) + "if __name__ == '__main__': go({})"
    )
    (tmp_path / "again.py").write_text("import retoma, shop; shop.go(retoma.Command(resume=1))")
    (tmp_path / "billing.py").write_text(defining)
    moved = "from billing import *" + textwrap.dedent(program) + "go(retoma.Command(resume=2))"
    (tmp_path / "moved.py").write_text(moved)
    printed = [
        subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True).split()
        for script in ("shop.py", "again.py", "moved.py")
    ]
    assert printed == [["charged", "['__interrupt__']"], ["['__interrupt__']"], ["['out']"]]


SPELLINGS = [
    lambda charge: charge(7),
    lambda charge: charge(order=7),
    lambda charge: charge(7, "usd"),
    lambda charge: charge(rush=False, currency="usd", order=7),
]


@pytest.mark.parametrize("before", SPELLINGS)
@pytest.mark.parametrize("after", SPELLINGS)
@pytest.mark.parametrize("recorded", [effect, task])
def test_a_call_is_the_same_however_it_is_spelled(before, after, recorded):
    keys = []

    @recorded
    def charge(order, currency="usd", *, rush=False):
        keys.append(idempotency_key())

    across_a_deploy(lambda: before(charge) and None, lambda: after(charge) and None, strict=True)
    assert len(keys) == 1


@pytest.mark.parametrize("kind", ["dataclass", "pydantic"])
def test_an_argument_whose_class_gains_defaulted_fields_is_the_same(kind):
    if kind == "dataclass":
        added = [("rush", bool, False), ("tags", list, field(default_factory=list))]
        old, new = (make_dataclass("Order", [("number", int), *more]) for more in ([], added))
    else:
        added = {"rush": (bool, False), "tags": (list, [])}
        old, new = (create_model("Order", number=(int, ...), **more) for more in ({}, added))
    charged = []
    charge = effect(lambda orders: charged.append(orders[0].number), name="charge")
    across_a_deploy(lambda: charge([old(number=7)]), lambda: charge([new(number=7)]), strict=True)
    assert charged == [7]
    with pytest.warns(RetomaWarning, match="other arguments"):
        across_a_deploy(lambda: charge([old(number=7)]), lambda: charge([new(number=7, rush=True)]))


def test_a_renamed_effect_is_announced_before_it_acts_and_name_keeps_its_records():
    charged = []

    def charging(name):
        return lambda: effect(charged.append, name=name)(7)

    with pytest.raises(StrictModeError, match="name='charge'"):
        across_a_deploy(charging("charge"), charging("charge_card"), strict=True)
    assert charged == [7]
    with pytest.warns(RetomaWarning, match="If that was renamed"):
        across_a_deploy(charging("charge"), charging("charge_card"))
    assert charged == [7, 7, 7]


def test_a_call_that_a_deploy_adds_is_no_repeat():
    charge, note = effect(str, name="charge"), effect(str, name="note")
    after = across_a_deploy(lambda: charge(7), lambda: [note("hi"), charge(7), charge(8)], strict=True)
    assert after == ["hi", "7", "8"]


@pytest.mark.parametrize("recorded", [effect, task])
def test_what_an_effect_wrote_into_its_argument_is_not_lost_in_silence(recorded):
    @recorded
    def pay(order):
        order["receipt"] = "r-1"

    def checkout():
        if future := pay({"number": 7}):
            future.result()

    with pytest.warns(RetomaWarning, match="written into its arguments"):
        across_a_deploy(checkout, checkout)
