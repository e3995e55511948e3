"""A call that fails in one attempt and finishes in the next ends after calls that come later in the code."""

from contextlib import suppress

from support.driving import config
from support.placing import GO, chain

from retoma._running import order
from retoma.checkpoint.memory import InMemorySaver
from retoma.func import task
from retoma.types import Command, interrupt


def test_the_calls_after_it_are_not_taken_for_late(monkeypatch):
    monkeypatch.setattr(order, "PATIENCE_SECONDS", 0.01)
    sent, outages = [], [ConnectionError()]

    @task
    def send(way):
        if outages:
            raise outages.pop()
        sent.append(way)

    def node(state):
        with suppress(ConnectionError):
            send("mail").result()
        send("sms").result()
        return {"out": (interrupt("first"), interrupt("second"))}

    app = chain(node).compile(InMemorySaver(), strict=True)
    app.invoke(GO, config())
    app.invoke(Command(resume=1), config())
    assert (app.invoke(Command(resume=2), config())["out"], sent) == ((1, 2), ["sms", "mail"])
