"""Calls that are cut off or broken, turns of several replies, and results beside a handoff.

`tests/unchanged/test_agent_loop.py` has the cases that LangChain's agent shares, and the real SDKs.
"""

import asyncio

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.tools import tool
from support.driving import config
from support.scripted import Scripted
from support.tool_calls import alone, answers, asking, call

from retoma import Command
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import NodeCancelledError, RetomaWarning
from retoma.graph import MessagesState
from retoma.prebuilt import ToolNode, create_react_agent, tools_condition

GO = {"messages": [("user", "go")]}
PAUSED = AIMessage("searching", response_metadata={"stop_reason": "pause_turn"})


def pay(cents: int):
    """Pay."""
    return f"paid {cents}"


def broken(args="{,}", id="x"):
    return {"name": "pay", "args": args, "id": id, "error": None}


@pytest.mark.parametrize(
    "metadata",
    [
        {"finish_reason": "length"},
        {"finish_reason": "lengthlength"},
        {"finish_reason": "model_length"},
        {"finish_reason": "MAX_TOKENS"},
        {"finish_reason": "content_filter"},
        {"finish_reason": "error"},
        {"stop_reason": "max_tokens"},
        {"stop_reason": "model_context_window_exceeded"},
        {"stop_reason": "refusal"},
        {"stopReason": "max_tokens"},
        {"done_reason": "length"},
        {"status": "incomplete"},
    ],
)
def test_every_providers_word_for_a_cut_is_known(metadata):
    half = {"name": "pay", "args": '{"cents": 12', "id": "a", "index": 0}
    reply = AIMessageChunk("", tool_call_chunks=[half], response_metadata=metadata)
    with pytest.warns(RetomaWarning, match="cut off"):
        (answer,) = ToolNode([pay]).invoke([reply])
    assert (answer.status, answer.tool_call_id) == ("error", "a")


@pytest.mark.parametrize("reason", ["stop", "STOP", "tool_calls", "tool_use", "completed", "COMPLETE", None])
def test_a_call_in_a_whole_reply_runs(reason):
    reply = AIMessage("", tool_calls=[call("pay", cents=1)], response_metadata={"finish_reason": reason})
    assert ToolNode([pay]).invoke([reply])[0].text == "paid 1"


@pytest.mark.parametrize(("args", "runs"), [('{"cents": 12', True), ('{"cents" 1}', False)])
def test_a_valid_call_in_a_cut_reply_runs_only_if_a_broken_one_was_cut(args, runs):
    reply = AIMessage(
        "",
        tool_calls=[call("pay", cents=1)],
        invalid_tool_calls=[broken(args)],
        response_metadata={"finish_reason": "length"},
    )
    with pytest.warns(RetomaWarning):
        valid, invalid = ToolNode([pay]).invoke([reply])
    assert (valid.text == "paid 1", invalid.status) == (runs, "error")


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("valid", [[], [call("pay", cents=1)]])
def test_the_model_is_told_of_a_broken_call(drive, version, valid):
    model = Scripted(replies=[AIMessage("", tool_calls=valid, invalid_tool_calls=[broken()]), "sorry"])
    with pytest.warns(RetomaWarning, match="not valid JSON"):
        ended = drive.invoke(create_react_agent(model, [pay], version=version), GO)
    assert ended["messages"][-1].text == "sorry"
    assert [message.tool_call_id for message in model.asked[1][2:]] == [*(c["id"] for c in valid), "x"]


@pytest.mark.parametrize(
    ("reply", "calls"), [(AIMessage("", invalid_tool_calls=[broken()]), 3), (PAUSED, 21)]
)
def test_a_turn_that_never_finishes_is_ended(reply, calls):
    model = Scripted(replies=[reply] * 30)
    with pytest.warns(RetomaWarning) as caught:
        create_react_agent(model, [pay]).invoke(GO)
    assert "ends without an answer" in str(caught[-1].message)
    assert len(model.asked) == calls


@pytest.mark.parametrize(
    "reply",
    [
        AIMessage("", invalid_tool_calls=[broken()]),
        AIMessage("", response_metadata={"finish_reason": "MALFORMED_FUNCTION_CALL"}),
        PAUSED,
    ],
)
def test_the_router_does_not_end_on_half_an_answer_in_silence(reply):
    with pytest.warns(RetomaWarning):
        assert tools_condition([reply]) == "__end__"


def test_a_restart_in_mid_turn_does_not_ask_for_the_earlier_replies(drive, saver):
    model = Scripted(replies=[PAUSED, PAUSED])
    agent = create_react_agent(model, [], checkpointer=saver)
    with pytest.raises(IndexError):
        drive.invoke(agent, GO, config())
    model.replies.append("found")
    ended = drive.invoke(agent, None, config())
    assert [message.text for message in ended["messages"]] == ["go", "searching", "searching", "found"]
    assert [len(prompt) for prompt in model.asked] == [1, 2, 3, 3]


def test_a_hook_can_hide_every_message():
    model = Scripted(replies=["hi"])
    agent = create_react_agent(
        model, [], prompt="Greet.", pre_model_hook=lambda _: {"llm_input_messages": []}
    )
    agent.invoke(GO)
    assert [message.text for message in model.asked[0]] == ["Greet."]


@tool
async def gives_up():
    """Its client cancels its own request."""
    raise asyncio.CancelledError


def test_a_tools_own_cancelled_error_is_its_failure():
    calls = asking(call("gives_up", "a"), call("pay", "b", cents=1))
    with pytest.raises(NodeCancelledError, match="gives_up"):
        asyncio.run(alone(ToolNode([gives_up, pay])).ainvoke(calls))
    ended = asyncio.run(alone(ToolNode([gives_up, pay], handle_tool_errors=True)).ainvoke(calls))
    assert [message.status for message in ended["messages"][1:]] == ["error", "success"]


class Seated(MessagesState):
    seat: int


def handing_over(update, beside=pay):
    def hand():
        """Hand over."""
        return Command(graph=Command.PARENT, update=update)

    return alone(alone(ToolNode([hand, beside]), schema=Seated), InMemorySaver(), schema=Seated)


def test_a_result_goes_along_with_a_handoff_that_brings_only_its_answer(drive):
    app = handing_over({"messages": [{"role": "tool", "content": "over", "tool_call_id": "a"}]})
    ended = drive.invoke(app, asking(call("hand", "a"), call("pay", "b", cents=1)), config())
    assert answers(ended) == ["paid 1", "over"]


def test_a_result_that_a_handoff_has_no_place_for_is_named():
    with pytest.warns(RetomaWarning, match="results of the tool calls 'b'"):
        handing_over(None).invoke(asking(call("hand", "a"), call("pay", "b", cents=1)), config())


def test_other_writes_beside_a_handoff_are_named():
    def reserve():
        """Reserve."""
        return Command(update={"seat": 9, "messages": [ToolMessage("seat 9", tool_call_id="b")]})

    app = handing_over({"messages": [ToolMessage("over", tool_call_id="a")]}, reserve)
    with pytest.warns(RetomaWarning, match="wrote to 'seat'"):
        ended = app.invoke(asking(call("hand", "a"), call("reserve", "b")), config())
    assert answers(ended) == ["seat 9", "over"]
