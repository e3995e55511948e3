"""An agent whose model streams. What it does goes by the last message:

"hold NAME"  says "one two three", waits for the file NAME.go in the current folder, and says " four five"
"pay"        calls a tool that needs approval
"ask"        calls a tool that runs another agent
"break"      fails after its first token
"""

import asyncio
import json
from contextlib import suppress
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.config import get_stream_writer
from langgraph.graph import MessagesState, StateGraph


def _words(text):
    return [AIMessageChunk(word) for word in text.replace(" ", "| ").split("|")]


def _call(name, call_id, **args):
    text = json.dumps(args)
    pieces = [{"name": name, "id": call_id, "args": text[:4]}, {"args": text[4:]}]
    return [AIMessageChunk("", tool_call_chunks=[{"index": 0, **piece}]) for piece in pieces]


class Talker(BaseChatModel):
    _llm_type = property(lambda self: "talker")

    def bind_tools(self, tools, **more):
        return self

    def _generate(self, *args, **more):
        raise AssertionError("It was not asked to stream.")

    async def _astream(self, messages, *args, **more):
        said, call_id = messages[-1].text, f"call-{len(messages)}"
        if said.startswith("hold "):
            for token in _words("one two three"):
                yield ChatGenerationChunk(message=token)
            while not Path(f"{said[5:]}.go").exists():
                await asyncio.sleep(0.01)
            tokens = _words(" four five")
        elif said == "pay":
            tokens = _call("pay", call_id, amount=5)
        elif said == "ask":
            tokens = _call("consult", call_id, question="why")
        else:
            tokens = _words(f"I heard: {said}")
        for token in tokens:
            yield ChatGenerationChunk(message=token)
            await asyncio.sleep(0)
            if said == "break":
                raise ConnectionError


def pay(amount: int):
    """Pay."""
    get_stream_writer()({"name": "progress", "paying": amount})
    return f"paid {amount}"


async def consult(question: str):
    """Ask an expert."""
    return (await expert.ainvoke({"messages": [question]}))["messages"][-1].text


expert = create_agent(Talker(), name="expert")
agent = create_agent(Talker(), [pay, consult], middleware=[HumanInTheLoopMiddleware({"pay": True})])


async def _flaky(state):
    """Two calls at once, and one that breaks off."""
    with suppress(ConnectionError):
        await Talker().ainvoke("break")
    return {"messages": await Talker().abatch(["left side", "right side"])}


crowded = StateGraph(MessagesState).add_node("talk", _flaky).set_entry_point("talk").compile()
