"""LangChain's own agents, unchanged. On retoma's side the import hook is installed, so models are journaled.

Each figure is for one unit of work, so the same measurement serves against LangGraph and for growth.
"""

from __future__ import annotations

import asyncio
import gc
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, TypedDict

from bench.graphs import config, cycle, memory
from bench.trial import Figures, Trial, timed

NEEDS = ("langchain",)
MORE_TURNS = 20
TEXT = "word " * 40


def tool_turns(trial: Trial, middleware: Sequence[Any] = ()) -> Figures:
    with _agent(trial, _model(calls=trial.size), middleware) as ask:
        seconds, messages = _after_collecting(lambda: ask(["go"]))
    assert [message.content for message in messages[2::2]] == [str(2 * n) for n in range(trial.size)]
    return {"time": seconds / trial.size}


def with_middleware(trial: Trial) -> Figures:
    """Two limits add three nodes to a turn, and a retry wraps the tool."""
    from langchain.agents.middleware import (
        ModelCallLimitMiddleware,
        ToolCallLimitMiddleware,
        ToolRetryMiddleware,
    )

    most = trial.size + 1
    limits = ModelCallLimitMiddleware(run_limit=most), ToolCallLimitMiddleware(run_limit=most)
    return tool_turns(trial, [*limits, ToolRetryMiddleware()])


def one_more_turn(trial: Trial) -> Figures:
    history = [("ai" if n % 2 else "user", f"{n} {TEXT}") for n in range(trial.size - 1)]
    with _agent(trial, _model()) as ask:
        ask(history)
        seconds, sizes = _after_collecting(lambda: [len(ask([TEXT])) for _ in range(MORE_TURNS)])
    assert sizes[-1] == trial.size + 2 * MORE_TURNS
    return {"time": seconds / MORE_TURNS}


def one_more_turn_by_message(trial: Trial) -> Figures:
    return {"time": one_more_turn(trial)["time"] / trial.size}


def tokens(trial: Trial) -> Figures:
    from langchain.agents import create_agent
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async def read() -> str:
        async with AsyncSqliteSaver.from_conn_string(trial.database) as saver:
            app = create_agent(model, checkpointer=saver)
            parts = app.astream({"messages": ["go"]}, config(), stream_mode="messages", durability="sync")
            return "".join([chunk.content async for chunk, _ in parts])

    model = _model(tokens=trial.size)
    seconds, text = _after_collecting(lambda: asyncio.run(read()))
    assert text == "tok " * trial.size
    return {"time": seconds / trial.size}


class Files(TypedDict):
    n: int
    files: Annotated[dict[str, str], lambda old, new: {**old, **new}]


def growing_dict(trial: Trial) -> Figures:
    import langchain_core.runnables.config  # noqa: F401 - as in any agent, so each task gets its config

    def write(state: Files) -> Files:
        return {"n": state["n"] + 1, "files": {f"/file{state['n']}": f"{state['n']:0200}"}}

    app = cycle(trial, Files, write, trial.size).compile(checkpointer=memory(trial))
    seconds, out = _after_collecting(lambda: app.invoke({"n": 0}, config(), durability="sync"))
    assert len(out["files"]) == trial.size
    return {"time": seconds / trial.size}


def _after_collecting(call: Callable[[], Any]) -> tuple[float, Any]:
    gc.collect()  # or a full collection that the imports have earned lands in the figure
    return timed(call)


@contextmanager
def _agent(trial: Trial, model: Any, middleware: Sequence[Any] = ()) -> Iterator[Callable[[Any], list[Any]]]:
    from langchain.agents import create_agent
    from langgraph.checkpoint.sqlite import SqliteSaver

    def double(n: int) -> str:
        """Double a number."""
        return str(2 * n)

    with SqliteSaver.from_conn_string(trial.database) as saver:
        app = create_agent(model, [double], middleware=middleware, checkpointer=saver)
        app.get_state(config())  # LangGraph makes its tables now
        if not trial.journaled:
            app = create_agent(model, [double], middleware=middleware)
        yield lambda messages: app.invoke({"messages": messages}, config(), durability="sync")["messages"]


def _model(*, calls: int = 0, tokens: int = 0) -> Any:
    """It calls the tool so many times and then answers, or streams so many tokens."""
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, AIMessageChunk
    from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

    class Scripted(BaseChatModel):
        _llm_type = property(lambda self: "scripted")

        def bind_tools(self, *tools: Any, **options: Any) -> Scripted:
            return self

        def _generate(self, messages: list[Any], *more: Any, **options: Any) -> ChatResult:
            turn = len(messages) // 2
            wanted = [{"name": "double", "args": {"n": turn}, "id": f"c{turn}"}] if turn < calls else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage(TEXT, tool_calls=wanted))])

        async def _astream(self, *prompt: Any, **options: Any) -> AsyncIterator[ChatGenerationChunk]:
            for _ in range(tokens):
                yield ChatGenerationChunk(message=AIMessageChunk("tok "))

    return Scripted()
