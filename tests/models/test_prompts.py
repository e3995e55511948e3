"""However a history changes during a run, each call is known and recorded as if it were the first."""

import random
from collections import OrderedDict
from copy import deepcopy
from datetime import date

import pytest
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from support.driving import config
from support.scripted import Scripted

from retoma._journal import records
from retoma._journal.reader import Reader
from retoma._threads.prompts import model_requests
from retoma.checkpoint.memory import InMemorySaver
from retoma.func import entrypoint
from retoma.graph import START, MessagesState, StateGraph
from retoma.models import _rows, durable

KEY = "sk-proj-0123456789abcdef"
PLAIN = [1, 1.0, True, None, "a", KEY, {"a": 1, "b": 1}, {"b": 1, "a": 1}, [1]]
ODD = [(1,), OrderedDict(a=1), date(2030, 1, 1), "\ud800", 2**70]


def message(rng):
    call = {"name": "add", "args": {"n": 1}, "id": "1"}
    return rng.choice(
        [
            HumanMessage("hi"),
            HumanMessage([{"type": "text", "text": "hi", "id": "lc_1"}]),
            SystemMessage("be brief"),
            AIMessage("so"),
            AIMessage("", tool_calls=[call]),
            AIMessageChunk("s"),
            ToolMessage("3", tool_call_id="1"),
            ChatMessage("hm", role="critic"),
        ]
    )


def change(rng, history):
    old = rng.choice(history)
    value = deepcopy(rng.choice(ODD if rng.random() < 0.1 else PLAIN))
    match rng.randrange(6):
        case 0:
            setattr(old, rng.choice(["content", "name", "role", "status", "tool_call_id"]), rng.choice("ab"))
        case 1:
            old.additional_kwargs["more"] = value
        case 2:
            history[rng.randrange(len(history))] = message(rng)
        case 3:
            del history[rng.randrange(len(history)) + 1 :]
        case _:
            for call in getattr(old, "tool_calls", ()):
                call["args"]["n"] = value
            for block in old.content if isinstance(old.content, list) else ():
                block["more"] = value


def calls_of(histories):
    """The digest and the stored prompt of each call, in one run that sends these."""
    model = durable(Scripted(replies=["so"] * 100))

    @entrypoint(checkpointer=(saver := InMemorySaver()))
    def app(_):
        for history in histories:
            model.invoke(history)

    app.invoke(1, config())
    reader = Reader.open(saver._backend, "t")
    started = [entry.record for entry in reader.entries(reader.start(0))]
    digests = [record.meaning for record in started if isinstance(record, records.EffectStarted)]
    return list(zip(digests, (request.stored_prompt for request in model_requests(reader)), strict=True))


@pytest.mark.parametrize("seed", range(12))
def test_nothing_is_reused_for_a_message_that_has_changed(seed):
    rng, sent = random.Random(seed), []
    chats = [[message(rng)], [message(rng)]]

    def histories():
        for _ in range(60):
            history = rng.choice(chats)
            history += [message(rng) for _ in range(rng.randrange(2))]
            if rng.random() < 0.6:
                change(rng, history)
            sent.append(deepcopy(history))
            yield history

    calls = calls_of(histories())
    assert calls == [calls_of([history])[0] for history in sent]
    assert not any(KEY.encode() in prompt for _, prompt in calls)


def test_a_call_makes_rows_only_for_its_new_messages(monkeypatch):
    lengths, rows_of = [], _rows.rows_of
    monkeypatch.setattr(_rows, "rows_of", lambda messages: lengths.append(len(messages)) or rows_of(messages))
    history = [message(random.Random(seed)) for seed in range(40)]
    calls_of(history[:length] for length in range(21, 41))
    assert lengths == [20, 21, *[1] * 18]


def test_a_secret_is_masked_in_messages_that_were_recorded_before_it_was_known():
    model = durable(Scripted(replies=["so"] * 2))
    builder = StateGraph(MessagesState).add_edge(START, "model")
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    app = builder.compile(saver := InMemorySaver())
    app.invoke({"messages": ["open sesame"]}, config())
    app.invoke({"messages": ["well?"]}, {"configurable": {"thread_id": "t", "password": "sesame"}})
    requests = model_requests(Reader.open(saver._backend, "t"))
    assert [each.prompt()["messages"][0]["content"] for each in requests] == ["open sesame", "open ***"]
