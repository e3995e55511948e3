"""A dict that grows under a reducer is stored exactly, and a step costs only what it added."""

import random
import warnings
from collections import OrderedDict
from copy import deepcopy
from enum import StrEnum
from typing import Annotated, TypedDict

import pytest
from support.driving import config

from retoma import END, START, StateGraph
from retoma._engine import changes, mutations
from retoma._journal.codec import encode
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning


class Word(StrEnum):
    A = "a"


def in_place(old, new):
    old.update(new)
    return old


REDUCERS = [
    lambda old, new: {**old, **new},
    lambda old, new: dict(sorted({**old, **new}.items())),
    lambda old, new: {key: value for key, value in {**old, **new}.items() if value is not None},
    in_place,
]
TEXTS = ["a", "a", "b" * 200, b"c", ["a"], {"lines": ["a"]}]
ODD = [None, 1, 1.0, True, Word.A, OrderedDict(lines=["a"])]


def loop(reducer, node, steps):
    class State(TypedDict):
        n: int
        files: Annotated[dict, reducer]

    builder = StateGraph(State).add_node("write", node).add_edge(START, "write")
    builder.add_conditional_edges("write", lambda state: "write" if state["n"] < steps else END)
    return builder.compile(InMemorySaver())


@pytest.mark.parametrize("seed", range(40))
def test_every_checkpoint_holds_what_the_next_node_saw(seed):
    rng, seen = random.Random(seed), []

    def write(state):
        seen.append(encode(state["files"]))
        if rng.random() < 0.1:
            return {"n": state["n"] + 1}
        lists = [value for value in state["files"].values() if type(value) is list]
        if lists and rng.random() < 0.1:
            rng.choice(lists).append("mutated")
        name = f"f{rng.randrange(state['n'] + 1) if rng.random() < 0.2 else state['n']}"
        value = deepcopy(rng.choice(ODD if rng.random() < 0.1 else TEXTS))
        return {"n": state["n"] + 1, "files": {name: value}}

    app = loop(REDUCERS[seed % len(REDUCERS)], write, 30)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RetomaWarning)
        seen.append(encode(app.invoke({"n": 0}, config())["files"]))
    history = list(app.get_state_history(config()))[-2::-1]
    assert [encode(snapshot.values["files"]) for snapshot in history] == seen


def test_a_step_encodes_only_the_new_entries(monkeypatch):
    sizes = []
    for module, name in [(mutations, "encode"), (changes, "encode_for")]:
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *args, real=real: sizes.append(len(data := real(*args))) or data
        )
    app = loop(REDUCERS[0], lambda s: {"n": s["n"] + 1, "files": {str(s["n"]): {"text": "x" * 100}}}, 300)
    assert len(app.invoke({"n": 0}, config())["files"]) == 300
    assert sum(size > 1000 for size in sizes) == 1  # when the run ends
