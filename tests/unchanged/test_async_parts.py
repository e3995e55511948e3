"""The commands run an agent under asyncio when one of its tools or middleware can run in no other way."""

import asyncio

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, wrap_model_call, wrap_tool_call
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from retoma.graph._targets import needs_asyncio


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def calling(tool):
    call = {"name": tool.__name__, "args": {}, "id": "c"}
    return Model(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("Done.")]))


def read() -> str:
    """A plain tool."""
    return "text"


async def fetch() -> str:
    """A tool such as an MCP server's."""
    return "text"


def passing(request, handler):
    return handler(request)


async def awaiting(request, handler):
    return await handler(request)


@pytest.mark.parametrize(
    ("tool", "middleware", "is_async"),
    [
        (read, [], False),
        (read, [ModelRetryMiddleware(), wrap_model_call(passing)], False),
        (fetch, [], True),
        (read, [ModelRetryMiddleware(), wrap_model_call(awaiting)], True),
        (read, [wrap_tool_call(awaiting)], True),
    ],
)
def test_an_agent_runs_in_the_way_that_is_chosen(tool, middleware, is_async):
    agent = create_agent(calling(tool), [tool], middleware=middleware)
    assert needs_asyncio(agent) == is_async
    ended = asyncio.run(agent.ainvoke({"messages": "Go"})) if is_async else agent.invoke({"messages": "Go"})
    assert [message.text for message in ended["messages"]] == ["Go", "", "text", "Done."]


@pytest.mark.parametrize("tool", [read, fetch])
def test_a_subagents_tools_count(tool):
    scout = {"name": "scout", "description": "Looks.", "system_prompt": "Look.", "tools": [tool]}
    assert needs_asyncio(create_deep_agent(calling(tool), subagents=[scout])) == (tool is fetch)
