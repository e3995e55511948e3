"""A deploy that renames a key or removes a reducer loses nothing in silence."""

import operator
from typing import Annotated, TypedDict

import pytest
from support.driving import config
from support.small_graphs import chain, side_by_side

from retoma import Command
from retoma._engine import drift
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning, StrictModeError
from retoma.types import interrupt

Gathered = Annotated[list, operator.add]
WAYS = {
    "resume": lambda drive, app: drive.invoke(app, Command(resume=1), config()),
    "input": lambda drive, app: drive.invoke(app, {"ok": 0}, config()),
    "edit": lambda drive, app: drive.update(app, config(), {"ok": 0}),
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def schema(**keys):
    return TypedDict("State", {"ok": int, **keys}, total=False)


def ask(state):
    return {"ok": interrupt("?")}


def said(caught, words):
    return any(words in str(warning.message) for warning in caught)


@each_way
def test_a_renamed_keys_value_is_warned_of_and_stays_stored(way, drive, saver):
    old = chain(schema(discount=int), ask=ask).compile(saver)
    drive.invoke(old, {"discount": 30}, config())
    before, new = drive.history(old, config()), chain(schema(rebate=int), ask=ask)
    with pytest.raises(StrictModeError, match="'discount'"):
        way(drive, new.compile(saver, strict=True))
    assert drive.history(old, config()) == before
    with pytest.warns(RetomaWarning) as caught:
        way(drive, new.compile(saver))
    assert said(caught, "has data for 'discount'")
    assert drive.state(old, config()).values["discount"] == 30


@each_way
@pytest.mark.parametrize(("kind", "expected"), [(list, ["paid"]), (Gathered, ["in", "paid"])])
def test_a_finished_write_to_a_renamed_key_is_stored(kind, expected, way, drive):
    saver = InMemorySaver()
    old = side_by_side(schema(receipts=kind), pay=lambda _: {"receipts": ["paid"]}, ask=ask).compile(saver)
    drive.invoke(old, {"receipts": ["in"]}, config())
    new = side_by_side(schema(bills=kind), pay=lambda _: None, ask=ask).compile(saver)
    with pytest.warns(RetomaWarning) as caught:
        way(drive, new)
    assert said(caught, "'receipts'")
    assert drive.state(old, config()).values["receipts"] == expected


@each_way
@pytest.mark.parametrize("listed", [True, False], ids=["listed", "as the first release wrote it"])
@pytest.mark.parametrize("size", [1, 100_000], ids=["no snapshot", "snapshot"])
def test_a_removed_reducer_is_warned_of(size, listed, way, drive, monkeypatch):
    saver = InMemorySaver()
    with monkeypatch.context() as patched:
        if not listed:
            patched.setattr(drift, "reducers_to_record", lambda *_: None)
            patched.setattr("retoma._journal.frame.Frame._look_for_a_reducer", lambda *_: None)
        drive.invoke(chain(schema(log=Gathered), ask=ask).compile(saver), {"log": ["x" * size]}, config())
    new = chain(schema(log=list), ask=ask)
    with pytest.raises(StrictModeError, match="a reducer for 'log'"):
        way(drive, new.compile(saver, strict=True))
    with pytest.warns(RetomaWarning) as caught:
        way(drive, new.compile(saver))
    assert said(caught, "a reducer for 'log'")


def test_a_removed_reducer_is_news_only_once(drive):
    saver = InMemorySaver()
    drive.invoke(chain(schema(log=Gathered), a=lambda _: None).compile(saver), {"log": [1]}, config())
    new = chain(schema(log=list), a=lambda _: None).compile(saver)
    with pytest.warns(RetomaWarning, match="reducer"):
        drive.invoke(new, {}, config())
    assert drive.invoke(new, {"ok": 1}, config()) == {"ok": 1, "log": [1]}


@pytest.mark.parametrize("called", [False, True], ids=["as a node", "called in a node"])
def test_a_subgraphs_renamed_key_stops_a_strict_run_and_warns_another(called, drive):
    def deploy(key, **options):
        update = {key: 30}  # a closure over the name itself would draw the warning for another graph too
        inner = chain(schema(**{key: int}), set=lambda _: update, ask=ask).compile()
        return chain(schema(), inner=(lambda s: inner.invoke(s)) if called else inner).compile(
            saver, **options
        )

    saver = InMemorySaver()
    drive.invoke(deploy("discount"), {}, config())
    with pytest.raises(StrictModeError, match=r"subgraph of node 'inner'.*'discount'"):
        drive.invoke(deploy("rebate", strict=True), Command(resume=1), config())
    with pytest.warns(RetomaWarning, match="'discount'") as caught:
        assert drive.invoke(deploy("rebate"), Command(resume=1), config()) == {"ok": 1}
    assert len(caught) == 1


def test_a_removed_key_that_held_nothing_and_a_new_key_are_no_news(drive):
    saver = InMemorySaver()
    drive.invoke(chain(schema(log=Gathered), ask=ask).compile(saver), {}, config())
    new = chain(schema(other=int), ask=ask).compile(saver, strict=True)
    assert drive.invoke(new, Command(resume=1), config()) == {"ok": 1}
