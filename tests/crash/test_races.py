"""Two processes start on one thread at the same moment: nothing is lost, and nothing is done twice."""

import json
import random
import time
from contextlib import ExitStack, contextmanager

from support import paying
from support.driving import config
from support.killing import child, trials

from retoma import open_checkpointer


@contextmanager
def rivals(db, graph):
    """Yields a function that runs one round, and gives each rival's marks in it."""
    with ExitStack() as stack:
        pair = {
            driver: stack.enter_context(child(paying.__file__, "race", db, driver, graph, driver))
            for driver in paying.DRIVERS
        }
        for rival in pair.values():
            rival.wait_for("ready")

        def race(seed, question=None):
            chance, start = random.Random(seed), time.time() + 0.01
            for rival in pair.values():
                rival.marks.clear()
                lag = chance.choice([0, 0, chance.uniform(0, 0.02)])  # so that some come as the other ends
                print(json.dumps([seed, start + lag, question]), file=rival.process.stdin, flush=True)
            for rival in pair.values():
                rival.wait_for(f"ended {seed}")
            return {who: rival.marks[:-1] for who, rival in pair.items()}

        yield race


def test_racing_on_a_thread(tmp_path, record_property):
    with open_checkpointer(db := tmp_path / "runs.db") as saver, rivals(db, "ledger") as race:
        for seed in trials(6):
            marks = race(seed)
            log = paying.ledger(saver, None).get_state(config(seed)).values["log"]
            winners = {who: [f"saw {place}", "accepted"] for place, who in enumerate(log)}
            assert len(winners) == len(log) > 0
            assert marks == {"sync": ["busy"], "async": ["busy"], **winners}
            record_property("outcome", "one refused" if len(log) == 1 else "one after the other")


def test_racing_on_an_approval(tmp_path, record_property):
    with open_checkpointer(db := tmp_path / "runs.db") as saver, rivals(db, "approval") as race:
        app = paying.approval(saver, None)
        for seed in trials(6):
            (question,) = app.invoke({"log": []}, config(seed))["__interrupt__"]
            marks = race(seed, question.id if seed % 2 else None)
            (winner,) = app.get_state(config(seed)).values["log"]
            assert marks.pop(winner) == [f"paid {winner}", "accepted"]
            (loser,) = marks.values()
            assert loser in (["busy"], ["late"])
            record_property("outcome", loser[0])
