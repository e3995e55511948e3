"""Reviewing the tool calls that LangChain's HumanInTheLoopMiddleware holds, and the inbox."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import postgres
from support.browsing import TOKEN, button, card_of, on_both, run, shows, values
from support.serving import Server, until
from support.temporal import Temporal, Workers
from support.warm import path_with_tests

RATE = ("transfer", {"details": {"rate": 1.0}})
SUM = ("transfer", {"details": {"rate": 1.0, "sum": 900}})
ERASE = ("erase", {"path": "a.txt"})


def ask_for(server, graph, thread, *calls):
    given = {"messages": [{"role": "user", "content": json.dumps(calls)}]}
    server.client.runs.wait(thread, graph, input=given, if_not_exists="create")


def results(server, thread):
    until(lambda: values(server, thread)["messages"][-1]["content"] == "Done.")
    tools = [message for message in values(server, thread)["messages"] if message["type"] == "tool"]
    return [message["content"] for message in sorted(tools, key=lambda message: message["tool_call_id"])]


@on_both
def test_each_call_gets_its_own_decision_and_the_untouched_run_as_they_were_made(server, visit):
    ask_for(server, "reviewed", "three-calls", RATE, SUM, ERASE)
    card = card_of(visit(), "three-calls")
    untouched, edited, rejected = (card.get_by_role("group", name="Review of").nth(n) for n in range(3))
    expect(edited.get_by_role("button")).to_have_text(["Approve", "Edit", "Reject", "Respond"])
    expect(rejected.get_by_role("button")).to_have_text(["Approve", "Reject"])
    button(untouched, "Edit").click()  # opened, and left as it was
    button(edited, "Edit").click()
    expect(button(card, "Send decisions")).to_be_disabled()
    button(rejected, "Reject").click()
    rejected.get_by_label("Reason").fill("Keep it")
    arguments = edited.get_by_label("Arguments")
    typed = arguments.input_value().replace("900", "90")
    arguments.fill(typed + ",")
    button(card, "Send decisions").click()
    expect(card.get_by_role("alert")).to_contain_text("not valid JSON")
    expect(arguments).to_have_value(typed + ",")
    arguments.fill(typed)
    button(card, "Send decisions").click()
    first, second, third = results(server, "three-calls")
    assert first == "moved {'rate': 1.0}"
    assert second.endswith("moved {'rate': 1.0, 'sum': 90}")
    assert "rejected" in third and "Keep it" in third


def test_calls_that_are_asked_about_one_by_one_follow_their_schemas(server, visit):
    ask_for(server, "one_by_one", "each-call", SUM, ERASE)
    page = visit(thread="each-call")
    erase, transfer = (page.get_by_role("group", name=f"Review of {name}") for name in ("erase", "transfer"))
    expect(erase.get_by_role("button")).to_have_text(["Approve", "Reject"])
    button(transfer, "Respond").click()
    transfer.get_by_label("Result").fill("Paid by hand")
    button(erase, "Approve").click()
    expect(erase).to_have_count(0)
    shows(page, "paused")
    button(page, "Send decision").click()  # what was typed has outlasted the other call's run
    assert results(server, "each-call") == ["Paid by hand", "erased a.txt"]


def test_no_card_moves_under_the_pointer(server, visit):
    for thread in ("lower", "upper"):
        run(server, "approval", thread, "Sure?")
    page = visit()
    approve = button(card_of(page, "lower"), "Approve")
    approve.hover()
    place = approve.bounding_box()
    server.client.runs.wait("upper", "approval", command={"resume": True})
    run(server, "approval", "newest", "Sure?")
    expect(card_of(page, "newest")).to_be_attached()
    expect(card_of(page, "upper")).to_have_count(0)
    assert approve.bounding_box() == place
    page.mouse.move(0, 0)
    expect(page.get_by_role("article").first).to_contain_text("newest")


def test_a_question_beside_a_failed_sibling_is_in_the_inbox(server, visit):
    run(server, "beside", "sibling", None)
    card = card_of(visit(), "sibling")
    expect(card).to_contain_text("Another task failed with OSError")
    button(card, "Approve").click()
    until(lambda: values(server, "sibling").get("log") == [True])


@pytest.fixture
def on_fleet(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", path_with_tests())  # for the worker
    db, target = postgres.shared().new_database(), f"{Path(__file__).with_name('flows_acted.py')}:deploying"
    with (
        Temporal() as temporal,
        Workers(tmp_path, "--db", db, "--temporal", temporal.address) as workers,
        Server(tmp_path, target, "--temporal", temporal.address, db=db, token=TOKEN) as server,
    ):
        workers.start(target)
        yield server


@pytest.mark.parametrize("server", ["fleet"], indirect=True)
def test_a_resume_on_a_fleet_passes_only_the_pause_that_was_seen(server, visit):
    run(server, "deploying", "release", None)
    seen = server.client.threads.get("release")["revision"]
    card = card_of(visit(), "release")
    button(card, "Resume").dblclick()
    expect(card).to_contain_text("Paused before prod")
    late = server.http.post("/threads/release/runs", json={"assistant_id": "deploying", "if_revision": seen})
    assert (late.status_code, values(server, "release")["log"]) == (409, ["stage"])
