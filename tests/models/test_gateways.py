"""Failures that do not come with the status that they mean, and Azure's deployments."""

import json

import pytest
from langchain_openai import AzureChatOpenAI
from support.driving import config
from support.provider import API_KEY, Failure, Provider, Reply

from retoma import Budget, RetryPolicy
from retoma._threads.report import Report
from retoma.models import durable, load_model
from retoma.retry import triage


def openai(provider, **options):
    policy = RetryPolicy.fixed(3, 0)
    return load_model("openai:gpt-4o", base_url=provider.url, api_key=API_KEY, retry_policy=policy, **options)


def asking(model, method="invoke"):
    def work():
        reply = yield model, method, "hi"
        return reply.text if method == "invoke" else "".join(chunk.text for chunk in reply)

    return work


def in_a_200(body, method):
    return Failure(200, body=body if method == "invoke" else f"event: error\ndata: {json.dumps(body)}\n\n")


@pytest.mark.parametrize("method", ["invoke", "stream"])
@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"code": 502}, "transient"),
        ({"code": "429"}, "rate_limited"),
        ({"type": "overloaded_error"}, "overloaded"),
        ({"code": "never_seen_before"}, "unknown"),
        ({"code": 402}, "permanent"),
        ({"code": 400}, "permanent"),
    ],
)
def test_an_error_in_a_200_body_is_judged_by_its_code(load, method, error, kind):
    body = {"type": "error", "error": {"message": "Upstream failed", **error}}
    with Provider(in_a_200(body, method)) as provider, pytest.raises(Exception, match="Upstream") as caught:
        list(getattr(load(provider), method)("hi"))
    assert triage(caught.value).kind == kind


@pytest.mark.parametrize(
    ("code", "kind"), [("rate_limit_exceeded", "rate_limited"), ("invalid_prompt", "permanent")]
)
@pytest.mark.parametrize("form", ["body", "failed event", "error event"])
def test_a_failure_of_the_responses_api_is_judged_by_its_code(form, code, kind):
    error = {"code": code, "message": "Upstream failed"}
    response = {"id": "r", "object": "response", "status": "failed", "output": [], "error": error}
    method, body = {
        "body": ("invoke", response),
        "failed event": ("stream", {"type": "response.failed", "response": response}),
        "error event": ("stream", {"type": "error", **error}),
    }[form]
    with Provider(in_a_200(body, method)) as provider, pytest.raises(Exception, match="Upstream") as caught:
        list(getattr(openai(provider, use_responses_api=True), method)("hi"))
    assert triage(caught.value).kind == kind


def test_a_users_own_value_error_stays_a_bug():
    with pytest.raises(ValueError, match="mine") as caught:
        raise ValueError({"code": 502, "message": "mine"})
    assert triage(caught.value).kind == "bug"


@pytest.mark.parametrize(("amounts", "requests"), [("Requested 45000", 1), ("Used 29000, Requested 4500", 3)])
def test_only_a_request_that_fits_the_rate_limit_is_retried(drive, graph, amounts, requests):
    refusal = Failure(429, code="rate_limit_exceeded", message=f"On tokens per min: Limit 30000, {amounts}.")
    with Provider(refusal) as provider, pytest.raises(Exception, match="Limit 30000"):
        drive.invoke(graph(asking(openai(provider))), {}, config())
    assert len(provider.requests) == requests


def azure(provider, deployment, **options):
    settings = {"api_key": API_KEY, "api_version": "2024-10-21", "max_retries": 0, **options}
    return durable(AzureChatOpenAI(azure_endpoint=provider.url, azure_deployment=deployment, **settings))


def served_by(model):
    choice = {"index": 0, "message": {"role": "assistant", "content": "a"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 0, "total_tokens": 1000}
    return Failure(200, body={"id": "c", "model": model, "choices": [choice], "usage": usage})


@pytest.mark.parametrize(
    ("deployment", "options"), [("prod", {}), ("gpt-4o", {}), ("prod", {"model_version": "2024-07-18"})]
)
def test_a_deployment_is_priced_as_the_model_that_it_runs(drive, graph, deployment, options):
    with Provider(served_by("gpt-4o-mini-2024-07-18")) as provider:
        app = graph(asking(azure(provider, deployment, **options)))
        drive.invoke(app, {}, config(), budget=Budget(usd=1))
    assert spent(app).usd == pytest.approx(1000 * 0.15e-6)


def spent(app):
    return Report.open(app.checkpointer._backend, "t").fold.spent


@pytest.mark.parametrize("reason", ["error", "insufficient_system_resource"])
def test_a_reply_that_stopped_on_an_error_is_asked_for_again(drive, graph, reason):
    with Provider(Reply("half", stop_reason=reason), Reply("whole")) as provider:
        assert drive.invoke(graph(asking(openai(provider))), {}, config())["out"] == "whole"
