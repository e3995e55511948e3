"""The drill and evaluations do not wait for days."""

from support.placing import GO, chain

import retoma
from retoma import effect, interrupt, wait_for
from retoma.checkpoint.memory import InMemorySaver
from retoma.diagnostics import drill
from retoma.diagnostics._evaluation import trial
from retoma.func import entrypoint

DAY = 86400


def test_the_drill_skips_sleeps_and_deadlines():
    seen = []

    @effect
    def note(*taken):
        seen.append(taken)

    def node(state):
        paid = wait_for("paid", timeout=DAY)
        retoma.sleep(3 * DAY)
        note(paid, interrupt("ok?", timeout=DAY, default="no"))

    report = drill(chain(node), GO, answers=[120])
    assert report.ok, str(report)
    assert len(seen) > 1
    assert set(seen) == {(120, "no")}


def test_the_drill_leaves_a_graph_that_reminds_for_ever():
    def node(state):
        while interrupt("ok?", timeout=DAY, default=None) is None:
            pass

    assert drill(chain(node), GO, samples=2).ok


def test_an_evaluation_skips_them_too():
    @entrypoint()
    def flow(input):
        retoma.sleep(DAY)
        return {"answer": interrupt("ok?", timeout=DAY, default="no")}

    tried = trial.run_trial(flow, {"question": "?"}, InMemorySaver(), "t", target="flow", context=None)
    assert (tried["status"], tried["answer"]) == ("done", "no")
