"""Seeded random graphs that always end. Their results depend on every value and on the order of writes."""

import operator
import random
from typing import Annotated, TypedDict
from zlib import crc32

from retoma import effect
from retoma.config import get_config
from retoma.graph import END, START, StateGraph
from retoma.types import Command, Overwrite, Send, interrupt

LAST_LOOP = 4  # after this step no edge leads back


def sum_by_key(old, new):
    return {**old, **{key: old.get(key, 0) + count for key, count in new.items()}}


def mix(old, new):
    return (old * 31 + new) % 1_000_003


def last_three(old, new):
    return [*old, *new][-3:]


def extend_in_place(old, new):
    old.setdefault("items", []).append(new)
    return old


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    text: Annotated[str, operator.add]
    counts: Annotated[dict, sum_by_key]
    mixed: Annotated[int, mix]
    recent: Annotated[list, last_three]
    grown: Annotated[list, operator.iadd]
    nested: Annotated[dict, extend_in_place]
    own: list


class Inner(TypedDict, total=False):
    """What a subgraph shares with its parent is small, since it hands all of it back."""

    mixed: Annotated[int, mix]
    recent: Annotated[list, last_three]


class Calls:
    """The namespace of each task that has run, and of each effect with its argument."""

    def __init__(self):
        self.tasks, self.effects = [], []

    # For a subclass that watches more closely, or gets in the way.

    def in_node(self, state):
        self.tasks.append(namespace())

    def in_router(self, state):
        pass

    def call(self, act, number):
        return act(number)

    def compile(self, graph):
        return graph.compile()


def namespace():
    return get_config()["metadata"]["langgraph_checkpoint_ns"]


def digest(state):
    return crc32(repr(sorted(state.items())).encode())


def random_graph(seed, calls, depth=0, **schemas):
    chance = random.Random(seed)
    names = [f"n{depth}{i}" for i in range(chance.randint(2, 3 if depth else 6))]
    graph = StateGraph(Inner if depth else State, **schemas).add_edge(START, names[0])
    graph.add_node("worker", _action(chance, calls, depth, "worker", lambda _: []))
    for index, name in enumerate(names):
        earlier, later = names[: index + 1], names[index + 1 :]
        choose, way = _chooser(chance, earlier, later, depth), chance.choice(["edge", "router", "command"])
        if depth < 2 and chance.random() < 0.15:
            action = _subgraph(chance, calls, depth)
        else:
            action = _action(chance, calls, depth, name, choose if way == "command" else lambda _: [])
        graph.add_node(name, action, defer=index > 0 and chance.random() < 0.2)
        if way == "router":
            graph.add_conditional_edges(name, _router(calls, choose))
        for target in later[:2] if way == "edge" or not index else chance.sample(later, len(later) // 2):
            graph.add_edge(name, target)
    if len(names) > 2 and chance.random() < 0.6:
        *sources, target = sorted(chance.sample(names, 3))
        graph.add_edge(sources, target)
    return graph


def _chooser(chance, earlier, later, depth):
    loops, sends = not depth and chance.random() < 0.4, chance.random() < 0.4

    def choose(state):
        dice = random.Random(digest(state))
        targets = [dice.choice([*later, END])]
        if loops and get_config()["metadata"]["langgraph_step"] < LAST_LOOP:
            targets.append(dice.choice(earlier))
        return targets + [Send("worker", {"mixed": dice.random()}) for _ in range(sends * dice.randint(0, 3))]

    return choose


def _router(calls, choose):
    def route(state):
        calls.in_router(state)
        return choose(state)

    return route


def _subgraph(chance, calls, depth):
    inner = calls.compile(random_graph(chance.random(), calls, depth + 1))
    if chance.random() < 0.5:
        return inner

    def call(state):
        calls.in_node(state)
        return inner.invoke({"mixed": digest(state)})

    return call


def _action(chance, calls, depth, name, choose):
    keys = list((Inner if depth else State).__annotations__)
    written = [key for key in keys if chance.random() < 0.6 and (key != "own" or name == "n00")]
    questions, effects = (chance.choice([0, 0, 0, 0, 0, 1, 2]) for _ in range(2))
    overwrites = name == "n01" and chance.random() < 0.4

    @effect(name="act")
    def act(number):
        calls.effects.append((namespace(), number))
        return number + 1

    def action(state):
        calls.in_node(state)
        number = digest(state) % 1000
        for turn in range(2):
            number = calls.call(act, number) if turn < effects else number
            number += interrupt(number) if turn < questions else 0
        values = {
            "log": [(name, number)],
            "text": f"{number} " * 40,
            "counts": {name: number},
            "mixed": number,
            "recent": [number],
            "grown": [number],
            "nested": number,
            "own": [*state.get("own", ()), str(number) * 60],
        }
        update = {key: values[key] for key in written}
        if overwrites:
            update["log"] = Overwrite([number])
        return Command(update=update, goto=goto) if (goto := choose(state)) else update

    return action
