"""Actions that once did something else than the page said."""

import json

import pytest
from playwright.sync_api import expect
from support.browsing import button, on_both, run, shows, values


def edit(page, update):
    page.get_by_label("Update").fill(json.dumps(update))
    button(page, "Save").click()


def approve(page):
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_role("tabpanel")).to_contain_text("edit")
    button(page, "Approve").click()
    shows(page, "done")


@on_both
def test_an_edit_reaches_the_subgraph_that_asks(server, visit):
    run(server, "nested", "bill", 900)
    page = visit(thread="bill")
    button(page, "Edit state…").click()
    edit(page, {"value": 90})
    approve(page)
    assert values(server, "bill") == {"value": 90, "log": [90]}


def test_an_edit_that_a_called_subgraph_would_miss_is_refused_and_can_be_made_there(server, visit):
    run(server, "calling", "cents", 900)
    page = visit(thread="cents")
    button(page, "Edit state…").click()
    edit(page, {"value": 90})
    expect(page.get_by_role("alert")).to_contain_text("Edit the subgraph's state instead")
    page.get_by_label("State", exact=True).select_option(index=1)
    edit(page, {"value": 9000})
    approve(page)
    assert values(server, "cents") == {"value": 900, "log": [9000]}


@on_both
def test_an_edit_that_a_send_would_miss_is_refused_with_the_way_to_make_it(server):
    run(server, "sending", "sent", 900)
    refused = server.http.post("/threads/sent/state", json={"values": {"value": 90}})
    assert (refused.status_code, values(server, "sent")["value"]) == (409, 900)
    assert "as_node" in refused.json()["detail"]
    server.client.threads.update_state("sent", {"log": ["no Send depends on this"]})
    server.client.threads.update_state("sent", {"value": 90}, as_node="plan")
    assert server.client.runs.wait("sent", "sending")["__interrupt__"][0]["value"] == "Pay 90?"
    assert server.client.runs.wait("sent", "sending", command={"resume": True})["log"][-1] == 90


@on_both
def test_neither_a_double_click_nor_a_second_reviewer_passes_two_breakpoints(server, visit):
    run(server, "deploying", "release", None)
    late = visit(thread="release")
    expect(button(late, "Resume")).to_be_visible()
    late.route("**/inspector/thread?*", lambda route: route.fulfill(status=204))  # it hears of no change
    page = visit(thread="release")
    button(page, "Resume").dblclick(delay=150)
    expect(page.get_by_label("Pause")).to_contain_text("before prod")
    button(late, "Resume").click()
    expect(late.get_by_role("alert")).to_contain_text("has moved on since you saw it")
    assert values(server, "release")["log"] == ["stage"]


def test_a_stale_form_drops_no_newer_question_and_loses_no_text(server, visit):
    run(server, "twice", "stale", None)
    page = visit(thread="stale")
    typed = page.get_by_role("textbox", name="Input")
    button(page, "New input…").click()
    typed.fill('{"valeu": 1}')
    button(page, "Start").click()
    expect(page.get_by_role("alert")).to_contain_text('has no key "valeu"')
    typed.fill('{"value": 1}')
    server.client.runs.wait("stale", "twice", command={"resume": "one"})
    button(page, "Start").click()
    expect(page.get_by_role("alert")).to_contain_text("has moved on")
    page.keyboard.press("Escape")
    expect(page.get_by_role("region", name="Questions")).to_contain_text("Second?")
    button(page, "New input…").click()
    expect(typed).to_have_value('{"value": 1}')


@pytest.mark.parametrize("action", ["runs", "state", "cancel"])
def test_an_action_is_refused_after_a_change_that_its_caller_has_not_seen(server, name, action):
    run(server, "approval", name, 900)
    seen = server.client.threads.get(name)
    ((question,),) = seen["interrupts"].values()
    server.client.threads.update_state(name, {"value": 9000})
    if action == "cancel":
        server.client.runs.create(name, "endless", input={"value": 1})
    bodies = {"runs": {"assistant_id": "approval", "command": {"resume": {question["id"]: True}}}}
    tie = {"if_revision": seen["revision"]}
    if action == "cancel":
        refused = server.http.post(f"/threads/{name}/cancel", params=tie)
        server.http.post(f"/threads/{name}/cancel?wait=true").raise_for_status()
    else:
        refused = server.http.post(f"/threads/{name}/{action}", json=bodies.get(action, {}) | tie)
    assert refused.status_code == 409 and "since you saw it" in refused.json()["detail"]


def test_an_edit_is_converted_through_the_declared_types(server, visit):
    run(server, "typed", "priced", None)
    page = visit(thread="priced")
    button(page, "Edit state…").click()
    button(page, "customer").click()
    customer = json.loads(page.get_by_label("Update").input_value())["customer"]
    edit(page, {"price": "cheap"})
    expect(page.get_by_role("alert")).to_contain_text("`price` does not fit its type")
    edit(page, {"price": "0.10", "customer": {**customer, "credit": "0.2"}})
    approve(page)
    assert values(server, "priced")["value"] == "0.30"

    run(server, "typed", "priced-in-a-command", None)
    command = {"resume": True, "update": {"price": "0.10"}}
    assert server.client.runs.wait("priced-in-a-command", "typed", command=command)["value"] == "1.10"


@on_both
def test_an_answer_that_made_its_node_fail_can_be_given_again(server, visit):
    run(server, "counting", "many", None)
    server.http.post(
        "/threads/many/runs/wait", json={"assistant_id": "counting", "command": {"resume": "ten"}}
    )
    page = visit(thread="many")
    button(page, "Answer again…").click()
    expect(page.get_by_role("dialog")).to_contain_text("ten")
    button(page, "Take back 1 answer").click()
    button(page, "Other answer…").click()
    page.get_by_role("textbox", name="Answer").fill("10")
    button(page, "Send answer").click()
    shows(page, "done")
    assert values(server, "many")["log"] == [10]
