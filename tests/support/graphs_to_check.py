"""Small graphs for the tests of `retoma check`."""

import operator
from typing import Annotated, TypedDict

from retoma import START, StateGraph, interrupt
from retoma.diagnostics._check import check


class State(TypedDict, total=False):
    n: int
    log: Annotated[list, operator.add]


class Bare(TypedDict, total=False):
    n: int


def count(state):
    return {"n": state["n"] + 1}


def note(state):
    return {"log": ["x"]}


def ask(state):
    return {"n": interrupt("How many?")}


def graph(edges, schema=State, **nodes):
    """`edges` is as in "S>a a>b a+b>c"; a node that is not given only logs."""
    builder = StateGraph(schema)
    pairs = [edge.split(">") for edge in edges.split()]
    for name in sorted({*nodes, *(n for pair in pairs for side in pair for n in side.split("+"))} - {"S"}):
        builder.add_node(name, nodes.get(name, note))
    for source, target in pairs:
        builder.add_edge(source.split("+") if "+" in source else source.replace("S", START), target)
    return builder


def codes(builder, saver=None, **options):
    return {finding.code for finding in check(builder.compile(**options), saver and saver._backend)}


def keyed(**fields):
    return graph("S>a", TypedDict("Keyed", fields))
