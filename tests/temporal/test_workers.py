"""Workers that drain, die and wait."""

import signal

from support.temporal import until

ONCE = ["in", "a", "b", "c"]


def test_sigterm_finishes_the_task_in_flight_and_hands_the_run_on(site):
    leaving = site.worker("graph")
    handle = site.submit("t", "b:hold")
    site.wait_until_ran("t", "ab")
    leaving.send_signal(signal.SIGTERM)
    until(lambda: "'t' is stopping" in leaving.log.read_text(), "the drain")
    site.open("t")
    assert leaving.wait(60) == 0
    assert (site.report("t").status, site.ran("t")) == ("stopped", "ab")
    site.worker("graph")
    assert site.log_of(handle) == ONCE
    assert site.ran("t") == "abc"


def test_a_takeover_applies_nothing_again_and_passes_no_breakpoint(site):
    dying = site.worker("gated")
    site.submit("t", "a:ask", "b:hold", graph="gated").result(60)
    handle = site.fleet.resume("t", answer="yes")
    site.wait_until_ran("t", "aab")
    dying.kill()
    dying.wait()
    site.open("t")
    site.worker("gated")
    assert site.log_of(handle) == ["in", "yes", "b"]
    assert (site.report("t").status, site.ran("t")) == ("paused", "aabb")


def test_a_long_back_off_holds_no_worker(site):
    site.worker("patient", concurrency=1)
    handle = site.submit("slow", "b:flake", graph="patient")
    site.wait_until_ran("slow", "ab")
    assert site.log_of(site.submit("quick", graph="patient")) == ONCE
    assert site.log_of(handle) == ONCE
    assert site.ran("slow") == "abbc"
    assert any(event.HasField("timer_fired_event_attributes") for event in site.history(handle).events)
