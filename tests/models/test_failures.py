"""Failed and unfinished replies, and what streams show of them."""

import asyncio
import threading
from collections import defaultdict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from pydantic import BaseModel
from support.driving import config
from support.provider import API_KEY, Failure, Hangup, Provider, Reply

from retoma import open_checkpointer
from retoma.checkpoint.memory import InMemorySaver
from retoma.func import entrypoint
from retoma.models import durable
from retoma.retry import triage
from retoma.types import Command, RetryPolicy, interrupt

FAULTS = {
    "529": Failure(529),
    "429": Failure(429, headers={"retry-after": "0"}),
    "hangup": Hangup(),
    "cut": Reply("half a", fault="cut"),
    "no_stop": Reply("half a", fault="no_stop"),
    "overload": Reply("half a", fault="overload"),
}


def says(model, method="invoke"):
    def work():
        reply = yield model, method, "hi"
        return "".join(chunk.text for chunk in reply) if method == "stream" else reply.text

    return work


def test_passing_failures_are_retried(drive, graph, load):
    with Provider(*FAULTS.values(), Reply("whole")) as provider:
        app = graph(says(load(provider, retry_policy=RetryPolicy.fixed(9, 0))))
        assert drive.invoke(app, {}, config()) == {"out": "whole"}
    assert len(provider.requests) == len(FAULTS) + 1


@pytest.mark.parametrize(("failure", "requests"), [(Failure(401), 1), (Failure(529), 3)])
def test_retries_follow_triage_and_do_not_multiply(drive, graph, load, failure, requests):
    with Provider(failure) as provider, pytest.raises(Exception, match="Scripted failure"):
        drive.invoke(graph(says(load(provider)), retry_policy=RetryPolicy.fixed(3, 0)), {}, config())
    assert len(provider.requests) == requests


def test_the_messages_stream_has_each_attempts_tokens_once(drive, graph, load):
    script = FAULTS["no_stop"], FAULTS["cut"], Reply("all of it")
    with Provider(*script) as provider:
        model = load(provider)

        def work():
            return (yield model, "invoke", "hi")

        tokens = defaultdict(list)
        for chunk, metadata in drive.stream(graph(work), {}, config(), stream_mode="messages"):
            tokens[metadata["langgraph_node"], metadata["effect_attempt"]] += filter(None, [chunk.text])
    half = ["half ", "a"]
    assert tokens == {("node", 1): half, ("node", 2): half, ("node", 3): ["all ", "of ", "it"]}


def test_a_caller_of_stream_and_the_messages_stream_each_get_the_tokens_once(drive, graph, load):
    with Provider(Reply("a b")) as provider:
        parts = drive.stream(
            graph(says(load(provider), "stream")), {}, config(), stream_mode=["messages", "values"]
        )
    assert [part[0].text for mode, part in parts if mode == "messages" and part[0].text] == ["a ", "b"]
    assert parts[-1] == ("values", {"out": "a b"})


def test_a_stream_is_retried_until_its_caller_has_been_given_text(drive, graph, load):
    empty = Failure(200, body=b"")
    script = Failure(529), Reply(fault="overload"), Reply(fault="no_stop"), empty, Reply("whole")
    with Provider(*script) as provider:
        app = graph(says(load(provider, retry_policy=RetryPolicy.fixed(9, 0)), "stream"))
        assert drive.invoke(app, {}, config()) == {"out": "whole"}
    assert len(provider.requests) == len(script)


@pytest.mark.parametrize("fault", ["cut", "no_stop", "overload"])
def test_a_stream_that_fails_later_is_not_recorded_and_is_its_nodes_to_retry(drive, graph, load, fault):
    with Provider(FAULTS[fault], FAULTS[fault], Reply("whole")) as provider:
        work = says(load(provider), "stream")
        with pytest.raises(Exception) as raised:
            drive.invoke(graph(work), {}, config())
        assert triage(raised.value).kind in ("transient", "overloaded")
        app = graph(work, retry_policy=RetryPolicy.fixed(2, 0))
        assert drive.invoke(app, {}, config()) == {"out": "whole"}


class City(BaseModel):
    name: str


def test_streamed_json_that_is_cut_short_is_retried(drive, graph, load):
    with Provider(Reply('{"name": "Rec', fault="no_stop"), Reply('{"name": "Recife"}')) as provider:
        model = load(provider).with_structured_output(City, method="json_schema")

        def work():
            return (yield model, "invoke", "Where?").name

        parts = drive.stream(graph(work), {}, config(), stream_mode=["messages", "values"])
    assert parts[-1] == ("values", {"out": "Recife"})


def test_a_server_that_never_sends_a_stop_reason_can_be_trusted(drive, graph, load):
    with Provider(FAULTS["no_stop"]) as provider:
        app = graph(says(load(provider, require_finish_signal=False), "stream"))
        assert drive.invoke(app, {}, config()) == {"out": "half a"}


class CannotStream(GenericFakeChatModel):
    disable_streaming: bool = True


@pytest.mark.parametrize("cls", [GenericFakeChatModel, CannotStream])
@pytest.mark.parametrize("method", ["invoke", "stream"])
def test_other_models_need_no_stop_reason(drive, graph, cls, method):
    app = graph(says(durable(cls(messages=iter([AIMessage("a b")]))), method))
    assert drive.invoke(app, {}, config()) == {"out": "a b"}


def test_a_stream_that_is_left_unread_is_still_recorded(load):
    kept = []

    @entrypoint(checkpointer=InMemorySaver())
    def app(_):
        kept.append(model.stream("hi"))
        text = next(chunk.text for chunk in kept[-1] if chunk.text)
        interrupt("go on?")
        return text

    with Provider(Reply("a b c")) as provider:
        model = load(provider)
        app.invoke(1, config())
        assert app.invoke(Command(resume=True), config()) == "a b c"
    assert len(provider.requests) == 1


def test_cancelling_the_reader_of_a_stream_ends_its_request(load):
    async def read():
        return "".join([chunk.text async for chunk in model.astream("hi")])

    @entrypoint(checkpointer=InMemorySaver())
    async def app(_):
        reader = asyncio.create_task(read())
        await asyncio.to_thread(provider.wait_for, 1)
        reader.cancel()
        await asyncio.wait([reader])
        return await read()

    with Provider(Reply("never", hold=threading.Event()), Reply("second")) as provider:
        model = load(provider)
        assert asyncio.run(app.ainvoke(1, config())) == "second"


def test_the_key_never_reaches_the_disk(load, tmp_path):
    with (
        Provider(Failure(529), Reply("stored reply")) as provider,
        open_checkpointer(tmp_path / "r.db") as saver,
    ):
        model = load(provider)
        entrypoint(checkpointer=saver)(lambda _: model.invoke("hi")).invoke(1, config())
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"stored reply" in stored
    assert API_KEY.encode() not in stored
