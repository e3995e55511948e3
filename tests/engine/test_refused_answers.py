"""The update and the targets that come with an answer fall with it."""

import pytest
from support.driving import config
from support.small_graphs import chain, says, side_by_side

from retoma import Command, Send
from retoma._engine import refusals
from retoma.checkpoint.memory import InMemorySaver
from retoma.types import interrupt


def count(state):
    return {"log": [(interrupt("How many?", response_schema=int), list(state["log"]))]}


def answer(value, **more):
    return Command(resume=value, update={"log": ["note"], "value": "set"}, **more)


DONE = {"log": ["note", (3, ["note"])], "value": "set"}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_refused_answer_takes_its_update_back(durability, drive, saver):
    app = chain(count=count).compile(saver)
    drive.invoke(app, {}, config())
    before = drive.state(app, config())
    for _ in range(2):
        with pytest.raises(ValueError, match="integer"):
            drive.invoke(app, answer("many"), config(), durability=durability)
        after = drive.state(app, config())
        assert (after.values, after.interrupts, after.next) == (before.values, before.interrupts, before.next)
    assert drive.invoke(app, answer(3), config()) == DONE


@pytest.mark.parametrize("goto", ["extra", Send("extra", {})])
def test_its_targets_do_not_run(goto, drive):
    calls = []
    app = chain(count=count).add_node("extra", says("extra", calls)).compile(InMemorySaver())
    drive.invoke(app, {}, config())
    with pytest.raises(ValueError, match="integer"):
        drive.invoke(app, answer("many", goto=goto), config())
    assert (calls, drive.state(app, config()).next) == ([], ("count",))
    assert drive.invoke(app, answer(3, goto=goto), config())["log"] == [*DONE["log"], "extra"]
    assert calls == ["extra"]


def test_in_a_subgraph_and_beside_a_finished_sibling(drive):
    inner = chain(dict, count=lambda _: {"n": interrupt("How many?", response_schema=int)}).compile()
    app = side_by_side(a=says("a"), b=lambda s: {"value": inner.invoke({})["n"]}).compile(InMemorySaver())
    drive.invoke(app, {}, config())
    with pytest.raises(ValueError, match="integer"):
        drive.invoke(app, answer("many"), config())
    assert drive.invoke(app, answer(3), config()) == {"log": ["note", "a"], "value": 3}


def test_the_update_of_an_earlier_answer_that_fitted_stays(drive):
    app = chain(twice=lambda s: {"value": (count(s), count(s)) and 1}).compile(InMemorySaver())
    drive.invoke(app, {}, config())
    drive.invoke(app, answer(3), config())
    with pytest.raises(ValueError, match="integer"):
        drive.invoke(app, Command(resume="many"), config())
    assert drive.invoke(app, Command(resume=4), config())["log"] == ["note"]


def test_a_kill_before_the_refusal(drive):
    def node(state):
        if state["log"] and not copies:
            copies.append(saver.copy_thread("t", "killed"))  # the journal as a kill would leave it now
        return count(state)

    saver, copies = InMemorySaver(), []
    app = chain(node=node).compile(saver)
    drive.invoke(app, {}, config())
    for thread, input in [("t", answer("many")), ("killed", None)]:
        with pytest.raises(ValueError, match="integer"):
            drive.invoke(app, input, config(thread))
    assert drive.invoke(app, answer(3), config("killed")) == DONE


def test_a_kill_between_the_refusal_and_the_undo(drive, monkeypatch):
    app = chain(count=count).compile(InMemorySaver())
    drive.invoke(app, {}, config())
    with monkeypatch.context() as patched, pytest.raises(ValueError, match="integer"):
        patched.setattr(refusals, "take_back_edit", lambda log: None)
        drive.invoke(app, answer("many"), config())
    assert drive.invoke(app, answer(3), config()) == DONE
