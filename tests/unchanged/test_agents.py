"""Agents of `langchain` and `deepagents`, written as they are for LangGraph."""

import asyncio

import pytest
from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel
from support.scripted import Scripted, calling

THREAD = {"configurable": {"thread_id": "t"}}
GO = {"messages": [{"role": "user", "content": "go"}]}
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def test_an_agent_inside_a_graph_waits_for_approval(drive, saver):
    done = []

    def pay(cents: int):
        """Pay."""
        done.append(cents)
        return "paid"

    model = Scripted(replies=[calling("pay", cents=5), "ok"])
    agent = create_agent(model, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    nodes = [("agent", agent), ("ship", lambda state: done.append("shipped"))]
    app = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "agent").compile(saver)

    assert drive.invoke(app, GO, THREAD)["__interrupt__"]
    assert done == []
    drive.invoke(app, APPROVE, THREAD)
    assert done == [5, "shipped"]


def test_a_deep_agent_reads_the_file_that_it_wrote(drive):
    write = calling("write_file", file_path="/a.txt", content="hello")
    agent = create_deep_agent(Scripted(replies=[write, calling("read_file", file_path="/a.txt"), "ok"]))
    state = drive.invoke(agent, GO)
    assert list(state["files"]) == ["/a.txt"]
    assert "hello" in state["messages"][-2].text


def delegating(*names):
    calls = [
        {"name": "task", "args": {"description": "Do it", "subagent_type": name}, "id": name}
        for name in names
    ]
    return AIMessage("", tool_calls=calls)


def worker(name, *replies, **options):
    return {
        "name": name,
        "description": "",
        "system_prompt": "",
        "model": Scripted(replies=replies),
        **options,
    }


def test_a_subagent_keeps_its_namespace_and_its_files_across_an_approval(drive):
    paid = []

    def pay(cents: int):
        """Pay."""
        paid.append(cents)

    write = calling("write_file", file_path="/a.txt", content="hello")
    clerk = worker("clerk", write, calling("pay", cents=5), "paid", tools=[pay], interrupt_on={"pay": True})
    model = Scripted(replies=[delegating("clerk"), "ok"])
    agent = create_deep_agent(model, subagents=[clerk], checkpointer=InMemorySaver())

    before = {namespace for namespace, _ in drive.stream(agent, GO, THREAD, subgraphs=True)}
    (task,) = agent.get_state(THREAD).tasks
    assert paid == []
    after = {namespace for namespace, _ in drive.stream(agent, APPROVE, THREAD, subgraphs=True)}

    assert before == after == {(), (f"tools:{task.id}",)}
    assert (paid, len(clerk["model"].asked)) == ([5], 3)
    assert list(agent.get_state(THREAD).values["files"]) == ["/a.txt"]


def test_subagents_side_by_side_stream_apart(drive):
    model = Scripted(replies=[delegating("a", "b"), "ok"])
    agent = create_deep_agent(model, subagents=[worker("a", "from a"), worker("b", "from b")])
    chunks = drive.stream(agent, GO, stream_mode="messages", subgraphs=True)
    said = {message.text: namespace for namespace, (message, _) in chunks if namespace}
    assert len(said["from a"]) == len(said["from b"]) == 1
    assert said["from a"] != said["from b"]


def test_a_tool_that_calls_two_graphs_gives_each_a_namespace(drive):
    inner = create_agent(Scripted(replies=["inside"]))

    def twice():
        """Ask twice."""
        inner.invoke({"messages": "first"})
        inner.invoke({"messages": "second"})

    agent = create_agent(Scripted(replies=[calling("twice"), "ok"]), [twice], checkpointer=InMemorySaver())
    assert len({namespace for namespace, _ in drive.stream(agent, GO, THREAD, subgraphs=True)} - {()}) == 2


def test_a_deep_agent_keeps_files_in_the_store_for_other_threads(drive):
    backend, store = StoreBackend(namespace=lambda runtime: ("notes",)), InMemoryStore()

    def run(call):
        return drive.invoke(
            create_deep_agent(Scripted(replies=[call, "ok"]), backend=backend, store=store), GO
        )

    run(calling("write_file", file_path="/a.txt", content="hello"))
    assert "hello" in run(calling("read_file", file_path="/a.txt"))["messages"][-2].text


def test_a_tool_gets_the_context_and_updates_the_state(drive):
    class State(AgentState):
        greeted: str

    def greet(runtime: ToolRuntime):
        """Greet."""
        answer = ToolMessage("done", tool_call_id=runtime.tool_call_id)
        return Command(update={"greeted": runtime.context["user"], "messages": [answer]})

    class Verdict(BaseModel):
        score: int

    model = Scripted(
        replies=[calling("greet"), calling("Verdict", score="high"), calling("Verdict", score=9)]
    )
    agent = create_agent(model, [greet], state_schema=State, response_format=Verdict)
    state = drive.invoke(agent, GO, context={"user": "ana"})
    assert (state["greeted"], state["structured_response"]) == ("ana", Verdict(score=9))


def test_an_agents_routers_are_not_traced():
    def look():
        """Look."""

    async def names():
        agent = create_agent(Scripted(replies=[calling("look"), "ok"]), [look], name="agent")
        return [
            event["name"] async for event in agent.astream_events(GO) if event["event"] == "on_chain_start"
        ]

    assert asyncio.run(names()) == ["agent", "model", "tools", "model"]


def test_middleware_may_supply_a_missing_call_id():
    def look():
        """Look."""
        return "seen"

    class Numbering(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool_call={**request.tool_call, "id": "1"}))

    def run(middleware):
        reply = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": None}])
        agent = create_agent(
            Scripted(replies=[reply]), [look], middleware=[middleware], interrupt_after=["tools"]
        )
        return agent.invoke(GO)

    assert run(Numbering())["messages"][-1].text == "seen"
    with pytest.raises(ValueError, match="needs a name, a dict of args and an id"):
        run(ToolRetryMiddleware(max_retries=0, on_failure="error"))
