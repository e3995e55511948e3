"""The crash drill: run a graph, then resume it from each place where it could have been killed."""

from __future__ import annotations

import os
import random
from collections.abc import Iterable, Mapping
from typing import Any

from retoma._engine.options import PLACE, merge_configs
from retoma._io.drivers import Program, arun, run
from retoma._io.requests import running_loop
from retoma.diagnostics import _audit
from retoma.diagnostics._report import DrillReport
from retoma.diagnostics._stops import boundaries, stops
from retoma.diagnostics._trial import Setup, Trial
from retoma.diagnostics._verdict import Verdict
from retoma.graph._compiled import CompiledGraph
from retoma.graph._targets import needs_asyncio
from retoma.graph.state import StateGraph


def drill(
    graph: Any,
    input: Any,
    *,
    answers: Iterable[Any] = (),
    samples: int = 50,
    seed: int = 0,
    context: Any = None,
    config: Mapping[str, Any] | None = None,
) -> DrillReport:
    """Find out what a crash would repeat, lose or change. This really runs the graph, many times.

    The graph, a builder or a compiled one, runs once undisturbed, with `answers` given to its questions
    in order. It is then resumed from up to `samples` prefixes of that journal, which `seed` chooses.
    Its own checkpointer is never touched.
    """
    app = _compiled(graph)
    is_async = needs_asyncio(app)
    program = _drill(_setup(app, config, context, is_async), input, answers, samples, seed)
    if not is_async:
        return run(program)
    if running_loop():
        raise RuntimeError("The graph has async nodes and an event loop is running: use `await adrill(...)`.")
    import asyncio

    return asyncio.run(arun(program))


async def adrill(
    graph: Any,
    input: Any,
    *,
    answers: Iterable[Any] = (),
    samples: int = 50,
    seed: int = 0,
    context: Any = None,
    config: Mapping[str, Any] | None = None,
) -> DrillReport:
    """`drill`, with every run made as `ainvoke` makes it, on the caller's event loop."""
    return await arun(_drill(_setup(_compiled(graph), config, context, True), input, answers, samples, seed))


def _drill(setup: Setup, input: Any, answers: Iterable[Any], samples: int, seed: int) -> Program[DrillReport]:
    if not isinstance(samples, int) or samples < 1:
        raise ValueError(f"samples must be a whole number of at least 1, not {samples!r}.")
    if isinstance(answers, str | bytes | Mapping):
        raise TypeError(f"answers= takes a list with one answer for each question, such as [{answers!r}].")
    _audit.listen()
    first = Trial(setup, [(None, answer) for answer in answers])
    yield from first.start(input)
    verdict, entries = Verdict(first), first.entries()
    if verdict.has_suspects:
        serial = Trial(setup.one_task_at_a_time(), first.given)
        yield from serial.start(input)
        verdict.observe(serial, serial=True)
    places = boundaries(entries)
    chosen = [] if first.error else random.Random(seed).sample(places, min(samples, len(places)))
    for stop in stops(entries, set(chosen)):
        trial = Trial(setup, first.given)
        yield from trial.resume(first, stop.seq)
        verdict.compare(stop, trial)
    return verdict.report(len(places))


def _compiled(graph: Any) -> CompiledGraph:
    app = graph.compile() if isinstance(graph, StateGraph) else graph
    if not isinstance(app, CompiledGraph):
        raise TypeError(
            f"The drill takes a StateGraph, a compiled graph or an entrypoint, not {graph!r:.100}."
        )
    return app


def _setup(app: CompiledGraph, config: Mapping[str, Any] | None, context: Any, is_async: bool) -> Setup:
    merged = merge_configs({"configurable": {"thread_id": "drill"}}, app.config, config)
    merged["configurable"] = {k: v for k, v in merged["configurable"].items() if k not in PLACE}
    return Setup(app.copy({"config": None}), merged, context, is_async, os.urandom(8).hex())
