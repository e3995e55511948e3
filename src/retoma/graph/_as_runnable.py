"""A compiled graph as a LangChain `Runnable`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import Runnable, RunnableConfig

if TYPE_CHECKING:
    from retoma.graph._compiled import CompiledGraph


class GraphRunnable(Runnable[Any, Any]):
    def __init__(self, bound: CompiledGraph) -> None:
        self.bound, self.name = bound, bound.name

    def invoke(self, input: Any, config: RunnableConfig | None = None, **arguments: Any) -> Any:
        return self.bound.invoke(input, config, **arguments)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **arguments: Any) -> Any:
        return await self.bound.ainvoke(input, config, **arguments)

    def stream(self, input: Any, config: RunnableConfig | None = None, **arguments: Any) -> Iterator[Any]:
        return self.bound.stream(input, config, **arguments)

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **arguments: Any
    ) -> AsyncIterator[Any]:
        return self.bound.astream(input, config, **arguments)

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.bound.get_input_schema()

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.bound.get_output_schema()
