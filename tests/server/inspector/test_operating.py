"""The overview of all threads, budgets, and finding a thread."""

import re

from playwright.sync_api import expect
from support.browsing import button, on_both, run, shows, values
from support.serving import until


@on_both
def test_threads_that_failed_for_one_cause_are_resumed_together_and_spare_their_work(server, visit):
    threads = [f"delivery-{n}" for n in range(3)]
    for n, thread in enumerate(threads):
        run(server, "delivering", thread, 100 + n)
    run(server, "beside", "another-cause", None)
    cron = server.client.crons.create("delivering", schedule="0 3 29 2 *", input={"value": 1})
    page = visit(view="overview")
    expect(page.get_by_role("region", name="Crons")).to_contain_text("0 3 29 2 *")
    server.client.crons.delete(cron["cron_id"])
    expect(page.get_by_role("img", name=re.compile(r": \$[01]\.(?!00)")).first).to_be_visible()
    cause = page.get_by_role("article").filter(has_text="No carrier")
    expect(cause).to_contain_text("3 threads")
    (server.folder / "carrier.up").touch()
    button(cause, "Resume all…").click()
    button(page, "Resume 3 threads").click()
    until(lambda: all(server.client.threads.get(thread)["status"] == "idle" for thread in threads))
    page.reload()
    expect(page.get_by_role("group", name="Spared")).to_contain_text("$0.753,000 tokens")
    expect(page.get_by_role("article").filter(has_text="The disk is full")).to_be_visible()
    expect(cause).to_have_count(0)


def test_a_budget_is_raised_for_one_thread_or_for_all_that_used_it_up(server, visit):
    for thread in ("frugal-1", "frugal-2"):
        run(server, "frugal", thread, None)
    page = visit(thread="frugal-1")
    button(page, "Raise budget…").click()
    page.get_by_label("Steps").fill("2")
    button(page, "Raise and resume").click()
    expect(page.get_by_role("alert")).to_contain_text("give more")
    page.get_by_label("Steps").fill("3")
    button(page, "Raise and resume").click()
    shows(page, "done")
    page.keyboard.press("o")
    button(page, "Raise budgets…").click()
    button(page, "Resume 1 thread").click()
    until(lambda: values(server, "frugal-2")["log"] == ["a", "b", "c"])


@on_both
def test_threads_are_found_by_id_metadata_graph_and_time_and_the_address_keeps_that(server, visit):
    north, south = (f"{'customer-' * 6}{side}_{'order-' * 6}" for side in ("north", "south"))
    server.client.threads.create(thread_id=north, metadata={"team": "sales", "user": {"id": 7}})
    run(server, "approval", north, "Sure?")
    run(server, "twice", south, None)
    page = visit()
    found = page.locator(".threads a strong")
    page.get_by_role("searchbox").fill("TH_ord")
    expect(found).to_have_text([south, north])
    assert found.first.evaluate("id => id.scrollWidth <= id.clientWidth")
    button(page, "More filters").click()
    page.get_by_label("Of graph").select_option("twice")
    expect(found).to_have_text([south])
    page.get_by_label("Of graph").select_option("")
    page.get_by_label("Metadata").fill("team=sales, user.id=7")
    expect(found).to_have_text([north])
    found.click()
    page.reload()
    expect(found).to_have_text([north])
    page.get_by_label("Updated before").fill("2020-01-01T00:00")
    expect(page.get_by_text("No thread matches")).to_be_visible()
