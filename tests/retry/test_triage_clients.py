"""Triage of errors that the real SDKs and HTTP clients raise against a loopback server."""

import json
import socket
import ssl
import threading
import urllib.request
import warnings

import anthropic
import httpx
import httpx2
import openai
import pytest
import requests
from langchain_core.exceptions import ModelRateLimitError
from support.provider import API_KEY, Failure, Hangup, Provider, Reply

from retoma.errors import RetomaWarning
from retoma.retry import RetryPolicy, triage
from retoma.retry._rules import describe, next_wait

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # spares each client the loading of certificates


def call_anthropic(url, timeout=30, stream=False, max_retries=0):
    http = httpx2.Client(verify=TLS)
    with anthropic.Anthropic(base_url=url, api_key=API_KEY, max_retries=max_retries, http_client=http) as sdk:
        list(sdk.messages.create(**ASK, stream=stream, timeout=timeout))


def call_openai(url, timeout=30, stream=False, max_retries=0):
    http = httpx2.Client(verify=TLS)
    with openai.OpenAI(base_url=url, api_key=API_KEY, max_retries=max_retries, http_client=http) as sdk:
        list(sdk.chat.completions.create(**ASK, stream=stream, timeout=timeout))


def call_httpx(url, timeout=30):
    httpx.get(url, timeout=timeout, verify=TLS).raise_for_status()


def call_httpx2(url, timeout=30):
    httpx2.get(url, timeout=timeout, verify=TLS).raise_for_status()


def call_requests(url, timeout=30):
    requests.get(url, timeout=timeout).raise_for_status()


def call_urllib(url, timeout=30):
    with urllib.request.urlopen(url, timeout=timeout) as response:
        response.read()


SDKS = [call_anthropic, call_openai]
each_sdk = pytest.mark.parametrize("call", SDKS)
each_client = pytest.mark.parametrize("call", [*SDKS, call_httpx, call_httpx2, call_requests, call_urllib])


def raised(call, url, **options):
    try:
        call(url, **options)
    except Exception as error:
        return error
    raise AssertionError("The call succeeded.")


def error_from(call, item, **options):
    with Provider(item) as provider:
        return raised(call, provider.url, **options)


@each_client
def test_statuses(call):
    expected = {
        **dict.fromkeys([400, 401, 402, 403, 404, 413, 422], "permanent"),
        **dict.fromkeys([408, 409, 500, 502, 504], "transient"),
        429: "rate_limited",
        503: "overloaded",
        529: "overloaded",
    }
    with Provider(*map(Failure, expected)) as provider:
        found = [triage(raised(call, provider.url)) for _ in expected]
    assert {diagnosis.status: diagnosis.kind for diagnosis in found} == expected
    assert all(diagnosis.retryable == (diagnosis.kind != "permanent") for diagnosis in found)


@each_client
@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, None),
        ({"Retry-After": "20"}, 20),
        ({"retry-after": "20", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:30 GMT", "date": "Wed, 21 Oct 2015 07:28:00 GMT"}, 30),
    ],
)
def test_retry_after(call, headers, seconds):
    assert triage(error_from(call, Failure(429, headers=headers))).retry_after == seconds


@each_client
def test_the_server_can_overrule_the_status(call):
    assert triage(error_from(call, Failure(400, headers={"x-should-retry": "true"}))).retryable
    assert not triage(error_from(call, Failure(529, headers={"x-should-retry": "false"}))).retryable


@pytest.mark.parametrize("call", [*SDKS, call_httpx, call_httpx2, call_requests])
@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("insufficient_quota", "permanent"),
        ("enforced_spend_limit_reached", "permanent"),
        ("ramp_limit_exceeded", "rate_limited"),
    ],
)
def test_a_429_that_waiting_does_not_cure(call, code, kind):
    assert triage(error_from(call, Failure(429, code=code))).kind == kind


@each_client
@pytest.mark.parametrize("item", [Hangup(), Reply("Half", fault="cut"), Failure(502, body="<html>")])
def test_a_broken_answer_is_transient(call, item):
    assert triage(error_from(call, item)).kind == "transient"


@each_client
def test_a_timeout_is_transient(call):
    diagnosis = triage(error_from(call, Reply(hold=threading.Event()), timeout=0.02))
    assert diagnosis.kind == "transient"
    assert "too long" in diagnosis.advice


@each_client
def test_a_refused_connection_is_transient(call):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        error = raised(call, f"http://127.0.0.1:{deaf.getsockname()[1]}", timeout=2)
    assert triage(error).kind == "transient"


@each_client
def test_an_unusable_url_is_not_retried(call):
    with Provider() as provider:
        assert not triage(raised(call, provider.url.replace("http", "htp"))).retryable


@pytest.mark.parametrize(
    ("call", "fault", "kind"),
    [
        (call_anthropic, "overload", "overloaded"),
        (call_openai, "overload", "transient"),
        (call_anthropic, "cut", "transient"),
        (call_openai, "cut", "transient"),
    ],
)
def test_a_failure_inside_a_stream(call, fault, kind):
    assert triage(error_from(call, Reply("One two", fault=fault), stream=True)).kind == kind


def test_langchains_wrapper_does_not_hide_an_exhausted_quota():
    class Both(openai.RateLimitError, ModelRateLimitError):
        pass

    error = error_from(call_openai, Failure(429, type="insufficient_quota"))
    assert triage(Both("No credit", response=error.response, body=error.body)).kind == "permanent"
    plain = ModelRateLimitError("No credit")
    plain.__cause__ = error
    assert triage(plain).kind == "permanent"


@each_sdk
def test_retries_inside_the_sdk_are_warned_of_once_with_the_true_total(call):
    policy = (RetryPolicy(max_attempts=4),)
    with (
        Provider(Failure(529, headers={"retry-after-ms": "1"})) as provider,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        for attempts in range(1, 5):
            next_wait(policy, raised(call, provider.url, max_retries=2), attempts, since=0)
    (warning,) = [str(item.message) for item in caught if item.category is RetomaWarning]
    assert len(provider.requests) == 12
    assert "12 requests" in warning
    assert "max_retries=0" in warning


@each_sdk
def test_no_warning_when_the_sdks_retries_are_off(call):
    assert next_wait((RetryPolicy(jitter=False),), error_from(call, Failure(529)), 1, since=0) == 0.5


@each_sdk
def test_an_sdk_error_is_described_without_its_key(call):
    failure = Failure(429, code="slow_down", message=f"Key {API_KEY}.", headers={"retry-after": "2"})
    record = describe(error_from(call, failure))
    assert record["class"].endswith(".RateLimitError")
    assert (record["kind"], record["status"], record["retry_after"]) == ("rate_limited", 429, 2)
    assert (record["code"], record["request_id"]) == ("slow_down", "req_1")
    assert API_KEY not in json.dumps(describe(error_from(call, failure), known=[API_KEY]))
