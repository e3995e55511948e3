"""Building a provider's own chat model from a spec such as "openai:NAME"."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from retoma._common.reporting import install_hint

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


class _Provider(NamedTuple):
    module: str
    cls: str
    key_variable: str
    url_variables: tuple[str, ...]
    added_path: str = ""  # what the SDK appends to a base URL, and users often write too


_PROVIDERS = {
    "openai": _Provider(
        "langchain_openai", "ChatOpenAI", "OPENAI_API_KEY", ("OPENAI_API_BASE", "OPENAI_BASE_URL")
    ),
    "anthropic": _Provider(
        "retoma.models._anthropic",
        "ChatAnthropic",
        "ANTHROPIC_API_KEY",
        ("ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL"),
        "/v1",
    ),
}
_NO_KEY = "no-key-needed"  # the SDKs refuse to send a request without one
_TIMEOUT = 600.0  # the SDKs' own, which LangChain would turn off


def build(spec: str, base_url: str | None, api_key: str | None, options: dict[str, Any]) -> BaseChatModel:
    prefix, name = _parse(spec)
    provider = _PROVIDERS[prefix]
    settings: dict[str, Any] = {"max_retries": 0, "stream_usage": True, "timeout": _TIMEOUT, **options}
    if url := base_url or _from_environment(*provider.url_variables):
        settings["base_url"] = _checked_url(url).removesuffix(provider.added_path)
    key = api_key or _from_environment(provider.key_variable)
    if not (key or url):
        raise ValueError(
            f"The model {spec!r} needs a key. Set {provider.key_variable}, "
            "or give the base URL of a server that needs none."
        )
    settings |= {"model": name, "api_key": key or _NO_KEY}
    return _model_class(prefix)(**settings)


def _parse(spec: str) -> tuple[str, str]:
    if not isinstance(spec, str):
        raise TypeError(
            f'load_model takes a text such as "openai:NAME", not a {type(spec).__name__}. '
            "Pass a chat model to durable instead."
        )
    prefix, _, name = spec.partition(":")  # the name may hold colons, as Ollama's do
    prefix, name = prefix.strip().lower(), name.strip()
    if prefix not in _PROVIDERS or not name:
        raise ValueError(
            f"{spec!r} does not name a model. Write openai:NAME or anthropic:NAME; "
            "for Ollama, vLLM or llama.cpp, write openai:NAME and give the server's base URL."
        )
    return prefix, name


def _from_environment(*variables: str) -> str | None:
    return next(filter(None, (os.environ.get(variable, "").strip() for variable in variables)), None)


def _checked_url(url: str) -> str:
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    # The URL is not repeated, since it may hold a password.
    raise ValueError("The base URL is not a web address. Write it like http://localhost:11434/v1.")


def _model_class(prefix: str) -> type[BaseChatModel]:
    provider = _PROVIDERS[prefix]
    try:
        module = importlib.import_module(provider.module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"Models named {prefix}:NAME need langchain-{prefix}. " + install_hint(prefix)
        ) from error
    return getattr(module, provider.cls)  # type: ignore[no-any-return]
