"""What a reply cost, by the prices that ship with genai-prices. Nothing is fetched."""

from __future__ import annotations

import re
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from langchain_core.messages import AIMessage

from retoma._common.reporting import install_hint
from retoma.errors import RetomaError
from retoma.models._identity import Target

# Given a `model_version`, LangChain appends it to a name that may already end in it.
_DOUBLED_DATE = re.compile(r"(-\d{4}-\d\d-\d\d)\1$")
_unpriced_deployments: set[Target] = set()


def is_priced(target: Target) -> bool:
    """An Azure deployment counts as priced until a reply has shown that it is not."""
    if _is_deployment(target) and find_spec("genai_prices"):
        return target not in _unpriced_deployments
    return _price(target, {}, None) is not None


def no_price(node: str, target: Target) -> RetomaError:
    """Why a budget in dollars cannot be kept. An unchanged LangGraph program may have no prices at all."""
    if find_spec("genai_prices"):
        advice = "Limit tokens or model_calls instead, or upgrade genai-prices."
    else:
        advice = f"Prices come from genai-prices, which is missing. {install_hint('langchain')}"
    problem = f"Node {node!r} has a budget in dollars, but no price is known for the model {target.name!r}."
    return RetomaError(f"{problem} {advice}")


def cost(target: Target, reply: AIMessage) -> float | None:
    """In dollars, or None if the model has no known price."""
    facts = reply.response_metadata
    counts, tier = _counts(reply.usage_metadata), facts.get("service_tier")
    if not _is_deployment(target):
        return _price(target, counts, tier)
    # A deployment is named as its owner likes, even after another model. Its reply says what it runs.
    served = _DOUBLED_DATE.sub(r"\1", facts.get("model_name") or target.name)
    price = _price(target._replace(name=served), counts, tier)
    if price is None:
        price = _price(target, counts, tier)
    if price is None:
        _unpriced_deployments.add(target)
    return price


def _is_deployment(target: Target) -> bool:
    return target.provider == "azure"


def _counts(usage: Any) -> dict[str, int]:
    """In both libraries, the input tokens include the cached ones."""
    details = usage.get("input_token_details") or {}

    def total(*endings: str) -> int:  # OpenAI's names begin with the service tier
        return sum(count or 0 for name, count in details.items() if name.endswith(endings))

    read, for_an_hour = total("cache_read"), total("ephemeral_1h_input_tokens")
    written = total("ephemeral_5m_input_tokens") + for_an_hour or total("cache_creation")
    return {
        "input_tokens": max(usage["input_tokens"], read + written),  # some servers leave them out
        "output_tokens": usage["output_tokens"],
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "cache_write_1h_tokens": for_an_hour,
    }


def _price(target: Target, counts: dict[str, int], tier: object) -> float | None:
    try:
        from genai_prices import Usage, calc_price
    except ModuleNotFoundError:
        return None
    context = {"service_tier": tier} if isinstance(tier, str) else None
    # A known address says who sells the model. Any other may be a gateway to the provider.
    sellers: dict[str, Any] = {"provider_api_url": target.url, "provider_id": target.provider}
    for how, seller in sellers.items():
        if seller:
            with suppress(LookupError):
                price = calc_price(Usage(**counts), target.name, price_context=context, **{how: seller})
                return float(price.total_price)
    return None
