"""Numbers as people write them in English and Portuguese, read and written without floats."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Context, Decimal
from fractions import Fraction
from typing import NamedTuple

from retoma.apps._documents.language import Language

LITERAL = r"(?:[1-9][0-9]{0,2}(?: [0-9]{3})+(?![0-9/])|[0-9]+|(?=[.,][0-9]))(?:[.,][0-9]+)*(?:e[+-]?[0-9]+)?"
MAX_DIGITS = 3000

_TWO_READINGS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_WITH_MARK = {
    ".": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[, ][0-9]{3})+)(?:\.[0-9]+)?"),
    ",": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[. ][0-9]{3})+)(?:,[0-9]+)?"),
}
_EXACT_PLACES, _ROUNDED_DIGITS = 40, 15


class Refusal(Exception):
    """Why there is no number to give. `reason` names a phrase, and `details` fill it in."""

    def __init__(self, reason: str, **details: str) -> None:
        super().__init__(reason)
        self.reason, self.details = reason, details


class Value(NamedTuple):
    number: Fraction
    exact: bool = True


def has_two_readings(literal: str) -> bool:
    return _TWO_READINGS.fullmatch(literal) is not None


def has_decimal_comma(text: str) -> bool:
    return re.search(r"[0-9],(?![0-9]{3}\b)[0-9]", text) is not None


def read(literal: str, neighbours: Sequence[str], language: Language | None) -> Fraction:
    """The value of a literal. In one such as 1.234, the other literals or the language tell the mark."""
    digits, _, exponent = literal.partition("e")
    if len(literal) > MAX_DIGITS or abs(int(exponent or 0)) > MAX_DIGITS:
        raise Refusal("too_big")
    marks = _marks(digits)
    if not marks:
        raise Refusal("malformed_number", number=literal)
    mark = _settle(digits, neighbours, language) if has_two_readings(digits) else marks[0]
    canonical = re.sub(f"[^0-9{mark}]", "", digits).replace(",", ".")
    return Fraction(canonical) * Fraction(10) ** int(exponent or 0)


def _marks(digits: str) -> list[str]:
    """The decimal marks under which these digits are a number."""
    return [mark for mark, form in _WITH_MARK.items() if form.fullmatch(digits)]


def _settle(digits: str, neighbours: Sequence[str], language: Language | None) -> str:
    shown = {marks[0] for other in neighbours if len(marks := _marks(other)) == 1}
    # Those who write Portuguese also type the notation of their calculators. A last zero is usual in a
    # thousand and unusual in a decimal, so it tells whether their own notation is the likely one.
    likely_portuguese = digits.endswith("0") == ("." in digits)
    if language == "pt" and likely_portuguese and "." in digits:
        shown.add(",")  # "1.200 * 0.5" mixes the two notations as often as not
    if len(shown) == 1:
        return shown.pop()
    if not shown and language == "en":
        return "."
    if not shown and language == "pt" and likely_portuguese:
        return ","
    raise Refusal("ambiguous_number", number=digits, whole=re.sub("[.,]", "", digits), decimal=digits + "0")


def plain(value: Value) -> str:
    """A decimal with a point and no exponent: in full if it ends soon enough, and otherwise rounded."""
    number = value.number
    whole_digits = len(str(abs(int(number))))
    if is_written_in_full(value):
        digits = whole_digits + _EXACT_PLACES
    else:
        digits = max(_ROUNDED_DIGITS, whole_digits + 2) if value.exact else _ROUNDED_DIGITS
    text = f"{to_decimal(number, digits):f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def is_written_in_full(value: Value) -> bool:
    return value.exact and 10**_EXACT_PLACES % value.number.denominator == 0


def to_decimal(number: Fraction, digits: int) -> Decimal:
    return Context(prec=digits).divide(Decimal(number.numerator), Decimal(number.denominator))


def written(value: Value, in_fractions: bool = False) -> str:
    """As `plain`, but a short fraction rather than a rounded decimal, or if asked rather than any."""
    number = value.number
    is_short = max(abs(number.numerator), number.denominator) < 10**9
    is_fraction = value.exact and is_short and (in_fractions or not is_written_in_full(value))
    return str(number) if is_fraction else plain(value)


def localised(text: str, language: Language) -> str:
    """Text whose numbers are plain, with the language's decimal mark."""
    return re.sub(r"(?<=[0-9])\.(?=[0-9])", ",", text) if language == "pt" else text
