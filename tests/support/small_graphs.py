"""Short ways to write the small graphs that most tests need."""

import operator
from typing import Annotated, Any, TypedDict

from retoma.graph import START, StateGraph


class Logged(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Any


def says(name, calls=None):
    """A node that logs its name, and notes in `calls` that it ran."""

    def node(state):
        if calls is not None:
            calls.append(name)
        return {"log": [name]}

    return node


def fails_once(action, error=None):
    errors = [error or ConnectionError("down")]

    def node(state):
        if errors:
            raise errors.pop()
        return action(state)

    return node


def nodes(schema=Logged, /, **actions):
    graph = StateGraph(schema)
    for name, action in actions.items():
        graph.add_node(name, action)
    return graph


def chain(schema=Logged, /, **actions):
    return StateGraph(schema).add_sequence(list(actions.items())).add_edge(START, next(iter(actions)))


def side_by_side(schema=Logged, /, **actions):
    graph = nodes(schema, **actions)
    for name in actions:
        graph.add_edge(START, name)
    return graph


def talkers(names, calls=None):
    """One node for each letter, to be given to the functions above."""
    return {name: says(name, calls) for name in names}


def counting(action, steps, schema=Logged):
    """One node that runs `steps` times, with `value` counting up from 0."""
    graph = chain(schema, tick=lambda state: {**action(state), "value": state["value"] + 1})
    return graph.add_conditional_edges("tick", lambda state: ["tick"] if state["value"] < steps else [])
