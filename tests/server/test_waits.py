"""Sleeps, deadlines, events and scheduled runs under the real server, on each database."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import postgres
from support.cli import Cli
from support.killing import trials
from support.serving import Server, until
from support.waiting_flows import DAY, LONG, TARGETS, collecting

import retoma


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def server(request, tmp_path_factory):
    """With one slot, so that a wait which held it would stop every other run."""
    db = postgres.shared().new_database() if request.param == "postgres" else None
    with Server(tmp_path_factory.mktemp("waits"), *TARGETS, "--concurrency", 1, db=db) as running:
        yield running
        assert "Traceback" not in running.log, running.log


@pytest.fixture
def cli(server):
    with Cli(server.folder, RETOMA_DB=server.db) as command:
        yield command


def begin(server, graph, name, *, options=None, **input):
    given = {"input": {"name": name, **input}, "if_not_exists": "create", **(options or {})}
    return server.client.runs.create(name, graph, **given)["run_id"]


def pause(server, graph, name, **input):
    """The id of what it has paused on."""
    return server.client.runs.join(name, begin(server, graph, name, **input))["__interrupt__"][0]["id"]


def stored_status(server, name):
    return server.http.get("/inspector/thread", params={"thread": name}).json().get("status")


def put_to_sleep(server, name, seconds, **more):
    run = begin(server, "sleeper", name, seconds=seconds, **more)
    until(lambda: stored_status(server, name) == "sleeping")
    return run


def ended(server, name, status="idle"):
    """The thread, once it has this status."""
    return until(lambda: (thread := server.client.threads.get(name))["status"] == status and thread)


def send(server, name, payload, **more):
    reply = server.http.post(f"/threads/{name}/events", json={"name": "paid", "payload": payload, **more})
    return reply.raise_for_status().json()


def answer(server, name, resume, graph="asking"):
    body = {"assistant_id": graph, "command": {"resume": resume}}
    return server.http.post(f"/threads/{name}/runs", json=body)


def test_waits_hold_no_slot_and_outlast_a_kill_a_drain_and_a_change_of_server(server):
    """One test, so that its waits overlap."""
    runs = server.client.runs
    sleeping = put_to_sleep(server, "sleeps", LONG)
    behind = begin(server, "plain", "sleeps", options={"multitask_strategy": "enqueue"})
    backing_off = begin(server, "backing_off", "backs-off")
    both = begin(server, "both", "both", seconds=LONG)
    scheduled = begin(server, "plain", "later", options={"after_seconds": LONG})
    pause(server, "asking", "unanswered", seconds=LONG)
    pause(server, "collecting", "payment")
    runs.join("both", both)
    statuses = [runs.get(*run)["status"] for run in [("sleeps", sleeping), ("sleeps", behind)]]
    assert statuses == ["running", "pending"]

    server.kill()
    with retoma.open_checkpointer(server.db) as saver:  # while no server is there to hear of it
        collecting.compile(saver).send({"configurable": {"thread_id": "payment"}}, "paid", 7)
    server.start()
    assert ended(server, "payment")["values"]["log"] == [7]
    with Server(server.folder, *TARGETS, db=server.db) as other:
        server.kill(signal.SIGTERM)
        server.start()  # now two compete for whatever falls due
        assert other.client.runs.join("sleeps", sleeping)["log"] == [True]
        assert runs.join("sleeps", behind)["log"] == [True, "shipped"]
        assert runs.join("backs-off", backing_off)["log"] == ["recovered"]
        assert runs.join("later", scheduled)["log"] == ["shipped"]
        assert ended(server, "unanswered")["values"]["log"] == ["nobody said"]
        assert sorted(ended(server, "both")["values"]["log"], key=str) == [True, "unpaid"]
    assert server.marks("sleeps") == ["before", "after"]
    assert server.marks("unanswered") == ["acted on nobody said"]
    assert [run["status"] for run in runs.list("unanswered")] == ["success", "success"]


def test_a_sleeping_thread_is_busy_says_until_when_and_wakes_for_a_cancel(server, cli, name):
    run = put_to_sleep(server, name, DAY)
    behind = begin(server, "plain", name, options={"multitask_strategy": "enqueue"})
    thread = server.client.threads.get(name)
    assert (thread["status"], [wait["kind"] for wait in thread["waits"]]) == ("busy", ["sleep"])
    assert name in [found["thread_id"] for found in server.client.threads.search(status="busy")]
    refused = server.http.post(f"/threads/{name}/runs", json={"assistant_id": "plain", "input": {}})
    assert (refused.status_code, run in refused.text) == (409, True)
    (listed,) = cli("runs", "--status", "sleeping", "--json", code=0).json
    assert (listed["thread"], listed["waits"]) == (name, thread["waits"])

    server.client.runs.cancel(name, run, wait=True)
    assert server.client.runs.get(name, run)["status"] == "interrupted"
    assert server.client.runs.join(name, behind)["log"] == ["shipped"]
    assert server.marks(name) == ["before"]


def test_a_stream_and_a_secret_last_through_a_sleep(server, name):
    config = {"configurable": {"api_key": "not-stored"}}
    given = {"input": {"name": name, "seconds": LONG}, "config": config, "if_not_exists": "create"}
    parts = list(server.client.runs.stream(name, "sleeper", stream_mode="updates", **given))
    assert [part.event for part in parts] == ["metadata", "updates"]
    assert parts[-1].data == {"nap": {"log": [True, len("not-stored")]}}


def test_deleting_a_sleeping_thread_from_outside_ends_its_run_at_once(server, name):
    run = put_to_sleep(server, name, DAY)
    with retoma.open_checkpointer(server.db) as saver:
        saver.delete_thread(name)
    until(lambda: server.client.runs.get(name, run)["status"] == "error")


def test_a_scheduled_run_leaves_its_thread_to_others_and_can_be_cancelled(server, name):
    runs = server.client.runs
    tomorrow = begin(server, "plain", name, options={"after_seconds": DAY})
    sent = time.time()
    soon = begin(server, "plain", name, options={"after_seconds": 1})
    runs.join(name, begin(server, "plain", name))
    assert runs.join(name, soon)["log"] == ["shipped"] * 2
    assert time.time() - sent >= 1
    assert [run["run_id"] for run in runs.list(name, status="pending")] == [tomorrow]
    refused = server.http.delete(f"/threads/{name}")
    assert (refused.status_code, tomorrow in refused.text) == (409, True)
    runs.cancel(name, tomorrow, wait=True)
    assert runs.get(name, tomorrow)["status"] == "interrupted"
    for seconds in (-1, "soon", 1e300):
        body = {"assistant_id": "plain", "input": {}, "after_seconds": seconds}
        assert server.http.post(f"/threads/{name}/runs", json=body).status_code == 422


def test_a_late_answer_is_told_what_was_decided(server, name):
    question = pause(server, "asking", name, seconds=0.3)
    assert ended(server, name)["values"]["log"] == ["nobody said"]
    for resume in ("yes", {question: "yes"}):
        refused = answer(server, name, resume)
        assert (refused.status_code, "nobody said" in refused.text) == (409, True), refused.text
    assert server.marks(name) == ["acted on nobody said"]


def test_a_deadline_with_no_default_fails_the_thread_once(server, name):
    pause(server, "insisting", name, seconds=0.3)
    assert ended(server, name, "error")["error"]["error"] == "WaitTimeoutError"
    assert [run["status"] for run in server.client.runs.list(name)] == ["error", "success"]


def test_of_an_answer_and_its_deadline_exactly_one_wins(server, name):
    def race(number):
        thread = f"{name}-{number}"
        question = pause(server, "asking", thread, seconds=0.4)
        time.sleep(0.15 + 0.06 * (number % 8))
        reply = answer(server, thread, {question: "yes"})
        winner = "yes" if reply.is_success else "nobody said"
        assert reply.is_success or "nobody said" in reply.text, reply.text
        assert ended(server, thread)["values"]["log"] == [winner]
        assert server.marks(thread) == [f"acted on {winner}"]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, trials(8)))


def test_events_wake_a_thread_from_anywhere_and_those_left_over_are_shown(server, cli, name):
    assert send(server, name, "early", key="k") == {"thread_id": name, "name": "paid", "repeated": False}
    assert send(server, name, "again", key="k")["repeated"]
    pause(server, "collecting", name, count=3)
    assert [wait["event"] for wait in server.client.threads.get(name)["waits"]] == ["paid"]
    cli("send", name, "paid", "--payload", '"typed"', code=0)
    until(lambda: "took typed" in server.marks(name))
    for payload in ("last", "spare"):
        send(server, name, payload)
    assert ended(server, name)["values"]["log"] == ["early", "typed", "last"]
    assert [event["payload"] for event in server.http.get(f"/threads/{name}/events").json()] == ["spare"]
    for body in ({}, {"name": ""}, {"name": "paid", "key": 7}, {"name": "paid", "payload": "x" * 2**21}):
        assert server.http.post(f"/threads/{name}/events", json=body).status_code == 422, body


def test_events_that_race_pauses_and_a_kill_are_each_taken_once_in_order(server, name):
    numbers = list(trials(20))
    begin(server, "collecting", name, count=len(numbers))
    for number in numbers:
        send(server, name, number)
        time.sleep(0.02 * (number % 4))
        if number == numbers[len(numbers) // 2]:
            server.kill()
            server.start()
    assert ended(server, name)["values"]["log"] == numbers
    assert server.http.get(f"/threads/{name}/events").json() == []


def test_a_wake_up_keeps_the_breakpoints_and_the_metadata_of_the_run_that_paused(server, name):
    pause(server, "shipping", name, options={"interrupt_before": ["ship"], "metadata": {"order": 7}})
    send(server, name, 1)
    woken, _ = until(lambda: len(runs := server.client.runs.list(name)) == 2 and runs)
    assert server.client.runs.join(name, woken["run_id"])["log"] == [1]
    assert (woken["metadata"], server.client.threads.get_state(name)["next"]) == ({"order": 7}, ["ship"])


def test_a_cancelled_wait_is_not_woken_and_a_resume_takes_it_up(server, name):
    for thread in (name, f"{name}-witness"):
        pause(server, "collecting", thread)
    server.http.post(f"/threads/{name}/cancel").raise_for_status()
    for thread in (name, f"{name}-witness"):
        send(server, thread, 1)
    ended(server, f"{name}-witness")  # by now the server has heard of both events
    assert (stored_status(server, name), len(server.client.runs.list(name))) == ("stopped", 1)
    assert server.client.runs.wait(name, "collecting")["log"] == [1]


def test_a_copy_of_a_waiting_thread_does_not_go_on_by_itself(server, name):
    copy = f"{name}-copy"
    pause(server, "collecting", name)
    server.http.post(f"/threads/{name}/copy", json={"thread_id": copy}).raise_for_status()
    for thread in (copy, name):
        send(server, thread, 1)
    ended(server, name)  # by now the server has heard of both events
    assert (server.client.runs.list(copy), server.marks(name)) == ([], ["took 1"])
    assert [wait["needs_resume"] for wait in server.client.threads.get(copy)["waits"]] == [True]
    assert server.client.runs.wait(copy, "collecting")["log"] == [1]


def test_a_thread_from_the_command_line_is_woken_too(server, cli, name):
    target = next(target for target in TARGETS if target.endswith(":collecting"))
    cli("run", target, "--thread", name, "--input", '{"name": "typed"}', code=3)
    send(server, name, 1)
    assert ended(server, name)["values"]["log"] == [1]


def test_a_thread_from_python_is_woken_if_it_names_its_graph_and_is_otherwise_reported(server, name):
    with retoma.open_checkpointer(server.db) as saver:
        app = collecting.compile(saver)
        for thread, labels in ((f"{name}-plain", {}), (name, {"graph_id": "collecting"})):
            config = {"configurable": {"thread_id": thread}, "metadata": labels}
            app.invoke({"name": thread, "seconds": 0.3}, config)
    assert ended(server, name)["values"]["log"] == ["unpaid"]
    until(lambda: f"'{name}-plain' is due" in server.log)
    assert stored_status(server, f"{name}-plain") == "paused"
