"""An answer reaches the question that it was given for, once."""

from contextlib import nullcontext, suppress
from itertools import count

import pytest
from support.driving import config
from support.placing import GO, beside, chain, dying, questions, tries

from retoma import effect
from retoma.errors import ResumeError, RetomaWarning, UnknownInterruptError
from retoma.types import Command, interrupt


def ask(state):
    return {"out": interrupt("pay?")}


def ask_twice(state):
    return {"out": (interrupt("first"), interrupt("second"))}


def paying(paid):
    def pay(state):
        paid.append(state["out"])

    return pay


@pytest.mark.parametrize("answer", [None, False, 0, "", {}, {"approve": True}], ids=repr)
def test_any_value_is_an_answer(drive, saver, place, answer):
    app = place(ask, saver)
    drive.invoke(app, {"out": "unanswered"}, config())
    assert drive.invoke(app, Command(resume=answer), config()) == {"out": answer}


def test_an_answer_is_not_used_for_the_next_question(drive, saver, place):
    app = place(ask_twice, saver)
    first = questions(drive.invoke(app, GO, config()))["first"]
    second = questions(drive.invoke(app, Command(resume="a"), config()))
    assert list(second) == ["second"]
    assert questions(drive.invoke(app, None, config())) == second
    assert questions(drive.invoke(app, Command(resume={first: "a"}), config())) == second
    with pytest.raises(UnknownInterruptError):
        drive.invoke(app, Command(resume={first: "changed"}), config())
    assert drive.invoke(app, Command(resume="b"), config()) == {"out": ("a", "b")}


def test_an_answer_is_not_used_for_the_next_turn_of_a_loop(drive, saver, place):
    builder = chain(ask).add_conditional_edges("ask", lambda s: "ask" if s["out"] == "again" else [])
    app = place.compile(builder, saver)
    first = questions(drive.invoke(app, GO, config()))
    assert questions(drive.invoke(app, Command(resume="again"), config()))["pay?"] != first["pay?"]
    assert drive.invoke(app, Command(resume="stop"), config()) == {"out": "stop"}


def test_an_answer_is_not_used_for_the_error_handlers_question(drive, saver, place):
    def node(state):
        interrupt("pay?")
        raise ConnectionError

    app = place(node, saver, error_handler=lambda state: {"out": interrupt("refund?")})
    drive.invoke(app, GO, config())
    assert list(questions(drive.invoke(app, Command(resume="yes"), config()))) == ["refund?"]
    assert drive.invoke(app, Command(resume="no"), config()) == {"out": "no"}


def test_a_retry_does_not_ask_again(drive, saver, place):
    attempts = count(1)

    def node(state):
        answer = interrupt("?")
        if next(attempts) == 1:
            raise ConnectionError
        return {"out": answer}

    app = place(node, saver, retry_policy=tries(2))
    drive.invoke(app, GO, config())
    assert drive.invoke(app, Command(resume="yes"), config()) == {"out": "yes"}


def test_a_late_answer_does_not_act_and_says_so(drive, saver, place):
    paid = []
    app = place.compile(chain(ask, paying(paid)), saver)
    id = questions(drive.invoke(app, GO, config()))["pay?"]
    drive.invoke(app, Command(resume="yes"), config())
    with pytest.warns(RetomaWarning, match="was not used"):
        late = drive.invoke(app, Command(resume="no", update={"other": 1}), config())
    with pytest.raises(UnknownInterruptError):
        drive.invoke(app, Command(resume={id: "no"}), config())
    assert (late, paid) == ({"out": "yes"}, ["yes"])


def test_a_duplicate_answer_does_not_pass_a_later_breakpoint(drive, saver, journaled):
    paid = []
    app = journaled.compile(chain(ask, paying(paid)), saver, interrupt_before=["pay"])
    answer = Command(resume={questions(drive.invoke(app, GO, config()))["pay?"]: "yes"})
    drive.invoke(app, answer, config())
    with suppress(UnknownInterruptError):
        drive.invoke(app, answer, config())
    assert not paid


def test_after_a_failure_the_same_answer_goes_on_and_another_is_refused(drive, saver, place):
    attempts = count(1)

    def node(state):
        answer = interrupt("?")
        if next(attempts) == 1:
            raise ConnectionError
        return {"out": answer}

    app = place(node, saver)
    drive.invoke(app, GO, config())
    with pytest.raises(ConnectionError):
        drive.invoke(app, Command(resume="yes"), config())
    with pytest.raises(ResumeError, match="another answer"):
        drive.invoke(app, Command(resume="no"), config())
    assert drive.invoke(app, Command(resume="yes"), config()) == {"out": "yes"}


def test_answering_one_question_leaves_the_other_node_alone(drive, saver, journaled):
    runs = []

    def left(state):
        runs.append("left")
        return {"out": interrupt("left")}

    def right(state):
        runs.append("right")
        return {"other": interrupt("right")}

    app = journaled.compile(beside(left, right), saver)
    asked = questions(drive.invoke(app, GO, config()))
    with pytest.raises(ResumeError, match="multiple pending"):
        drive.invoke(app, Command(resume="which?"), config())
    with pytest.raises(UnknownInterruptError):
        drive.invoke(app, Command(resume={asked["left"]: "dropped", "0" * 32: 1}), config())
    rest = drive.invoke(app, Command(resume={asked["left"]: "L"}), config())
    assert questions(rest) == {"right": asked["right"]}
    assert sorted(runs) == ["left", "left", "right"]
    assert drive.invoke(app, Command(resume="R"), config()) == {"out": "L", "other": "R"}
    assert runs.count("left") == 2


@pytest.mark.parametrize("asker", ["node", "effect", "subgraph"])
def test_a_swallowed_question_still_pauses_and_no_effect_acts_on_its_default(drive, saver, place, asker):
    paid, inner = [], chain(ask).compile()
    pay = effect(paid.append, name="pay")
    asking = {"node": ask, "effect": effect(ask), "subgraph": inner.invoke}[asker]

    def node(state):
        try:
            answer = asking(state)["out"]
        except Exception:
            answer = "default"
        pay(answer)

    app = place(node, saver)
    assert list(questions(drive.invoke(app, GO, config()))) == ["pay?"]
    drive.invoke(app, Command(resume="yes"), config())
    assert paid == ["yes"]


def test_an_answer_that_does_not_fit_can_be_given_again(drive, saver, place):
    def node(state):
        return {"out": interrupt("how many?", response_schema=int)}

    app = place(node, saver, error_handler=lambda state: {"out": "handled"})
    asked = drive.invoke(app, GO, config())["__interrupt__"]
    with pytest.raises(ValueError, match="integer"):
        drive.invoke(app, Command(resume="many"), config())
    assert list(drive.state(app, config()).interrupts) == asked
    assert drive.invoke(app, Command(resume="3"), config()) == {"out": 3}


def test_an_answer_that_does_not_fit_takes_its_update_back(drive, saver):
    def node(state):
        return {"out": interrupt("how many?", response_schema=int)}

    app = chain(node).compile(saver)
    drive.invoke(app, GO, config())
    with pytest.raises(ValueError, match="integer"):
        drive.invoke(app, Command(resume="many", update={"other": "approved"}), config())
    assert drive.state(app, config()).values == GO


def test_a_different_answer_at_an_old_checkpoint_forks_and_the_same_one_does_not(drive, saver, place):
    paid = []
    app = place.compile(chain(ask, paying(paid)), saver)
    drive.invoke(app, GO, config())
    pause = drive.state(app, config()).config
    drive.invoke(app, Command(resume="yes"), pause)
    with pytest.warns(RetomaWarning, match="did not act again"):
        drive.invoke(app, Command(resume="yes"), pause)
    assert drive.invoke(app, Command(resume="no"), pause) == {"out": "no"}
    assert paid == ["yes", "no"]


def test_an_edit_in_a_pause_keeps_the_question_the_effects_and_the_finished_sibling(drive, saver, place):
    runs = []
    draft = effect(lambda: runs.append("draft"))

    def review(state):
        draft()
        return {"out": interrupt("?")}

    def sibling(state):
        runs.append("sibling")

    app = place.compile(beside(review, sibling), saver)
    asked = drive.invoke(app, GO, config())["__interrupt__"]
    drive.update(app, config(), {"other": "edited"})
    assert list(drive.state(app, config()).interrupts) == asked
    # A node that calls the subgraph hands it the edited state, which comes too late.
    input = "with the new input" if place.keeps is False else "with the old input"
    with pytest.warns(RetomaWarning, match=input) if place.how == "invoked" else nullcontext():
        result = drive.invoke(app, Command(resume={asked[0].id: "yes"}), config())
    assert result == {"out": "yes", "other": "edited"}
    assert (runs.count("draft"), runs.count("sibling")) == (1, 2 if place.keeps is False else 1)


@pytest.mark.parametrize("handler", [None, lambda state: {"out": "handled"}], ids=["plain", "handler"])
def test_a_missing_node_is_refused_until_renamed_maps_it(drive, saver, journaled, handler):
    def review(state):
        return ask(state)

    drive.invoke(journaled(ask, saver), GO, config())
    unmapped = journaled(review, saver).builder.set_node_defaults(error_handler=handler).compile(saver)
    with pytest.raises(ResumeError, match="renamed="):
        drive.invoke(unmapped, Command(resume="yes"), config())
    mapped = journaled.compile(chain(review), saver, renamed={"ask": "review"})
    assert drive.invoke(mapped, Command(resume="yes"), config()) == {"out": "yes"}


def test_adding_a_node_during_a_pause_repeats_nothing(drive, saver, journaled):
    drafts = []

    def draft(state):
        drafts.append(1)

    def notify(state):
        return {"other": "notified"}

    drive.invoke(journaled.compile(chain(draft, ask), saver), GO, config())
    grown = journaled.compile(chain(draft, ask, notify), saver)
    assert drive.invoke(grown, Command(resume="yes"), config()) == {"out": "yes", "other": "notified"}
    assert drafts == [1]


def test_with_no_checkpointer_a_run_pauses_but_cannot_be_answered(drive, place):
    app = place(ask, None)
    assert list(questions(drive.invoke(app, GO))) == ["pay?"]
    with pytest.raises(ResumeError, match="checkpointer"):
        drive.invoke(app, Command(resume="yes"))


def test_an_answer_given_again_after_a_death_at_any_commit_is_used(drive, saver, place):
    app = place(ask_twice, saver)
    for commits in count():
        thread = config(commits)
        answer = Command(resume={questions(drive.invoke(app, GO, thread))["first"]: "a"})
        with dying(saver, commits) as died:
            drive.invoke(app, answer, thread)
        if not died:
            break
        assert list(questions(drive.invoke(app, answer, thread))) == ["second"]
        assert drive.invoke(app, Command(resume="b"), thread) == {"out": ("a", "b")}
    assert commits > 1


@pytest.mark.parametrize("gate", [{"interrupt_before": ["pay"]}, {"interrupt_after": ["draft"]}], ids=str)
def test_a_death_at_a_breakpoint_does_not_pass_it(drive, saver, journaled, gate):
    def draft(state):
        return {"out": "draft"}

    paid = []
    app = journaled.compile(chain(draft, paying(paid)), saver, **gate)
    for commits in count(1):
        with dying(saver, commits) as died:
            drive.invoke(app, GO, config(commits))
        if not died:
            break
        drive.invoke(app, None, config(commits))
        assert not paid
        drive.invoke(app, None, config(commits))
        assert paid.pop() == "draft"
    assert commits > 1
