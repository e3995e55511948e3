"""A node that calls LangChain tools by itself, with no ToolNode, does not repeat those that finished."""

import asyncio
import threading
from uuid import uuid4

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from support.driving import config
from support.scripted import calling

from retoma.errors import RetomaWarning, StrictModeError


def graph_of(node, **options):
    return StateGraph(dict).add_node("n", node).add_edge(START, "n").compile(InMemorySaver(), **options)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool
    def pay(order: str) -> str:
        """Pay."""
        paid.append(order)
        return f"receipt {len(paid)}"

    return pay


@pytest.mark.parametrize(("durable", "orders"), [(None, "aab"), (False, "aabaab")])
def test_a_restart_gets_the_results_back(pay, paid, durable, orders):
    def node(state):
        call = {"type": "tool_call", "name": "pay", "args": {"order": "b"}, "id": "c"}
        receipts = [pay.invoke({"order": "a"}), pay.run("a"), pay.invoke(call).content]
        interrupt("Go on?")
        return {"receipts": receipts}

    app = graph_of(node, durable_models=durable)
    app.invoke({}, config("t"))
    receipts = app.invoke(Command(resume=True), config("t"))["receipts"]
    assert "".join(paid) == orders
    assert receipts == [f"receipt {len(orders) - n}" for n in (2, 1, 0)]


def test_of_gathered_calls_only_the_unfinished_is_made_again(pay, paid):
    tries = []

    @tool
    async def mail(to: str) -> str:
        """Send a letter."""
        tries.append(to)
        if len(tries) == 1:
            raise ConnectionError
        return "sent"

    async def node(state, config):
        results = await asyncio.gather(pay.ainvoke("a", config), mail.ainvoke("bo"), return_exceptions=True)
        interrupt("Go on?")
        return {"results": results}

    async def both_runs(app):
        await app.ainvoke({}, config("t"))
        return await app.ainvoke(Command(resume=True), config("t"))

    assert asyncio.run(both_runs(graph_of(node))) == {"results": ["receipt 1", "sent"]}
    assert (paid, tries) == (["a"], ["bo", "bo"])


def test_a_tool_may_ask_and_its_answer_is_kept():
    @tool
    def size() -> str:
        """Ask."""
        return interrupt("Size?")

    app = graph_of(lambda state: {"both": [size.invoke({}), interrupt("Colour?")]})
    app.invoke({}, config("t"))
    app.invoke(Command(resume="M"), config("t"))
    assert app.invoke(Command(resume="red"), config("t")) == {"both": ["M", "red"]}


def test_a_result_that_cannot_be_stored_is_returned_with_a_warning():
    @tool
    def lock() -> object:
        """Make a lock."""
        return threading.Lock()

    with pytest.warns(RetomaWarning, match="tool 'lock'.*cannot be stored"):
        ended = graph_of(lambda state: {"held": lock.invoke({}).locked()}).invoke({}, config("t"))
    assert ended == {"held": False}


def remembering(make_key, **options):
    def node(state, store):
        store.put(("memories",), make_key(), {"likes": "cats"})
        interrupt("Go on?")

    app = graph_of(node, store=InMemoryStore(), **options)
    app.invoke({}, config("t"))
    return app


def test_a_memory_is_not_stored_under_a_second_random_key_in_silence():
    app = remembering(uuid4)
    [first] = app.store.search(("memories",))
    with pytest.warns(RetomaWarning, match=f"had put under '{first.key}'"):
        app.invoke(Command(resume=True), config("t"))

    app = remembering(uuid4, strict=True)
    with pytest.raises(StrictModeError):
        app.invoke(Command(resume=True), config("t"))
    assert len(app.store.search(("memories",))) == 1


def test_a_put_under_the_same_key_is_made_again_with_no_warning():
    key = uuid4()
    app = remembering(lambda: key)
    app.store.delete(("memories",), key)
    app.invoke(Command(resume=True), config("t"))
    assert app.store.get(("memories",), key).value == {"likes": "cats"}


def test_a_task_that_restarts_gets_its_tools_results_back(pay, paid):
    @task
    def settle():
        return [pay.invoke("a"), interrupt("Go on?")]

    app = graph_of(lambda state: {"both": settle().result()})
    app.invoke({}, config("t"))
    assert app.invoke(Command(resume="yes"), config("t")) == {"both": ["receipt 1", "yes"]}
    assert paid == ["a"]


def test_a_tool_that_another_tool_or_a_wrapper_calls_is_not_repeated(drive, pay, paid):
    @tool
    def order() -> str:
        """Pay, and then ask."""
        return pay.invoke("by the tool") + interrupt("Ship it?")

    def fee(request, handler):
        pay.invoke("by the wrapper")
        return handler(request)

    node = ToolNode([order], wrap_tool_call=fee)
    app = graph_of(node)
    drive.invoke(app, {"messages": [calling("order")]}, config("t"))
    assert drive.invoke(app, Command(resume="!"), config("t"))["messages"][-1].text == "receipt 2!"
    assert paid == ["by the wrapper", "by the tool"]
