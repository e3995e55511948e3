"""What a worker decides from the journal alone, with a turn retried at each awkward moment."""

import operator
import subprocess
import sys
import threading
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from support.temporal import until

import retoma
from retoma._io.drivers import run
from retoma._runs.crashes import ON_A_WORKER
from retoma._runs.outcomes import EndedRun
from retoma._runs.request import Secrets, WorkRequest
from retoma._runs.submitting import read, submit
from retoma._runs.turn import Turn
from retoma._runs.worker import Attempt, Hosted, TooNew
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaError, ThreadBusyError
from retoma.graph import START, StateGraph
from retoma.temporal import RunFailedError
from retoma.temporal._fleet import result_of
from retoma.types import Command, RetryPolicy, interrupt

ONE_TURN = """
import sys, threading, retoma, fleet_flows
from retoma._runs.submitting import Job
from retoma._runs.worker import Attempt, Hosted, TooNew
saver = retoma.open_checkpointer("runs.db")
graph, job = fleet_flows.graph.compile(saver), Job("t", sys.argv[1], int(sys.argv[2]))
Attempt(saver, Hosted("graph", graph, TooNew()), job, threading.Lock()).play()
"""


class State(TypedDict):
    log: Annotated[list, operator.add]


def one_node(node, **policies):
    return StateGraph(State).add_node("node", node, **policies).add_edge(START, "node")


def attempt(graph, input, **more):
    backend = graph.checkpointer._backend
    job = run(submit(backend, WorkRequest("t", input, "graph", **more))).job
    return Attempt(graph.checkpointer, Hosted("graph", graph, TooNew()), job, threading.Lock())


@pytest.mark.parametrize("breakpoints", [[], ["node"]], ids=["question", "breakpoint"])
def test_a_turn_retried_after_its_pause_runs_nothing(saver, breakpoints):
    calls = []
    builder = one_node(lambda state: calls.append(1) or {"log": [interrupt("ok?")]})
    turn = attempt(builder.compile(saver, interrupt_before=breakpoints), {"log": []})
    assert turn.play() is None
    before = read(saver._backend, "t").seq, len(calls)
    assert turn.play() is None
    assert (read(saver._backend, "t").seq, len(calls)) == before


def test_an_answer_that_someone_else_overtook_reaches_no_later_question(saver):
    graph = one_node(lambda state: {"log": [interrupt("one?"), interrupt("two?")]}).compile(saver)
    attempt(graph, {"log": []}).play()
    queued = attempt(graph, Command(resume="mine"))
    graph.invoke(Command(resume="theirs"), {"thread_id": "t"})
    queued.play()
    with pytest.raises(RunFailedError, match="answered already"):
        result_of(EndedRun(read(saver._backend, "t")))
    assert graph.invoke(Command(resume="next"), {"thread_id": "t"}) == {"log": ["theirs", "next"]}


def test_an_answer_keeps_the_context_but_not_the_breakpoints():
    builder = one_node(lambda state, runtime: {"log": [interrupt("ok?"), runtime.context]})
    builder.add_node("last", lambda state: {"log": ["last"]}).add_edge("node", "last")
    graph = builder.compile(InMemorySaver())
    attempt(graph, {"log": []}, context={"user": "ana"}, interrupt_before=["last"]).play()
    attempt(graph, Command(resume="yes")).play()
    assert graph.get_state({"thread_id": "t"}).values == {"log": ["yes", {"user": "ana"}, "last"]}


def test_input_refused_before_its_run_began_is_kept_with_what_a_resume_does_not_replace():
    graph = one_node(lambda state, runtime: {"log": [runtime.context]}).compile(InMemorySaver())
    attempt(graph, {"log": ["in"]}, context="mine", interrupt_after=["nowhere"]).play()
    with pytest.raises(RunFailedError, match="unknown node 'nowhere'"):
        result_of(EndedRun(read(graph.checkpointer._backend, "t")))
    attempt(graph, None, interrupt_after=["node"]).play()
    assert graph.get_state({"thread_id": "t"}).values == {"log": ["in", "mine"]}


def test_an_error_before_the_run_began_is_stored_without_the_secrets_of_its_request():
    graph = one_node(dict).compile(InMemorySaver())
    backend, request = graph.checkpointer._backend, WorkRequest("t", {"log": []}, "graph", key="k")
    secrets = Secrets({"api_key": "in-the-config"}, {"password": "in-the-context"})
    run(Turn(backend, graph, request, secrets).fail(ValueError("Refused in-the-config, in-the-context")))
    assert read(backend, "t").end.error["message"] == "Refused ***, ***"


def test_a_run_that_keeps_killing_its_worker_fails(tmp_path):
    with retoma.open_checkpointer(tmp_path / "runs.db") as saver:
        job = run(submit(saver._backend, WorkRequest("t", {"do": ["b:kill"]}, "graph"))).job
        source = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n{ONE_TURN}"

        def turn():
            return subprocess.run([sys.executable, "-c", source, job.salt, str(job.seq)], cwd=tmp_path)

        assert [turn().returncode for _ in range(2)] == [-9, -9]
        another_suspect = threading.Lock()
        with another_suspect, pytest.raises(ThreadBusyError, match="another such run"):
            Attempt(saver, Hosted("graph", None, TooNew()), job, another_suspect).play()
        assert [turn().returncode for _ in range(ON_A_WORKER.limit - 1)] == [-9] * (ON_A_WORKER.limit - 2) + [
            0
        ]
        fold = read(saver._backend, "t")
    assert fold.end.status == "failed"
    with pytest.raises(RunFailedError, match="lost its worker 5 times in a row, in b"):
        result_of(EndedRun(fold))


def test_a_run_that_kills_its_workers_before_any_commit_fails_and_keeps_its_input():
    graph = one_node(lambda state: {"log": ["ran"]}).compile(InMemorySaver())
    turn = attempt(graph, {"log": ["in"]})
    with pytest.raises(RetomaError, match="even of reading it"):
        turn.play(2 * ON_A_WORKER.limit + 1)
    assert turn.play(ON_A_WORKER.limit) is None
    with pytest.raises(RunFailedError, match="5 times in a row, in __start__"):
        result_of(EndedRun(read(graph.checkpointer._backend, "t")))
    assert attempt(graph, None).play() is None
    assert graph.get_state({"thread_id": "t"}).values == {"log": ["in", "ran"]}


@pytest.mark.parametrize("place", ["node", "effect", "subgraph", "unjournaled subgraph", "beside work"])
def test_a_back_off_lets_go_only_when_nothing_is_lost_by_it(place):
    policy, saver, release = (
        RetryPolicy(initial_interval=100, jitter=False),
        InMemorySaver(),
        threading.Event(),
    )

    def flaky(state):
        raise ConnectionError

    inner = one_node(flaky, retry_policy=policy)
    after_a_node = StateGraph(State).add_node("first", lambda state: None)  # which a restart would repeat
    after_a_node.add_node("node", flaky, retry_policy=policy).add_edge("first", "node")
    builder = {
        "effect": one_node(lambda state: retoma.effect(flaky, retry_policy=policy)(state)),
        "subgraph": one_node(inner.compile()),
        "unjournaled subgraph": one_node(after_a_node.add_edge(START, "first").compile(checkpointer=False)),
    }.get(place, inner)
    if place == "beside work":
        builder.add_node("work", lambda state: release.wait() and None).add_edge(START, "work")
    turn, waits = attempt(builder.compile(saver), {"log": []}), []

    def is_retrying():
        tasks = [task for frame in read(saver._backend, "t").frames.values() for task in frame.tasks.values()]
        return any(task.progress and task.progress.retries for task in tasks)

    playing = threading.Thread(target=lambda: waits.append(turn.play()), daemon=True)
    playing.start()
    until(is_retrying, "the first failure")
    if place in ("unjournaled subgraph", "beside work"):
        playing.join(0.2)
        assert not waits
        release.set()
    if place == "unjournaled subgraph":
        turn.control.request_drain()
    until(lambda: waits, "the turn to end")
    assert (waits[0] > 10) == (place != "unjournaled subgraph")
    assert read(saver._backend, "t").inbox.open


def test_a_run_with_a_newer_subgraph_stays_open_and_is_not_tried_again(saver):
    calls = []

    def graph(version):
        inner = one_node(lambda state: {"log": [interrupt("ok?")]}).compile(version=version)
        return one_node(lambda state: calls.append(version) or inner.invoke({"log": []})).compile(saver)

    attempt(graph(2), {"log": []}).play()
    old = attempt(graph(1), Command(resume="yes"))
    assert old.play() > 0
    before = read(saver._backend, "t").seq
    assert old.play() > 0
    assert read(saver._backend, "t").seq == before
    assert Attempt(saver, Hosted("graph", graph(2), TooNew()), old._job, threading.Lock()).play() is None
    assert (EndedRun(read(saver._backend, "t")).result(), calls) == ({"log": ["yes"]}, [2, 1, 2])
