"""A run need not encode the messages that it loaded to see whether one has changed, and misses no change."""

from contextlib import nullcontext

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from support.driving import config
from support.small_graphs import chain

from retoma._engine import mutations
from retoma._journal.codec import encode
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning
from retoma.graph import MessagesState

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


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_to_an_old_message_is_stored(change, drive):
    saver = InMemorySaver()
    drive.invoke(chain(MessagesState, reply=reply).compile(saver), {"messages": history()}, config())

    def edit(state):
        if change:
            change(state["messages"])

    app = chain(MessagesState, reply=reply, again=reply, edit=edit).compile(saver)
    with pytest.warns(RetomaWarning, match="is stored") if change else nullcontext():
        result = drive.invoke(app, {"messages": ["next"]}, config())
    assert encode(drive.state(app, config()).values) == encode(result)


def test_one_more_turn_encodes_only_its_own_messages(monkeypatch):
    app = chain(MessagesState, reply=reply, again=reply).compile(InMemorySaver())
    app.invoke({"messages": history()}, config())
    lengths = []
    monkeypatch.setattr(mutations, "encode", lambda value, *more: lengths.append(len(value)) or encode(value))
    assert len(app.invoke({"messages": ["next"]}, config())["messages"]) == 307
    assert max(lengths) == 3
