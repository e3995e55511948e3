"""What a request's `config` and `context` may hold, and which of it may go to disk."""

from __future__ import annotations

import re
from typing import Any

from retoma._common.secrets import MASK, is_secret_name, redact
from retoma._runs.graphs import Served
from retoma.server._errors import Refusal

_URL = re.compile(r"\s*[a-z][a-z0-9+.-]{0,30}://", re.IGNORECASE)
_ADDRESS_NAME = re.compile(
    r"(^|_)(urls?|uris?|endpoints?|host(name)?|proxy|proxies|webhooks?|api_base|dsn)$|^baseurl$",
    re.IGNORECASE,
)


def check(value: Any, where: str) -> None:
    """A graph may hand these values to a client or a loader, along with the operator's own keys."""
    if isinstance(value, str) and _URL.match(value):
        raise _refusal(where, "an address")
    if isinstance(value, list):
        for index, item in enumerate(value):
            check(item, f"{where}.{index}")
    elif isinstance(value, dict):
        if "lc" in value and "id" in value:  # LangChain's way to write down a class to import
            raise _refusal(where, "code")
        for name, item in value.items():
            if item and not isinstance(item, int | float) and _ADDRESS_NAME.search(name):
                raise _refusal(f"{where}.{name}", "an address")
            if item and name == "callbacks":
                raise _refusal(f"{where}.{name}", "code")
            check(item, f"{where}.{name}")


def check_to_keep(config: Any, context: Any) -> None:
    """For settings that are of no use unless they are stored."""
    check((config or {}).get("configurable"), "config.configurable")
    check(context, "context")
    secrets: list[str] = []
    without_secrets(config, "config", secrets)
    without_secrets(context, "context", secrets)
    if secrets:
        raise Refusal(
            "invalid",
            f"`{secrets[0]}` looks secret, and secrets are never stored. "
            "Set it in the server's environment, or send it with each run.",
        )


def check_state(served: Served, value: Any) -> None:
    """State is data, except that retoma's own applications keep their model's address in it."""
    if not served.target.startswith("retoma.apps.") or not isinstance(value, dict | list | tuple):
        return
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, tuple) and value[0] == "base_url" and value[1]:
        raise Refusal("invalid", "A request may not name an address, so `base_url` is refused.")
    for item in value:
        check_state(served, item)


def _refusal(where: str, what: str) -> Refusal:
    return Refusal(
        "invalid",
        f"`{redact(where)}` names {what}, which a request's config and context may not. "
        "Set it where the graph is defined or, if it is only data, send it in the input.",
    )


def without_secrets(value: Any, where: str, withheld: list[str]) -> Any:
    """A list or dict without what looks secret. The places of what was left out join `withheld`."""
    if not isinstance(value, dict | list):
        return value
    kept = {}
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        if _is_secret(name if isinstance(name, str) else "", item):
            withheld.append(redact(f"{where}.{name}"))
        else:
            kept[name] = without_secrets(item, f"{where}.{name}", withheld)
    return kept if isinstance(value, dict) else list(kept.values())


def masked(value: Any, name: str = "") -> Any:
    """Metadata, which is shown again, with a mask in place of each secret."""
    if _is_secret(name, value):
        return MASK
    if isinstance(value, dict):
        return {redact(key): masked(item, key) for key, item in value.items()}
    return [masked(item) for item in value] if isinstance(value, list) else value


def _is_secret(name: str, value: Any) -> bool:
    if value is None or isinstance(value, bool):
        return False
    return is_secret_name(name) or any(
        redact(text) != text for text in (name, value) if isinstance(text, str) and text
    )
