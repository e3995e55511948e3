"""`on_doubt="ask"`: a call that was cut off is repeated only when a person says so."""

from contextlib import suppress
from itertools import count

import pytest
from support.driving import config
from support.placing import GO, Died, dying, tries

from retoma import effect, idempotency_key
from retoma.errors import EffectMismatchError, RetomaError, SerializationError
from retoma.types import Command, interrupt


def sender(keys, deaths=1):
    @effect(on_doubt="ask")
    def send(*args):
        keys.append(idempotency_key())
        if len(keys) <= deaths:
            raise Died
        return "sent"

    return send


def sending(send):
    def node(state):
        return {"out": send()}

    return node


def insisting(send):
    def node(state):
        for _ in range(3):
            with suppress(Exception):
                return {"out": send()}
        return {"out": "gave up"}

    return node


def cut_off(drive, app, input=GO):
    """Run until the effect dies, resume, and return the question."""
    with pytest.raises(Died):
        drive.invoke(app, input, config())
    (shown,) = drive.invoke(app, None, config())["__interrupt__"]
    return shown


@pytest.mark.parametrize("caller", [sending, insisting])
@pytest.mark.parametrize(
    ("answer", "out", "calls"), [("retry", "sent", 2), ({"result": 7}, 7, 1), ({"result": None}, None, 1)]
)
def test_the_answer_decides(drive, saver, place, caller, answer, out, calls):
    keys = []
    app = place(caller(sender(keys)), saver)
    shown = cut_off(drive, app)
    assert (shown.value["effect"], shown.value["idempotency_key"]) == ("send", keys[0])
    assert drive.invoke(app, Command(resume=answer), config()) == {"out": out}
    assert keys == [keys[0]] * calls


def test_one_retry_does_not_cover_a_second_cut(drive, saver, place):
    keys = []
    app = place(sending(sender(keys, deaths=2)), saver)
    first = cut_off(drive, app)
    second = cut_off(drive, app, Command(resume="retry"))
    assert first.id != second.id
    assert len(keys) == 2


@pytest.mark.parametrize("caller", [sending, insisting])
def test_another_answer_is_refused_and_nothing_is_sent(drive, saver, place, caller):
    keys = []
    app = place(caller(sender(keys)), saver, retry_policy=tries(3, retry_on=Exception))
    shown = cut_off(drive, app)
    with pytest.raises(ValueError, match='"retry" or'):
        drive.invoke(app, Command(resume="yes"), config())
    assert drive.state(app, config()).interrupts == (shown,)
    assert drive.invoke(app, Command(resume={"result": 1}), config()) == {"out": 1}
    assert len(keys) == 1


def test_a_death_at_any_commit_never_sends_twice(drive, saver, place):
    keys, asked = [], 0
    app = place(sending(sender(keys, deaths=0)), saver)
    for commits in count(1):
        keys.clear()
        with dying(saver, commits) as died:
            drive.invoke(app, GO, config(commits))
        if not died:
            break
        if "__interrupt__" in (result := drive.invoke(app, None, config(commits))):
            asked += 1
            result = drive.invoke(app, Command(resume={"result": "sent"}), config(commits))
        assert (result, len(keys)) == ({"out": "sent"}, 1)
    assert asked == 1


@pytest.mark.parametrize("durability", [None, "exit"])
def test_it_refuses_to_act_when_its_start_cannot_be_stored(drive, saver, place, durability):
    keys = []
    app = place(sending(sender(keys)), saver if durability else None)
    with pytest.raises(RetomaError, match="checkpointer"):
        drive.invoke(app, GO, config(), durability=durability)
    assert not keys


def test_new_arguments_on_a_restart_raise_rather_than_act_twice(drive, saver, place):
    keys, clock = [], count()
    send = sender(keys, deaths=0)

    def node(state):
        send(next(clock))
        interrupt("?")

    app = place(node, saver)
    drive.invoke(app, GO, config())
    with pytest.raises(EffectMismatchError, match="key="):
        drive.invoke(app, Command(resume=1), config())
    assert len(keys) == 1


def test_a_result_that_cannot_be_stored_leaves_the_call_in_doubt(drive, saver, place):
    calls = []
    send = effect(lambda: calls.append(1) or object(), on_doubt="ask")
    app = place(sending(send), saver)
    with pytest.raises(SerializationError, match="in doubt"):
        drive.invoke(app, GO, config())
    assert "__interrupt__" in drive.invoke(app, None, config())
    assert calls == [1]


def test_a_hand_written_loop_does_not_repeat_a_call_whose_result_cannot_be_stored(drive, saver, place):
    calls = []
    send = effect(lambda: calls.append(1) or object(), on_doubt="ask")
    with suppress(SerializationError):
        drive.invoke(place(insisting(send), saver), GO, config())
    assert calls == [1]
