"""Acting on threads from the page."""

import json
import re

import pytest
from playwright.sync_api import Error, expect
from support.browsing import HTML, TOKEN, button, run, shows, values
from support.serving import until
from support.small_graphs import chain

from retoma import interrupt, open_checkpointer


def test_it_asks_for_the_token_and_approves_from_the_inbox(server, visit):
    run(server, "approval", "order-1", "Ship the lamp?")
    page = visit(token=None)
    page.get_by_label("Token", exact=True).fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not this server's token.")
    page.get_by_label("Token", exact=True).fill(TOKEN)
    page.keyboard.press("Enter")
    card = page.get_by_role("article").filter(has_text="Ship the lamp?")
    button(card, "Approve").click()
    expect(card).to_have_count(0)
    until(lambda: values(server, "order-1")["log"] == ["draft", True])


def test_the_loser_of_two_answers_is_told_why(server, visit):
    run(server, "approval", "order-2", "Ship the desk?")
    loser = visit(thread="order-2")
    button(loser, "Other answer…").click()
    loser.get_by_role("textbox", name="Answer").fill("only the legs")
    (question,) = server.client.threads.get_state("order-2")["interrupts"]
    server.client.runs.wait("order-2", "approval", command={"resume": {question["id"]: False}})
    button(loser, "Send answer").click()
    expect(loser.get_by_role("dialog").get_by_role("alert")).to_contain_text("answered already")
    assert values(server, "order-2")["log"] == ["draft", False]


def test_it_resumes_a_failed_run_as_the_cut_said(server, visit):
    run(server, "shipping", "parcel", "calls")
    page = visit(thread="parcel", tab="cut")
    expect(page.get_by_role("region", name="Error")).to_contain_text("The depot is shut")
    expect(button(page, "ship: failed")).to_be_visible()
    expect(page.get_by_role("region", name="Will reuse").get_by_role("listitem")).to_contain_text(["pack"])
    expect(page.get_by_role("region", name="Will run").get_by_role("listitem")).to_contain_text(["ship"])
    (server.folder / "calls.fixed").touch()
    button(page, "Resume").click()
    shows(page, "done")
    expect(button(page, "pack: reused")).to_be_visible()
    assert (server.folder / "calls").read_text().split() == ["pack", "ship", "ship"]


def test_it_forks_from_a_past_step_and_edits_the_copy(server, visit):
    run(server, "approval", "order-3", "Ship the sofa?")
    page = visit(thread="order-3")
    shows(page, "paused")
    page.keyboard.press("2")
    expect(page.locator(".change")).to_contain_text("draft")
    page.keyboard.press("[")
    expect(page.get_by_role("heading", name="Step 0")).to_be_visible()
    button(page, "Fork from here…").click()
    page.get_by_label("New thread").fill("order-3b")
    button(page, "Fork").click()
    expect(button(page, "draft: next")).to_be_visible()
    button(page, "Edit state…").click()
    button(page, "value").click()
    assert json.loads(page.get_by_label("Update").input_value()) == {"value": "Ship the sofa?"}
    page.get_by_label("Update").fill('{"valeu": 1}')
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text('The state has no key "valeu".')
    page.get_by_label("Update").fill('{"value": 12345678901234567891}')
    button(page, "Save").click()
    expect(page.locator(".change")).to_contain_text("12345678901234567891")
    button(page, "Resume").click()
    expect(page.get_by_role("region", name="Questions")).to_contain_text("12345678901234567891")
    assert values(server, "order-3") == {"log": ["draft"], "value": "Ship the sofa?"}


def test_it_starts_watches_and_cancels_a_run(visit):
    page = visit()
    button(page, "New run").click()
    page.get_by_role("combobox").select_option("endless")
    page.get_by_role("textbox", name="Input").fill("{oops")
    button(page, "Start").click()
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    page.get_by_role("textbox", name="Input").fill('{"log": []}')
    page.keyboard.press("Control+Enter")
    expect(button(page, "wait: running")).to_be_visible()
    button(page, "running").click()
    expect(page.locator(".threads a")).to_have_count(1)
    button(page, "Cancel run").click()
    shows(page, "stopped")


def test_html_stays_text_everywhere(server, visit):
    run(server, "markup", HTML, HTML)

    def shown_as_text(*selectors):
        for selector in selectors:
            expect(page.locator(selector).filter(has_text=HTML).first).to_be_attached()
        expect(page.locator("#live, body script, img[src=x]")).to_have_count(0)
        expect(page).to_have_title(re.compile("retoma$"))

    page = visit()
    shown_as_text(".threads a", ".card .asked")
    page.get_by_role("main").get_by_role("link", name=HTML).click()
    shown_as_text("h1", ".node", ".timeline")
    button(page, "Approve").click()
    shows(page, "failed")
    page.keyboard.press("2")
    shown_as_text("[aria-label=Error]", ".checkpoints", ".change", ".leaf")
    page.keyboard.press("3")
    shown_as_text(".cut")
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.createElement('p').innerHTML = 'text'")


def test_a_thread_from_python_is_read_only_until_its_graph_is_chosen(server, visit):
    with open_checkpointer(server.db) as saver:
        app = chain(draft=lambda state: {}, review=lambda state: interrupt("Sure?")).compile(saver)
        app.invoke({"value": "Sure?"}, {"configurable": {"thread_id": "scripted"}})
    page = visit(thread="scripted")
    expect(page.get_by_text("Drawn from the journal")).to_be_visible()
    expect(button(page, "review: waiting")).to_be_visible()
    expect(button(page, "Approve")).to_have_count(0)
    button(page, "Use graph approval").click()
    button(page, "Edit state…").click()
    page.get_by_label("Update").fill('{"log": ["edited"]}')
    button(page, "Save").click()
    # An answer from a page that has yet to show the edit would be refused as out of date.
    expect(page.locator(".leaf").filter(has_text="edited").first).to_be_attached()
    button(page, "Reject").click()
    shows(page, "done")
    assert values(server, "scripted")["log"] == ["edited", False]
    page.get_by_role("searchbox").fill("nowhere")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="No such thread")).to_be_visible()


def test_each_kind_of_question_gets_an_answer_that_fits(server, visit):
    cases = [  # a question, its buttons of which the last is pressed, what is typed, and what the node gets
        ({"question": "bool"}, ["Approve", "Reject", "None"], None, None),
        ({"question": "enum"}, ["red", "blue"], None, "blue"),
        ({"question": "object"}, ["Approve", "Reject", "Answer…"], "", {"approved": False}),
        ({"question": "str"}, ["Answer…"], "12", "12"),
        ({"choices": ["approve", {"edit": "?"}]}, ["Approve", "Edit…"], "", {"edit": "?"}),
    ]
    run(server, "asking", "quiz", [case[0] for case in cases])
    page = visit(thread="quiz")
    for done, (_, labels, text, _) in enumerate(cases):
        expect(page.locator(".question .actions")).to_have_count(len(cases) - done)
        buttons = page.locator(".question .actions").first.get_by_role("button")
        expect(buttons).to_have_text(labels)
        buttons.last.press("Enter")
        if text:
            page.get_by_role("textbox", name="Answer").fill(text)
        if text is not None:
            page.keyboard.press("Control+Enter")
            expect(page.get_by_role("dialog")).to_have_count(0)
    shows(page, "done")
    assert values(server, "quiz")["log"] == [case[3] for case in cases]


def test_an_answer_that_does_not_fit_is_told_in_the_inbox_and_can_be_mended(server, visit):
    run(server, "asking", "count", [{"question": "int"}])
    page = visit()
    card = page.get_by_role("article").filter(has=page.get_by_role("link", name="count"))
    answer = page.get_by_role("textbox", name="Answer")
    button(card, "Answer…").press("Enter")
    answer.fill("[12]")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(card.get_by_role("alert")).to_contain_text("did not fit")
    button(card, "Answer…").press("Enter")
    expect(answer).to_have_value("[12]")
    answer.fill("12")
    page.keyboard.press("Control+Enter")
    until(lambda: values(server, "count").get("log") == [12])


@pytest.mark.parametrize(("result", "log", "calls"), [(None, "sent again", 2), ('"found"', "found", 1)])
def test_an_effect_in_doubt_is_called_again_or_given_its_result(server, visit, name, result, log, calls):
    server.client.runs.create(name, "mailing", input={"value": name}, if_not_exists="create")
    until(lambda: (server.folder / name).exists())
    server.http.post(f"/threads/{name}/cancel?wait=true").raise_for_status()
    page = visit(thread=name, tab="cut")
    expect(page.get_by_role("region", name="In doubt")).to_contain_text("send › mail")
    button(page, "Resume").click()
    button(page, "It happened…" if result else "Call it again").press("Enter")
    if result:
        page.get_by_role("textbox", name="Result").fill(result)
        page.keyboard.press("Control+Enter")
    shows(page, "done")
    assert values(server, name)["log"] == [log]
    assert (server.folder / name).read_text().count("mail") == calls


def test_a_run_goes_on_with_its_config_and_context_and_asks_for_what_was_not_stored(server, visit):
    settings = {"config": {"configurable": {"tone": "dry"}}, "context": {"user": "ana"}}
    page = visit()
    button(page, "New run").click()
    page.get_by_role("combobox").select_option("configured")
    page.get_by_label("Thread", exact=True).fill("greeting")
    page.get_by_role("textbox", name="Settings").fill(json.dumps(settings))
    button(page, "Start").click()
    shows(page, "paused")
    server.http.post("/threads/greeting/copy", json={"thread_id": "copy"}).raise_for_status()
    server.client.threads.update_state("copy", {"value": 1})
    button(page, "Approve").press("Enter")
    shows(page, "done")
    assert values(server, "greeting")["log"] == ["dry", {"user": "ana"}]

    page = visit(thread="copy")
    button(page, "Approve").press("Enter")
    given = page.get_by_role("textbox", name="Settings")
    assert json.loads(given.input_value()) == {**settings, "context": {"user": ""}}
    given.fill(json.dumps({**settings, "context": {"user": "rui"}}))
    button(page, "Continue").click()
    shows(page, "done")
    assert values(server, "copy")["log"] == ["dry", {"user": "rui"}]


def test_only_new_input_replaces_a_threads_pending_work_and_it_warns_first(server, visit):
    run(server, "approval", "order-4", "Ship the bed?")
    page = visit(thread="order-4")
    button(page, "New run").click()
    page.get_by_label("Thread", exact=True).fill("order-4")
    button(page, "Start").click()
    expect(page.get_by_role("alert")).to_contain_text("There is a thread with this id")
    page.keyboard.press("Escape")
    button(page, "New input…").click()
    expect(page.get_by_role("dialog")).to_contain_text("drops the work that is pending: review")
    page.get_by_role("textbox", name="Input").fill('{"value": "Ship the cot?"}')
    button(page, "Start").click()
    expect(page.get_by_role("region", name="Questions")).to_contain_text("Ship the cot?")


def test_a_narrow_window_folds_the_list_which_is_one_stop_for_tab(server, visit):
    for thread in ("older", "newer"):
        run(server, "approval", thread, "Sure?")
    page = visit()
    page.set_viewport_size({"width": 380, "height": 700})
    expect(page.locator(".threads a").first).to_be_hidden()
    button(page, "Threads").click()
    expect(page.locator(".threads a[tabindex='0']")).to_have_count(1)
    button(page, "done").focus()
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="older")).to_be_visible()
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline).to_contain_text("draft")
    assert timeline.evaluate("pane => pane.scrollWidth <= pane.clientWidth && pane.clientWidth <= 380")


def test_it_says_when_the_server_is_away_and_goes_on_by_itself(visit):
    page = visit()
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    away = page.get_by_text("The server cannot be reached")
    page.route("**/inspector/**", lambda route: route.abort())
    button(page, "failed").click()
    expect(away).to_be_visible()
    page.unroute("**/inspector/**")
    expect(away).to_have_count(0)


def test_a_thread_says_what_it_waits_for_and_which_events_nobody_took(server, visit):
    run(server, "billing", "billed", None)
    page = visit(thread="billed")
    expect(page.get_by_label("Waits")).to_contain_text("bill waits for the event paid until")
    server.http.post("/threads/billed/events", json={"name": "payed"})
    expect(page.get_by_text("Events that nobody has taken: payed.")).to_be_visible()
    server.http.post("/threads/billed/events", json={"name": "paid"})
    shows(page, "sleeping")
    expect(page.get_by_label("Waits")).to_contain_text("bill sleeps until")
    button(page, "Cancel run").click()
    shows(page, "stopped")
