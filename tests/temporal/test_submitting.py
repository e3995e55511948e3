"""Submitting, resuming and cancelling from Python, with workers that stay alive."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.postgres import PASSWORD, free_port
from support.temporal import PATIENCE, until

from retoma import Budget
from retoma.errors import ResumeError, RetomaWarning, SerializationError, ThreadBusyError
from retoma.temporal import Fleet, FleetError, RunCancelledError, RunFailedError
from retoma.types import Command

ONCE = ["in", "a", "b", "c"]


def test_a_repeat_starts_nothing_before_or_after_the_end(served, thread):
    first = served.submit(thread, "b:hold")
    served.wait_until_ran(thread, "ab")
    during = served.submit(thread, "b:hold")
    with pytest.raises(ThreadBusyError, match="another submission"):
        served.submit(thread)
    with pytest.raises(TimeoutError):
        first.result(0.05)
    served.open(thread)
    assert served.log_of(first) == served.log_of(during) == ONCE
    after = served.submit(thread, "b:hold")
    assert (first.repeated, during.repeated, after.repeated) == (False, True, True)
    assert served.log_of(after) == ONCE
    assert served.ran(thread) == "abc"


def test_racing_repeats_are_one_submission(served, thread):
    with ThreadPoolExecutor(6) as pool:
        handles = list(pool.map(lambda _: served.submit(thread), range(6)))
    assert sum(not handle.repeated for handle in handles) == 1
    assert [served.log_of(handle) for handle in handles] == [ONCE] * 6


def test_other_input_or_another_key_is_a_new_run(served, thread):
    first = served.submit(thread)
    assert served.log_of(first) == ONCE
    assert served.log_of(served.submit(thread, "other")) == ONCE * 2
    with pytest.warns(RetomaWarning, match="had this input earlier"):
        assert served.log_of(served.submit(thread)) == ONCE
    assert served.log_of(served.submit(thread, key="again")) == ONCE * 3
    served.fleet._saver.prune([thread])
    assert served.log_of(served.submit(thread, key="again")) == ONCE * 3
    with pytest.raises(FleetError, match="pruned"):
        first.result()
    served.fleet._saver.delete_thread(thread)
    with pytest.raises(FleetError, match="deleted"):
        first.result()


def test_an_answer_acts_once(served, thread):
    (question,) = served.submit(thread, "a:ask", "b:ask").result(PATIENCE)["__interrupt__"]
    assert question.value == "a?"
    with pytest.raises(ResumeError, match="unfinished"):
        served.submit(thread)
    for repeated in (False, True):
        handle = served.fleet.resume(thread, answer={question.id: "yes"})
        assert (handle.repeated, handle.result(PATIENCE)["__interrupt__"][0].value) == (repeated, "b?")
    with pytest.raises(ResumeError, match="no open question"):
        served.fleet.resume(thread, answer={question.id: "no"})
    for repeated in (False, True):
        handle = served.fleet.resume(thread, answer=None)
        assert (handle.repeated, served.log_of(handle)) == (repeated, ["in", "yes", None, "c"])
    with pytest.raises(ResumeError, match="no open question"):
        served.fleet.resume(thread, answer="late")
    assert served.ran(thread) == "aabbc"


def test_a_breakpoint_is_passed_by_a_resume_with_an_update(served, thread):
    assert served.log_of(served.submit(thread, graph="gated")) == ["in", "a", "b"]
    for _ in range(2):
        handle = served.fleet.submit("gated", Command(update={"log": ["edit"]}), thread_id=thread)
        assert served.log_of(handle) == ["in", "a", "b", "edit", "c"]
    assert served.fleet.resume(thread).repeated


def test_breakpoints_and_a_checkpoint_of_one_submission(served, thread):
    assert served.log_of(served.submit(thread, interrupt_after=["a"])) == ["in", "a"]
    past = {"checkpoint_id": served.report(thread).fold.root.checkpoint_id}
    assert served.log_of(served.fleet.resume(thread)) == ONCE
    for repeated in (False, True):
        handle = served.fleet.resume(thread, config=past)
        assert (handle.repeated, served.log_of(handle)) == (repeated, ONCE)
    assert served.ran(thread) == "abcbc"


def test_cancel_by_key_leaves_another_submission_alone(served, thread):
    served.submit(thread, graph="nobody", key="mine")
    assert not served.fleet.cancel(thread, key="theirs")
    assert served.fleet.cancel(thread, key="mine")


def test_a_nodes_error_is_not_retried_by_temporal(served, thread):
    with pytest.raises(RunFailedError, match="ValueError: no such order") as raised:
        served.submit(thread, "b:fail").result(PATIENCE)
    assert (raised.value.error["kind"], served.ran(thread)) == ("bug", "ab")
    served.open(thread, "fixed")
    assert served.log_of(served.fleet.resume(thread)) == ONCE
    assert served.ran(thread) == "abbc"


def test_a_node_that_exits_fails_its_run_alone(served, thread):
    with pytest.raises(RunFailedError, match="SystemExit"):
        served.submit(thread, "a:exit").result(PATIENCE)
    assert served.report(thread).status == "failed"


def test_input_that_the_graph_refuses_leaves_the_thread_usable(served, thread):
    with pytest.raises(RunFailedError, match="InvalidUpdateError"):
        served.fleet.submit("graph", 5, thread_id=thread).result(PATIENCE)
    assert served.log_of(served.submit(thread)) == ONCE


def test_a_budget_and_a_config_last_across_resumes(served, thread):
    handle = served.submit(thread, "c:config", budget=Budget(steps=1), config={"model": "small"})
    with pytest.raises(RunFailedError, match="steps=1"):
        handle.result(PATIENCE)
    assert served.log_of(served.fleet.resume(thread, budget=Budget(steps=5))) == ["in", "a", "b", "small"]


def test_cancel_keeps_the_task_in_flight(served, thread):
    handle = served.submit(thread, "b:hold")
    served.wait_until_ran(thread, "ab")
    with pytest.raises(TimeoutError):
        handle.cancel(0.05)
    until(lambda: f"{thread!r} is stopping" in served.workers.logs(), "the worker to hear of it")
    served.open(thread)
    with pytest.raises(RunCancelledError):  # although whoever cancelled has stopped waiting
        handle.result(PATIENCE)
    assert (served.report(thread).status, served.ran(thread)) == ("stopped", "ab")
    assert not served.fleet.cancel(thread)
    assert served.log_of(served.fleet.resume(thread)) == ONCE
    assert served.ran(thread) == "abc"


def test_a_submission_waits_for_a_worker_that_has_its_graph(served, thread):
    waiting, cancelled = (served.submit(name, graph="unserved") for name in (thread, f"{thread}-2"))
    assert served.log_of(served.submit(f"{thread}-3")) == ONCE
    assert served.report(thread).status == "queued"
    assert cancelled.cancel()
    assert served.submit(cancelled.thread_id, graph="unserved").repeated
    served.worker("unserved")
    assert served.log_of(waiting) == ONCE
    assert served.ran(cancelled.thread_id) == ""
    assert served.log_of(served.fleet.resume(cancelled.thread_id)) == ONCE


def test_a_name_is_never_imported(served, thread):
    (served.folder / "planted.py").write_text("open('imported', 'w')")
    with pytest.raises(RunFailedError, match="the worker's graph of that name is fleet_flows:graph"):
        served.submit(thread, graph="planted:graph").result(PATIENCE)
    assert not (served.folder / "imported").exists()
    assert served.report(thread).fold.run.target is None
    assert served.log_of(served.submit(thread, graph="fleet_flows:graph")) == ONCE


def test_async_callers_and_async_graphs(served, thread):
    async def main():
        fleet = served.fleet
        handles = [await fleet.asubmit("awaited", {"do": []}, thread_id=f"{thread}-{n}") for n in range(2)]
        first, second = [await handle.aresult(PATIENCE) for handle in handles]
        assert first == second  # they ran on one loop
        assert list(first) == ["log"]  # and only the output schema's keys are given
        await (await fleet.asubmit("graph", {"do": ["a:ask"]}, thread_id=thread)).aresult(PATIENCE)
        answered = await fleet.aresume(thread, answer="yes")
        assert (await answered.aresult(PATIENCE))["log"] == ["yes", "b", "c"]
        assert not await answered.acancel()
        fleet.submit("nobody", {}, thread_id=thread)  # a sync call inside a loop, as in a notebook
        assert await fleet.acancel(thread)

    asyncio.run(main())
    assert served.report(thread).status == "done"


def test_results_need_none_of_the_graphs_code(served, thread):
    assert served.fleet.submit("double", 21, thread_id=f"{thread}-2").result(PATIENCE) == 42
    assert served.log_of(served.submit(thread, "c:receipt"))[-1]["total"] == 7


def test_a_state_over_10_mb_stays_out_of_temporal(served, thread):
    input = {"log": ["confidential" * 300_000], "do": ["a:grow", "b:grow", "c:grow"]}
    handle = served.fleet.submit("graph", input, thread_id=thread)
    assert sum(map(len, served.log_of(handle))) == 3_600_000 + 3 * (4 << 20)
    history = b"".join(event.SerializeToString() for event in served.history(handle).events)
    assert len(history) < 10_000
    assert b"confidential" not in history
    assert PASSWORD.encode() not in history


@pytest.mark.parametrize(
    ("name", "input", "more", "error", "message"),
    [
        ("/srv/flow.py:graph", {}, {}, ValueError, "named as its workers know it"),
        ("graph", {"log": [object()]}, {}, SerializationError, "cannot be stored"),
        ("graph", None, {}, ResumeError, "never run"),
        ("graph", {}, {"config": {"api_key": "0123456789"}}, ValueError, "holds a secret"),
        ("graph", {}, {"config": {"callbacks": [print]}}, ValueError, "cannot hold 'callbacks'"),
        ("graph", {}, {"config": {"__retoma_target": "a:b"}}, ValueError, "cannot hold"),
        ("graph", {}, {"context": {}}, TypeError, "Unexpected keyword 'context'"),
    ],
)
def test_a_bad_submission_leaves_nothing(served, thread, name, input, more, error, message):
    with pytest.raises(error, match=message):
        served.fleet.submit(name, input, thread_id=thread, **more)
    assert served.report(thread) is None


def test_a_submission_that_temporal_refused_runs_when_repeated(served, thread):
    wrong = Fleet(served.temporal.address, served.fleet._saver, task_queue=served.queue, namespace="none")
    with pytest.raises(FleetError, match="repeat it"):
        wrong.submit("graph", {"log": ["in"], "do": []}, thread_id=thread)
    assert served.log_of(served.submit(thread)) == ONCE


def test_an_unreachable_server_is_named_without_its_key(served, thread):
    fleet = Fleet(f"127.0.0.1:{free_port()}", served.fleet._saver, api_key="key-of-the-tests")
    with pytest.raises(FleetError, match=r"Cannot use Temporal at 127\.0\.0\.1") as raised:
        fleet.submit("graph", {}, thread_id=thread)
    assert "key-of-the-tests" not in str(raised.value)
    assert served.report(thread) is None


def test_a_missing_sdk_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    with pytest.raises(FleetError, match="`temporal` extra"):
        Fleet("127.0.0.1:1", tmp_path / "runs.db")
