"""`worker`, `submit`, `resume --temporal` and `cancel`, beside the commands that read the journal."""

import pytest
from support.cli import Cli
from support.postgres import PASSWORD


@pytest.fixture
def cli(served, tmp_path):
    with Cli(tmp_path, RETOMA_DB=served.db, RETOMA_TASK_QUEUE=served.queue) as cli:
        yield cli


def test_submit_pause_answer_and_look(served, cli, thread):
    there = ("--temporal", served.temporal.address)
    submit = ("submit", "not/here/fleet_flows.py:graph", "--input", '{"do": ["b:ask"]}', "--thread", thread)
    asked = cli(*submit, *there, "--wait", code=3)
    assert "b?" in asked.out
    assert asked.hint[-4:] == [*there, "--answer", "JSON"]
    done = cli("resume", thread, *there, "--answer", '"yes"', "--wait", "--json", code=0)
    assert (done.json["status"], done.json["values"]["log"]) == ("done", ["a", "yes", "c"])
    assert cli(*submit, *there, "--json", code=0).json["repeated"]
    assert cli("show", thread, "--json", code=0).json["values"]["log"] == ["a", "yes", "c"]
    assert "b" in cli("history", thread, code=0).out
    assert PASSWORD not in asked.err + done.err + served.workers.logs()


def test_a_failure_is_printed_with_the_way_on(served, cli):
    there = ("--temporal", served.temporal.address)
    failed = cli("submit", "graph", "--input", '{"do": ["b:fail"]}', *there, "--wait", code=1)
    assert "In b: ValueError: no such order" in failed.err
    assert failed.hint[0] == "resume"


def test_a_queued_thread_is_listed_and_cancelled(served, cli, thread):
    there = ("--temporal", served.temporal.address)
    assert "No worker" in cli("submit", "misspelt", "--thread", thread, *there, code=0).err
    assert cli("runs", "--json", code=0).json[0]["status"] == "queued"
    assert "queued" in cli("show", thread, code=0).out
    cancelled = cli("cancel", thread, *there, "--json", code=0).json
    assert cancelled == {"thread": thread, "status": "stopped", "cancelled": True}


def test_a_worker_refuses_what_it_cannot_serve(served, cli):
    there = ("--temporal", served.temporal.address)
    assert "Two targets" in cli("worker", "a.py:graph", "b.py:graph", *there, code=2).err
    lost = cli("worker", served.target("graph"), *there, "--namespace", "none", code=1)
    assert "namespace 'none'" in lost.err
    assert "Traceback" not in lost.err
