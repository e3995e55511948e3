"""Measurements that run unchanged on retoma and on LangGraph. Each checks its result."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from bench import graphs
from bench.graphs import Counter, Log, abump, bump, config, cycle, line, memory, say, sqlite
from bench.trial import Figures, Trial, timed


def first_run(trial: Trial) -> Figures:
    seconds, out = timed(lambda: line(trial, [bump]).compile().invoke({"n": 0}))
    assert out == {"n": 1}
    return {"time": seconds}


def chain(trial: Trial) -> Figures:
    app = line(trial, [bump] * trial.size).compile()
    seconds, out = timed(lambda: [app.invoke({"n": 0}, config()) for _ in range(20)])
    assert out == [{"n": trial.size}] * 20
    return {"time": seconds}


def loop_memory(trial: Trial) -> Figures:
    app = cycle(trial, Counter, bump, trial.size).compile(checkpointer=memory(trial))
    seconds, out = timed(lambda: app.invoke({"n": 0}, config()))
    assert out == {"n": trial.size}
    assert not trial.journaled or len(list(app.get_state_history(config()))) == trial.size + 2
    return {"time": seconds}


def fan_out(trial: Trial) -> Figures:
    app = graphs.spread(trial, graphs.acollect).compile(checkpointer=memory(trial))
    seconds, out = timed(lambda: asyncio.run(app.ainvoke({"n": 0}, config())))
    assert out["items"] == list(range(trial.size))
    return {"time": seconds}


def fan_out_threads(trial: Trial) -> Figures:
    app = graphs.spread(trial, graphs.collect).compile(checkpointer=memory(trial))
    seconds, out = timed(lambda: app.invoke({"n": 0}, config()))
    assert out["items"] == list(range(trial.size))
    return {"time": seconds}


def subgraphs(trial: Trial) -> Figures:
    inner = line(trial, [bump] * 5).compile()
    app = line(trial, [inner] * trial.size).compile(checkpointer=memory(trial))
    seconds, out = timed(lambda: app.invoke({"n": 0}, config()))
    assert out == {"n": 5 * trial.size}
    return {"time": seconds}


def concurrent(trial: Trial) -> Figures:
    app = cycle(trial, Counter, abump, 10).compile(checkpointer=memory(trial))

    async def crowd() -> list[Any]:
        return await asyncio.gather(*(app.ainvoke({"n": 0}, config(n)) for n in range(trial.size)))

    seconds, out = timed(lambda: asyncio.run(crowd()))
    assert out == [{"n": 10}] * trial.size
    return {"time": seconds}


def loop_sqlite(trial: Trial) -> Figures:
    return _durable_loop(trial, Counter, bump)


def chat_sqlite(trial: Trial) -> Figures:
    return _durable_loop(trial, Log, say)


def chat_delta(trial: Trial) -> Figures:
    """LangGraph with its opt-in DeltaChannel, against retoma with an ordinary reducer."""
    if trial.package == "retoma":
        return chat_sqlite(trial)
    delta = graphs.module(trial, "channels").DeltaChannel(lambda old, writes: sum(writes, old))
    schema = TypedDict("schema", {"n": int, "items": Annotated[list[str], delta]})  # noqa: UP013
    return _durable_loop(trial, schema, say)


def chat_turns(trial: Trial) -> Figures:
    with sqlite(trial) as saver:
        app = cycle(trial, Log, say, 0).compile(checkpointer=saver)

        def converse() -> Any:
            for turn in range(trial.size):
                out = app.invoke({"n": turn}, config(), durability="sync")
            return out

        seconds, out = timed(converse)
    assert len(out["items"]) == trial.size
    return {"time": seconds}


def chat_bytes(trial: Trial) -> Figures:
    chat_sqlite(trial)
    return {"disk": trial.disk()}


def read_state(trial: Trial) -> Figures:
    chat_sqlite(trial)
    with sqlite(trial) as saver:
        app = cycle(trial, Log, say, trial.size).compile(checkpointer=saver)
        seconds, state = timed(lambda: app.get_state(config()))
    assert len(state.values["items"]) == trial.size
    return {"time": seconds}


def agent(trial: Trial) -> Figures:
    with sqlite(trial) as saver:
        app = graphs.agent(trial).compile(checkpointer=saver)
        seconds, _ = timed(lambda: graphs.run_agent(trial, app))
    return {"time": seconds, "disk": trial.disk()}


def _durable_loop(trial: Trial, schema: Any, node: Callable[[Any], Any]) -> Figures:
    with sqlite(trial) as saver:
        app = cycle(trial, schema, node, trial.size).compile(checkpointer=saver)
        seconds, out = timed(lambda: app.invoke({"n": 0}, config(), durability="sync"))
    assert out["n"] == trial.size
    assert schema is Counter or len(out["items"]) == trial.size
    return {"time": seconds}
