"""How many requests reach a server through the real SDKs, and when."""

import time

import anthropic
import openai
import pytest
from support import asking
from support.driving import config
from support.killing import child
from support.placing import GO
from support.provider import Failure, Provider, Reply

from retoma import open_checkpointer
from retoma._journal.records import Failed
from retoma._journal.rows import from_row
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning

pytestmark = pytest.mark.parametrize("sdk", ["anthropic", "openai"])

ERRORS = (anthropic.APIError, openai.APIError)
OVERLOADS = pytest.mark.parametrize("stream", [False, True], ids=["529", "mid-stream"])
OVERLOAD = Reply("Half an answer", fault="overload")
QUOTA = {"anthropic": "enforced_spend_limit_reached", "openai": "insufficient_quota"}


@OVERLOADS
@pytest.mark.parametrize("carrier", ["node", "effect", "both"])
def test_an_overload_makes_max_attempts_requests(drive, sdk, carrier, stream):
    with Provider(OVERLOAD) as provider, pytest.raises(ERRORS):
        drive.invoke(asking.graph(InMemorySaver(), provider.url, sdk, carrier, stream), GO, config())
    assert len(provider.requests) == asking.ATTEMPTS


@pytest.mark.parametrize("status", [400, 401, 429], ids=["400", "401", "quota"])
def test_a_permanent_failure_makes_one_request(drive, sdk, status):
    failure = Failure(status, code=QUOTA[sdk] if status == 429 else None)
    with Provider(failure) as provider, pytest.raises(ERRORS):
        drive.invoke(asking.graph(InMemorySaver(), provider.url, sdk, "both", False), GO, config())
    assert len(provider.requests) == 1


@pytest.mark.parametrize("header", [{"retry-after": "0.2"}, {"retry-after-ms": "200"}], ids=str)
def test_retry_after_is_waited_out(drive, sdk, header):
    with Provider(Failure(429, headers=header), Reply("Hello")) as provider:
        assert drive.invoke(asking.graph(None, provider.url, sdk, "node", False), GO) == {"out": True}
    first, second = provider.requests
    assert second.at - first.at >= 0.2


def test_an_sdk_that_retries_underneath_is_named_once(sdk):
    with Provider(Failure(529, headers={"retry-after-ms": "1"})) as provider:
        app = asking.graph(None, provider.url, sdk, "node", False, sdk_retries=2)
        with pytest.warns(RetomaWarning, match=r"9 requests.*max_retries=0") as caught, pytest.raises(ERRORS):
            app.invoke(GO)
    assert [warning.category for warning in caught].count(RetomaWarning) == 1
    assert len(provider.requests) == 9


def stored_retries(saver):
    backend = saver._backend
    records = (from_row(*row)[1] for row in backend.rows(backend.thread("t"), 0, None, 100))
    return sum(isinstance(record, Failed) and record.outcome == "retry" for record in records)


@pytest.mark.parametrize(
    ("carrier", "stream"), [("node", False), ("effect", True)], ids=["529", "mid-stream"]
)
def test_a_kill_in_a_backoff_resets_neither_the_count_nor_the_wait(tmp_path, sdk, carrier, stream):
    with Provider(OVERLOAD) as provider, open_checkpointer(db := tmp_path / "runs.db") as saver:
        with child(asking.__file__, db, provider.url, sdk, carrier, stream) as victim:
            provider.wait_for(2, timeout=60)
            while stored_retries(saver) < 2:  # another process's commit gives no signal
                time.sleep(0.002)
            victim.kill()
        with pytest.raises(ERRORS):
            asking.graph(saver, provider.url, sdk, carrier, stream).invoke(None, config())
    _, second, third = provider.requests
    assert third.at - second.at >= 1
