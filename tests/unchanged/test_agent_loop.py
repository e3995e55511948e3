"""Replies and calls that go wrong, in LangChain's agent and in ours."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph._internal._runnable import RunnableCallable
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime, create_react_agent
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from support.driving import config
from support.provider import API_KEY, Provider, Reply, ToolCall
from support.scripted import Scripted, calling
from support.tool_calls import answers, call

from retoma.errors import RetomaError, RetomaWarning

GO = {"messages": [("user", "go")]}


@pytest.fixture(params=[create_agent, create_react_agent])
def make(request):
    return request.param


def stopped(reason, *calls, text=""):
    return AIMessage(text, tool_calls=list(calls), response_metadata={"finish_reason": reason})


def paying(paid):
    def pay(cents: int):
        """Pay."""
        paid.append(cents)
        return "paid"

    return pay


@pytest.mark.parametrize("mode", ["values", "messages"])  # the second makes the model stream
@pytest.mark.parametrize(("chat", "reason"), [(ChatOpenAI, "length"), (ChatAnthropic, "max_tokens")])
def test_a_call_that_was_cut_off_is_asked_for_again(drive, make, chat, reason, mode):
    cut = Reply(
        tool_calls=[ToolCall("pay", {"cents": 7}), ToolCall("pay", {"cents": 12})], stop_reason=reason
    )
    with Provider(cut, Reply(tool_calls=[ToolCall("pay", {"cents": 12500})]), Reply("ok")) as provider:
        model = chat(model="claude-haiku-4-5", base_url=provider.url + "/v1", api_key=API_KEY)
        with pytest.warns(RetomaWarning, match=rf"was not run.*cut off \({reason}\)"):
            drive.stream(make(model, [paying(paid := [])]), GO, stream_mode=mode)
    assert paid == [7, 12500]
    assert "cut off" in str(provider.requests[1].body["messages"][-1])


def test_an_approval_does_not_run_a_call_that_was_cut_off():
    model = Scripted(replies=[stopped("length", call("ls", "a"), call("pay", "b", cents=12)), "ok"])
    review = HumanInTheLoopMiddleware({"pay": True})
    agent = create_deep_agent(model, [paying(paid := [])], middleware=[review], checkpointer=InMemorySaver())
    agent.invoke(GO, config())
    with pytest.warns(RetomaWarning, match="cut off"):
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config())
    assert paid == []


def test_a_limit_that_cuts_every_reply_stops_the_run(make):
    model = Scripted(replies=[stopped("length", call("pay", str(n), cents=12)) for n in range(3)])
    with pytest.warns(RetomaWarning), pytest.raises(RetomaError, match=r"3 in a row.*max_tokens"):
        make(model, [paying(paid := [])]).invoke(GO)
    assert paid == []


def test_a_structured_response_that_was_cut_off_is_asked_for_again(drive):
    class Bill(BaseModel):
        cents: int

    model = Scripted(replies=[stopped("length", call("Bill", cents=12)), calling("Bill", cents=12500)])
    with pytest.warns(RetomaWarning, match="cut off"):
        ended = drive.invoke(create_agent(model, response_format=ToolStrategy(Bill)), GO)
    assert ended["structured_response"] == Bill(cents=12500)


def test_a_broken_call_is_not_skipped_in_silence(drive, make):
    broken = AIMessage("", invalid_tool_calls=[{"name": "pay", "args": "{,}", "id": "a", "error": None}])
    with pytest.warns(RetomaWarning, match=r"pay \(a\).*not valid JSON"):
        drive.invoke(make(Scripted(replies=[broken, "ok"]), [paying([])]), GO)


@pytest.mark.parametrize("has_tools", [True, False])
def test_a_paused_turn_goes_on(drive, make, has_tools):
    model = Scripted(replies=[stopped("pause_turn", text="one"), stopped("pause_turn", text="two"), "found"])
    ended = drive.invoke(make(model, [paying([])] if has_tools else []), GO)
    assert [message.text for message in ended["messages"]] == ["go", "one", "two", "found"]
    assert [len(prompt) for prompt in model.asked] == [1, 2, 3]


def test_a_paused_turn_still_ends_in_a_structured_response():
    class Bill(BaseModel):
        cents: int

    model = Scripted(replies=[stopped("pause_turn"), calling("Bill", cents=5)])
    ended = create_agent(model, response_format=ToolStrategy(Bill)).invoke(GO)
    assert ended["structured_response"] == Bill(cents=5)


def test_a_new_message_follows_a_call_that_has_no_result(drive, make):
    def ask():
        """Ask."""
        return interrupt("sure?")

    model = Scripted(replies=[calling("ask"), "hello", "again"])
    agent = make(model, [ask], checkpointer=InMemorySaver())
    drive.invoke(agent, GO, config())
    with pytest.warns(RetomaWarning) as caught:
        drive.invoke(agent, {"messages": [("user", "never mind")]}, config())
    assert "'ask (call-ask)' had no result" in str(caught[-1].message)
    assert drive.invoke(agent, GO, config())["messages"][-1].text == "again"  # with no second warning
    assert [message.type for message in model.asked[-1]] == ["human", "ai", "tool", "human", "ai", "human"]


def test_the_error_of_a_direct_tool_goes_back_to_the_model(drive, make):
    quote = tool(paying([]), return_direct=True)
    replies = [stopped("stop", call("pay", "a", cents="many")), stopped("stop", call("pay", "b", cents=3))]
    assert drive.invoke(make(Scripted(replies=replies), [quote]), GO)["messages"][-1].text == "paid"


def test_a_result_beside_a_handoff_reaches_the_parent(drive, make):
    def hand(runtime: ToolRuntime):
        """Hand over."""
        messages = [*runtime.state["messages"], ToolMessage("over", tool_call_id=runtime.tool_call_id)]
        return Command(graph=Command.PARENT, update={"messages": messages})

    model = Scripted(replies=[stopped("stop", call("hand", "a"), call("pay", "b", cents=1))])
    builder = StateGraph(MessagesState).add_node("sales", make(model, [paying([]), hand]))
    assert answers(drive.invoke(builder.add_edge(START, "sales").compile(), GO)) == ["paid", "over"]


def test_a_deep_agents_file_outlives_a_pause_after_its_tool(saver):
    @wrap_tool_call
    def confirm(request, handler):
        result = handler(request)
        interrupt("keep it?")
        return result

    model = Scripted(replies=[calling("write_file", file_path="/a.txt", content="hello"), "ok"])
    agent = create_deep_agent(model, middleware=[confirm], checkpointer=saver)
    agent.invoke(GO, config())
    assert "hello" in str(agent.invoke(Command(resume=True), config())["files"]["/a.txt"])


def later_langchain(monkeypatch, change):
    """As if a later release made its nodes and routers in another way."""

    def make(func, afunc=None, **options):
        change(func, options)
        return RunnableCallable(func, afunc, **options)

    monkeypatch.setattr("langchain.agents.factory.RunnableCallable", make)


def test_the_guards_do_not_depend_on_the_names_of_langchains_functions(monkeypatch):
    later_langchain(monkeypatch, lambda func, options: setattr(func, "__name__", "renamed"))
    calls = [stopped("stop", call("pay", "a", cents="many")), stopped("stop", call("pay", "b", cents=3))]
    model = Scripted(replies=[stopped("pause_turn"), *calls])
    agent = create_agent(model, [tool(paying([]), return_direct=True)])
    assert agent.invoke(GO)["messages"][-1].text == "paid"


@pytest.mark.parametrize(
    "change",
    [
        lambda func, options: setattr(func, "__module__", "langchain.agents.elsewhere"),
        lambda func, options: setattr(func, "__module__", "another_package"),
        lambda func, options: options.update(trace=func.__name__ == "tools_to_model"),
    ],
)
def test_an_agent_that_cannot_be_guarded_says_so_once(monkeypatch, change):
    later_langchain(monkeypatch, change)
    agent = create_agent(Scripted(replies=["ok"]), [paying([])])
    with pytest.warns(RetomaWarning, match="does not know how this release of LangChain builds"):
        agent.invoke(GO)
    assert agent.invoke(GO)["messages"][-1].text == "ok"
