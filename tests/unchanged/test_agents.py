"""Agents of `langchain` and `deepagents`, written as they are for LangGraph."""

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from support.scripted import Scripted, calling

THREAD = {"configurable": {"thread_id": "t"}}
GO = {"messages": [{"role": "user", "content": "go"}]}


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
    drive.invoke(app, Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert done == [5, "shipped"]


def test_a_deep_agent_reads_the_file_that_it_wrote(drive):
    write = calling("write_file", file_path="/a.txt", content="hello")
    agent = create_deep_agent(Scripted(replies=[write, calling("read_file", file_path="/a.txt"), "ok"]))
    state = drive.invoke(agent, GO)
    assert list(state["files"]) == ["/a.txt"]
    assert "hello" in state["messages"][-2].text
