"""What a node can be given, the special channels, node caching and the rest of a compiled graph's methods."""

import asyncio
import gc
import operator
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from support.driving import config

from retoma import START, Command, Send, StateGraph
from retoma.cache.memory import InMemoryCache
from retoma.cache.sqlite import SqliteCache
from retoma.channels import DeltaChannel, EphemeralValue, Topic
from retoma.checkpoint.sqlite import SqliteSaver
from retoma.config import get_config, get_store
from retoma.errors import GraphRecursionError
from retoma.graph import MessagesState
from retoma.managed import IsLastStep, RemainingSteps
from retoma.runtime import get_runtime
from retoma.store.memory import InMemoryStore
from retoma.store.sqlite import SqliteStore
from retoma.types import CachePolicy


class Note(TypedDict, total=False):
    text: str


def line(schema, *nodes, **more):
    named = [(f"n{place}", node) for place, node in enumerate(nodes)]
    return StateGraph(schema, **more).add_sequence(named).add_edge(START, "n0")


def test_config_runtime_store_and_context_reach_a_subgraph(drive, saver):
    @dataclass
    class Who:
        name: str

    def greet(state, config, runtime, store):
        assert (get_store(), get_runtime().context, get_config()["tags"]) == (store, runtime.context, ["t"])
        store.put(("seen",), runtime.context.name, {"thread": runtime.execution_info.thread_id})
        return {"text": f"{config['configurable']['greeting']} {runtime.context.name}"}

    store = InMemoryStore()
    app = line(Note, line(Note, greet).compile(), context_schema=Who).compile(saver, store=store)
    output = drive.invoke(app, {"text": ""}, config(greeting="Oi", tags=["t"]), context={"name": "Bia"})
    assert output == {"text": "Oi Bia"}
    assert store.get(("seen",), "Bia").value == {"thread": "t"}


def test_managed_values_count_down_and_are_not_stored(drive, saver):
    class Loop(TypedDict):
        left: RemainingSteps
        last: IsLastStep
        seen: Annotated[list, operator.add]

    app = line(Loop, lambda s: {"seen": [(s["left"], s["last"])]}).add_edge("n0", "n0").compile(saver)
    with pytest.raises(GraphRecursionError):
        drive.invoke(app, {"seen": []}, config(recursion_limit=4))
    assert drive.state(app, config()).values == {"seen": [(3, False), (2, False), (1, True), (0, False)]}


def test_channels(drive, saver):
    class Mixed(TypedDict, total=False):
        flash: Annotated[str, EphemeralValue]
        news: Annotated[list, Topic(str)]
        archive: Annotated[list, Topic(str, accumulate=True)]
        batches: Annotated[list, DeltaChannel(lambda old, writes: [*old, len(writes)])]

    write = {"flash": "!", "news": ["a", "b"], "archive": "a", "batches": None}
    app = line(Mixed, lambda s: write, lambda s: {"archive": [s["flash"], *s["news"]]}).compile(saver)
    expected = {"archive": ["a", "!", "a", "b"], "batches": [1]}
    assert drive.invoke(app, {}, config()) == drive.state(app, config()).values == expected
    assert drive.history(app, config())[1].values == {**write, "archive": ["a"], "batches": [1]}


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_a_cached_node_runs_once_for_each_input(drive, kind, tmp_path):
    calls = []
    cache = InMemoryCache() if kind == "memory" else SqliteCache(path=tmp_path / "cache.db")
    builder = StateGraph(Note).add_edge(START, "shout")
    builder.add_node(
        "shout", lambda s: calls.append(1) or {"text": s["text"].upper()}, cache_policy=CachePolicy()
    )
    app = builder.compile(cache=cache)
    assert [drive.invoke(app, {"text": text})["text"] for text in "aab"] == ["A", "A", "B"]
    assert drive.stream(app, {"text": "b"}) == [{"shout": {"text": "B"}, "__metadata__": {"cached": True}}]
    app.clear_cache()
    drive.invoke(app, {"text": "a"})
    assert len(calls) == 3


def test_batch_keeps_order_and_can_return_errors():
    app = line(Note, lambda state: {"text": str(1 // len(state["text"]))}).compile()
    inputs = [{"text": text} for text in ("a", "", "ab")]
    for outputs in (
        app.batch(inputs, return_exceptions=True),
        asyncio.run(app.abatch(inputs, return_exceptions=True)),
    ):
        assert (outputs[0], type(outputs[1]), outputs[2]) == ({"text": "1"}, ZeroDivisionError, {"text": "0"})
    with pytest.raises(ZeroDivisionError):
        app.batch(inputs)


def test_json_schemas_and_use_as_a_tool():
    app = line(Note, lambda state: {"text": state["text"][::-1]}).compile()
    assert app.get_input_jsonschema()["properties"]["text"]["type"] == "string"
    assert app.get_context_jsonschema() is None
    assert app.as_tool(name="flip", description="Reverse a text.").invoke({"text": "ab"}) == {"text": "ba"}


def test_the_core_imports_nothing_heavy():
    script = (
        "import sys, typing; from retoma.graph import StateGraph;"
        "g = StateGraph(typing.TypedDict('S', {'n': int})).add_node('a', lambda s: s);"
        "g.add_edge('__start__', 'a').compile().invoke({'n': 1});"
        "heavy = {'asyncio', 'langchain_core', 'pydantic', 'rich', 'sqlite3', 'typer'};"
        "print(sorted(heavy & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_what_is_left_out_names_its_replacement():
    with pytest.raises(ImportError, match=r"StateGraph\(MessagesState\)"):
        from retoma.graph import MessageGraph  # noqa: F401
    with pytest.raises(TypeError, match="stream modes"):
        line(Note, print).compile(transformers=[])


def test_names_are_found_where_tutorials_import_them_from():
    from retoma import types
    from retoma.constants import Send as Moved
    from retoma.graph.message import AnyMessage
    from retoma.managed.is_last_step import RemainingSteps as Steps

    assert (Moved, Steps, "AIMessage" in str(AnyMessage)) == (types.Send, RemainingSteps, True)


def test_a_generator_node_gives_its_last_yield():
    def draft(state):
        yield {"text": "first"}
        yield {"text": "second"}

    async def polish(state):
        yield {"text": state["text"].upper()}

    assert asyncio.run(line(Note, draft, polish).compile().ainvoke({"text": ""})) == {"text": "SECOND"}


def test_an_edit_of_an_old_checkpoint_is_the_step_after_it(drive, saver):
    app = line(Note, lambda s: {"text": "a"}, lambda s: {"text": "b"}).compile(saver)
    drive.invoke(app, {"text": ""}, config())
    old = drive.history(app, config())[1]
    edited = drive.state(app, drive.update(app, old.config, {"text": "c"}))
    assert (edited.metadata["step"], edited.parent_config) == (old.metadata["step"] + 1, old.config)


def test_all_who_share_a_connection_in_memory_share_its_contents():
    with closing(sqlite3.connect(":memory:")) as conn, closing(sqlite3.connect(":memory:")) as other:
        builder = line(Note, lambda state: None)
        builder.compile(SqliteSaver(conn)).invoke({"text": "kept"}, config())
        SqliteStore(conn).put(("a",), "b", {"c": 1})
        gc.collect()
        assert builder.compile(SqliteSaver(conn)).get_state(config()).values == {"text": "kept"}
        assert SqliteStore(conn).get(("a",), "b").value == {"c": 1}
        assert builder.compile(SqliteSaver(other)).get_state(config()).values == {}


def test_a_node_may_return_a_bare_send(drive):
    builder = line(Note, lambda state: Send("echo", "sent")).add_node("echo", lambda text: {"text": text})
    assert drive.invoke(builder.compile(), {"text": ""}) == {"text": "sent"}


def test_a_command_on_a_new_thread_is_its_input(drive, saver):
    builder = line(Note, lambda state: {"text": state["text"] + "!"})
    for app in (builder.compile(), builder.compile(saver)):
        assert drive.invoke(app, Command(update={"text": "hi"}), config()) == {"text": "hi!"}


def test_a_sync_router_never_runs_on_the_event_loop():
    async def choose():
        return "__end__"

    app = (
        line(Note, lambda state: None).add_conditional_edges("n0", lambda s: asyncio.run(choose())).compile()
    )
    assert [asyncio.run(app.ainvoke({"text": "a"})) for _ in range(5)] == [{"text": "a"}] * 5


def test_a_lone_string_is_streamed_as_the_message_that_it_becomes(drive):
    app = line(MessagesState, lambda state: {"messages": ("ai", "hello")}).compile()
    (_, update), (_, values) = drive.stream(app, {"messages": []}, stream_mode=["updates", "values"])[-2:]
    assert [update["n0"]["messages"]] == values["messages"]
