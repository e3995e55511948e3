"""`kill -9` at seeded moments: the state comes out right, and no committed task runs again.

This file is also the program that is killed.
"""

import asyncio
import operator
import random
import sys
from typing import Annotated, TypedDict

from support.driving import config
from support.killing import child, mark, trials, wait_to_be_killed

import retoma
from retoma.graph import START, StateGraph
from retoma.types import Send

SIZE = 24


class State(TypedDict):
    log: Annotated[list, operator.add]
    text: Annotated[str, operator.add]


def work(name, started):
    started(name)
    return {"log": [name], "text": name * 2000}  # big enough for snapshots to be written along the way


def chain(started):
    names = [f"n{i:02}" for i in range(SIZE)]
    graph = StateGraph(State).add_sequence([(n, lambda _, n=n: work(n, started)) for n in names])
    return graph.add_edge(START, names[0]), names


def fan_out(started):
    names = [f"n{i:02}" for i in range(SIZE - 1)]
    graph = StateGraph(State).add_node("each", lambda name: work(name, started))
    graph.add_node("gather", lambda _: work("gather", started)).add_edge("each", "gather")
    return graph.add_conditional_edges(START, lambda _: [Send("each", n) for n in names]), [*names, "gather"]


def run_to_the_end(shape, path, driver, durability, started):
    with retoma.open_checkpointer(path) as saver:
        app = {"chain": chain, "fan_out": fan_out}[shape](started)[0].compile(saver)
        input = None if app.get_state(config()).metadata else {"log": []}
        settings = config(max_concurrency=4)
        if driver == "async":
            return asyncio.run(app.ainvoke(input, settings, durability=durability))
        return app.invoke(input, settings, durability=durability)


def committed(shape, path):
    with retoma.open_checkpointer(path) as saver:
        return shape(None)[0].compile(saver).get_state(config()).values.get("log", [])


def trial(shape, seed, path):
    """Kill a run, then its resume, and finish it here. The result is how many tasks were repeated."""
    chance, names = random.Random(seed), shape(None)[1]
    durability = "async" if seed % 4 == 3 else "sync"
    saved, repeated = [], 0
    for _ in range(2):
        if len(saved) == SIZE:
            break
        with child(__file__, shape.__name__, path, chance.choice(["sync", "async"]), durability) as victim:
            victim.wait_for(chance.randint(1, max(1, (SIZE - len(saved)) * 2 // 3)))
            started = victim.kill(after=chance.choice([0, chance.random() / 500]))
        assert not set(started) & set(saved)
        assert len(set(started)) == len(started)
        before, saved = saved, committed(shape, path)
        assert set(before) <= set(saved) <= {*before, *started}
        lost = set(started) - set(saved)
        if durability == "sync":  # only what was in flight
            assert len(lost) <= (1 if shape is chain else 4)
        repeated += len(lost)
    started = []
    final = run_to_the_end(shape.__name__, path, chance.choice(["sync", "async"]), "sync", started.append)
    assert final == {"log": names, "text": "".join(name * 2000 for name in names)}
    assert sorted(started + saved) == sorted(names)
    return repeated


if __name__ == "__main__":
    run_to_the_end(*sys.argv[1:], mark)
    wait_to_be_killed()
else:
    import pytest  # not in the child, which it would slow down

    @pytest.mark.parametrize("seed", trials(4))
    @pytest.mark.parametrize("shape", [chain, fan_out])
    def test_a_killed_run_finishes_without_repeating_a_committed_task(shape, seed, tmp_path, record_property):
        record_property("repeated", trial(shape, seed, tmp_path / "runs.db"))
