"""add_messages and MessagesState."""

from __future__ import annotations

import copy
import random
import subprocess
import sys
from typing import get_args, get_type_hints

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, HumanMessage, RemoveMessage
from langgraph.graph.message import add_messages as reference
from pydantic import TypeAdapter

from retoma.graph import END, START, StateGraph
from retoma.graph.message import REMOVE_ALL_MESSAGES, MessagesState, add_messages, assign_ids


def said(*ids):
    return [HumanMessage(f"text {id}", id=id) for id in ids]


def test_appending_copies_the_list_but_not_the_messages():
    history, write = said("a"), said("b")
    merged = add_messages(history, write)
    assert list(map(id, merged)) == [id(history[0]), id(write[0])]
    assert (history, write) == (said("a"), said("b"))
    assert add_messages(history, []) is not history


def test_missing_ids_are_given_in_place_on_both_sides():
    old, new = HumanMessage("old", id=None), AIMessage("new", id=None)
    merged = add_messages([old], new)
    assert [message.id for message in merged] == [old.id, new.id]
    assert len({old.id, new.id, None}) == 3


def test_assign_ids_touches_only_message_objects_without_one():
    write = [HumanMessage("x", id=None), *said("kept"), {"role": "user", "content": "y"}, "z"]
    lone = AIMessageChunk("x", id=None)
    assign_ids(write), assign_ids(lone), assign_ids(None)
    assert write[0].id and lone.id
    assert write[1:] == [*said("kept"), {"role": "user", "content": "y"}, "z"]


def test_remove_all_keeps_what_follows_and_never_a_removal():
    write = [*said("c"), RemoveMessage(id=REMOVE_ALL_MESSAGES), RemoveMessage(id="a"), *said("d", "b", "d")]
    assert add_messages(said("a", "b"), write) == said("d", "b")


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="doesn't exist: 'b'"):
        add_messages(said("a"), RemoveMessage(id="b"))
    with pytest.raises(ValueError, match="None for 'right'"):
        add_messages([], None)
    with pytest.raises(ValueError, match="format='other'"):
        add_messages(format="other")


def test_openai_format_rewrites_blocks_and_keeps_ids():
    call = AIMessage([{"type": "tool_use", "id": "c", "name": "f", "input": {}}], id="call")
    results = [{"type": "tool_result", "tool_use_id": id, "content": "ok"} for id in "cd"]
    reducer = add_messages(format="langchain-openai")
    merged = reducer([call], HumanMessage(results, id="results"))
    assert [message.type for message in merged] == ["ai", "tool", "tool"]
    assert merged[0].tool_calls[0]["name"] == "f"
    assert [message.id for message in merged[:2]] == ["call", "results"]
    assert reducer(merged, RemoveMessage(id=merged[2].id)) == merged[:2]


@pytest.mark.parametrize("seed", range(5))
def test_random_writes_merge_as_in_langgraph(seed):
    rng = random.Random(seed)
    makers = [
        lambda id, text: HumanMessage(text, id=id),
        lambda id, text: AIMessageChunk(text, id=id),
        lambda id, text: {"role": "assistant", "content": text, "id": id},
        lambda id, text: RemoveMessage(id=id),
    ]
    history = []
    for step in range(100):
        write = [rng.choice(makers)(str(rng.randrange(12)), f"{step} {n}") for n in range(rng.randrange(4))]
        try:
            expected = reference(history, copy.deepcopy(write))
        except ValueError:
            with pytest.raises(ValueError):
                add_messages(history, write)
        else:
            history = add_messages(history, write)
            assert history == expected


def test_strings_and_pairs_become_messages():
    merged = add_messages("hello", ("ai", "hi"))
    assert [(message.type, message.content) for message in merged] == [("human", "hello"), ("ai", "hi")]


class Chat(MessagesState):
    topic: str


def test_a_users_subclass_has_hints_and_a_json_schema():
    hints = get_type_hints(Chat, include_extras=True)
    assert get_args(hints["messages"]) == (list[AnyMessage], add_messages)
    schema = TypeAdapter(Chat).json_schema()
    assert schema["required"] == ["messages", "topic"]
    assert "AIMessage" in schema["$defs"]


def test_langchain_is_needed_only_on_first_use():
    script = """
import sys
from retoma.graph.message import add_messages, assign_ids
add_messages(format="langchain-openai"), assign_ids(["x"])
assert not {"langchain_core", "pydantic", "asyncio"} & set(sys.modules)
sys.modules["langchain_core"] = None
add_messages([], "hello")
"""
    failure = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert ".[langchain]" in failure.splitlines()[-1]


@pytest.mark.parametrize("seed", range(5))
def test_a_long_history_merges_in_a_graph_as_it_does_by_hand(seed):
    chance, fresh = random.Random(seed), (f"m{n}" for n in range(10_000))
    expected = [HumanMessage("start", id=next(fresh)) for _ in range(70)]

    def rename(message):
        message.id = next(fresh)
        return message

    def talk(state):
        history = state["messages"]
        assert history == expected
        old = chance.choice(history)
        write = chance.choice(
            [
                *[lambda: [AIMessage("new", id=next(fresh))]] * 6,
                lambda: [AIMessage("twice", id=(same := next(fresh))), AIMessage("last", id=same)],
                lambda: [AIMessage("edited", id=old.id)],
                lambda: [RemoveMessage(id=old.id)],
                lambda: [rename(old)],
            ]
        )()
        expected[:] = add_messages(list(history), write)
        return {"messages": write}

    builder = StateGraph(MessagesState).add_node(talk).add_edge(START, "talk")
    builder.add_conditional_edges("talk", lambda state: "talk" if len(state["messages"]) < 150 else END)
    assert builder.compile().invoke({"messages": list(expected)})["messages"] == expected


@pytest.mark.parametrize("length", [5, 70])
def test_an_id_changed_in_place_is_replaced_at_any_length(length, drive):
    def edit(state):
        state["messages"][3].id = "new"
        return {"messages": [AIMessage("edited", id="new")]}

    steps = [(name, lambda _: {"messages": [AIMessage("reply")]}) for name in "ab"]
    builder = StateGraph(MessagesState).add_sequence([*steps, ("edit", edit)]).add_edge(START, "a")
    result = drive.invoke(
        builder.compile(), {"messages": [AIMessage("old", id=str(n)) for n in range(length)]}
    )
    assert (len(result["messages"]), result["messages"][3].text) == (length + 2, "edited")
