"""Graphs to look at."""

import asyncio
import json
from pathlib import Path

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from support.small_graphs import chain, counting, nodes

from retoma import START, effect, interrupt, record_usage
from retoma.apps.ask import linear
from retoma.apps.summarize import build_graph as summariser
from retoma.apps.tutor import build_graph as tutoring
from retoma.models import durable
from retoma.prebuilt import ToolNode, create_react_agent
from retoma.types import RetryPolicy, Send


async def released(name):
    while not Path(f"{name}.go").exists():
        await asyncio.sleep(0.02)


class Echo(BaseChatModel):
    """Repeats what it hears, in 240 tokens. "hold NAME" waits for NAME.go, and "call A B" calls tools."""

    streaming: bool = False
    _llm_type = property(lambda self: "echo")

    def bind_tools(self, tools, **more):
        return self

    def _generate(self, *args, **more):
        raise AssertionError("It was not asked to stream.")

    async def _astream(self, messages, *args, **more):
        said = messages[-1].text
        order, *words = said.split(" ")
        if order == "hold":
            yield ChatGenerationChunk(message=AIMessageChunk("Let me **think**"))
            await released(words[0])
            said = " and answer."
        calls = [
            {"name": "weather", "args": json.dumps({"city": city}), "id": f"{len(messages)}-{n}", "index": n}
            for n, city in enumerate(words if order == "call" else ())
        ]
        record_usage(usd=0.000027)
        usage = {"input_tokens": 200, "output_tokens": 40, "total_tokens": 240}
        reply = AIMessageChunk("" if calls else said, tool_call_chunks=calls, usage_metadata=usage)
        yield ChatGenerationChunk(message=reply)


def weather(city: str):
    """The weather in a city."""
    if city == "Atlantis":
        raise LookupError("No station in Atlantis")
    return f"Sunny in {city}"


agent = create_react_agent(durable(Echo(streaming=True)), ToolNode([weather], handle_tool_errors=True))


@effect
def fetch(page):
    return f"text of {page}"


async def work(job):
    text = fetch(job["page"])
    if job["page"] == "broken":
        raise ValueError("It has no title")
    if job["page"].startswith("slow"):
        await released(job["gate"])
    return {"log": [text]}


def each_page(state):
    return [Send("work", {"page": page, "gate": state["value"]["gate"]}) for page in state["value"]["pages"]]


crawling = nodes(work=work).add_conditional_edges(START, each_page)


async def slow(state):
    await released(state["value"])
    return {"log": ["slow"]}


stepping = chain(
    first=lambda state: {"log": list(range(20))}, slow=slow, last=lambda state: {"log": ["last"]}
)
long_run = counting(lambda state: {"log": ["mark"]} if state["value"] % 50 == 0 else {}, 130)
long_run = long_run.compile().with_config(recursion_limit=200)
editing = chain(edit=lambda state: {"value": state["value"].replace("Tuesday", "Friday")})

calls = iter(range(1000))


def changeable(state):
    fetch(next(calls))
    interrupt("Go on?")


warning = chain(changeable=changeable)


async def flaky(state):
    if not (tried := Path(f"{state['value']}.tried")).exists():
        tried.touch()
        raise ConnectionError("down")
    await released(state["value"])


recovering = nodes().add_node(
    "sub", chain(flaky=flaky).compile(), retry_policy=RetryPolicy(initial_interval=0)
)
recovering.add_node("pay", lambda state: 1 / 0, error_handler=lambda state: {"log": ["refunded"]})
recovering.add_edge(START, "sub").add_edge("sub", "pay")
ask, tutor, summarize = linear(), tutoring(), summariser()

SERVED = [
    "agent",
    "crawling",
    "stepping",
    "long_run",
    "editing",
    "warning",
    "recovering",
    "ask",
    "tutor",
    "summarize",
]
