"""Small graphs around one node, which can stand at the root or in any kind of subgraph."""

import inspect
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypedDict

from retoma._io.drivers import Request
from retoma.graph import START, StateGraph
from retoma.types import RetryPolicy

GO = {"out": None}


class State(TypedDict, total=False):
    out: Any
    other: Any


def tries(count, **more):
    return RetryPolicy(initial_interval=0, jitter=False, max_attempts=count, **more)


def chain(*nodes, **options):
    """A builder that runs the nodes one after another."""
    builder, last = StateGraph(State), START
    for node in nodes:
        builder.add_node(node.__name__, node, **options).add_edge(last, node.__name__)
        last = node.__name__
    return builder


def beside(*nodes, **options):
    """A builder that runs the nodes in one step."""
    builder = StateGraph(State)
    for node in nodes:
        builder.add_node(node.__name__, node, **options).add_edge(START, node.__name__)
    return builder


def questions(result):
    return {shown.value: shown.id for shown in result.get("__interrupt__", ())}


@dataclass(frozen=True)
class Place:
    how: str  # root, node or invoked
    keeps: bool | None = None  # the subgraph's checkpointer=

    def __str__(self):
        return self.how if self.how == "root" else f"{self.how}-{self.keeps}"

    def __call__(self, node, saver, **options):
        return self.compile(chain(node, **options), saver, is_async=inspect.iscoroutinefunction(node))

    def compile(self, builder, saver, *, is_async=False, **settings):
        if self.how == "root":
            return builder.compile(saver, **settings)
        inner = builder.compile(self.keeps, **settings)

        async def awaiting(state):
            return await inner.ainvoke(state)

        caller = awaiting if is_async else lambda state: inner.invoke(state)
        outer = StateGraph(State).add_node("outer", inner if self.how == "node" else caller)
        return outer.add_edge(START, "outer").compile(saver)


PLACES = [Place("root"), *(Place(how, keeps) for how in ("node", "invoked") for keeps in (None, True, False))]


class Died(BaseException):
    """Stands for the death of the process: no handler of errors sees it."""


class _Dead(Request):
    def block(self):
        raise Died

    async def wait(self):
        raise Died


@contextmanager
def dying(saver, commits):
    """Let `commits` commits through and no more. Yields a list, which is empty unless the run died."""
    backend, left, deaths = saver._backend, iter(range(commits)), []
    append = backend.append

    def failing(lease, batch):
        if next(left, None) is not None:
            if sent := append(lease, batch):
                sent.block()  # or the death would take this commit with it
            return sent
        lease.error = Died()
        deaths.append(batch)
        return _Dead()

    backend.append = failing
    try:
        yield deaths
    except Died:
        assert deaths
    finally:
        del backend.append
