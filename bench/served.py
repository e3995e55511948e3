"""The graphs that `serving.py` has a server run: three nodes that count, and a model that never waits."""

from collections.abc import AsyncIterator
from typing import Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from retoma import START, StateGraph
from retoma.graph import MessagesState

TOKENS = 200


class Count(TypedDict):
    n: int


class Counting(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "counting"

    def _generate(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError("It only streams.")

    async def _astream(self, *args: Any, **options: Any) -> AsyncIterator[ChatGenerationChunk]:
        for n in range(TOKENS):
            yield ChatGenerationChunk(message=AIMessageChunk(content=f"{n} "))


model = Counting()


async def add_one(state: Count) -> Count:
    return {"n": state["n"] + 1}


async def reply(state: MessagesState) -> dict[str, Any]:
    return {"messages": [await model.ainvoke(state["messages"])]}


short = StateGraph(Count).add_sequence([(name, add_one) for name in "abc"]).add_edge(START, "a")
talk = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
