"""Every way to call a durable model is journaled, on the real SDKs."""

import asyncio
import json
import threading
import time
from contextlib import nullcontext

import pytest
from langchain_core.language_models import FakeListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.messages.content import create_text_block
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel
from support.driving import collect, config
from support.provider import Failure, Provider, Reply, ToolCall

from retoma import Budget, RateLimit
from retoma._threads.report import Report
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning
from retoma.func import entrypoint
from retoma.models import durable
from retoma.prebuilt import create_react_agent
from retoma.types import Command, interrupt

PROMPT = ChatPromptTemplate.from_messages([("user", "Say {word}")])
RESUME = Command(resume=True)


class City(BaseModel):
    """A city."""

    name: str


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def spent(app):
    return Report.open(app.checkpointer._backend, "t").fold.spent


def numbered(request):
    return Reply(f"reply number {request.number}")


def city(request):
    if request.body.get("tools"):
        return Reply(tool_calls=[ToolCall("City", {"name": "Recife"})])
    return Reply(json.dumps({"name": "Recife"}))


def twice(drive, graph, runnable, method, input):
    """What a call gave before its node paused and after it restarted, and what both cost."""
    results = []

    def work():
        results.append((yield runnable, method, input))
        interrupt("go on?")

    app = graph(work)
    drive.invoke(app, {}, config())
    drive.invoke(app, RESUME, config())
    return *results, spent(app)


SHAPES = {
    "plain": lambda model: model,
    "bound": lambda model: model.with_config(tags=["x"]).bind_tools([add]).bind(stop=["x"]),
    "made durable last": lambda model: durable(model.wrapped.bind_tools([add])),
    "made durable twice": durable,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_replayed_call_makes_no_request_and_is_free(drive, graph, load, shape):
    with Provider(numbered) as provider:
        live, replayed, cost = twice(drive, graph, SHAPES[shape](load(provider)), "invoke", "hi")
    assert live.text == "reply number 1"
    assert replayed == live
    assert (len(provider.requests), cost.model_calls, cost.tokens) == (1, 1, 15)


def test_each_item_of_a_batch_is_a_call(drive, graph, load):
    with Provider(numbered) as provider:
        live, replayed, cost = twice(drive, graph, load(provider), "batch", ["a", "b", "c"])
    assert replayed == live
    assert (len(provider.requests), cost.model_calls, cost.tokens) == (3, 3, 45)


def test_generate_is_a_call(drive, graph, load):
    with Provider(numbered) as provider:
        live, replayed, _ = twice(drive, graph, load(provider), "generate", [[HumanMessage("hi")]])
    assert live.generations[0][0].text == replayed.generations[0][0].text == "reply number 1"


def test_a_chain_streams_word_by_word_and_replays_in_one_piece(drive, graph, load):
    with Provider(numbered) as provider:
        chain = PROMPT | load(provider) | StrOutputParser()
        live, replayed, cost = twice(drive, graph, chain, "stream", {"word": "hi"})
    assert list(filter(None, live)) == ["reply ", "number ", "1"]
    assert replayed == ["reply number 1"]
    assert (len(provider.requests), cost.model_calls, cost.tokens) == (1, 1, 15)


@pytest.mark.parametrize("method", ["invoke", "stream"])
@pytest.mark.parametrize("include_raw", [False, True])
# langchain-openai gives this warning on any structured stream, durable or not.
@pytest.mark.filterwarnings("ignore:(?s)Pydantic serializer warnings.*field_name='parsed'")
def test_structured_output(drive, graph, load, method, include_raw):
    with Provider(city) as provider:
        model = load(provider).with_structured_output(City, include_raw=include_raw)
        *results, cost = twice(drive, graph, model, method, "Where?")
    for result in results:
        if method == "stream":
            result = [chunk for chunk in result if not include_raw or "parsed" in chunk][-1]
        assert (result["parsed"] if include_raw else result) == City(name="Recife")
    assert (len(provider.requests), cost.tokens) == (1, 15)


def test_a_schema_defined_inside_the_node(drive, graph, load):
    def work():
        class City(BaseModel):
            name: str

        found = yield model.with_structured_output(City), "invoke", "Where?"
        interrupt("go on?")
        return isinstance(found, City) and found.name

    with Provider(city) as provider:
        model, app = load(provider), graph(work)
        drive.invoke(app, {}, config())
        assert drive.invoke(app, RESUME, config()) == {"out": "Recife"}
    assert len(provider.requests) == 1


def test_a_streamed_reply_that_is_sent_back_is_the_same_after_a_restart(drive, graph, load):
    def work():
        first, *rest = yield model, "stream", "hi"
        reply = sum(rest, first)
        yield model, "invoke", ["hi", reply, {"role": "tool", "content": "3", "tool_call_id": "c"}]
        interrupt("go on?")
        return reply.tool_calls[0]["args"]

    with Provider(Reply("Adding up.", tool_calls=[ToolCall("add", {"a": 1, "b": 2}, "c")])) as provider:
        model, app = load(provider).bind_tools([add]), graph(work)
        drive.invoke(app, {}, config())
        assert drive.invoke(app, RESUME, config()) == {"out": {"a": 1, "b": 2}}
    assert len(provider.requests) == 2


CHANGES = {
    "key": (1, lambda load: (load(api_key="another-key-0123456789"), "hi")),
    "transport": (1, lambda load: (load(timeout=5).bind(extra_headers={"x-key": "1"}), "hi")),
    "message id": (1, lambda load: (load(), [HumanMessage("hi", id="drawn")])),
    "message": (2, lambda load: (load(), "hello")),
    "role": (2, lambda load: (load(), [AIMessage("hi")])),
    "model": (2, lambda load: (load("other"), "hi")),
    "parameter": (2, lambda load: (load(max_tokens=7), "hi")),
    "stop": (2, lambda load: (load(stop=["x"]), "hi")),
    "tools": (2, lambda load: (load().bind_tools([add]), "hi")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_makes_a_call_another_call(load, change):
    requests, changed = CHANGES[change]

    @entrypoint(checkpointer=InMemorySaver())
    def app(_):
        model, input = calls.pop(0)
        model.invoke(input)
        interrupt("go on?")

    with Provider() as provider:
        calls = [(load(provider), "hi"), changed(lambda *args, **more: load(provider, *args, **more))]
        app.invoke(1, config())
        with pytest.warns(RetomaWarning, match="twice") if requests == 2 else nullcontext():
            app.invoke(RESUME, config())
    assert (calls, len(provider.requests)) == ([], requests)


def test_ids_of_content_blocks_do_not_count_and_equal_calls_stay_apart(drive, graph):
    model = durable(FakeListChatModel(responses=list("abcd")))

    def work():
        replies = []
        for _ in range(2):
            replies.append((yield model, "invoke", [HumanMessage([create_text_block("hi")])]).text)
        interrupt("go on?")
        return replies

    app = graph(work)
    drive.invoke(app, {}, config())
    assert drive.invoke(app, RESUME, config()) == {"out": ["a", "b"]}


@pytest.mark.parametrize("budget", [None, Budget(model_calls=3)])
def test_a_react_agent_counts_each_call_once(drive, load, budget):
    script = Reply(tool_calls=[ToolCall("add", {"a": 1, "b": 2})]), Failure(529), Reply("It is 3.")
    with Provider(*script) as provider:
        agent = create_react_agent(load(provider), [add], checkpointer=InMemorySaver())
        result = drive.invoke(agent, {"messages": ["1+2?"]}, config(), budget=budget)
    assert [message.text for message in result["messages"]] == ["1+2?", "", "3", "It is 3."]
    assert (spent(agent).model_calls, spent(agent).tokens) == (3, 30)


def test_outside_a_run_it_is_an_ordinary_model(load):
    async def both():
        return await model.ainvoke("hi"), await collect(model.astream("hi"))

    with Provider(Reply("a b"), Reply("a b"), Reply("a b"), Reply("a b"), Failure(400)) as provider:
        model = load(provider, max_tokens=7)
        for reply, chunks in [(model.invoke("hi"), list(model.stream("hi"))), asyncio.run(both())]:
            assert (reply.text, [chunk.text for chunk in chunks if chunk.text]) == ("a b", ["a ", "b"])
        with pytest.raises(Exception, match="Scripted failure"):
            model.invoke("hi")
    assert (len(provider.requests), model.max_tokens) == (5, 7)


def test_a_thread_of_the_nodes_own_finds_the_run_through_its_config():
    model = durable(GenericFakeChatModel(messages=iter(["only once"])))

    @entrypoint(checkpointer=InMemorySaver())
    def app(_, config):
        replies = []
        thread = threading.Thread(target=lambda: replies.append(model.invoke("hi", config).text))
        thread.start()
        thread.join()
        interrupt("go on?")
        return replies

    app.invoke(1, config())
    assert app.invoke(RESUME, config()) == ["only once"]


def test_a_rate_limit_is_taken_by_requests_and_not_by_replays(drive, graph):
    limit = RateLimit(1, per=3600)
    live, replayed, _ = twice(
        drive, graph, durable(FakeListChatModel(responses=["a", "b"]), rate_limit=limit), "invoke", "hi"
    )
    assert live.text == replayed.text == "a"
    assert limit._take(time.monotonic()) > 0


@pytest.mark.parametrize("thing", ["openai:gpt-4o-mini", PROMPT | StrOutputParser(), None])
def test_anything_but_a_chat_model_is_refused(thing):
    with pytest.raises(TypeError, match="takes a LangChain chat model"):
        durable(thing)
