"""A copy of a template is what decoding would give, and shares nothing that can be changed."""

import gc
import random
from datetime import date

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, ChatMessage, HumanMessage, ToolMessage

from retoma._journal import patch, templates
from retoma._journal.codec import decode, encode, imprint
from retoma._journal.templates import Templates
from retoma.errors import SerializationError


class Note(HumanMessage):
    pass


def data(rng, depth=3):
    kind = rng.choice([list, dict, None, None]) if depth else None
    if kind is None:
        odd = [(1, []), {2}, bytearray(b"x"), date(2030, 1, 1), {(1, 2): []}, "\ud800"]
        return rng.choice(odd if rng.random() < 0.05 else [None, 1, 1.0, True, -0.0, "é", b"b"])
    values = [data(rng, depth - 1) for _ in range(rng.randrange(3))]
    return values if kind is list else {rng.choice(["a", "b", 3]): value for value in values}


def item(rng, *, stray=0.0):
    if rng.random() < stray:
        return rng.choice([Note("mine"), {"role": "user"}, "text", None])
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3, "input_token_details": {"audio": 0}}
    call = {"name": "add", "args": {"n": data(rng)}, "id": "1"}
    return rng.choice(
        [
            HumanMessage("hi", id=str(rng.random())),
            HumanMessage("hi", mood=data(rng)),
            AIMessage([{"type": "text", "text": "so", "more": data(rng)}], usage_metadata=usage),
            AIMessage("", tool_calls=[call], response_metadata={"of": data(rng)}),
            AIMessageChunk("s"),
            ToolMessage("3", tool_call_id="1", artifact=data(rng)),
            ChatMessage("hm", role="critic"),
            Document("page", metadata={"of": data(rng)}),
        ]
    )


def slots(value):
    """With what `encode` leaves out or puts in order."""
    names = "__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"
    return [type(value), *(getattr(value, name, None) for name in names)]


def spoil(value):
    """Change everything in it that can be changed."""
    if hasattr(value, "__pydantic_extra__"):
        spoil(slots(value)[1:])
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            spoil(part)
    if isinstance(value, dict):
        value["spoiled"] = 1
    elif isinstance(value, set):
        value.add("name")
    elif isinstance(value, list | bytearray):
        value.append(1)


@pytest.mark.parametrize("seed", range(30))
def test_each_turn_gets_what_decoding_gives(seed, monkeypatch):
    monkeypatch.setattr("retoma._journal.codec.imprints._AT_ONCE", 4)
    rng, kept, chat = random.Random(seed), Templates(), []
    for _ in range(25):
        chat += [item(rng, stray=0.02) for _ in range(rng.randrange(4))]
        if chat and rng.random() < 0.15:
            place = rng.randrange(len(chat))
            chat[place : place + rng.choice([1, 99])] = [item(rng)][: rng.randrange(2)]
        stored = rng.choice([bytes, bytearray])(encode(chat))
        got, expected = kept.decode("messages", stored), decode(stored)
        assert encode(got) == stored
        assert list(map(slots, got)) == list(map(slots, expected))
        assert kept.imprint("messages") in (None, imprint(expected))
        spoil(got)
    assert gc.isenabled()


@pytest.mark.parametrize("other", [[], None, "text", {"a": 1}, (HumanMessage("hi"),), [1, 2]])
def test_a_key_may_come_to_hold_anything(other):
    kept = Templates()
    kept.decode("key", encode([HumanMessage("hi")]))
    assert kept.decode("key", encode(other)) == other
    assert kept.imprint("key") is None
    assert kept.size == 0


def test_an_item_that_cannot_be_read_is_an_error_every_time():
    kept, chat = Templates(), encode([HumanMessage("hi")])
    kept.decode("key", chat)
    for _ in range(2):
        with pytest.raises(SerializationError, match="newer version"):
            kept.decode("key", patch.list_of(2, patch.elements_of(chat) + b"\x91\xc7\x00\x7f"))
    assert kept.decode("key", chat) == [HumanMessage("hi")]
    assert gc.isenabled()


def test_a_chat_that_outgrows_the_room_is_only_decoded(monkeypatch):
    monkeypatch.setattr(templates, "MOST_TEMPLATE_BYTES", 20_000)
    kept, chat = Templates(), [HumanMessage("hi")] * 10
    assert kept.decode("first", encode(chat)) == kept.decode("second", encode(chat)) == chat
    assert 0 < kept.size <= 20_000
    assert kept.decode("first", encode(chat * 2)) == chat * 2
    assert kept.size == 0
