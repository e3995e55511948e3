"""The one way to watch a run, or to take part in it: tracing, LangChain's callbacks, the drill and workers.

A run has a list of hooks. Most methods are given a program that has not started, and return it, perhaps
wrapped. Later hooks wrap earlier ones. `Any` stands for the engine's classes, which are a layer up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from retoma._io.drivers import Program, T
from retoma._journal.log import Log
from retoma._journal.records import Claim, Record


class Hook:
    is_rehearsal = False
    """Its runs reach no service and no person, so they wait for no rate limit and print no warning."""

    def claim(self, log: Log) -> Claim | None:
        """The run has taken its thread, and written nothing. Raise to refuse, or name a worker's turn."""
        return None

    def graph(self, request: Any, work: Program[T]) -> Program[T]:
        """Around one graph: the whole run, or a subgraph, whose request has a `caller`."""
        return work

    def step(self, tasks: Sequence[Any]) -> None:
        """These tasks are about to run side by side."""

    def task(self, task: Any, work: Program[T]) -> Program[T]:
        """Around a task, with all its attempts and its routers."""
        return work

    def attempt(self, scope: Any, name: str, input: Any, work: Program[T]) -> Program[T]:
        """Around one attempt of a node or of a router."""
        return work

    def effect(self, call: Any, work: Program[T]) -> Program[T]:
        """Around a call of an effect, also one that is replayed."""
        return work

    def task_call(self, scope: Any, name: str, input: Any, work: Program[T]) -> Program[T]:
        """Around one attempt of an `@task`, inside its effect."""
        return work

    def question(self, scope: Any, key: str, value: Any) -> None:
        """A question, or a wait for an event, is about to look for its answer."""

    def sleep(self, scope: Any, key: str) -> Program[None]:
        """A sleep is about to look for its record."""
        yield from ()

    def unrecorded(self, scope: Any, what: str) -> None:
        """A task's code is about to use a model, a tool, a store or a journal, and that gets no record."""

    def streaming(self, task: Any, step: int) -> None:
        """A finished task's writes are about to be streamed."""

    def noted(self, record: Record) -> None:
        """Something happened inside a task, or the run ended. This is called without a journal too."""

    def takes_doubt(self, task: Any, message: str) -> bool:
        """Whether it reports by itself what a restart would repeat, in place of this warning."""
        return False


EVERYWHERE: list[Hook] = []
"""The hooks of every run that this process starts."""

PREPARERS: list[Callable[[Any], None]] = []
"""Each may complete the request of every run and subgraph. Unlike a hook, it costs the steps nothing."""


def with_observers(hooks: Sequence[Hook]) -> list[Hook]:
    """A run's own hooks and the process's. A rehearsal is no real run, so it leaves no span and no metric."""
    if EVERYWHERE and any(hook.is_rehearsal for hook in hooks):
        return list(hooks)
    return [*hooks, *EVERYWHERE]
