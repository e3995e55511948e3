"""Specs, keys and addresses."""

import subprocess
import sys

import pytest
from support.provider import Provider

from retoma.models import load_model


@pytest.mark.parametrize("spec", ["", "gpt-4o", "openai", "openai: ", ":x", "ollama:llama3"])
def test_a_bad_spec(spec):
    with pytest.raises(ValueError, match="Write openai:NAME or anthropic:NAME"):
        load_model(spec)


def test_a_missing_key(api):
    with pytest.raises(ValueError, match=f"Set {api.upper()}_API_KEY"):
        load_model(f"{api}:name")


@pytest.mark.parametrize("url", ["localhost:8080", "ftp://localhost", "http://", "http://localhost:port"])
def test_a_bad_url(url):
    with pytest.raises(ValueError, match="base URL is not a web address"):
        load_model("openai:name", base_url=url)


def test_a_missing_extra(api, monkeypatch):
    monkeypatch.setitem(sys.modules, f"langchain_{api}", None)
    monkeypatch.delitem(sys.modules, "retoma.models._anthropic", raising=False)
    with pytest.raises(ImportError, match=rf"install .\.\[{api}\]"):
        load_model(f"{api}:name", api_key="key")


def test_a_server_of_ones_own_needs_no_key(api):
    with Provider() as provider:
        model = load_model(f"{api}:llama3:8b", base_url=provider.url + "/v1/", max_tokens=9)
        assert model.invoke("hi").text == "Hello."
    (request,) = provider.requests
    assert request.path == {"openai": "/v1/chat/completions", "anthropic": "/v1/messages"}[api]
    assert request.body["model"] == "llama3:8b"


def test_the_key_and_the_address_come_from_the_environment(api, monkeypatch):
    with Provider() as provider:
        monkeypatch.setenv(f"{api.upper()}_API_KEY", "from-the-environment\n")
        monkeypatch.setenv(f"{api.upper()}_BASE_URL", provider.url + "/v1")
        load_model(f"{api}:name").invoke("hi")
    headers = provider.requests[0].headers
    assert (headers.get("x-api-key") or headers["authorization"]).endswith("from-the-environment")


def test_importing_the_module_loads_no_library():
    code = "import sys, retoma.models; sys.exit(bool({'langchain_core', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
