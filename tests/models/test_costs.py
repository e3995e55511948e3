"""What calls are charged, and how budgets stop them."""

import sys

import genai_prices
import pytest
from langchain_core.language_models import FakeListChatModel
from support.driving import config
from support.provider import Provider, Reply

from retoma import Budget
from retoma._threads.report import Report
from retoma.errors import BudgetExceededError, RetomaError, RetomaWarning
from retoma.models import durable

# Each has 1,000 input tokens in all and 100 of output, with the tokens billed at each of the model's rates.
USAGES = {
    "openai": (
        Reply(
            "a", input_tokens=1000, output_tokens=100, usage={"prompt_tokens_details": {"cached_tokens": 600}}
        ),
        {"input_mtok": 400, "cache_read_mtok": 600, "output_mtok": 100},
    ),
    "anthropic": (
        Reply(
            "a",
            input_tokens=100,
            output_tokens=100,
            usage={
                "cache_read_input_tokens": 600,
                "cache_creation_input_tokens": 300,
                "cache_creation": {"ephemeral_5m_input_tokens": 250, "ephemeral_1h_input_tokens": 50},
            },
        ),
        {
            "input_mtok": 100,
            "cache_read_mtok": 600,
            "cache_write_mtok": 250,
            "cache_write_1h_mtok": 50,
            "output_mtok": 100,
        },
    ),
}


def calls(model, times=1, method="invoke"):
    def work():
        for _ in range(times):
            yield model, method, "hi"

    return work


def spent(app):
    return Report.open(app.checkpointer._backend, "t").fold.spent


@pytest.mark.parametrize("method", ["invoke", "stream"])
def test_cached_tokens_have_their_own_prices(drive, graph, load, api, method):
    reply, billed = USAGES[api]
    with Provider(reply) as provider:
        app = graph(calls(load(provider), method=method))
        drive.invoke(app, {}, config())
    name = provider.requests[0].body["model"]
    rates = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=api).model_price
    assert spent(app).tokens == 1100
    assert spent(app).usd == pytest.approx(sum(float(getattr(rates, k)) * n for k, n in billed.items()) / 1e6)


@pytest.mark.parametrize("budget", [Budget(model_calls=1), Budget(tokens=15), Budget(usd=1e-9)])
def test_a_budget_stops_the_next_call_and_a_larger_one_goes_on(drive, graph, load, budget):
    with Provider() as provider:
        app = graph(calls(load(provider), 2))
        with pytest.raises(BudgetExceededError):
            drive.invoke(app, {}, config(), budget=budget)
        assert len(provider.requests) == 1
        drive.invoke(app, None, config(), budget=Budget(model_calls=2))
    assert (len(provider.requests), spent(app).tokens) == (2, 30)


def test_a_dollar_budget_on_an_unpriced_model_is_refused_before_any_request(drive, graph, load):
    with Provider() as provider:
        app = graph(calls(load(provider, "smol")))
        with pytest.raises(RetomaError, match="no price is known for the model 'smol'"):
            drive.invoke(app, {}, config(), budget=Budget(usd=1))
        assert (provider.requests, spent(app).model_calls) == ([], 0)
        drive.invoke(app, None, config(), budget=Budget(tokens=100))
    assert (spent(app).tokens, spent(app).usd) == (15, 0)


def test_a_dollar_budget_without_the_prices_names_the_extra(drive, graph, load, monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    with Provider() as provider, pytest.raises(RetomaError, match="`langchain` extra"):
        drive.invoke(graph(calls(load(provider))), {}, config(), budget=Budget(usd=1))


def test_a_budget_that_cannot_count_a_model_says_so(drive, graph):
    app = graph(calls(durable(FakeListChatModel(responses=["a"]))))
    with pytest.warns(RetomaWarning, match="did not report all its tokens"):
        drive.invoke(app, {}, config(), budget=Budget(tokens=100))
