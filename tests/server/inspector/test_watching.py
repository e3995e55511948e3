"""Looking at threads: the chat, the timeline, the cut and the state."""

import re

from playwright.sync_api import expect
from support.browsing import HTML, button, on_both, run, shows, values
from support.serving import until


def send(server, graph, thread, **input):
    body = {"assistant_id": graph, "input": input, "if_not_exists": "create"}
    server.http.post(f"/threads/{thread}/runs/wait", json=body).raise_for_status()


def say(server, thread, text):
    send(server, "agent", thread, messages=[{"role": "user", "content": text}])


def type_and_send(page, text):
    page.get_by_label("Next message").fill(text)
    expect(button(page, "Send")).to_be_enabled()
    page.keyboard.press("Enter")


def row(within, text):
    return within.locator(".row").filter(has=within.page.locator("> summary", has_text=text))


def opened(found):
    found.locator("> summary").click()
    return found


@on_both
def test_a_chat_has_each_call_beside_its_result_and_what_each_turn_cost(server, visit, name):
    say(server, name, "Hello **there**")
    say(server, name, "call Porto Atlantis")
    page = visit(thread=name)
    expect(page.locator(".markdown strong")).to_have_text("there")
    calls = page.get_by_role("group", name="Call of weather")
    expect(calls).to_have_text(
        [re.compile("finished.*Porto.*Sunny in Porto"), re.compile("error.*No station")]
    )
    expect(page.get_by_title("Spent in this turn")).to_contain_text(
        ["240 tokens$0.000027", "480 tokens$0.000054"]
    )
    expect(page.get_by_title("Spent by the whole thread")).to_contain_text("3 model calls720 tokens$0.000081")

    page.keyboard.press("1")
    timeline = page.get_by_role("region", name="Timeline")
    call = opened(row(timeline, "↳ Echo").last)
    expect(call.get_by_role("region", name="Prompt")).to_contain_text("Hello **there**")
    expect(call.get_by_role("region", name="Reply").locator("strong")).to_have_text("there")
    button(page, "Errors only").click()
    expect(timeline.locator(".row")).to_have_text([re.compile("weather.*tool error.*No station in Atlantis")])
    assert "errors=true" in page.url


@on_both
def test_a_reply_streams_in_while_the_next_message_is_typed(server, visit, name):
    say(server, name, "Hello")
    page = visit(thread=name)
    type_and_send(page, f"hold {name}")
    replies, box = page.get_by_role("article", name="assistant"), page.get_by_label("Next message")
    expect(replies).to_have_text(["Hello", "Let me think"])
    expect(box).to_have_value("")
    page.keyboard.type("And th")
    expect(button(page, "Send")).to_be_disabled()
    (server.folder / f"{name}.go").touch()
    expect(replies).to_have_text(["Hello", "Let me think and answer."])
    page.keyboard.type("en?")
    page.reload()
    expect(box).to_have_value("And then?")
    assert len(values(server, name)["messages"]) == 4


def test_what_a_model_or_a_tool_says_runs_no_script_and_loads_no_image(server, visit, name):
    """`visit` fails the test on any request that is not for the server, and on any breach of the policy."""
    picture = f"{server.url}/picture.png"
    text = f"{HTML}\n\n![cat]({picture}) [one](javascript:alert(1)) [two](#thread=x) [three]({picture}) 2*3*4"
    say(server, name, text)
    send(
        server,
        "agent",
        name,
        messages=[{"role": "user", "content": [{"type": "image_url", "image_url": picture}]}],
    )
    say(server, name, f"call <img/src={picture}>")
    page = visit(thread=name)
    reply = page.get_by_role("article", name="assistant").first
    expect(reply).to_contain_text(HTML)
    expect(reply).to_contain_text("2*3*4")
    expect(reply.get_by_role("link")).to_have_text(["image, not loaded cat", "three"])
    expect(page.locator(".call .result")).to_have_text(f"Sunny in <img/src={picture}>")
    page.get_by_text("Attachment: image_url").click()
    expect(page.locator(".folded[open]")).to_contain_text(picture)
    expect(page.locator("main img, main script, #live")).to_have_count(0)
    expect(page).to_have_title(re.compile("retoma$"))


def test_a_long_chat_opens_at_its_end_and_goes_back_to_its_start(server, visit, name):
    send(server, "agent", name, messages=[{"role": "user", "content": f"Line {n}"} for n in range(120)])
    page = visit(thread=name)
    expect(page.get_by_role("article", name="assistant")).to_be_in_viewport()
    expect(page.get_by_role("article")).to_have_count(40)
    button(page, "Show earlier messages (81)").click()
    expect(page.get_by_role("article")).to_have_count(121)
    expect(page.get_by_text("Line 81", exact=True)).to_be_in_viewport()


def test_the_applications_are_chats_with_their_citations(server, visit, name):
    (folder := server.folder / name).mkdir()
    (folder / "rules.md").write_text(
        "The library opens at nine.\n\nA book may be borrowed for three weeks.\n"
    )
    send(server, "ask", name, question="When does the library open?", folder=str(folder))
    page = visit(thread=name)
    type_and_send(page, "For how long may a book be borrowed?")
    answers = page.get_by_role("article", name="assistant")
    expect(answers).to_contain_text(["opens at nine", "three weeks"])
    button(answers.last, "Source 1").first.click()
    expect(answers.last.get_by_role("group", name="Sources")).to_contain_text(
        re.compile("rules.md.*borrowed", re.S)
    )

    send(server, "tutor", f"{name}-tutor", message="what is 2*3*4?")
    page.goto(f"{server.url}/#thread={name}-tutor")
    expect(page.locator(".call .result")).to_contain_text("24")
    send(server, "summarize", f"{name}-summary", paths=[str(folder)])
    page.goto(f"{server.url}/#thread={name}-summary")
    expect(answers.get_by_role("heading", name="rules")).to_be_visible()


@on_both
def test_the_tasks_of_a_fan_out_that_was_cut_off_can_be_told_apart(server, visit, name):
    job = {"gate": name, "pages": ["home", "slow-news", "slow-shop"]}
    server.client.runs.create(name, "crawling", input={"value": job}, if_not_exists="create")
    page = visit(thread=name)
    timeline = page.get_by_role("region", name="Timeline")
    news = opened(row(timeline, "workpage: slow-news"))
    expect(news.locator("> summary")).to_contain_text("running")
    expect(news.get_by_role("region", name="Effects")).to_contain_text("text of slow-news")
    expect(button(page, "work: 2 running · 1 done")).to_be_visible()
    server.http.post(f"/threads/{name}/cancel?wait=true").raise_for_status()
    expect(news.locator("> summary")).to_contain_text("cut off")
    expect(news.get_by_role("region", name="Input")).to_contain_text("slow-news")

    page.keyboard.press("3")
    expect(page.get_by_role("region", name="Will run").locator(".row")).to_contain_text(
        ["slow-news", "slow-shop"]
    )
    home = opened(row(page.get_by_role("region", name="Will reuse"), "home"))
    expect(home.get_by_role("region", name="Result")).to_contain_text("text of home")


def test_a_failed_task_has_its_input_and_its_traceback(server, visit, name):
    run(server, "crawling", name, {"gate": name, "pages": ["home", "broken"]})
    page = visit(thread=name, tab="cut")
    broken = opened(row(page.get_by_role("region", name="Will run"), "It has no title"))
    broken.get_by_text("Traceback", exact=True).click()
    expect(broken.locator("pre")).to_contain_text("in work")


def test_time_goes_on_in_a_long_node_and_what_is_open_stays_open(server, visit, name):
    server.client.runs.create(name, "stepping", input={"value": name}, if_not_exists="create")
    page = visit(thread=name, tab="state")
    expect(button(page, "slow: running")).to_be_visible()
    facts = page.get_by_title("Spent by the whole thread")
    expect(facts).not_to_have_text(facts.text_content())
    page.locator(".checkpoint > .tree summary", has_text="20 items").click()
    (server.folder / f"{name}.go").touch()
    shows(page, "done")
    expect(page.locator(".checkpoint > .tree details[open]")).to_contain_text("last")
    expect(page.locator("summary:focus")).to_contain_text("22 items")


@on_both
def test_checkpoints_say_what_they_changed_and_can_be_filtered_and_paged(server, visit, name):
    run(server, "long_run", name, 0)
    page = visit(thread=name, tab="state")
    checkpoints = page.get_by_role("navigation", name="Checkpoints").get_by_role("link")
    button(page.get_by_role("tabpanel"), "Oldest").click()
    expect(checkpoints.last).to_contain_text("-1input")
    page.get_by_label("Changed key").select_option("log")
    expect(checkpoints).to_have_text([f"{step}ticklog, value" for step in (101, 51, 1)] + ["-1inputlog"])
    expect(page.get_by_role("heading", name="Step 101")).to_be_visible()
    expect(page.locator(".change")).to_contain_text(["mark"])
    page.reload()
    expect(checkpoints).to_have_count(4)


def test_one_word_changed_in_a_long_text_is_marked(server, visit, name):
    run(server, "editing", name, "Much is said. " * 9000 + "We meet on Tuesday. " + "More is said. " * 9000)
    page = visit(thread=name, tab="state")
    expect(page.locator(".change del")).to_have_text("Tuesday")
    expect(page.locator(".change ins")).to_have_text("Friday")


def test_a_threads_warnings_are_shown(server, visit, name):
    run(server, "warning", name, None)
    server.client.runs.wait(name, "warning", command={"resume": True})
    until(lambda: server.client.threads.get(name)["status"] == "idle")
    page = visit(thread=name)
    expect(page.get_by_role("region", name="Warnings")).to_contain_text("with other arguments")


def test_a_subgraph_that_is_retried_and_a_node_that_is_rescued_say_so(server, visit, name):
    server.client.runs.create(name, "recovering", input={"value": name}, if_not_exists="create")
    page = visit(thread=name)
    expect(button(page, "sub/flaky: retrying")).to_be_visible()
    (server.folder / f"{name}.go").touch()
    expect(button(page, "pay: rescued")).to_be_visible()
    pay = row(page.get_by_role("region", name="Timeline"), "pay")
    expect(pay.locator(".outcome")).to_have_text(["rescued", "handled"])


def test_a_message_that_could_not_be_sent_is_kept_and_the_server_is_seen_to_be_back(server, visit, name):
    say(server, name, "Hello")
    page = visit(thread=name)
    expect(page.get_by_label("Next message")).to_be_visible()
    page.route("**/*", lambda route: route.abort())
    type_and_send(page, "Still there?")
    expect(page.locator(".box").get_by_role("alert")).to_be_visible()
    page.unroute("**/*")
    expect(page.get_by_text("The server cannot be reached")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(page.get_by_role("article", name="assistant")).to_have_text(["Hello", "Still there?"])
