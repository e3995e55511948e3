"""What `import langgraph` gives under the hook."""

import asyncio
import importlib
import operator
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableLambda, RunnableParallel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import push_message
from langgraph.graph.ui import delete_ui_message, push_ui_message, ui_message_reducer
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import RetryPolicy, TracePolicy, omit_payload
from support.scripted import calling
from typing_extensions import TypedDict

import retoma
from retoma._langgraph.names import ADDED
from retoma.errors import RetomaWarning

THREAD = {"configurable": {"thread_id": "t"}}


class Count(TypedDict):
    n: int


def add_one(state):
    return {"n": state["n"] + 1}


def one_node(action=add_one, schema=Count, **options):
    return StateGraph(schema).add_node("only", action, **options).add_edge(START, "only")


# Names


def test_the_classes_are_retomas_and_the_client_is_not():
    import langgraph_sdk

    retoma.install()
    assert StateGraph is retoma.StateGraph
    assert langgraph_sdk.get_client.__module__.startswith("langgraph_sdk")


def test_every_added_name_can_be_imported():
    for module, names in ADDED.items():
        view = importlib.import_module(f"langgraph.{module}".rstrip("."))
        assert [name for name in names if not hasattr(view, name)] == []


def test_private_names_stay_out_of_retomas_modules():
    from langgraph.constants import CONF

    assert CONF == "configurable"
    assert not hasattr(retoma.constants, "CONF")


@pytest.mark.parametrize(
    ("module", "name", "instead"),
    [
        ("pregel", "NodeBuilder", "StateGraph"),
        ("prebuilt", "ValidationNode", "ToolNode"),
        ("channels", "LastValueAfterFinish", "a reducer"),
        ("checkpoint.base", "copy_checkpoint", "SqliteSaver"),
        ("checkpoint.serde.jsonplus", "JsonPlusSerializer", "register_type"),
        ("stream", "UpdatesTransformer", "astream_events"),
    ],
)
def test_a_name_that_is_left_out_says_what_to_use(module, name, instead):
    assert not hasattr(importlib.import_module(f"langgraph.{module}"), name)
    with pytest.raises(ImportError, match=f"{name}.*{instead}"):
        __import__(f"langgraph.{module}", fromlist=[name])


def test_a_module_that_is_left_out_says_what_to_use():
    with pytest.raises(ImportError, match=r"langgraph\.cache\.redis.*SqliteCache"):
        importlib.import_module("langgraph.cache.redis")
    assert importlib.util.find_spec("langgraph.graph.graph") is None  # as programs ask of old releases


def test_what_would_do_nothing_is_refused():
    from langgraph.pregel import Pregel

    app = one_node().compile()
    assert isinstance(app, Pregel)
    with pytest.raises(TypeError, match="Use StateGraph"):
        Pregel(nodes={}, channels={})
    with pytest.raises(AttributeError, match=r"step_timeout.*timeout="):
        app.step_timeout = 5
    with pytest.raises(NotImplementedError, match="version 3"):
        app.astream_events({"n": 0}, version="v3")


def test_old_spellings():
    @dataclass
    class Settings:
        step: int

    class Whole(Count):
        hidden: str

    attempts = []

    def flaky(state, runtime):
        attempts.append(state)
        if len(attempts) == 1:
            raise ConnectionError
        return {"n": state["n"] + runtime.context.step, "hidden": "x"}

    builder = StateGraph(Whole, config_schema=Settings, input=Count, output=Count)
    builder.add_node(flaky, retry=RetryPolicy(initial_interval=0, jitter=False)).add_edge(START, "flaky")
    assert builder.compile().invoke({"n": 1}, context={"step": 2}) == {"n": 3}


# Compiled graphs


def test_a_graph_is_a_runnable(drive):
    app = one_node().compile()
    assert isinstance(app, Runnable)
    chain = RunnableLambda(lambda n: {"n": n}) | app | app.with_retry() | operator.itemgetter("n")
    assert drive.invoke(chain, 1) == 3
    assert list(app.input_schema.model_json_schema()["properties"]) == ["n"]


def test_a_chain_draws_the_graph_inside_it():
    app = one_node().compile()
    for chain in (RunnableLambda(add_one) | app | add_one, RunnableParallel(a=app, b=add_one)):
        assert "only" in [node.name for node in chain.get_graph().nodes.values()]
        assert "only" in chain.get_graph().draw_mermaid()
    assert "__start__ --> only" in app.get_graph().draw_mermaid()


def test_a_result_of_version_2_can_be_read_by_key():
    result = one_node().compile().invoke({"n": 1}, version="v2")
    assert result["n"] == 2
    assert "n" in result and "__interrupt__" not in result


def test_a_saver_is_told_that_its_put_is_not_called():
    class Audited(InMemorySaver):
        def put(self, *args):
            raise AssertionError

    with pytest.warns(RetomaWarning, match="Audited defines 'put', which retoma never calls"):
        one_node().compile(Audited()).invoke({"n": 1}, THREAD)


def test_a_tool_node_can_be_tested_alone():
    def whoami(runtime: ToolRuntime):
        """Say who is asking."""
        return f"{runtime.context}, {type(runtime.store).__name__}"

    node, runtime = ToolNode([whoami]), Runtime(context="ana", store=InMemoryStore())
    for given in ({"runtime": runtime}, {"config": {"configurable": {"__pregel_runtime": runtime}}}):
        assert node.invoke([calling("whoami")], **given)[0].text == "ana, InMemoryStore"


def test_a_trace_policy_keeps_payloads_out_of_events():
    policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)
    app = one_node(trace_policy=policy).compile()

    async def events():
        return [event async for event in app.astream_events({"n": 41}) if event["name"] == "only"]

    start, *_, end = asyncio.run(events())
    assert (start["event"], end["event"]) == ("on_chain_start", "on_chain_end")
    assert "41" not in str(start["data"]) and "42" not in str(end["data"])


def test_a_node_can_be_tested_alone():
    async def doubled(state, config):
        return {"n": state["n"] * config["configurable"]["by"]}

    nodes = one_node().add_node(doubled).add_node("inner", one_node().compile()).compile().nodes
    assert nodes["only"].invoke({"n": 1}) == nodes["inner"].invoke({"n": 1}) == {"n": 2}
    assert asyncio.run(nodes["doubled"].ainvoke({"n": 2}, {"configurable": {"by": 3}})) == {"n": 6}


def test_subgraphs_are_listed():
    inner = one_node().compile()
    middle = one_node(inner).compile()
    top = one_node(lambda state: middle.invoke(state)).compile()
    assert list(top.get_subgraphs()) == [("only", middle)]
    assert list(top.get_subgraphs(recurse=True)) == [("only", middle), ("only|only", inner)]
    assert list(top.get_subgraphs(namespace="only|only", recurse=True)) == [("only|only", inner)]


# Pushing from inside a node


class Screen(MessagesState):
    ui: Annotated[list, ui_message_reducer]


def test_ui_messages_are_streamed_and_stored(drive):
    def show(state):
        push_ui_message("card", {"city": "Oslo"}, id="1", message=AIMessage("", id="m"))
        push_ui_message("card", {"degrees": 3}, id="1", merge=True)
        delete_ui_message(push_ui_message("spinner", {})["id"])
        push_ui_message("toast", {}, state_key=None)

    app = one_node(show, Screen).compile(InMemorySaver())
    chunks = list(drive.stream(app, {"messages": []}, THREAD, stream_mode="custom"))
    assert [chunk.get("name") for chunk in chunks] == ["card", "card", "spinner", None, "toast"]
    assert chunks[0]["metadata"]["message_id"] == "m"
    (card,) = app.get_state(THREAD).values["ui"]
    assert card["props"] == {"city": "Oslo", "degrees": 3}


def test_a_pushed_message_is_streamed_once_and_stored(drive):
    def speak(state):
        push_message(AIMessage("working"))
        return {"messages": [AIMessage("done")]}

    app = one_node(speak, Screen).compile(InMemorySaver())
    chunks = drive.stream(app, {"messages": []}, THREAD, stream_mode="messages")
    assert [message.text for message, _ in chunks] == ["working", "done"]
    assert [message.text for message in app.get_state(THREAD).values["messages"]] == ["working", "done"]
    with pytest.raises(RuntimeError, match="outside a graph"):
        push_message("late")
