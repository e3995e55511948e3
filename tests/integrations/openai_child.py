"""One turn of an agent, started or resumed, that can wait to be killed at a named point."""

import asyncio
import sys

from agents import Agent, OpenAIChatCompletionsModel, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from support.killing import mark, wait_to_be_killed

import retoma
from retoma.integrations.openai_agents import StoreSession, run_agent
from retoma.store.sqlite import SqliteStore

url, folder, stop_at = sys.argv[1:]
set_tracing_disabled(True)


class StoppingStore(SqliteStore):
    """Stops after the answer is in the session, and before the journal knows that."""

    async def abatch(self, ops):
        results = await super().abatch(ops)
        if stop_at == "stored" and any("Shipped." in str(getattr(op, "value", "")) for op in ops):
            mark("stored")
            wait_to_be_killed()
        return results


@function_tool
def ship(item: str) -> str:
    mark(f"ship {item}")
    return "on its way"


async def turn(state):
    async with AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        agent = Agent("clerk", model=OpenAIChatCompletionsModel("gpt-4o-mini", client), tools=[ship])
        session = StoreSession("s", StoppingStore(f"{folder}/store.db"))
        return {"reply": (await run_agent(agent, "Ship both.", session=session)).final_output}


builder = retoma.StateGraph(dict).add_node(turn).add_edge(retoma.START, "turn")
app, config = (
    builder.compile(retoma.open_checkpointer(f"{folder}/runs.db")),
    {"configurable": {"thread_id": "t"}},
)
mark(asyncio.run(app.ainvoke(None if app.get_state(config).next else {}, config))["reply"])
