"""A run need not encode the messages that it loaded to see whether one has changed, and misses no change."""

from contextlib import nullcontext
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from support.driving import config
from support.small_graphs import chain

from retoma._engine import changes, mutations
from retoma._journal.codec import encode
from retoma._journal.codec.models import build_message
from retoma._journal.codec.rules import BUILDERS
from retoma._journal.codec.tags import Tag
from retoma.channels import DeltaChannel
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning
from retoma.graph import START, MessagesState, StateGraph
from retoma.types import Overwrite

CHANGES = {
    "nothing": None,
    "text": lambda old: setattr(old[0], "content", "edited"),
    "surrogate": lambda old: setattr(old[0], "content", "\ud800"),
    "empty dict": lambda old: old[0].additional_kwargs.update(seen=True),
    "equal number": lambda old: old[1].tool_calls[0]["args"].update(n=True),
    "extra field": lambda old: setattr(old[0], "mood", "calm"),
    "order": lambda old: old.insert(0, old.pop(1)),
    "last of many": lambda old: setattr(old[299], "name", "Ana"),
    "added by the run": lambda old: setattr(old[-3], "name", "Ana"),
}


def history():
    call = {"name": "add", "args": {"n": 1}, "id": "1"}
    return [HumanMessage("hi"), AIMessage("", tool_calls=[call]), *(HumanMessage("more") for _ in range(300))]


def reply(state):
    return {"messages": [AIMessage("so")]}


@pytest.mark.parametrize("turns", [0, 2])  # the first makes a template, and the next ones copy it
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_to_an_old_message_is_stored(change, turns, drive):
    saver = InMemorySaver()
    for messages in [history(), *[["go on"]] * turns]:
        drive.invoke(chain(MessagesState, reply=reply).compile(saver), {"messages": messages}, config())

    def edit(state):
        if change:
            change(state["messages"])

    app = chain(MessagesState, reply=reply, again=reply, edit=edit).compile(saver)
    with pytest.warns(RetomaWarning, match="is stored") if change else nullcontext():
        result = drive.invoke(app, {"messages": ["next"]}, config())
    assert encode(drive.state(app, config()).values) == encode(result)
    later = drive.invoke(chain(MessagesState, reply=reply).compile(saver), {"messages": []}, config())
    assert encode(later["messages"][:-1]) == encode(result["messages"])


@pytest.mark.parametrize("change", [change for change in CHANGES.values() if change])
def test_what_a_caller_does_to_its_messages_reaches_no_later_run(change):
    app = chain(MessagesState, reply=reply).compile(InMemorySaver())
    result = app.invoke({"messages": history()}, config())
    for _ in range(3):
        length, before = len(result["messages"]), encode(result["messages"])
        change(result["messages"])
        result = app.invoke({"messages": ["next"]}, config())
        assert encode(result["messages"][:length]) == before


def extended_in_place(old, new):
    old += new
    return old


REDUCERS = {
    "new list": lambda old, new: old + new,
    "in place": extended_in_place,
    "copies": lambda old, new: [message.model_copy() for message in old] + new,
    "batch": DeltaChannel(lambda old, writes: sum(writes, old)),
}


def own_state(reducer):
    return TypedDict("Chat", {"messages": Annotated[list, reducer]})


@pytest.mark.filterwarnings("ignore:.*mutated in place")
@pytest.mark.parametrize("writes", [True, False])
@pytest.mark.parametrize("reducer", REDUCERS.values(), ids=REDUCERS)
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_under_a_users_reducer_each_step_stores_the_whole_chat(change, reducer, writes):
    def edit(state):
        if change:
            change(state["messages"])
        return reply(state) if writes else None

    def check(state):
        checked.append(encode(app.get_state(config()).values) == encode(state))

    checked = []
    app = chain(own_state(reducer), reply=reply, edit=edit, check=check).compile(InMemorySaver())
    for messages in history(), [HumanMessage("next")], [HumanMessage("last")]:
        result = app.invoke({"messages": messages}, config())
        assert encode(app.get_state(config()).values) == encode(result)
    assert checked == [True] * 3


@pytest.mark.parametrize("reducer", REDUCERS.values(), ids=REDUCERS)
def test_what_a_router_changes_in_an_overwritten_chat_is_stored(reducer, drive):
    def trim(state):
        return {"messages": Overwrite(state["messages"][1:])}

    def route(state):
        state["messages"][0].name = "seen"
        return "reply"

    builder = StateGraph(own_state(reducer)).add_node(trim).add_node(reply).add_edge(START, "trim")
    app = builder.add_conditional_edges("trim", route).compile(InMemorySaver())
    with pytest.warns(RetomaWarning, match="is stored"):
        result = drive.invoke(app, {"messages": history()}, config())
    assert result["messages"][0].name == "seen"
    assert encode(drive.state(app, config()).values) == encode(result)


def test_a_reducer_may_change_an_old_message_in_place():
    def count_on_the_first(old, new):
        if old:
            old[0].content += "."
        return old + new

    app = chain(own_state(count_on_the_first), reply=reply, again=reply).compile(InMemorySaver())
    app.invoke({"messages": history()}, config())
    past = [each.values["messages"] for each in app.get_state_history(config())]
    assert [messages[0].content for messages in past[:3]] == ["hi..", "hi.", "hi"]


@pytest.mark.parametrize("reducer", REDUCERS.values(), ids=REDUCERS)
def test_under_a_users_reducer_a_step_encodes_only_its_own_messages(reducer, monkeypatch):
    app = chain(own_state(reducer), reply=reply, again=reply).compile(InMemorySaver())
    app.invoke({"messages": history()}, config())
    lengths = []
    monkeypatch.setattr(
        changes, "encode_for", lambda value, *who: lengths.append(len(value)) or encode(value)
    )
    assert len(app.invoke({"messages": [HumanMessage("next")]}, config())["messages"]) == 307
    assert lengths == [1, 1, 1]


def test_one_more_turn_decodes_only_the_messages_of_the_last(monkeypatch):
    app = chain(MessagesState, reply=reply).compile(InMemorySaver())
    for messages in history(), ["next"]:
        app.invoke({"messages": messages}, config())
    built = []
    monkeypatch.setitem(BUILDERS, Tag.MESSAGE, lambda *parts: built.append(parts) or build_message(*parts))
    assert len(app.invoke({"messages": ["next"]}, config())["messages"]) == 307
    assert len(built) == 2


def test_one_more_turn_encodes_only_its_own_messages(monkeypatch):
    app = chain(MessagesState, reply=reply, again=reply).compile(InMemorySaver())
    app.invoke({"messages": history()}, config())
    lengths = []
    monkeypatch.setattr(mutations, "encode", lambda value, *more: lengths.append(len(value)) or encode(value))
    assert len(app.invoke({"messages": ["next"]}, config())["messages"]) == 307
    assert max(lengths) == 3
