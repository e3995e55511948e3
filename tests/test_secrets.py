"""What is kept out of checkpoint metadata and masked in stored text."""

import pytest
from pydantic import SecretStr

from retoma._common.secrets import redact, secret_values, storable_metadata

FILLER = "a1B2" * 9

SECRET_NAMES = """api_key apiKey APIKey x-api-key OPENAI_API_KEY apikey openai_key token access_token
    accessToken GITHUB_TOKEN_2 authtoken refresh_tokens password db.password PGPASSWORD db_pass secret
    client_secret Authorization auth credentials private_key aws_secret_access_key cookie Set-Cookie jwt"""
PLAIN_NAMES = """max_tokens maxTokens max_token tokenizer token_limit token_count input_tokens eos_token model
    user_id author secretary key cache_key idempotency_key keyword session_id auth_user_id first_pass"""

MASKED = {
    "postgresql://app:hunter2@db:5432/main": "postgresql://app:***@db:5432/main",
    "redis://:p@ss/word@cache": "redis://:***@cache",
    "amqp://app:12345@queue": "amqp://app:***@queue",
    "host=db password=hunter2 user=app": "host=db password=*** user=app",
    "host=db password='two words'": "host=db password='***'",
    "Server=db;Pwd=hunter2;Uid=app": "Server=db;Pwd=***;Uid=app",
    "url=https://api.test/v1?api_key=hunter2&q=1": "url=https://api.test/v1?api_key=***&q=1",
    f"https://api.test/v1?key={FILLER}": "https://api.test/v1?key=***",
    "{'x-api-key': 'hunter2', 'model': 'm'}": "{'x-api-key': '***', 'model': 'm'}",
    '{"password":"a\\"b"}': '{"password":"***"}',
    "Bearer abc.def-123": "Bearer ***",
    "Authorization: Basic dXNlcjpwYXNz": "Authorization: Basic ***",
    f"Bad key sk-ant-api03-{FILLER}.": "Bad key ***.",
    f"sk-{FILLER}": "***",
    f"ghp_{FILLER}": "***",
    "AKIA" + "A1" * 8: "***",
    f"eyJ{FILLER}.{FILLER}.{FILLER}": "***",
    f"-----BEGIN RSA PRIVATE KEY-----\n{FILLER}\n-----END RSA PRIVATE KEY-----!": "***!",
}
HARMLESS = [
    "",
    "claude-sonnet-4-5",
    "task-0123456789abcdef0123",
    "https://example.test:8443/users/@me",
    "http://[::1]:8000/a@b",
    "postgresql://app@db/main",
    "The bearer should use Bearer authentication.",
    "Invalid token: expired",
    "max_tokens=4096, temperature=0",
    "if token == other:",
]


def test_only_scalars_outside_the_address_are_stored():
    configurable = {"thread_id": "t", "checkpoint_id": "c", "checkpoint_ns": "", "checkpoint_map": "m"}
    configurable |= {"__own": 1, "list": [1], "none": None, 7: "x", "n": 0, "f": 0.5, "b": False, "both": "c"}
    config = {"configurable": configurable, "metadata": {"both": "m"}, "run_name": "r"}
    assert storable_metadata(config) == {"n": 0, "f": 0.5, "b": False, "both": "m"}
    assert storable_metadata({}) == storable_metadata({"metadata": None}) == {}


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secret_name_is_left_out(name):
    config = {"configurable": {name: "hunter2"}, "metadata": {name: 1234}}
    assert storable_metadata(config) == {}
    assert secret_values(config) == ["hunter2"]


@pytest.mark.parametrize("name", PLAIN_NAMES.split())
def test_a_plain_name_is_kept(name):
    config = {"configurable": {name: "ordinary"}}
    assert storable_metadata(config) == {name: "ordinary"}
    assert secret_values(config) == []


@pytest.mark.parametrize(("text", "masked"), MASKED.items())
def test_a_secret_shape_is_left_out_and_masked(text, masked):
    config = {"metadata": {"setting": text}}
    assert storable_metadata(config) == {}
    assert secret_values(config) == [text]
    assert redact(text) == redact(masked) == masked


@pytest.mark.parametrize("text", HARMLESS)
def test_ordinary_text_is_untouched(text):
    assert storable_metadata({"metadata": {"setting": text}}) == {"setting": text}
    assert redact(text) == text


def test_secrets_are_found_at_any_depth():
    nested = {"servers": [{"token": "first-1"}], "credentials": {"pair": ("second-2", "short")}}
    nested |= {"itself": nested, "wrapped": SecretStr("third-3"), "__api_key": "fourth-4", "city": "Lisbon"}
    assert sorted(secret_values({"configurable": nested})) == ["first-1", "fourth-4", "second-2", "third-3"]


def test_known_values_are_masked_whole_when_they_overlap_or_are_quoted():
    assert redact("<abcdefghi> <abcdef>", ["abcdef", "defghi", ""]) == "<***> <***>"
    assert redact(repr("back\\slash"), ["back\\slash"]) == "'***'"
    assert redact("No such key: opaque", ["Bearer opaque"]) == "No such key: ***"


@pytest.mark.parametrize("unit", ["a", "://a:", "eyJ", "eyJ-", "a=", "bearer ", "@", " "])
def test_a_long_repetitive_message_comes_through(unit):
    text = unit * (100_000 // len(unit))
    assert redact(text) == text
