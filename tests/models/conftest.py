import os
from typing import Any, TypedDict

import pytest
from support.driving import collect
from support.provider import API_KEY

from retoma.checkpoint.memory import InMemorySaver
from retoma.graph import START, StateGraph
from retoma.models import load_model
from retoma.types import RetryPolicy

PRICED = {"openai": "gpt-4o-mini", "anthropic": "claude-haiku-4-5"}


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)


@pytest.fixture(params=PRICED)
def api(request):
    return request.param


@pytest.fixture
def load(api):
    """A durable model on a scripted server, which retries without waiting."""

    def load(provider, name=PRICED[api], **options):
        defaults = {"api_key": API_KEY, "retry_policy": RetryPolicy.fixed(3, 0)}
        return load_model(f"{api}:{name}", base_url=provider.url + "/v1", **defaults | options)

    return load


class State(TypedDict, total=False):
    out: Any


@pytest.fixture
def graph(drive):
    """A graph of one node, sync or async to suit the driver, from a generator function.

    It yields `(runnable, method, input)` and is sent the result, with a stream's chunks in a list.
    """

    def blocking(work):
        steps, result = work(), None
        try:
            while True:
                runnable, method, input = steps.send(result)
                result = getattr(runnable, method)(input)
                result = list(result) if method == "stream" else result
        except StopIteration as done:
            return {"out": done.value}

    async def awaiting(work):
        steps, result = work(), None
        try:
            while True:
                runnable, method, input = steps.send(result)
                result = getattr(runnable, "a" + method)(input)
                result = await (collect(result) if method == "stream" else result)
        except StopIteration as done:
            return {"out": done.value}

    def graph(work, durable_models=None, budget=None, **options):
        async def node(state):
            return await awaiting(work)

        action = node if drive.name == "async" else lambda state: blocking(work)
        builder = StateGraph(State).add_node("node", action, **options).add_edge(START, "node")
        return builder.compile(InMemorySaver(), durable_models=durable_models, budget=budget)

    return graph
