"""Triage of plain errors, chains, groups and nonsense."""

import asyncio
import errno
import ssl
import subprocess
import sys
import time
import urllib.error
from email.utils import formatdate

import httpx
import pytest
import requests
from langchain_core import exceptions as langchain

from retoma import errors
from retoma.retry import triage


class Custom(Exception):
    pass


def http_error(status, headers=None):
    error = Custom()
    error.status_code, error.headers = status, headers
    return error


def caused(outer, inner):
    outer.__cause__ = inner
    return outer


def while_handling(outer, inner):
    outer.__context__ = inner
    return outer


KINDS = {
    "bug": [
        ValueError(),
        TypeError(),
        KeyError(),
        AttributeError(),
        AssertionError(),
        RuntimeError(),
        ZeroDivisionError(),
        langchain.OutputParserException("x"),
        caused(ValueError(), KeyError()),
        while_handling(KeyError(), http_error(529)),
        ExceptionGroup("", [TimeoutError(), ExceptionGroup("", [KeyError()])]),
    ],
    "permanent": [
        FileNotFoundError(),
        KeyboardInterrupt(),
        asyncio.CancelledError(),
        errors.GraphInterrupt(),
        errors.BudgetExceededError("usd", 1, 2),
        langchain.ContextOverflowError(),
        langchain.ModelAuthenticationError(),
        caused(errors.StorageError(), ConnectionError()),
        caused(Custom(), errors.ThreadBusyError()),
        caused(Custom(), http_error(401)),
        caused(ConnectionError(), http_error(401)),
        caused(httpx.ConnectError(""), Custom(ssl.SSLCertVerificationError())),
        urllib.error.URLError(ssl.SSLCertVerificationError()),
        urllib.error.HTTPError("", 404, "", None, None),
        ExceptionGroup("", [http_error(529), http_error(400)]),
    ],
    "transient": [
        TimeoutError(),
        ConnectionResetError(),
        OSError(errno.ENETUNREACH, ""),
        errors.NodeTimeoutError("n", 1, kind="run", run_timeout=1),
        httpx.ReadTimeout("with no request"),
        requests.ReadTimeout(),
        urllib.error.URLError("connection refused"),
        langchain.IncompleteStreamError(),
        caused(TimeoutError(), asyncio.CancelledError()),
        caused(ValueError(), caused(Custom(), ConnectionError())),
        while_handling(ConnectionError(), http_error(401)),
    ],
    "overloaded": [
        while_handling(RuntimeError(), http_error(529)),
        while_handling(Custom(), http_error(503)),
    ],
    "rate_limited": [
        langchain.ModelRateLimitError(),
        caused(Custom(), ExceptionGroup("", [http_error(429)])),
    ],
    "unknown": [
        Exception(),
        Custom(),
        SystemError(),
        requests.HTTPError("with no response"),
        http_error("teapot"),
        caused(Custom(), KeyError()),
        caused(while_handling(Custom(), http_error(401)), None),
    ],
}


@pytest.mark.parametrize(("kind", "error"), [(k, e) for k in KINDS for e in KINDS[k]], ids=repr)
def test_kinds(kind, error):
    diagnosis = triage(error)
    assert (diagnosis.kind, diagnosis.retryable) == (kind, kind not in ("bug", "permanent"))
    assert diagnosis.advice.endswith(".")


def test_a_group_waits_for_its_slowest_member():
    members = [http_error(429, {"retry-after": "2"}), http_error(503, {"retry-after": "9"})]
    diagnosis = triage(ExceptionGroup("", members))
    assert (diagnosis.kind, diagnosis.retry_after) == ("rate_limited", 9)


def test_a_member_raised_out_of_its_group_is_judged_as_itself():
    member = ValueError()
    assert triage(caused(member, ExceptionGroup("", [member]))).kind == "bug"
    member = RuntimeError()
    assert triage(while_handling(member, ExceptionGroup("", [member]))).kind == "bug"


@pytest.mark.parametrize(
    "value",
    ["", "soon", "-5", "nan", "inf", "1e999", "9" * 5000, "1, 2", "\0", "Mon, 99 Jan 99999 0:0:0 GMT"],
)
def test_a_meaningless_retry_after_is_ignored(value):
    diagnosis = triage(http_error(429, {"retry-after": value, "retry-after-ms": value}))
    assert (diagnosis.kind, diagnosis.retry_after) == ("rate_limited", None)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("1e300", 365 * 86400), ("Fri, 31 Dec 9999 23:59:59 GMT", 365 * 86400), ("Sun Nov  6 08:49:37 1994", 0)],
)
def test_an_extreme_retry_after_is_brought_into_range(value, seconds):
    assert triage(http_error(429, {"retry-after": value})).retry_after == seconds


def test_a_date_is_read_against_our_clock_if_the_server_gives_none():
    error = http_error(503, {"retry-after": formatdate(time.time() + 3600, usegmt=True)})
    assert triage(error).retry_after == pytest.approx(3600, abs=120)


def test_cycles_and_broken_attributes_do_no_harm():
    class Broken(ConnectionError):
        def __getattr__(self, name):
            raise RuntimeError(name)

    first, second = Custom(), Custom()
    assert triage(caused(first, caused(second, first))).kind == "unknown"
    assert triage(Broken()).kind == "transient"
    assert triage(http_error(429, headers=7)).kind == "rate_limited"


def test_no_client_library_is_imported():
    code = "import sys, retoma.retry._rules as r; r.describe(OSError()); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    heavy = {"anthropic", "asyncio", "httpx", "httpx2", "langchain_core", "openai", "requests", "ssl"}
    assert heavy.isdisjoint(loaded.stdout.split())
