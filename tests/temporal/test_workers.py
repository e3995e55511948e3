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


def test_a_dead_workers_runs_go_on_and_a_long_back_off_holds_no_worker(site):
    """One test, so that the two waits overlap."""
    dying = site.worker("gated", "patient", concurrency=1)
    slow = site.submit("slow", "b:flake", graph="patient")
    site.wait_until_ran("slow", "ab")
    assert site.log_of(site.submit("quick", graph="patient")) == ONCE  # in the only slot

    site.submit("t", "a:ask", "b:hold", graph="gated").result(60)
    answered = site.fleet.resume("t", answer="yes")
    site.wait_until_ran("t", "aab")
    dying.kill()
    dying.wait()
    site.open("t")
    site.worker("gated", "patient")
    assert site.log_of(answered) == ["in", "yes", "b"]  # neither the input nor the answer was applied again
    assert (site.report("t").status, site.ran("t")) == ("paused", "aabb")  # and the breakpoint holds

    assert site.log_of(slow) == ONCE
    assert site.ran("slow") == "abbc"
    assert any(event.HasField("timer_fired_event_attributes") for event in site.history(slow).events)
