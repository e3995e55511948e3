"""The crash drill: run a graph, then resume it from each place where it could have been killed."""

from __future__ import annotations

import os
import random
from collections.abc import Iterable, Mapping
from typing import Any

from retoma._io.drivers import Program, arun
from retoma.diagnostics import _audit
from retoma.diagnostics._report import DrillReport
from retoma.diagnostics._sandbox import Setup, compiled, drive
from retoma.diagnostics._stops import boundaries, stops
from retoma.diagnostics._trial import Trial
from retoma.diagnostics._verdict import Verdict
from retoma.graph._targets import needs_asyncio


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
    app = compiled(graph, "The drill")
    setup = Setup.of(app, config, context, needs_asyncio(app), os.urandom(8).hex())
    return drive(_drill(setup, input, answers, samples, seed), setup.is_async, "adrill")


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
    setup = Setup.of(compiled(graph, "The drill"), config, context, True, os.urandom(8).hex())
    return await arun(_drill(setup, input, answers, samples, seed))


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
