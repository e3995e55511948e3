import asyncio
import threading
from typing import TypedDict

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from support.driving import config
from support.provider import API_KEY, Failure, Provider, Reply, ToolCall

from retoma import END, START, Send, StateGraph, effect
from retoma.checkpoint.memory import InMemorySaver
from retoma.func import entrypoint, task
from retoma.integrations.otel import instrument, uninstrument
from retoma.models import durable
from retoma.prebuilt import create_react_agent
from retoma.types import Command, RetryPolicy, interrupt

QUICKLY = RetryPolicy(initial_interval=0.001, jitter=False)


class Spans(InMemorySpanExporter):
    def paths(self):
        by_id = {span.context.span_id: span for span in self.get_finished_spans()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, by_id.values()))

    def named(self, name):
        return [span for span in self.get_finished_spans() if span.name == name]

    def statuses(self, name):
        return [span.attributes["retoma.status"] for span in self.named(name)]

    def text(self):
        return "".join(span.to_json() for span in self.get_finished_spans())


@pytest.fixture
def spans(caplog):
    exporter, provider = Spans(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    exporter.own = provider.get_tracer("test").start_as_current_span
    instrument(provider)
    yield exporter
    uninstrument()
    assert not caplog.get_records("call")  # OpenTelemetry logs its misuse, and does not raise


@effect
def fetch(what):
    return what


def graph(node, saver=None, **options):
    return StateGraph(dict).add_node("n", node, **options).add_edge(START, "n").compile(saver, name="g")


@pytest.mark.parametrize("how", ["invoke", "stream"])
def test_spans_nest_through_parallel_tasks_and_subgraphs(spans, drive, how):
    together = threading.Barrier(2, timeout=30)

    def leaf(state):
        together.wait()
        with spans.own("mine"):
            fetch(1)

    class State(TypedDict):
        unused: int

    inner = graph(leaf)
    builder = StateGraph(State).add_node("a", inner).add_node("b", lambda state: inner.invoke({}) and None)
    builder.add_edge(START, "a").add_edge(START, "b").add_conditional_edges("a", lambda state: END)
    with spans.own("request"):
        getattr(drive, how)(builder.compile(InMemorySaver(), name="shop"), {}, config())
    assert [path for path in spans.paths() if path.endswith("fetch")] == [
        f"request > invoke_workflow shop > task {n} > attempt {n} > task n > attempt n > mine > effect fetch"
        for n in "ab"
    ]
    assert any(path.startswith("request > invoke_workflow shop > task a > route") for path in spans.paths())


def test_runs_on_one_event_loop_keep_their_own_traces(spans):
    async def both():
        together = asyncio.Barrier(4)

        async def node(state):
            await together.wait()
            await asyncio.to_thread(fetch, 1)

        builder = StateGraph(dict).add_node("n", node, timeout=30)
        app = builder.add_conditional_edges(START, lambda state: [Send("n", {})] * 2).compile(name="g")
        await asyncio.gather(app.ainvoke({}), app.ainvoke({}))

    asyncio.run(both())
    assert spans.paths().count("invoke_workflow g > task n > attempt n > effect fetch") == 4
    assert len({span.parent.span_id for span in spans.named("effect fetch")}) == 4
    assert len({span.context.trace_id for span in spans.named("effect fetch")}) == 2


def test_the_tasks_of_an_entrypoint(spans, drive):
    @task
    def double(n):
        return fetch(n) * 2

    @entrypoint()
    def main(n):
        return double(n).result()

    assert drive.invoke(main, 2) == 4
    assert spans.paths()[-1].endswith("task main > attempt main > effect double > effect fetch")


def test_a_stream_does_not_adopt_its_readers_spans(spans):
    for _ in graph(lambda state: {"x": 1}).stream({}, stream_mode="values"):
        assert not trace.get_current_span().is_recording()
        break
    assert spans.statuses("invoke_workflow g") == ["stopped"]


def test_retries_replays_and_failures_hold_no_data(spans, drive):
    def node(state):
        raise ConnectionError(fetch(state["card"]))

    with pytest.raises(ConnectionError):
        app = graph(node, InMemorySaver(), retry_policy=QUICKLY)
        drive.invoke(app, {"card": "private-1"}, {"configurable": {"thread_id": "t", "user": "private-2"}})
    assert [span.attributes["retoma.attempt"] for span in spans.named("attempt n")] == [1, 2, 3]
    assert spans.statuses("effect fetch") == ["done", "replayed", "replayed"]
    assert [event.name for event in spans.named("task n")[0].events] == ["retry", "retry"]
    for span in spans.named("attempt n") + spans.named("task n") + spans.named("invoke_workflow g"):
        assert (span.status.is_ok, span.attributes["error.type"]) == (False, "ConnectionError")
    assert "private" not in spans.text()


def test_a_pause_is_no_error(spans, drive):
    app = graph(lambda state: {"x": interrupt("private?")}, InMemorySaver())
    drive.invoke(app, {}, config())
    drive.invoke(app, Command(resume="private!"), config())
    for name in ("invoke_workflow g", "task n", "attempt n"):
        assert spans.statuses(name) == ["paused", "done"]
    assert all(span.status.is_ok for span in spans.get_finished_spans())
    assert "private" not in spans.text()


def test_model_and_tool_calls_follow_the_genai_conventions(spans):
    from langchain_openai import ChatOpenAI

    def weather(city: str) -> str:
        """Tell the weather."""
        return "private sun"

    call = Reply(tool_calls=[ToolCall("weather", {"city": "private"}, "call_1")])
    with Provider(Failure(503), call, Reply("private")) as provider:
        model = ChatOpenAI(model="gpt-4o-mini", base_url=f"{provider.url}/v1", api_key=API_KEY, max_retries=0)
        agent = create_react_agent(durable(model, retry_policy=QUICKLY), [weather], name="helper")
        agent.invoke({"messages": [("user", "private")]}, config("t1"))

    def gen_ai(span):
        found = {name: value for name, value in span.attributes.items() if name.startswith("gen_ai.")}
        assert all(name in vars(gen_ai_attributes).values() for name in found)
        assert found.pop("gen_ai.conversation.id") == "t1"
        return {name.removeprefix("gen_ai."): value for name, value in found.items()}

    (run,), (tool,) = spans.named("invoke_workflow helper"), spans.named("execute_tool weather")
    chat, _ = spans.named("chat gpt-4o-mini")
    assert gen_ai(run) == {
        "operation.name": "invoke_workflow",
        "agent.name": "helper",
        "workflow.name": "helper",
    }
    assert gen_ai(tool) == {
        "operation.name": "execute_tool",
        "tool.name": "weather",
        "tool.call.id": "call_1",
    }
    assert gen_ai(chat) == {
        "operation.name": "chat",
        "provider.name": "openai",
        "request.model": "gpt-4o-mini",
        "usage.input_tokens": 10,
        "usage.output_tokens": 5,
    }
    assert (chat.kind, [event.name for event in chat.events]) == (trace.SpanKind.CLIENT, ["retry"])
    assert "private" not in spans.text() and API_KEY not in spans.text()


def test_uninstrument(spans):
    uninstrument()
    graph(lambda state: {"x": fetch(1)}).invoke({})
    assert spans.paths() == []
    with pytest.raises(TypeError, match="TracerProvider"):
        instrument(spans)
