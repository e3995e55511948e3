"""Random graphs, cut at random places, and then edited. A real resume is the judge of what a replay says."""

import operator
import os
import random
import warnings
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest
from support.driving import config
from support.random_graphs import Calls, random_graph

from retoma import START, Command, StateGraph, effect, interrupt
from retoma._io.drivers import run
from retoma._journal.log import holding
from retoma._journal.reader import Reader
from retoma.checkpoint.memory import InMemorySaver
from retoma.diagnostics import replay

TRIALS = int(os.environ.get("RETOMA_TRIALS", "15"))
pytestmark = pytest.mark.filterwarnings("ignore::retoma.errors.RetomaWarning")


def finish(app, input):
    result = app.invoke(input, config())
    while questions := (result or {}).get("__interrupt__"):
        result = app.invoke(Command(resume={questions[0].id: 1}), config())


def cut(saver, until):
    """The thread as a kill after that record would have left it."""
    source, copy = Reader.open(saver._backend, "t"), InMemorySaver()
    run(holding(copy._backend, "t", lambda log: copy._backend.read(lambda: log.copy_from(source, until))))
    return copy


def cuts(saver, chance, count):
    last = saver._backend.thread("t").seq
    return [last, *chance.sample(range(2, last), min(count, last - 2))]


@pytest.mark.parametrize("seed", range(TRIALS))
def test_an_unchanged_graph_passes_wherever_its_thread_was_cut(seed):
    calls, saver = Calls(), InMemorySaver()
    builder = random_graph(seed, calls)
    app = builder.compile(saver)
    finish(app, {"mixed": seed})
    finish(app, {"mixed": seed + 1})
    made = list(calls.effects)
    for until in cuts(saver, random.Random(seed), 2):
        report = replay(builder, cut(saver, until), "t")
        assert report.ok, f"After record {until}: {report}"
        assert all("inside 'act'" in note for note in report.notes), f"After record {until}: {report}"
    assert calls.effects == made


# A graph as data, so that it can be edited: stages, whose nodes run side by side.


@dataclass
class Act:
    """A question or an effect. `work` says which piece of work it is, however an edit has spelled it."""

    work: int
    name: str | None  # None for a question
    argument: int


@dataclass
class Node:
    name: str
    acts: list = field(default_factory=list)
    stages: list | None = None  # if it is a subgraph


class State(TypedDict):
    total: Annotated[int, operator.or_]


def draw(chance, numbers, depth=0):
    def node():
        if depth == 0 and chance.random() < 0.2:
            return Node(f"n{next(numbers)}", stages=draw(chance, numbers, 1))
        return Node(f"n{next(numbers)}", [draw_act(chance, numbers) for _ in range(chance.randint(1, 3))])

    return [[node() for _ in range(chance.choice([1, 1, 2]))] for _ in range(chance.randint(2, 4 - depth))]


def draw_act(chance, numbers):
    work = next(numbers)
    return Act(work, chance.choice(["pay", "mail", "book", None]), work)


def build(stages, ledger):
    builder, before = StateGraph(State), [START]
    for stage in stages:
        for node in stage:
            action = build(node.stages, ledger).compile() if node.stages else perform(node.acts, ledger)
            builder.add_node(node.name, action).add_edge(before if len(before) > 1 else before[0], node.name)
        before = [node.name for node in stage]
    return builder


def perform(acts, ledger):
    def node(state):
        for act in acts:
            if act.name is None:
                interrupt(act.argument)
            else:
                effect(lambda argument, act=act: ledger.append(act.work), name=act.name)(act.argument)

    return node


def all_stages(stages):
    return [stages, *(node.stages for stage in stages for node in stage if node.stages)]


def edited(stages, chance, numbers):
    stages = deepcopy(stages)
    graph = chance.choice(all_stages(stages))
    stage = chance.choice(graph)
    node = chance.choice(stage)
    acts = chance.choice([n.acts for g in all_stages(stages) for s in g for n in s if n.acts])
    act, new = chance.choice(acts), draw_act(chance, numbers)
    edits = {
        "rename a node": lambda: setattr(node, "name", f"n{new.work}"),
        "rename an effect": lambda: setattr(act, "name", "renamed"),
        "reorder nodes": lambda: chance.shuffle(graph),
        "reorder calls": acts.reverse,
        "move a call": lambda: node.acts.append(acts.pop()),
        "add a node": lambda: graph.insert(chance.randrange(len(graph)), [Node(f"n{new.work}", [new])]),
        "add a call": lambda: acts.insert(chance.randrange(len(acts)), new),
        "remove a node": lambda: graph.remove(stage),
        "remove a call": lambda: acts.remove(act),
        "change an argument": lambda: setattr(act, "argument", new.argument),
    }
    kind = chance.choice(list(edits))
    edits[kind]()
    return kind, stages


def work_of(stages):
    return {
        a.work for g in all_stages(stages) for s in g for n in s if not n.stages for a in n.acts if a.name
    }


def resumed(stages, saver):
    """The work that finishing the thread does, or None if it is refused."""
    ledger = []
    with warnings.catch_warnings(action="ignore"):
        try:
            finish(build(stages, ledger).compile(saver), None)
        except Exception:
            return None
    return Counter(ledger)


@pytest.mark.parametrize("seed", range(TRIALS))
def test_every_edit_that_makes_a_resume_repeat_or_drop_work_is_flagged(seed):
    chance, numbers, ledger = random.Random(seed), iter(range(10**6)), []
    stages, saver = draw(chance, numbers), InMemorySaver()
    finish(build(stages, ledger).compile(saver), {"total": 0})
    ledger.clear()
    for until in cuts(saver, chance, 2)[1:]:
        assert replay(build(stages, ledger), cut(saver, until), "t").ok
        left = resumed(stages, cut(saver, until))
        done = work_of(stages) - left.keys()
        for _ in range(3):
            kind, changed = edited(stages, chance, numbers)
            made = resumed(changed, cut(saver, until))
            if made is None or done & made.keys() or work_of(changed) - done - made.keys():
                report = replay(build(changed, ledger), cut(saver, until), "t")
                assert not report.ok, f"To {kind} after record {until} does harm: {made}, after {done}."
    assert ledger == []
