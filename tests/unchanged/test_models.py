"""Under the hook, the models inside an agent are journaled, wherever it calls them."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from support.provider import Provider, Reply, ToolCall
from support.scripted import Scripted, calling

import retoma
from retoma.errors import BudgetExceededError
from retoma.models import load_model

THREAD = {"configurable": {"thread_id": "t"}}
GO = {"messages": [{"role": "user", "content": "go"}]}


def calls_across_a_pause():
    """How often an agent's model, its middleware's and its tool's were asked."""
    main = Scripted(replies=[calling("look"), "ok"])
    guard, helper = Scripted(replies=["safe"]), Scripted(replies=["found"])

    def look():
        """Look it up."""
        return helper.invoke("look").text + interrupt("pass it on?")

    @wrap_model_call
    def review(request, handler):
        guard.invoke("check")
        response = handler(request)
        interrupt("keep it?")
        return response

    agent = create_agent(main, [look], middleware=[review], checkpointer=InMemorySaver())
    state = agent.invoke(GO, THREAD)
    while "__interrupt__" in state:
        state = agent.invoke(Command(resume="yes"), THREAD)
    return [len(model.asked) for model in (main, guard, helper)]


def test_models_in_middleware_and_tools_are_asked_once():
    assert calls_across_a_pause() == [2, 2, 1]


def test_install_can_leave_models_alone():
    retoma.install(durable_models=False)
    try:
        assert calls_across_a_pause() == [4, 4, 2]
    finally:
        retoma.install()


def test_middleware_that_retries_cannot_get_round_the_budget():
    def look():
        """Look it up."""
        return "found"

    model = Scripted(replies=[calling("look"), "ok"])
    agent = create_agent(model, [look], middleware=[ModelRetryMiddleware(initial_delay=0)])
    with pytest.raises(BudgetExceededError):
        agent.invoke(GO, budget=retoma.Budget(model_calls=1))
    assert len(model.asked) == 1


def test_middleware_that_rejects_a_reply_gets_another():
    class City(BaseModel):
        name: str

    replies = [Reply(tool_calls=[ToolCall("City", args)]) for args in ({}, {"name": "Recife"})]
    with Provider(*replies) as provider:
        agent = create_agent(
            load_model("openai:gpt-4o-mini", base_url=provider.url + "/v1").wrapped,
            response_format=ToolStrategy(City, handle_errors=False),
            middleware=[ModelRetryMiddleware(initial_delay=0)],
        )
        assert agent.invoke(GO)["structured_response"] == City(name="Recife")
    assert len(provider.requests) == 2


def test_every_message_of_a_deep_agent_has_an_id(drive):
    agent = create_deep_agent(Scripted(replies=[calling("ls", path="/"), "ok"]), checkpointer=InMemorySaver())
    ids = [message.id for message in drive.invoke(agent, GO, THREAD)["messages"]]
    assert len(ids) == 4
    assert all(ids)
    assert [message.id for message in drive.state(agent, THREAD).values["messages"]] == ids
