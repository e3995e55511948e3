"""What a reply cost, by the prices that ship with genai-prices. Nothing is fetched."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage

from retoma.models._identity import Target


def is_priced(target: Target) -> bool:
    return _price(target, {}, None) is not None


def cost(target: Target, reply: AIMessage) -> float | None:
    """In dollars, or None if the model has no known price."""
    return _price(target, _counts(reply.usage_metadata), reply.response_metadata.get("service_tier"))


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
