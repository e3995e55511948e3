"""A call that fails in one attempt and finishes in the next ends after calls that come later in the code."""

import asyncio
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


def test_a_race_after_it_has_the_same_winner(monkeypatch):
    monkeypatch.setattr(order, "PATIENCE_SECONDS", 0.2)
    outages, winners = [ConnectionError()], []

    @task
    async def send():
        if outages:
            raise outages.pop()

    async def node(state):
        with suppress(ConnectionError):
            await send()
        decided, arrived = asyncio.Event(), []

        @task
        async def quote(shop):
            if shop == "slow":
                await decided.wait()

        async def ask(shop):
            await quote(shop)
            arrived.append(shop)
            decided.set()

        await asyncio.gather(ask("slow"), ask("quick"))
        winners.append(arrived[0])
        return {"out": (interrupt("first"), interrupt("second"))}

    app = chain(node).compile(InMemorySaver(), strict=True)
    for input in (GO, Command(resume=1), Command(resume=2)):
        asyncio.run(app.ainvoke(input, config()))
    assert winners == ["quick"] * 3
