"""Each thread is written by LangGraph, moved, and then must end on retoma as it does on LangGraph."""

import datetime
import importlib
import operator
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
from support.driving import config

from retoma.checkpoint.memory import InMemorySaver
from retoma.diagnostics import replay

pytest.importorskip("langgraph.checkpoint.sqlite")

from langgraph.checkpoint.sqlite import SqliteSaver

from retoma._importing.errors import Refusal
from retoma._importing.mirror import mirror
from retoma._importing.source import hide_password, open_source
from retoma._importing.threads import move_thread

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    n: int


@dataclass
class Order:
    id: int


class Runtime(SimpleNamespace):
    """The names of one runtime, and the nodes that have run on it."""

    def __init__(self, package):
        for module in ("graph", "types", "func", "channels", "prebuilt"):
            loaded = importlib.import_module(f"{package}.{module}")
            vars(self).update({name: getattr(loaded, name) for name in loaded.__all__ if name[0] != "_"})
        self.ran, self.broken = [], True

    def chain(self, state=State, /, **nodes):
        builder, previous = self.StateGraph(state), self.START
        for name, node in nodes.items():
            builder.add_node(name, node or self.says(name)).add_edge(previous, name)
            previous = name
        return builder

    def says(self, name):
        return lambda state: self.ran.append(name) or {"log": [name]}

    def asks(self, *questions):
        return lambda state: {"log": [self.interrupt(question) for question in questions]}


class Move:
    def __init__(self, folder):
        self.path, self.saver = folder / "langgraph.db", InMemorySaver()
        self.old, self.new = Runtime("langgraph"), Runtime("retoma")
        self.connection = sqlite3.connect(self.path, check_same_thread=False)

    def start(self, build, **options):
        self.build, self.options = build, options
        self.theirs = self._compiled(self.old, SqliteSaver(self.connection))
        return self.theirs

    def _compiled(self, runtime, saver, **more):
        made = self.build(runtime)
        if hasattr(made, "compile"):
            return made.compile(saver, **self.options, **more)
        return made.copy({"checkpointer": saver})

    def over(self, build=None, **more):
        self.build = build or self.build
        self.ours = self._compiled(self.new, self.saver, **more)
        with open_source(str(self.path)) as source:
            moved = move_thread(source, mirror(self.ours, source.saver), self.ours, "t", self.saver._backend)
        assert self.new.ran == []
        self.old.ran.clear()
        return moved

    def answer(self, app, runtime, answers):
        asked = app.get_state(config()).interrupts
        resume = {question.id: answers[question.value] for question in asked if question.value in answers}
        return app.invoke(runtime.Command(resume=resume) if resume else None, config())

    def finish(self, answers=None):
        """Both go on from the same place, to the same end, through the same nodes."""
        before, after = (app.get_state(config()) for app in (self.theirs, self.ours))
        assert after.values == before.values
        assert after.metadata["step"] == before.metadata["step"]
        self.old.broken = self.new.broken = False
        self.assert_replays()
        ended = self.answer(self.ours, self.new, answers or {})
        assert ended == self.answer(self.theirs, self.old, answers or {})
        assert sorted(self.new.ran) == sorted(self.old.ran)
        self.assert_replays()
        return ended

    def assert_replays(self):
        ran = list(self.new.ran)
        report = replay(self.ours, self.saver, "t")
        assert report.ok, str(report)
        self.new.ran[:] = ran


@pytest.fixture
def move(tmp_path):
    made = Move(tmp_path)
    with closing(made.connection):
        yield made


def test_a_finished_thread_keeps_its_values_and_takes_new_input(move):
    log = [Order(1), datetime.date(2024, 2, 29), {1}, re.compile("x"), b"\0"]
    move.start(lambda rt: rt.chain(a=None)).invoke(
        {"log": log}, config(metadata={"user": "u", "api_key": "k"})
    )
    assert move.over() == ("done", [], 0)
    state = move.ours.get_state(config())
    assert state.metadata == {"source": "loop", "step": 1, "parents": {}, "user": "u"}
    assert state.created_at == move.theirs.get_state(config()).created_at
    assert move.ours.invoke({"log": ["more"]}, config()) == {"log": [*log, "a", "more", "a"]}


def test_sends_joins_deferred_nodes_siblings_and_answers(move):
    def build(rt):
        def sibling(state):
            rt.ran.append("sibling")
            return rt.Command(update={"n": 7, "log": ["sibling"]}, goto=["chosen", rt.Send("work", {"n": 0})])

        def work(state):
            return {
                "log": [rt.interrupt("work?") if state["n"] == 11 else rt.ran.append("work") or state["n"]]
            }

        builder = rt.chain(a=None, ask=rt.asks("first?", "second?")).add_node(sibling).add_node(work)
        for name in ("chosen", "joined", "late", "late_joined"):
            builder.add_node(name, rt.says(name), defer=name.startswith("late"))
        builder.add_edge("a", "sibling").add_edge("a", "late").add_edge(["ask", "a"], "joined")
        builder.add_edge(["sibling", "a"], "late_joined")
        return builder.add_conditional_edges(
            "a", lambda state: [rt.Send("work", {"n": n}) for n in range(12)]
        )

    theirs = move.start(build)
    theirs.invoke({"log": ["input"]}, config())
    move.answer(theirs, move.old, {"first?": "one"})
    assert move.over() == ("paused", ["ask", "work"], 2)
    log = move.finish({"second?": "two", "work?": "three"})["log"]
    assert log[:5] == ["input", "a", "one", "two", "sibling"] and log[-2:] == ["late", "late_joined"]


def test_a_finished_siblings_overwrite(move):
    def build(rt):
        builder = rt.chain(ask=rt.asks("go?")).add_node("reset", lambda state: {"log": rt.Overwrite(["new"])})
        return builder.add_edge(rt.START, "reset")

    move.start(build).invoke({"log": ["old"]}, config())
    move.over()
    assert move.finish({"go?": "yes"}) == {"log": ["new"]}


def test_a_fired_join_and_a_released_deferred_node_run_once(move):
    def build(rt):
        builder = rt.chain(a=None, b=None).add_node("joined", rt.asks("join?")).add_edge(["b", "a"], "joined")
        return builder.add_node("late", rt.asks("late?"), defer=True).add_edge("a", "late")

    theirs = move.start(build)
    theirs.invoke({"n": 1}, config())
    move.over()
    move.answer(move.ours, move.new, {"join?": 1})
    assert move.answer(move.ours, move.new, {"late?": 2})["log"] == ["a", "b", 1, 2]
    move.saver.delete_thread("t")
    move.answer(theirs, move.old, {"join?": 1})
    assert move.over() == ("paused", ["late"], 1)
    assert move.finish({"late?": 2})["log"] == ["a", "b", 1, 2]


def test_a_breakpoint_is_passed_on_resume(move):
    move.start(lambda rt: rt.chain(a=None, b=None), interrupt_before=["b"]).invoke({"n": 1}, config())
    assert move.over() == ("paused", ["b"], 0)
    assert move.finish()["log"] == ["a", "b"]


@pytest.mark.parametrize("error", [ValueError("no"), KeyboardInterrupt()], ids=["failed", "killed"])
def test_an_answer_survives_the_end_of_its_run(move, error):
    def build(rt):
        def pay(state):
            answer = rt.interrupt("pay?")
            if rt.broken:
                raise error
            return {"log": [answer]}

        return rt.chain(pay=pay)

    theirs = move.start(build)
    theirs.invoke({"n": 1}, config())
    with pytest.raises(type(error)):
        theirs.invoke(move.old.Command(resume="yes"), config())
    assert move.over().questions == 0
    move.new.broken = False
    assert move.ours.invoke(None, config())["log"] == ["yes"]


@pytest.mark.parametrize("source", ["__start__", "a"])
def test_a_router_that_failed_runs_again_without_its_node(move, source):
    def build(rt):
        builder = rt.chain(a=None).add_node("b", rt.says("b"))
        return builder.add_conditional_edges(source, lambda state: 1 / 0 if rt.broken else "b")

    with pytest.raises(ZeroDivisionError):
        move.start(build).invoke({"log": ["input"]}, config())
    move.over()
    move.new.broken = False
    assert move.ours.invoke(None, config())["log"] == ["input", "a", "b"]
    assert ("a" in move.new.ran) is (source != "a")


@pytest.mark.parametrize("called", [False, True])
def test_subgraphs_go_on_from_the_inside(move, called):
    def build(rt):
        deepest = rt.chain(p=None, q=rt.asks("first?", "second?")).compile()
        inner = rt.chain(m=None, deepest=deepest).compile()
        return rt.chain(a=None, inner=(lambda state: inner.invoke(state)) if called else inner, z=None)

    theirs = move.start(build)
    theirs.invoke({"n": 1}, config())
    theirs.invoke(move.old.Command(resume="one"), config())
    assert move.over() == ("paused", ["inner"], 1)
    assert move.finish({"second?": "two"})["log"][-3:] == ["one", "two", "z"]
    assert move.new.ran == ["z"]


def test_a_delta_channel(move):
    def build(rt):
        channel = rt.DeltaChannel(lambda log, writes: [*log, *(item for write in writes for item in write)])
        return rt.chain(TypedDict("Delta", {"log": Annotated[list, channel]}), a=None, ask=rt.asks("go?"))

    move.start(build).invoke({"log": ["input"]}, config())
    move.over()
    assert move.finish({"go?": 1}) == {"log": ["input", "a", 1]}


def test_an_entrypoint(move):
    def build(rt):
        @rt.entrypoint()
        def total(n, *, previous=None):
            return (previous or 0) + n + (rt.interrupt("more?") if n > 1 else 0)

        return total

    theirs = move.start(build)
    theirs.invoke(1, config())
    theirs.invoke(10, config())
    assert move.over() == ("paused", ["total"], 1)
    assert move.ours.invoke(move.new.Command(resume=100), config()) == 111


def react_agent(version):
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def build(rt):
        def pay(amount: int):
            """Pay."""
            return rt.interrupt(amount) if amount > 1 else rt.ran.append("pay") or "small"

        calls = [{"name": "pay", "args": {"amount": n}, "id": f"call{n}"} for n in (1, 2, 3)]
        replies = (
            [AIMessage("", tool_calls=calls)] if rt.Send.__module__.startswith("langgraph") else ["done"]
        )
        return rt.create_react_agent(Model(messages=iter(replies)), [pay], version=version)

    return build


def test_each_approval_reaches_its_own_tool_call(move):
    move.start(react_agent("v2")).invoke({"messages": ["pay"]}, config())
    assert move.over() == ("paused", ["tools", "tools"], 2)
    messages = move.answer(move.ours, move.new, {3: "three", 2: "two"})["messages"]
    assert [message.content for message in messages[2:]] == ["small", "two", "three", "done"]
    assert move.new.ran == []


def test_a_question_among_several_tool_calls_is_refused(move):
    move.start(react_agent("v1")).invoke({"messages": ["pay"]}, config())
    with pytest.raises(Refusal, match="which tool call"):
        move.over()


def test_a_renamed_node(move):
    move.start(lambda rt: rt.chain(ask=rt.asks("go?"))).invoke({"n": 1}, config())
    with pytest.raises(Refusal, match="node 'ask', which the graph lacks"):
        move.over(lambda rt: rt.chain(asks=rt.asks("go?")))
    move.over(renamed={"ask": "asks"})
    assert move.ours.invoke(move.new.Command(resume=1), config())["log"] == [1]


def with_task(rt):
    return rt.chain(a=lambda state: {"n": rt.task(lambda: 1)().result() + rt.interrupt("go?")})


def with_local_class(rt):
    @dataclass
    class Hidden:
        n: int

    return rt.chain(a=lambda state: {"log": [Hidden(1)]})


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (with_task, None, "@task"),
        (with_local_class, None, "Hidden, and that class is not loaded"),
        (lambda rt: rt.chain(s=rt.chain(a=None).compile(True)), None, "checkpointer=True"),
        (lambda rt: rt.chain(s=rt.chain(a=rt.asks("?")).compile(False)), None, "stored no checkpoint"),
        (lambda rt: rt.chain(a=None), lambda rt: rt.chain(rt.MessagesState, a=None), "graph's state lacks"),
        (
            lambda rt: rt.chain(a=None, b=rt.asks("?")).add_node("c", print).add_edge(["a", "b"], "c"),
            lambda rt: rt.chain(a=None, b=rt.asks("?"), c=None),
            "lacks that join",
        ),
    ],
)
def test_refusals_leave_no_thread_behind(move, old, new, reason):
    move.start(old).invoke({"n": 1}, config())
    with pytest.raises(Refusal, match=reason):
        move.over(new)
    assert list(move.saver.list(None)) == []


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hun/ter2", "hun%zzter2"])
def test_no_piece_of_a_password_is_shown(password):
    url = f"postgresql://me:{password}@127.0.0.1/db"
    shown = hide_password(f"{url} {password} {' '.join(re.split('[@/]', password))}", url)
    assert "hun" not in shown and "ter2" not in shown


def test_an_encrypted_thread_moves_with_its_key(move, monkeypatch):
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

    def build(runtime):
        return runtime.chain(a=None, b=runtime.asks("Go on?"))

    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    move.start(build)
    move.theirs = build(move.old).compile(SqliteSaver(move.connection, serde=serde))
    move.theirs.invoke({"log": []}, config())
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "w" * 16)
    with pytest.raises(Refusal, match="Set LANGGRAPH_AES_KEY to the key that wrote it"):
        move.over()
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "k" * 16)
    move.over()
    assert move.finish({"Go on?": "yes"}) == {"log": ["a", "yes"]}
