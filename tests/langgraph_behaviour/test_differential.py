"""Random graphs give the same results, streams and histories on retoma and on LangGraph."""

import importlib
import operator
import os
import random
import warnings
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest

from retoma.errors import RetomaWarning

SEEDS = int(os.environ.get("RETOMA_TRIALS", "40"))


def higher(old, new):
    return max(old, new)


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    visits: Annotated[int, operator.add]
    peak: Annotated[int, higher]


class Inner(TypedDict, total=False):
    peak: Annotated[int, higher]
    trail: Annotated[list, operator.add]


@dataclass
class Shape:
    kinds: dict = field(default_factory=dict)
    edges: list = field(default_factory=list)
    joins: list = field(default_factory=list)
    routers: dict = field(default_factory=dict)
    gotos: dict = field(default_factory=dict)
    deferred: set = field(default_factory=set)
    inner: dict = field(default_factory=dict)
    before: list = field(default_factory=list)
    after: list = field(default_factory=list)


def random_shape(rng, depth=0):
    names = rng.sample("abcdefgh", rng.randint(2, 4 if depth else 7))
    shape = Shape(edges=[("__start__", name) for name in names[: rng.randint(1, 2)]])
    for place, name in enumerate(names):
        later = names[place + 1 :]
        kind = rng.choice(["plain"] * 4 + ["silent", "ask", "command"] + ["subgraph"] * (depth < 2))
        shape.kinds[name] = kind
        if kind == "subgraph":
            shape.inner[name] = random_shape(rng, depth + 1)
        if kind == "command":
            shape.gotos[name] = rng.sample(later, min(len(later), 1))
        shape.edges += [(name, target) for target in rng.sample(later, min(len(later), rng.randint(0, 2)))]
        if later and rng.random() < 0.4:
            style = rng.choice(["branch", "sends"] + ["cycle"] * (kind == "plain" and not depth))
            shape.routers[name] = (style, rng.choice(names[: place + 1] if style == "cycle" else later))
        if place > 1 and rng.random() < 0.25:
            shape.joins.append((rng.sample(names[:place], 2), name))
        if place and rng.random() < 0.15:
            shape.deferred.add(name)
    if any(style == "sends" for style, _ in shape.routers.values()):
        shape.deferred.clear()  # a deliberate difference: here a deferred node waits for Sends too
    if not depth and rng.random() < 0.3:
        rng.choice([shape.before, shape.after]).append(rng.choice(names))
    return shape


def build(package, shape, nested=False):
    graph, types = (importlib.import_module(f"{package}.{name}") for name in ("graph", "types"))

    def node(name, kind):
        def run(state):
            peak = state.get("peak", 0)
            said = f"{name}{peak}" + (types.interrupt(f"{name}{peak}?") if kind == "ask" else "")
            update = {"trail": [said]} if nested else {"log": [said], "visits": 1}
            update["peak"] = peak + 1
            if kind == "command":
                return types.Command(update=update, goto=shape.gotos[name])
            return None if kind == "silent" else update

        return run

    def router(style, target):
        def choose(state):
            if style == "sends":
                return [types.Send(target, {"peak": n}) for n in range(state["peak"] % 3)]
            if style == "cycle":
                return target if state["visits"] < 6 else graph.END
            return target if state["peak"] % 2 else graph.END

        return choose

    builder = graph.StateGraph(Inner if nested else State)
    for name, kind in shape.kinds.items():
        action = build(package, shape.inner[name], True).compile() if kind == "subgraph" else node(name, kind)
        builder.add_node(name, action, defer=name in shape.deferred)
    for source, target in shape.edges + shape.joins:
        builder.add_edge(source, target)
    for source, (style, target) in shape.routers.items():
        builder.add_conditional_edges(source, router(style, target))
    return builder


def observe(package, shape, drive):
    saver = importlib.import_module(f"{package}.checkpoint.memory").InMemorySaver()
    command = importlib.import_module(f"{package}.types").Command
    app = build(package, shape).compile(saver, interrupt_before=shape.before, interrupt_after=shape.after)
    seen = []
    for thread in ("invoked", "streamed"):
        config = {"configurable": {"thread_id": thread}}
        for start in ({"log": ["go"]}, {"peak": 1}):
            given = start
            while True:
                if thread == "invoked":
                    seen.append(plain(drive.invoke(app, given, config)))
                else:
                    chunks = drive.stream(
                        app, given, config, stream_mode=["values", "updates"], subgraphs=True
                    )
                    seen.append(by_source(chunks))
                state = drive.state(app, config)
                seen.append((state.values, state.next, sorted(i.value for i in state.interrupts)))
                if not state.next:
                    break
                answers = {i.id: f"!{i.value}" for i in state.interrupts}
                given = command(resume=answers) if answers else None
        seen.append([summary(snapshot) for snapshot in drive.history(app, config)])
    return seen


def plain(chunk):
    """Without ids, and without an order among the questions of parallel tasks."""
    if not isinstance(chunk, dict) or "__interrupt__" not in chunk:
        return chunk
    return {**chunk, "__interrupt__": sorted(i.value for i in chunk["__interrupt__"])}


def by_source(chunks):
    """Parallel tasks finish in any order, so only the root's values have one to compare."""
    ordered = [
        data for ns, mode, data in chunks if not ns and mode == "values" and "__interrupt__" not in data
    ]
    rest = [([part.split(":")[0] for part in ns], mode, canonical(plain(data))) for ns, mode, data in chunks]
    return ordered, sorted(map(repr, rest))


def canonical(value):
    return sorted((k, canonical(v)) for k, v in value.items()) if isinstance(value, dict) else value


def summary(snapshot):
    tasks = [(task.name, task.path, task.result, task.state is not None) for task in snapshot.tasks]
    return snapshot.metadata, snapshot.values, snapshot.next, snapshot.parent_config is None, tasks


@pytest.mark.parametrize("seed", range(SEEDS))
def test_same_as_langgraph(seed, drive):
    shape = random_shape(random.Random(seed))
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", RetomaWarning
        )  # of joins that never fire, which LangGraph passes over
        ours = observe("retoma", shape, drive)
    for mine, theirs in zip(ours, observe("langgraph", shape, drive), strict=True):
        assert mine == theirs
