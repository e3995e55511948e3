"""Threads of unchanged agents are replayed with no request to their model."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from support.driving import config
from support.provider import API_KEY, Provider, Reply, ToolCall
from support.scripted import Scripted, calling

from retoma.diagnostics import replay

GO = {"messages": [{"role": "user", "content": "go"}]}


def test_fifty_turns_replay_for_free_and_a_changed_system_prompt_is_a_diff():
    looked_up = []

    def weather(city: str):
        """Tell a city's weather."""
        looked_up.append(city)
        return f"Sunny in {city}."

    def reply(request):
        last = request.body["messages"][-1]
        if last["role"] == "tool":
            return Reply(last["content"])
        return Reply(tool_calls=[ToolCall("weather", {"city": last["content"]})])

    def agent(tone):
        return create_agent(
            model, [weather], system_prompt=f"You tell the weather.\nBe {tone}.", checkpointer=saver
        )

    with Provider(reply) as provider:
        model, saver = ChatOpenAI(base_url=provider.url + "/v1", api_key=API_KEY), InMemorySaver()
        app = agent("brief")
        for turn in range(50):
            app.invoke({"messages": f"city {turn}"}, config())
        same, changed = (replay(agent(tone), saver, "t") for tone in ("brief", "chatty"))
    assert (len(provider.requests), len(looked_up)) == (100, 50)
    assert (same.ok, same.steps, same.notes) == (True, 200, ())
    (finding,) = changed.findings
    assert (finding.code, finding.node) == ("prompt-differs", "model")
    changes = [line[0] + line[1:].strip() for line in finding.diff.splitlines()[2:] if line[0] in "+-"]
    assert changes == ["-Be brief.", "+Be chatty."]


@pytest.mark.parametrize("decisions", [[], [{"type": "approve"}]], ids=["paused", "approved"])
def test_an_approval_that_would_be_skipped_is_a_finding(drive, decisions):
    def pay(cents: int):
        """Pay."""
        return "paid"

    def agent(asks):
        return create_agent(
            model, [pay], middleware=[HumanInTheLoopMiddleware({"pay": asks})], checkpointer=saver
        )

    model, saver = Scripted(replies=[calling("pay", cents=5), "ok"]), InMemorySaver()
    drive.invoke(agent(True), GO, config())
    if decisions:
        drive.invoke(agent(True), Command(resume={"decisions": decisions}), config())
    assert replay(agent(True), saver, "t").ok
    assert [finding.code for finding in replay(agent(False), saver, "t").findings] == ["question-differs"]


def test_a_deep_agent_gets_its_files_from_the_journal():
    write = calling("write_file", file_path="/a.txt", content="hello")
    model, saver = (
        Scripted(replies=[write, calling("read_file", file_path="/a.txt"), "ok", "bye"]),
        InMemorySaver(),
    )
    agent = create_deep_agent(model, checkpointer=saver)
    agent.invoke(GO, config())
    agent.invoke(GO, config())
    report = replay(agent, saver, "t")
    assert (report.ok, report.notes, len(model.asked)) == (True, (), 4), str(report)
