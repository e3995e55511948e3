"""Running a graph on a thread, as every command does it: progress, signals, the outcome and its code."""

from __future__ import annotations

import os
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from typing import Any, cast

from retoma._threads.report import Report
from retoma._threads.rules import is_new_input
from retoma._threads.status import Status
from retoma._threads.values import INTERRUPT
from retoma.budget import with_limits
from retoma.cli import _output as output
from retoma.cli import _words as words
from retoma.cli._database import Database
from retoma.cli._display import Display
from retoma.cli._ending import Ending
from retoma.cli._errors import CommandError, UsageError
from retoma.graph import _targets
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import found_at, plan_of
from retoma.runtime import RunControl


def new_thread_id() -> str:
    return os.urandom(6).hex()


def run_thread(
    graph: CompiledGraph,
    input: Any,
    database: Database,
    thread: str,
    *,
    target: str | None = None,
    restart: bool = False,
    limits: Mapping[str, float] | None = None,
    durability: str = "sync",
    context: Any = None,
    config: Mapping[str, Any] | None = None,
    display: Display | None = None,
) -> int:
    """Run, print the outcome and what to do next, and return the exit code.

    `input` is what `invoke` takes: new input, None to continue, or `Command(resume=...)`. New input on an
    unfinished thread is refused without `restart`. `target` is recorded for `retoma resume`. `limits`
    replace those of the thread's budget, or the graph's, and leave its others.
    """
    display, before = display or Display(), database.threads.report(thread)
    fresh = is_new_input(input, None)
    if before:
        _check_free(database, before, fresh, restart)
    elif fresh:
        _check_input(graph, input)
    resumed = None if fresh else before
    kept = len(resumed.cut()["reuse_effects"]) if resumed else 0
    output.note(
        "Resuming thread " if resumed else "Thread ",
        (thread, "bold"),
        f", whose unfinished tasks have {output.count(kept, 'finished effect')}" if kept else "",
    )
    stream = _Stream(found_at(database.bind(graph, target), target), display)
    config = {**(config or {}), "thread_id": thread}
    budget = with_limits(graph.budget, resumed.budget if resumed else None, limits)
    control, error = RunControl(), None
    try:
        with _draining(control), display.running(resumed):
            stream.run(input, config, control=control, budget=budget, durability=durability, context=context)
    except BaseException as raised:
        error = raised
    ending = Ending(database, thread, before, display)
    return ending.after_run(stream.values, error, terminated=control.drain_requested)


def check_idle(database: Database, report: Report) -> None:
    thread = report.id
    if report.status in words.BUSY:
        raise CommandError(
            f"Thread {thread!r} {words.BUSY[report.status]}. Wait for that run to end.",
            ("To look at it", database.command("show", thread)),
        )


def _check_free(database: Database, before: Report, fresh: bool, restart: bool) -> None:
    thread = before.id
    check_idle(database, before)
    if not fresh or before.status == Status.DONE:
        return
    if not restart:
        raise UsageError(
            f"Thread {thread!r} is unfinished ({before.status}). "
            "Continue it, choose another --thread, or drop its pending work with --restart.",
            ("To continue", database.resume_command(before)),
        )
    warnings.filterwarnings("ignore", "New input on thread")  # its advice is for Python
    output.note(f"Dropping the pending work of thread {thread!r}. Its state and history stay.")


def _check_input(graph: CompiledGraph, input: Any) -> None:
    """Refuse what a first node's pydantic schema would: once it is recorded, no resume can mend it."""
    plan, pydantic = plan_of(graph), sys.modules.get("pydantic")
    if not (pydantic and isinstance(input, dict)):
        return
    as_given = plan.plain - {name for name, key in plan.keys.items() if key.prepare}
    for name in plan.entry.edges:
        try:
            plan.nodes[name].read({key: input[key] for key in input.keys() & plan.input_keys})
        except pydantic.ValidationError as error:
            faults = [fault for fault in error.errors() if fault["loc"] and fault["loc"][0] in as_given]
            if faults and not plan.nodes[name].handler:
                said = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
                raise UsageError(f"The input does not fit {error.title}. {said}.") from None
        except Exception:  # the run will say where
            continue


@contextmanager
def _draining(control: RunControl) -> Iterator[None]:
    """SIGTERM lets the tasks in flight finish. A second one stops at once, as Ctrl-C does."""

    def on_sigterm(*_: object) -> None:
        if control.drain_requested:
            raise KeyboardInterrupt
        control.request_drain("SIGTERM")
        # Not through sys.stderr, which the interrupted code may be in the middle of using.
        os.write(2, b"Stopping when the tasks in flight have finished. Send SIGTERM again to stop now.\n")

    previous = signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


class _Stream:
    """Feeds a run's chunks to a display, on the driver that the graph needs, and keeps its output."""

    def __init__(self, graph: CompiledGraph, display: Display) -> None:
        self._graph, self._display = graph, display
        self._state: Any = None

    @property
    def values(self) -> Any:
        plan = plan_of(self._graph)
        if plan.root is None and isinstance(self._state, dict) and self._state.keys() <= plan.keys.keys():
            return plan.show(self._state, plan.output_keys)
        return self._state

    def run(self, input: Any, config: Mapping[str, Any], **arguments: Any) -> None:
        # Not version="v2": it would validate each state against the whole schema, which `invoke` does not.
        arguments.update(stream_mode=list({"values", *self._display.modes}))
        if _targets.needs_asyncio(self._graph):
            import asyncio

            asyncio.run(self._take_all(self._graph.astream(input, config, **arguments)))
            return
        with closing(cast(Any, self._graph.stream(input, config, **arguments))) as chunks:
            for chunk in chunks:
                self._take(*chunk)

    async def _take_all(self, chunks: Any) -> None:
        async with aclosing(chunks):
            async for chunk in chunks:
                self._take(*chunk)

    def _take(self, mode: str, data: Any) -> None:
        if mode == "values":
            if isinstance(data, dict) and INTERRUPT in data:  # the last state again, with a question
                return
            self._state = data
        if mode in self._display.modes:
            self._display.chunk(mode, data)
