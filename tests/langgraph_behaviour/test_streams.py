"""What each stream mode yields, and in what shape."""

import asyncio
import operator
import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from support.driving import collect, config

from retoma import START, RetryPolicy, StateGraph, interrupt
from retoma.config import get_stream_writer
from retoma.graph import MessagesState
from retoma.types import GraphOutput


class Tally(TypedDict, total=False):
    n: Annotated[int, operator.add]


def one(schema, node, name="work", **options):
    return StateGraph(schema).add_node(name, node, **options).add_edge(START, name)


def model(*replies):
    return GenericFakeChatModel(messages=iter(replies))


def count(state, writer):
    writer("counting")
    return {"n": 1}


def test_shapes(drive):
    app = one(Tally, one(Tally, count, "inner").compile()).compile()
    assert drive.stream(app, {"n": 1}) == [{"work": {"n": 2}}]
    assert drive.stream(app, {"n": 1}, stream_mode=["values"]) == [("values", {"n": 1}), ("values", {"n": 3})]
    assert drive.stream(app, {"n": 1}, stream_mode="custom") == []
    ((namespace, chunk),) = drive.stream(app, {"n": 1}, stream_mode="custom", subgraphs=True)
    assert (namespace[0].partition(":")[0], chunk) == ("work", "counting")
    assert drive.stream(app, {"n": 1}, version="v2") == [
        {"type": "updates", "ns": (), "data": {"work": {"n": 2}}}
    ]
    assert drive.invoke(app, {"n": 1}, stream_mode="updates") == [{"work": {"n": 2}}]


def test_an_unknown_mode_is_an_error(drive):
    with pytest.raises(ValueError, match="Did you mean 'updates'"):
        drive.stream(one(Tally, count).compile(), {}, stream_mode="update")


def test_v2_gives_the_schema_class_and_interrupts_apart(drive, saver):
    @dataclass
    class Draft:
        text: str

    app = one(Draft, lambda state: {"text": interrupt("Which?")}).compile(saver)
    output = drive.invoke(app, {"text": "a"}, config(), version="v2")
    assert isinstance(output, GraphOutput)
    assert (output.value, output.interrupts[0].value) == (Draft("a"), "Which?")
    last = drive.stream(app, {"text": "b"}, config("u"), stream_mode="values", version="v2")[-1]
    assert (last["data"], last["interrupts"][0].value) == (Draft("b"), "Which?")


def test_tasks_checkpoints_and_debug_agree_with_history(drive, saver):
    app = one(Tally, count).compile(saver)
    chunks = drive.stream(app, {"n": 1}, config(), stream_mode=["tasks", "checkpoints", "debug"])
    history = drive.history(app, config())[::-1]
    checkpoints = [data for mode, data in chunks if mode == "checkpoints"]
    assert [(c["config"], c["values"], tuple(c["next"])) for c in checkpoints] == [
        (s.config, s.values, s.next) for s in history
    ]
    started, ended = (data for mode, data in chunks if mode == "tasks")
    assert started["id"] == ended["id"] == history[1].tasks[0].id
    assert (started["input"], ended["result"]) == ({"n": 1}, {"n": 1})
    debug = [(data["type"], data["step"]) for mode, data in chunks if mode == "debug"]
    assert debug == [
        ("checkpoint", -1),
        ("checkpoint", 0),
        ("task", 1),
        ("task_result", 1),
        ("checkpoint", 1),
    ]


def test_a_custom_chunk_arrives_while_its_node_runs():
    seen = threading.Event()

    def wait(state):
        get_stream_writer()("waiting")
        return {"n": int(seen.wait(10))}

    chunks = one(Tally, wait).compile().stream({}, stream_mode=["custom", "updates"])
    assert next(chunks) == ("custom", "waiting")
    seen.set()
    assert list(chunks) == [("updates", {"work": {"n": 1}})]


def test_tokens_flow_from_invoke_and_a_returned_message_comes_once(drive):
    def talk(state):
        model("not for you").with_config(tags=["nostream"]).invoke("hi")
        return {"messages": [model("good morning").invoke("hi"), AIMessage("by hand")]}

    chunks = drive.stream(one(MessagesState, talk).compile(), {"messages": "hi"}, stream_mode="messages")
    assert [message.content for message, _ in chunks] == ["good", " ", "morning", "by hand"]
    assert {(meta["langgraph_node"], meta["langgraph_step"]) for _, meta in chunks} == {("work", 1)}


def test_tokens_that_a_retry_repeats_say_so(drive):
    llm, faults = model("first", "second"), [ConnectionError()]

    def talk(state):
        reply = llm.invoke("hi")
        if faults:
            raise faults.pop()
        return {"messages": reply}

    app = one(MessagesState, talk, retry_policy=RetryPolicy(initial_interval=0.001, jitter=False)).compile()
    chunks = drive.stream(app, {"messages": "hi"}, stream_mode="messages")
    assert [(message.content, meta["node_attempt"]) for message, meta in chunks] == [
        ("first", 1),
        ("second", 2),
    ]


def test_the_tools_mode_reports_any_tool_call(drive):
    @tool
    def double(n: int) -> int:
        """Double a number."""
        return n * 2

    app = one(Tally, lambda state: {"n": double.invoke({"n": 4})}).compile()
    started, finished = drive.stream(app, {}, stream_mode="tools")
    assert (started["event"], started["tool_name"], started["input"]) == ("tool-started", "double", {"n": 4})
    assert (finished["event"], finished["output"], finished["tool_call_id"]) == (
        "tool-finished",
        8,
        started["tool_call_id"],
    )


def test_a_chain_is_a_node_and_a_graph_is_a_link_of_a_chain(drive):
    class Text(TypedDict):
        text: str

    chain = (
        ChatPromptTemplate([("user", "{text}")])
        | model("ola", "oi")
        | StrOutputParser()
        | (lambda t: {"text": t})
    )
    app = one(Text, chain).compile()
    assert drive.invoke(app, {"text": "hello"}) == {"text": "ola"}
    assert drive.invoke(RunnableLambda(lambda t: {"text": t}) | app | (lambda s: s["text"]), "hi") == "oi"


def test_callbacks_see_the_graph_its_nodes_and_their_models_as_a_tree(drive):
    class Tree(BaseCallbackHandler):
        def __init__(self):
            self.names, self.parents, self.ended = {}, {}, 0

        def on_chain_start(self, *args, run_id, parent_run_id=None, name=None, **more):
            self.names[run_id] = name
            self.parents[name] = self.names.get(parent_run_id)

        def on_chat_model_start(self, *args, parent_run_id=None, **more):
            self.parents["model"] = self.names[parent_run_id]

        def on_chain_end(self, *args, **more):
            self.ended += 1

    inner = one(MessagesState, lambda state: {"messages": model("x").invoke("hi")}, "talk").compile(
        name="Inner"
    )
    tree = Tree()
    drive.invoke(one(MessagesState, inner).compile(name="Outer"), {"messages": "hi"}, {"callbacks": [tree]})
    assert tree.parents == {"Outer": None, "work": "Outer", "Inner": "work", "talk": "Inner", "model": "talk"}
    assert tree.ended == 4


def test_astream_events():
    async def talk(state):
        return {"messages": await model("bom dia").ainvoke("hi")}

    app = one(MessagesState, talk).compile(name="Chat")
    events = asyncio.run(collect(app.astream_events({"messages": "hi"}, version="v2")))
    assert [e["data"]["chunk"].content for e in events if e["event"] == "on_chat_model_stream"] == [
        "bom",
        " ",
        "dia",
    ]
    assert [(e["event"].removeprefix("on_chain_"), e["name"]) for e in events if "chain" in e["event"]] == [
        ("start", "Chat"),
        ("start", "work"),
        ("stream", "work"),
        ("end", "work"),
        ("stream", "Chat"),
        ("end", "Chat"),
    ]
    assert events[-1]["data"]["output"]["messages"][-1].content == "bom dia"
