"""A call that the token limit has cut off does not run in a loop that is written by hand."""

import asyncio

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel
from support.driving import config
from support.provider import API_KEY, Provider, Reply, ToolCall
from support.scripted import Scripted
from support.tool_calls import call

from retoma.errors import RetomaError, RetomaWarning

GO = {"messages": [HumanMessage("go")]}


def stopped(reason, *calls):
    return AIMessage("", tool_calls=list(calls), response_metadata={"finish_reason": reason})


CUT = stopped("length", call("pay", "a", cents=7), call("pay", "b", cents=12))


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool
    def pay(cents: int) -> str:
        """Pay."""
        paid.append(cents)
        return "paid"

    return pay


@pytest.fixture(params=["call", "arguments", "ToolNode"])
def answer(request, pay):
    """The ways in which programs run one call."""
    return {
        "call": pay.invoke,
        "arguments": lambda call: ToolMessage(pay.invoke(call["args"]), tool_call_id=call["id"]),
        "ToolNode": lambda call: ToolNode([pay]).invoke([call])["messages"][0],
    }[request.param]


def in_one_node(model, answer):
    def loop(state):
        messages = list(state["messages"])
        while (reply := model.invoke(messages)).tool_calls:
            messages += [reply, *map(answer, reply.tool_calls)]
        return {"messages": messages}

    return StateGraph(MessagesState).add_node(loop).add_edge(START, "loop").compile()


def with_a_tool_node(model, tools, route):
    builder = StateGraph(MessagesState).add_node("tools", tools).add_edge("tools", "model")
    builder.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    builder.add_conditional_edges("model", lambda state: route(state["messages"][-1].tool_calls) or END)
    return builder.add_edge(START, "model").compile()


def in_two_nodes(model, answer):
    def tools(state):
        return {"messages": list(map(answer, state["messages"][-1].tool_calls))}

    return with_a_tool_node(model, tools, lambda calls: calls and "tools")


def with_sends(model, answer):
    def route(calls):
        return [Send("tools", each) for each in calls]

    return with_a_tool_node(model, lambda call: {"messages": answer(call)}, route)


@pytest.mark.parametrize("make", [in_one_node, in_two_nodes, with_sends])
@pytest.mark.parametrize("again", [12500, 12])  # the cut may have come just after the last digit
def test_the_model_is_told_and_its_next_call_runs(make, answer, paid, again):
    model = Scripted(replies=[CUT, stopped("stop", call("pay", "c", cents=again)), "ok"])
    with pytest.warns(RetomaWarning, match=r"pay \(b\) was not run"):
        make(model, answer).invoke(GO)
    assert paid == [7, again]
    assert "cut off" in model.asked[1][-1].text


@pytest.mark.parametrize("make", [in_one_node, in_two_nodes])
def test_a_limit_that_cuts_every_reply_stops_the_loop(make, answer, paid):
    model = Scripted(replies=[stopped("length", call("pay", str(n), cents=12)) for n in range(3)])
    with pytest.warns(RetomaWarning), pytest.raises(RetomaError, match="3 in a row"):
        make(model, answer).invoke(GO)
    assert paid == []


def test_a_reply_that_a_task_replays_is_guarded_too(answer, paid):
    ask = task(lambda: Scripted(replies=[CUT]).invoke("go"), name="ask")
    run_call = task(lambda call: answer(call), name="run_call")

    @entrypoint(checkpointer=InMemorySaver())
    def agent(_):
        reply = ask().result()
        interrupt("Go on?")
        return [run_call(each).result() for each in reply.tool_calls]

    agent.invoke({}, config())
    with pytest.warns(RetomaWarning, match="cut off"):
        agent.invoke(Command(resume=True), config())
    assert paid == [7]


def test_a_streamed_reply_is_guarded_too(pay, paid):
    async def node(state):
        first, *others = [chunk async for chunk in model.astream("go")]
        return {"answer": await pay.ainvoke(sum(others, first).tool_calls[0])}

    graph = StateGraph(dict).add_node(node).add_edge(START, "node").compile()
    with Provider(Reply(tool_calls=[ToolCall("pay", {"cents": 12})], stop_reason="length")) as provider:
        model = ChatOpenAI(model="gpt-4o", base_url=provider.url + "/v1", api_key=API_KEY)
        with pytest.warns(RetomaWarning, match="cut off"):
            ended = asyncio.run(graph.ainvoke({}))
    assert (ended["answer"].status, paid) == ("error", [])


def test_a_nodes_own_call_runs_once_the_conversation_has_moved_on(pay, paid):
    builder = StateGraph(MessagesState).add_node("n", lambda _: {"messages": pay.invoke({"cents": 12})})
    builder.add_edge(START, "n").compile().invoke({"messages": [CUT, HumanMessage("12 is right")]})
    assert paid == [12]


def test_the_react_agent_takes_no_structured_response_that_was_cut_off(drive):
    class Bill(BaseModel):
        cents: int

    cut = Reply(tool_calls=[ToolCall("Bill", {"cents": 12})], stop_reason="max_tokens")
    with Provider(Reply("ok"), cut, Reply(tool_calls=[ToolCall("Bill", {"cents": 12500})])) as provider:
        model = ChatAnthropic(model="claude-haiku-4-5", base_url=provider.url + "/v1", api_key=API_KEY)
        agent = create_react_agent(model, [], response_format=Bill, checkpointer=InMemorySaver())
        with pytest.raises(ValueError, match=r"response_format was cut off \(max_tokens\)"):
            drive.invoke(agent, GO, config())
        assert drive.invoke(agent, None, config())["structured_response"] == Bill(cents=12500)
