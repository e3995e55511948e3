"""Random graphs whose nodes and routers also fail, with breakpoints. The target `graph3` is that of seed 3.

What goes wrong depends only on a thread's own past, so every process meets the same troubles.
"""

import random
import re
from typing import TypedDict

from support.random_graphs import Calls, digest, namespace, random_graph

from retoma import effect, interrupt


class Output(TypedDict, total=False):
    log: list
    mixed: int


class Stumble(Exception):
    pass


class Troubles(Calls):
    """Also has the namespace of each router that has run, and each call of an effect, made or reused."""

    def __init__(self, seed):
        self._chance = random.Random(seed)
        self.forget()

    def forget(self):
        self.tasks, self.effects, self.routers, self.reached = [], [], [], set()

    def in_node(self, state):
        super().in_node(state)
        _may_fail_once(state, one_in=5)

    def in_router(self, state):
        self.routers.append(namespace())
        _may_fail_once(state, one_in=3)
        if digest(state) % 7 == 0:
            interrupt("Which way?")

    def call(self, act, number):
        self.reached.add((namespace(), number))
        return act(number)

    def compile(self, graph):
        before, after = ([name for name in graph.nodes if self._chance.random() < 0.1] for _ in range(2))
        return graph.compile(interrupt_before=before, interrupt_after=after)


def _may_fail_once(state, one_in):
    if digest(state) % one_in == 0:
        is_first = []
        effect(lambda: is_first.append(True), name="arrive")()
        if is_first:
            raise Stumble


def rough_graph(seed, troubles):
    schemas = {"output_schema": Output} if seed % 2 else {}
    return troubles.compile(random_graph(seed, troubles, **schemas))


def __getattr__(name):
    if not (seed := re.fullmatch(r"graph(\d+)", name)):
        raise AttributeError(name)
    return rough_graph(int(seed[1]), Troubles(int(seed[1])))
