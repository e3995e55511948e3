"""What ag-ui, langmem and other distributions' stores count on, in the shapes in which they use it."""

import asyncio
import importlib
import sys

import pytest
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import StateUpdate
from support.driving import config
from support.scripted import calling

from retoma._engine.results import SPARE_KEYS
from retoma.errors import RetomaWarning


def chain(*nodes, **options):
    builder = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, nodes[0][0])
    return builder.compile(InMemorySaver(), **options)


def test_the_config_of_a_node_and_of_a_tool_has_the_runtime(drive):
    stores = []

    def look(config: RunnableConfig):
        """Look."""
        stores.append(config["configurable"]["__pregel_runtime"].store)

    app = chain(("n", lambda state, config: look(config)), ("tools", ToolNode([look])), store=InMemoryStore())
    drive.invoke(app, {"messages": [calling("look")]}, config())
    assert stores == [app.store, app.store]


def test_the_keys_that_ag_ui_always_sends_get_no_warning_but_others_do(tmp_path, monkeypatch):
    (tmp_path / "ag_ui_langgraph.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    try:
        importlib.import_module("ag_ui_langgraph")
        app = chain(("n", lambda state: None))
        app.invoke({"messages": [], "tools": [], "stream_subgraphs": True}, config())
        app.update_state(config(), {"ag-ui": {}, "copilotkit": {}, "tools": []}, as_node="n")
        with pytest.warns(RetomaWarning, match="'colour' from the input"):
            app.invoke({"messages": [], "colour": "red"}, config())
        with pytest.warns(RetomaWarning, match="'tools' from node 'n'"):
            chain(("n", lambda state: {"tools": []})).invoke({"messages": []}, config())
    finally:
        del sys.modules["ag_ui_langgraph"]
        SPARE_KEYS.clear()


def test_a_store_that_defines_only_abatch_serves_sync_and_async_nodes():
    class Remote(AsyncBatchedBaseStore):
        items = InMemoryStore()

        async def abatch(self, ops):
            return await self.items.abatch(ops)

    async def read(state, store):
        with pytest.raises(asyncio.InvalidStateError, match="Await its async twin"):
            store.get(("a",), "k")
        return {"messages": (await store.aget(("a",), "k")).value["text"]}

    async def main():
        write = "write", lambda state, store: store.put(("a",), "k", {"text": "kept"})
        return await chain(write, ("read", read), store=Remote()).ainvoke({"messages": []}, config())

    assert asyncio.run(main())["messages"][-1].text == "kept"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_history_is_copied_into_a_thread_in_bulk(is_async):
    app = chain(("a", lambda state: {"messages": "ran a"}), ("b", lambda state: {"messages": "ran b"}))
    steps = [[StateUpdate({"messages": "hello"}, START)], [({"messages": "as a"}, "a")]]
    if is_async:
        last = asyncio.run(app.abulk_update_state(config(), steps))
    else:
        last = app.bulk_update_state(config(), steps)
    assert app.get_state(last).next == ("b",)
    assert [message.text for message in app.invoke(None, config())["messages"]] == ["hello", "as a", "ran b"]


@pytest.mark.parametrize("step", [[], [({}, "a"), ({}, "a")]])
def test_a_bulk_update_that_is_refused_writes_nothing(step):
    app = chain(("a", lambda state: None))
    with pytest.raises(ValueError, match="bulk_update_state"):
        app.bulk_update_state(config(), [[({"messages": "hello"}, "a")], step])
    assert app.get_state(config()).values == {}
