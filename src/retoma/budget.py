"""Limits on what one input may cost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from retoma._common.current import CURRENT, LENT

__all__ = ["Budget", "record_usage"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Budget:
    """What one input may spend, across all its retries and resumes. `None` means no limit."""

    model_calls: int | None = None
    tokens: int | None = None
    usd: float | None = None
    seconds: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (limit := getattr(self, field.name)) is not None:
                _check_amount(f"Budget({field.name}=...)", limit)
                if type(limit) is not int:  # a Decimal, say
                    object.__setattr__(self, field.name, float(limit))


def record_usage(
    *, input_tokens: int = 0, output_tokens: int = 0, usd: float | None = None, model: str | None = None
) -> None:
    """Charge tokens and dollars to the running task. Outside a run it does nothing."""
    for name, amount in (("input_tokens", input_tokens), ("output_tokens", output_tokens), ("usd", usd or 0)):
        _check_amount(f"record_usage({name}=...)", amount)
    if (scope := CURRENT.get()) is None and (lender := LENT.get()) and not lender.closed:
        scope = lender
    if scope is not None:
        dollars = None if usd is None else float(usd)
        scope.charge(int(input_tokens), int(output_tokens), dollars, None if model is None else str(model))


def _check_amount(where: str, amount: object) -> None:
    if isinstance(amount, bool) or not hasattr(amount, "__float__"):
        raise TypeError(f"{where} takes a number, not {amount!r}.")
    if not float(amount) >= 0:  # also refuses NaN
        raise ValueError(f"{where} takes zero or more, not {amount!r}.")


def with_limits(
    default: Budget | None, recorded: Mapping[str, Any] | None, limits: Mapping[str, Any] | None
) -> Budget | None:
    """Each of `limits` replaces one of the thread's `recorded` budget, or else of the graph's `default`."""
    return Budget(**{**(recorded or asdict(default or Budget())), **limits}) if limits else None
