"""An agent whose tools come from an MCP server. Each call is an effect, so a resume does not repeat it.

python examples/mcp_agent.py

It needs the `mcp` extra. The connection breaks during one of two calls, and only that one is made again.
"""

import asyncio
import sys
from pathlib import Path

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool, ToolException
from mcp import Client, StdioServerParameters

from retoma.checkpoint.memory import InMemorySaver
from retoma.prebuilt import create_react_agent

SERVER = StdioServerParameters(command=sys.executable, args=[str(Path(__file__).with_name("mcp_server.py"))])
outages = {"desk"}


def as_tool(client: Client, listed) -> StructuredTool:
    async def call(**arguments) -> str:
        if arguments.get("item") in outages:  # only for show
            outages.clear()
            raise ConnectionError("the connection broke")
        result = await client.call_tool(listed.name, arguments)
        text = "\n".join(block.text for block in result.content if block.type == "text")
        if result.is_error:
            raise ToolException(text)  # which the model is told of
        return text

    return StructuredTool(
        name=listed.name,
        description=listed.description or "",
        args_schema=listed.input_schema,
        coroutine=call,
        handle_tool_error=True,
    )


def scripted_model(messages: list) -> AIMessage:
    """Stands in for a chat model, such as retoma.models.load_model gives."""
    if results := [message.content for message in messages if message.type == "tool"]:
        return AIMessage(" ".join(results))
    calls = [{"name": "reserve", "args": {"item": item}, "id": item} for item in ("lamp", "desk")]
    return AIMessage("", tool_calls=calls)


async def main() -> None:
    config = {"configurable": {"thread_id": "order-7"}}
    async with Client(SERVER) as client:
        tools = [as_tool(client, listed) for listed in (await client.list_tools()).tools]
        model = RunnableLambda(scripted_model)
        # With version="v1" both calls are in one task, which the resume starts again from its first line.
        agent = create_react_agent(lambda *_: model, tools, checkpointer=InMemorySaver(), version="v1")
        try:
            result = await agent.ainvoke({"messages": [("user", "Reserve a lamp and a desk.")]}, config)
        except ConnectionError as error:
            print(f"Failed: {error}. Resuming.")
            result = await agent.ainvoke(None, config)
    print(result["messages"][-1].content)
    print("Ledger:", Path("ledger.txt").read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    asyncio.run(main())
