"""The right behaviour for faults that users of graph runtimes have reported."""

import asyncio
import collections
import dataclasses
import operator
import sys
import time
import types
from typing import Annotated, Any, TypedDict

import pydantic
import pytest
import requests
from support.driving import config

from retoma._running.run import Run
from retoma.errors import ResumeError, RetomaWarning, SerializationError, UnknownInterruptError
from retoma.graph import START, StateGraph
from retoma.types import Command, RetryPolicy, interrupt


def test_resume_after_router_failure_reaches_the_next_node(drive, saver):
    """When a routing function fails once, resuming routes again and the run finishes."""

    class Parcel(TypedDict, total=False):
        weighed: bool
        shipped: bool

    outages = [ConnectionError("rate table offline")]

    def choose_carrier(state):
        if outages:
            raise outages.pop()
        return "ship"

    g = StateGraph(Parcel)
    g.add_node("weigh", lambda s: {"weighed": True})
    g.add_node("ship", lambda s: {"shipped": True})
    g.add_edge(START, "weigh")
    g.add_conditional_edges("weigh", choose_carrier, ["ship"])
    app = g.compile(saver)
    cfg = config("parcel")
    with pytest.raises(ConnectionError):
        drive.invoke(app, {"weighed": False}, cfg)
    assert drive.invoke(app, None, cfg) == {"weighed": True, "shipped": True}


def test_resume_never_reports_success_when_the_paused_node_was_renamed(drive, saver):
    """Resuming on a graph that lacks the paused node is refused, and the thread stays resumable."""

    class Claim(TypedDict, total=False):
        verdict: str

    def release(node_name):
        g = StateGraph(Claim).add_node(node_name, lambda s: {"verdict": interrupt("pay?")})
        return g.add_edge(START, node_name).compile(saver)

    old, new = release("assess"), release("assess_claim")
    cfg = config("claim")
    drive.invoke(old, {"verdict": "open"}, cfg)
    with pytest.raises(ResumeError, match="assess"):
        drive.invoke(new, Command(resume="pay"), cfg)
    assert drive.invoke(old, Command(resume="pay"), cfg) == {"verdict": "pay"}


def test_overlapping_runs_on_one_thread_lose_no_acknowledged_write(saver):
    """Two overlapping runs on a thread may queue or be refused, but each one that succeeds is kept."""

    class Till(TypedDict, total=False):
        item: str
        sold: Annotated[list, operator.add]

    async def ring_up(state):
        await asyncio.sleep(0)
        return {"sold": [state["item"]]}

    g = StateGraph(Till).add_node("ring_up", ring_up).add_edge(START, "ring_up")
    app = g.compile(saver)
    cfg = config("till")
    items = ["bread", "milk"]

    async def both():
        return await asyncio.gather(*(app.ainvoke({"item": i}, cfg) for i in items), return_exceptions=True)

    accepted = [
        i for i, r in zip(items, asyncio.run(both()), strict=True) if not isinstance(r, BaseException)
    ]
    assert accepted
    assert sorted(app.get_state(cfg).values["sold"]) == accepted


def test_answer_addressed_to_an_unknown_interrupt_is_refused(drive, saver):
    """An answer keyed by an id that is not pending on this thread raises instead of vanishing."""

    class Leave(TypedDict, total=False):
        reply: Any

    g = StateGraph(Leave).add_node("ask", lambda s: {"reply": interrupt("day off?")}).add_edge(START, "ask")
    app = g.compile(saver)
    here, there = (config(t) for t in ("here", "there"))
    own_id = drive.invoke(app, {"reply": ""}, here)["__interrupt__"][0].id
    foreign_id = drive.invoke(app, {"reply": ""}, there)["__interrupt__"][0].id
    with pytest.raises(UnknownInterruptError):
        drive.invoke(app, Command(resume={foreign_id: "granted"}), here)
    assert drive.invoke(app, Command(resume={own_id: "granted"}), here) == {"reply": "granted"}


def test_replaying_a_pause_with_another_answer_uses_the_new_answer(drive, saver):
    """Going back to a paused checkpoint and answering differently uses the new answer."""

    class Paint(TypedDict, total=False):
        colour: str

    g = StateGraph(Paint).add_node("ask", lambda s: {"colour": interrupt("colour?")}).add_edge(START, "ask")
    app = g.compile(saver)
    cfg = config("paint")
    drive.invoke(app, {"colour": ""}, cfg)
    paused = app.get_state(cfg).config
    assert drive.invoke(app, Command(resume="red"), paused) == {"colour": "red"}
    assert drive.invoke(app, Command(resume="blue"), paused) == {"colour": "blue"}


def test_retry_wait_respects_max_interval_with_jitter(monkeypatch, drive, saver):
    """Jitter never stretches the wait between attempts beyond max_interval."""

    class Job(TypedDict, total=False):
        done: bool

    waits = []

    def dial(state):
        if len(waits) < 11:
            raise ConnectionError("busy")
        return {"done": True}

    def sleep_until(run, moment):
        waits.append(moment - time.time())
        yield from ()

    monkeypatch.setattr(Run, "sleep_until", sleep_until)
    policy = RetryPolicy(initial_interval=0.002, max_interval=0.002, max_attempts=12, jitter=True)
    g = StateGraph(Job).add_node("dial", dial, retry_policy=policy).add_edge(START, "dial")
    assert drive.invoke(g.compile(saver), {"done": False}, config()) == {"done": True}
    assert max(waits) <= 0.002


def test_default_retry_tells_transient_from_permanent_http_errors(drive, saver):
    """The default policy retries a requests timeout and does not retry a 403."""

    class Job(TypedDict, total=False):
        done: bool

    def attempts_for(error):
        seen = []

        def call(state):
            seen.append(1)
            raise error

        policy = RetryPolicy(initial_interval=0.001, max_attempts=2, jitter=False)
        app = (
            StateGraph(Job).add_node("call", call, retry_policy=policy).add_edge(START, "call").compile(saver)
        )
        with pytest.raises(type(error)):
            drive.invoke(app, {"done": False}, config(type(error).__name__))
        return len(seen)

    forbidden = requests.Response()
    forbidden.status_code = 403
    assert {
        "timeout": attempts_for(requests.ReadTimeout()),
        "403": attempts_for(requests.HTTPError(response=forbidden)),
    } == {"timeout": 2, "403": 1}


def test_reducer_field_starts_from_its_declared_default(drive, saver):
    """A dataclass default is the starting value of a field that has a reducer."""

    @dataclasses.dataclass
    class Wallet:
        owner: str
        credits: Annotated[int, operator.add] = 100

    g = StateGraph(Wallet).add_node("spend", lambda s: {"credits": -30}).add_edge(START, "spend")
    assert drive.invoke(g.compile(saver), {"owner": "shop"}, config())["credits"] == 70


def test_reducer_is_found_before_other_annotations(drive, saver):
    """A reducer still applies when a description follows it inside Annotated."""

    class Basket(TypedDict):
        fruit: Annotated[list, operator.add, "everything picked so far"]

    g = StateGraph(Basket).add_node("pick", lambda s: {"fruit": ["pear"]}).add_edge(START, "pick")
    assert drive.invoke(g.compile(saver), {"fruit": ["fig"]}, config()) == {"fruit": ["fig", "pear"]}


def test_misspelt_state_key_is_reported(drive, saver):
    """Returning a key that no schema declares gives a warning naming it."""

    class Quote(TypedDict, total=False):
        total: int

    app = StateGraph(Quote).add_node("price", lambda s: {"totla": 9}).add_edge(START, "price").compile(saver)
    with pytest.warns(RetomaWarning, match="totla"):
        drive.invoke(app, {"total": 0}, config())


def test_invalid_update_does_not_make_history_unreadable(drive, saver):
    """After a node returns a value that fails validation, the thread's history can still be read."""

    class Stock(pydantic.BaseModel):
        units: int

    g = StateGraph(Stock)
    g.add_node("count", lambda s: {"units": "plenty"}).add_node("report", lambda s: {})
    app = g.add_edge(START, "count").add_edge("count", "report").compile(saver)
    cfg = config("stock")
    with pytest.raises(pydantic.ValidationError, match="units"):
        drive.invoke(app, {"units": 4}, cfg)
    assert {"units": 4} in [snapshot.values for snapshot in app.get_state_history(cfg)]


def test_counter_is_still_a_counter_after_a_pause(drive, saver):
    """A Counter in the state behaves the same after a resume as it did before the pause."""

    class Poll(TypedDict, total=False):
        votes: Any
        winner: str

    g = StateGraph(Poll).add_node("announce", lambda s: {"winner": s["votes"].most_common(1)[0][0]})
    app = g.add_edge(START, "announce").compile(saver, interrupt_before=["announce"])
    cfg = config("poll")
    drive.invoke(app, {"votes": collections.Counter(tea=5, coffee=2)}, cfg)
    assert drive.invoke(app, None, cfg)["winner"] == "tea"


def test_integer_wider_than_64_bits_survives_a_checkpoint(drive, saver):
    """Any Python int can be checkpointed and read back."""

    class Ledger(TypedDict):
        wei: int

    g = (
        StateGraph(Ledger)
        .add_node("convert", lambda s: {"wei": s["wei"] * 10**18})
        .add_edge(START, "convert")
    )
    app = g.compile(saver)
    cfg = config("ledger")
    drive.invoke(app, {"wei": 250}, cfg)
    assert app.get_state(cfg).values == {"wei": 250 * 10**18}


def test_value_whose_class_changed_is_not_silently_degraded(monkeypatch, drive, saver):
    """A stored object that no longer fits its class is an error."""

    class Account(TypedDict, total=False):
        plan: Any

    module = types.ModuleType("billing_models")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def deploy(field):
        module.Plan = dataclasses.make_dataclass("Plan", [field])
        module.Plan.__module__ = module.__name__

    deploy("tier")
    g = (
        StateGraph(Account)
        .add_node("sign_up", lambda s: {"plan": module.Plan("gold")})
        .add_edge(START, "sign_up")
    )
    app = g.compile(saver)
    cfg = config("account")
    drive.invoke(app, {"plan": None}, cfg)
    assert app.get_state(cfg).values["plan"] == module.Plan("gold")
    deploy("level")
    with pytest.raises(SerializationError, match="Plan"):
        app.get_state(cfg)
