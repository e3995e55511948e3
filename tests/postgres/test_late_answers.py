"""An owner whose lease may have run out starts no effect until it knows that the thread is still its own."""

import threading
import time
from contextvars import Context

import pytest
from support.driving import config
from support.postgres import sql
from support.small_graphs import chain

from retoma import effect, open_checkpointer
from retoma._journal import backend as journal_backend
from retoma._journal.backend import Lease
from retoma.checkpoint import _commits
from retoma.checkpoint.postgres import _backend
from retoma.errors import StorageError, ThreadBusyError


class Delay:
    """Lets a minute pass once, by one clock, right after a call to `owner.name`. No renewal gets through."""

    def __init__(self, monkeypatch, owner, name, clock):
        self.meanwhile = None
        self.lost = 0.0
        call, read_clock = getattr(owner, name), getattr(time, clock)

        def delayed(*arguments):
            result = call(*arguments)
            if meanwhile := self.meanwhile:
                self.meanwhile = None
                self.lost += 60
                meanwhile()
            return result

        monkeypatch.setattr(owner, name, delayed)
        monkeypatch.setattr(journal_backend, clock, lambda: read_clock() + self.lost)
        monkeypatch.setattr(_backend, "RENEW_SECONDS", threading.TIMEOUT_MAX / 2)


@pytest.fixture(
    params=[(_backend, "call", "monotonic"), (_commits, "_finish", "monotonic"), (_backend, "call", "time")],
    ids=["late answer", "frozen after the answer", "machine asleep"],
)
def delay(request, monkeypatch):
    return Delay(monkeypatch, *request.param)


def checkout(saver, delay, meanwhile, charges):
    charge = effect(lambda order: charges.append(order), name="charge", on_doubt="ask")

    def node(state):
        delay.meanwhile = meanwhile
        charge(7)

    return chain(node=node).compile(saver)


def test_no_effect_starts_after_a_takeover(drive, delay, url):
    charges = []
    with open_checkpointer(url) as saver, open_checkpointer(url) as rival:

        def take_over():
            sql(url, "UPDATE retoma_threads SET renewed = NULL")
            rival._backend.acquire(Lease("t")).block()

        with pytest.raises(ThreadBusyError, match="taken over"):
            drive.invoke(checkout(saver, delay, take_over, charges), {}, config())
    assert charges == []


def test_a_takeover_in_the_same_process_does_not_wait_for_the_stalled_owner(delay, url):
    charges, outputs = [], []
    with open_checkpointer(url) as saver, open_checkpointer(url) as rival:

        def take_over():
            sql(url, "UPDATE retoma_threads SET renewed = NULL")
            resume = checkout(rival, delay, None, charges).invoke
            outputs.append(Context().run(resume, None, config()))  # as from outside the node

        with pytest.raises(ThreadBusyError, match="taken over"):
            checkout(saver, delay, take_over, charges).invoke({}, config())
    assert (charges, len(outputs[0]["__interrupt__"])) == ([], 1)


def test_a_lease_that_nobody_took_is_renewed_before_the_effect(drive, delay, url):
    ages = []

    class Charges:
        def append(self, order):
            ages.extend(sql(url, "SELECT now() - renewed < interval '1 minute' FROM retoma_threads"))

    def expire():
        sql(url, "UPDATE retoma_threads SET renewed = renewed - interval '1 hour'")

    with open_checkpointer(url) as saver:
        drive.invoke(checkout(saver, delay, expire, Charges()), {}, config())
    assert ages == [(True,)]


def test_a_database_that_is_always_too_slow_fails_the_run(drive, delay, url):
    charges = []

    def again():
        delay.meanwhile = again

    with open_checkpointer(url) as saver, pytest.raises(StorageError, match="too slowly"):
        drive.invoke(checkout(saver, delay, again, charges), {}, config())
    assert charges == []
