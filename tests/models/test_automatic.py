"""With `durable_models`, a chat model that nobody wrapped is journaled, counted and held to the budget."""

import asyncio
import inspect
import json
from functools import partial, wraps

import pytest
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel
from support.driving import config
from support.provider import Failure, Provider, Reply, ToolCall
from support.scripted import Scripted

from retoma import Budget, Command, RetryPolicy, interrupt
from retoma._journal.reader import Reader
from retoma._threads.prompts import model_requests
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import BudgetExceededError
from retoma.func import entrypoint
from retoma.graph import START, MessagesState, StateGraph
from retoma.models import _automatic, durable

RESUME = Command(resume=True)


class City(BaseModel):
    """A city."""

    name: str


def numbered(request):
    if request.body.get("tools"):
        return Reply(tool_calls=[ToolCall("City", {"name": f"city {request.number}"})])
    return Reply(json.dumps({"name": f"city {request.number}"}))


@pytest.fixture
def api():
    return "openai"


@pytest.fixture
def plain(load):
    return lambda provider, *name: load(provider, *name).wrapped


@pytest.fixture
def graph(graph):
    return partial(graph, durable_models=True)


def reader(app):
    return Reader.open(app.checkpointer._backend, "t")


def said(result):
    if isinstance(result, list):
        return "".join(map(said, result))
    return result.text if isinstance(result, AIMessage) else repr(result)


def twice(drive, graph, runnable, method="invoke", input="hi"):
    """What a call gave before its node paused and after it restarted, and what both cost."""
    results = []

    def work():
        results.append(said((yield runnable, method, input)))
        interrupt("go on?")

    app = graph(work)
    drive.invoke(app, {}, config())
    drive.invoke(app, RESUME, config())
    return *results, reader(app).fold_until().spent


WAYS = {
    "invoke": (lambda model: model, "invoke", "hi", 1),
    "stream": (lambda model: model, "stream", "hi", 1),
    "batch": (lambda model: model, "batch", ["a", "b", "c"], 3),
    "tools": (lambda model: model.bind_tools([City]), "invoke", "hi", 1),
    "structured": (lambda model: model.with_structured_output(City), "invoke", "hi", 1),
    "with_retry": (lambda model: model.with_retry(), "invoke", "hi", 1),
    "with_fallbacks": (lambda model: model.with_fallbacks([model]), "stream", "hi", 1),
    "already durable": (durable, "invoke", "hi", 1),
    "already durable, streamed": (durable, "stream", "hi", 1),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_call_is_paid_and_counted_once(drive, graph, plain, way):
    build, method, input, calls = WAYS[way]
    with Provider(numbered) as provider:
        first, second, spent = twice(drive, graph, build(plain(provider)), method, input)
    assert first == second
    assert (len(provider.requests), spent.model_calls, spent.tokens) == (calls, calls, 15 * calls)
    assert spent.usd > 0


def test_generate_is_journaled(drive, graph, plain):
    with Provider(numbered) as provider:
        *_, spent = twice(drive, graph, plain(provider), "generate", [[HumanMessage("hi")]])
    assert (len(provider.requests), spent.model_calls, spent.tokens) == (1, 1, 15)


@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize("wrap", [durable, lambda model: model], ids=["durable", "plain"])
def test_a_stream_of_events_is_journaled(drive, graph, plain, wrap):
    with Provider(numbered) as provider:
        model = wrap(plain(provider))

        async def read(input):
            return await (await model.astream_events(input, version="v3")).output

        runnable = RunnableLambda(lambda input: model.stream_events(input, version="v3").output, read)
        first, second, spent = twice(drive, graph, runnable)
    assert first == second == '{"name": "city 1"}'
    assert (len(provider.requests), spent.model_calls, spent.tokens) == (1, 1, 15)


@pytest.mark.parametrize("setting", [None, False])
def test_without_the_setting_a_model_is_left_alone(drive, graph, plain, setting):
    with Provider(numbered) as provider:
        graph(lambda: None)  # another graph of this process has it
        first, second, spent = twice(drive, partial(graph, durable_models=setting), plain(provider))
    assert first != second
    assert spent.model_calls == 0


def test_a_subgraph_follows_its_parent_unless_it_says_otherwise():
    def calls(setting):
        model = Scripted(replies=["ok"])
        inner = entrypoint(durable_models=setting)(lambda _: (model.invoke("hi"), interrupt("go on?")))
        outer = entrypoint(InMemorySaver(), durable_models=True)(lambda _: inner.invoke(1))
        outer.invoke(1, config())
        outer.invoke(RESUME, config())
        return len(model.asked)

    assert (calls(None), calls(False)) == (1, 2)


def test_sync_code_in_an_async_node_is_journaled():
    model = Scripted(replies=["ok"])

    @entrypoint(InMemorySaver(), durable_models=True)
    async def app(_):
        model.invoke("on the loop")
        await asyncio.to_thread(model.invoke, "in a thread")
        interrupt("go on?")

    asyncio.run(app.ainvoke(1, config()))
    asyncio.run(app.ainvoke(RESUME, config()))
    assert len(model.asked) == 2


def test_retries_are_the_programs_own_and_errors_keep_their_type(drive, graph, plain):
    import openai

    with Provider(Failure(500)) as provider:
        model = plain(provider).with_retry(stop_after_attempt=2, wait_exponential_jitter=False)

        def work():
            yield model, "invoke", "hi"

        with pytest.raises(openai.InternalServerError):
            drive.invoke(graph(work), {}, config())
    assert len(provider.requests) == 2


def test_a_restart_does_not_pay_again_for_a_try_that_failed(drive, graph, plain):
    with Provider(Failure(500), numbered) as provider:
        model = plain(provider).with_retry(wait_exponential_jitter=False)
        first, second, _ = twice(drive, graph, model)
    assert first == second
    assert len(provider.requests) == 2


def test_a_restart_takes_the_fallbacks_reply_while_the_first_model_is_down(drive, graph, plain):
    with Provider(Failure(500)) as down, Provider(numbered) as up:
        first, second, _ = twice(drive, graph, plain(down).with_fallbacks([plain(up, "gpt-4o")]))
    assert first == second
    assert len(up.requests) == 1


def test_a_fallback_cannot_get_round_the_budget(drive, graph):
    model, spare = Scripted(replies=["ok"]), RunnableLambda(lambda _: AIMessage("spare"))

    def work():
        for prompt in "abc":
            yield model.with_fallbacks([spare]), "invoke", prompt

    with pytest.raises(BudgetExceededError):
        drive.invoke(graph(work, budget=Budget(model_calls=2)), {}, config())
    assert len(model.asked) == 2


@pytest.mark.parametrize("asker", ["with_retry", "the node's policy", "a resume"])
def test_a_reply_that_was_rejected_is_asked_for_again(drive, graph, plain, asker):
    with Provider(Reply("no JSON"), numbered) as provider:
        chain = plain(provider) | JsonOutputParser()
        if asker == "with_retry":
            chain = chain.with_retry(wait_exponential_jitter=False)

        def work():
            return (yield chain, "invoke", "hi")

        policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)
        app, input = graph(work, retry_policy=policy if asker == "the node's policy" else None), {}
        if asker == "a resume":
            with pytest.raises(ValueError, match="Invalid json"):
                drive.invoke(app, input, config())
            input = None
        assert drive.invoke(app, input, config()) == {"out": {"name": "city 2"}}


def test_a_reply_is_kept_when_its_node_fails_for_another_reason(drive, graph):
    model, errors = Scripted(replies=["ok"]), [ConnectionError("the database is down")]

    def work():
        yield model, "invoke", "hi"
        if errors:
            raise errors.pop()

    drive.invoke(graph(work, retry_policy=RetryPolicy.fixed(2, 0)), {}, config())
    assert len(model.asked) == 1


def test_prompts_are_stored_whole_at_a_cost_that_grows_with_the_chat():
    def chat(turns):
        model = Scripted(replies=[f"reply {n} " * 20 for n in range(turns)])
        builder = StateGraph(MessagesState).add_edge(START, "model")
        builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        app = builder.compile(InMemorySaver(), durable_models=True)
        for n in range(turns):
            app.invoke({"messages": [f"question {n} " * 20]}, config())
        *_, last = model_requests(reader(app))
        assert [m["content"] for m in last.prompt()["messages"]] == [m.content for m in model.asked[-1]]
        return sum(len(row) for _, row in app.checkpointer._backend.rows(reader(app).thread, 0, None, 10**6))

    assert chat(60) < 3.2 * chat(20)


@pytest.mark.parametrize("has_listener", [False, True])
def test_tokens_reach_the_stream_and_any_async_handler(has_listener):
    heard = []

    class Listener(AsyncCallbackHandler):
        async def on_llm_new_token(self, token, **call):
            heard.append((token, asyncio.get_running_loop()))

    async def answer(state):
        return {"messages": [await GenericFakeChatModel(messages=iter(["a b"])).ainvoke("hi")]}

    async def main():
        builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
        app = builder.compile(InMemorySaver(), durable_models=True)
        settings = {**config(), "callbacks": [Listener()] if has_listener else []}
        stream = app.astream({"messages": []}, settings, stream_mode="messages")
        tokens = [chunk.content async for chunk, _ in stream]
        assert tokens[:3] == ["a", " ", "b"]
        assert heard == [(token, asyncio.get_running_loop()) for token in tokens if has_listener]

    asyncio.run(main())


def test_instrumentation_that_came_before_ours_sees_the_callers_own_input(monkeypatch):
    seen, prompt = [], [HumanMessage("hi")]
    invoke = inspect.unwrap(BaseChatModel.invoke)

    @wraps(invoke)
    def instrumented(model, input, *more, **keywords):
        seen.append(input)
        return invoke(model, input, *more, **keywords)

    def answer(state):
        return {"messages": [GenericFakeChatModel(messages=iter(["so"])).invoke(prompt)]}

    ours, _ = _automatic._wrap_invoke(instrumented, BaseChatModel.ainvoke)
    monkeypatch.setattr(BaseChatModel, "invoke", ours)
    builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
    builder.compile(InMemorySaver(), durable_models=True).invoke({"messages": []}, config())
    assert seen == [prompt]
