"""The calculator: exact on fractions, and open about it when a root or π makes a result approximate."""

from __future__ import annotations

import math
import operator
import re
from decimal import Context
from fractions import Fraction
from typing import NamedTuple

from retoma.apps._documents.language import Language
from retoma.apps.tutor import _numbers as numbers
from retoma.apps.tutor._numbers import MAX_DIGITS, Refusal, Value
from retoma.apps.tutor._parser import Node, cautions, form, parse

_LIMIT = 10**MAX_DIGITS
_COARSE, _FINE = 50, 100  # digits
_PI = Fraction(
    "3.1415926535897932384626433832795028841971693993751058209749445923078164062862089986280348253421170679"
)
_DOT_OR_TIMES = re.compile(r"(?<![0-9.,])([0-9]+)\.10 ?(?:\^|\*\*|[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]|elevado)")  # 3.10^8
_BINARY = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "of": operator.mul,
    "/": operator.truediv,
    "÷": operator.truediv,
    "mod": operator.mod,
}


class Calculation(NamedTuple):
    value: Value
    reading: str
    """The expression as it was understood, in signs and plain numbers."""
    working: list[str]
    """Each operation with its result, in order."""
    assumed: dict[str, str]
    """The literals that have two readings, each with the one that was taken."""
    cautions: list[str]


def calculate(text: str, language: Language | None = None, last: Value | None = None) -> Calculation:
    """`ans` in the text stands for `last`. Raises a `Refusal` rather than give a doubtful number."""
    tree = parse(text)
    if language != "en" and (found := _DOT_OR_TIMES.search(text)):
        raise Refusal("dot_or_times", number=found[1])
    leaves = {leaf: _leaf(leaf, tree.leaves(), language, last) for leaf in tree.leaves()}
    is_whole = all(value.number.denominator == 1 for leaf, value in leaves.items() if leaf != "ans")
    fine = _Evaluation(leaves, _FINE, in_fractions=is_whole and "/" in tree.text(str))
    value = fine.of(tree)
    if not value.exact:
        value = _confirmed(value, _Evaluation(leaves, _COARSE).of(tree))
    reading = tree.text(lambda leaf: "π" if leaf == "pi" else _as_operand(leaves[leaf]))
    assumed = {leaf: numbers.plain(v) for leaf, v in leaves.items() if numbers.has_two_readings(leaf)}
    return Calculation(value, reading, fine.working, assumed, cautions(text))


def _as_operand(value: Value, in_fractions: bool = False) -> str:
    text = numbers.written(value, in_fractions)
    return f"({text})" if "/" in text or "-" in text else text


def _leaf(leaf: str, neighbours: list[str], language: Language | None, last: Value | None) -> Value:
    if leaf == "pi":
        return Value(_PI, exact=False)
    if leaf != "ans":
        return Value(numbers.read(leaf, neighbours, language))
    if last is None:
        raise Refusal("no_last_result")
    return last


def _confirmed(fine: Value, coarse: Value) -> Value:
    """Digits that change with the precision are noise, as in √2 × √2 - 2."""
    if abs(fine.number - coarse.number) * 10**20 <= abs(fine.number):
        return fine
    if abs(fine.number) * 10**_COARSE < 1:
        return Value(Fraction(0), exact=False)
    raise Refusal("imprecise")


class _Evaluation:
    def __init__(self, leaves: dict[str, Value], digits: int, in_fractions: bool = False) -> None:
        self._leaves, self._digits, self._in_fractions = leaves, digits, in_fractions
        self.working: list[str] = []

    def of(self, node: Node) -> Value:
        if not node.operands:
            value = self._leaves[node.op]
            return _bounded(value if value.exact else self._rounded(value.number))
        operands = [self.of(operand) for operand in node.operands]
        try:
            result = _bounded(self._apply(node.op, *(operand.number for operand in operands)))
        except ZeroDivisionError:
            raise Refusal("division_by_zero") from None
        value = Value(result.number, result.exact and all(operand.exact for operand in operands))
        if node.op in ("+", "-") and value.exact and any(part.op == "/" for part in node.operands):
            self._show_common_denominator(node.op, *(operand.number for operand in operands))
        if node.op not in ("()", "neg"):
            shown = [_as_operand(operand, self._in_fractions) for operand in operands]
            operation, answer = form(node.op).format(*shown), numbers.written(value, self._in_fractions)
            if operation != answer:
                self.working.append(f"{operation} {'=' if value.exact else '≈'} {answer}")
        return value

    def _show_common_denominator(self, op: str, first: Fraction, second: Fraction) -> None:
        common = math.lcm(first.denominator, second.denominator)
        if first.denominator != second.denominator and common < 10**6:
            widened = f" {op} ".join(f"{part * common}/{common}" for part in (first, second))
            self.working.append(f"{first} {op} {second} = {widened}")

    def _apply(self, op: str, first: Fraction, second: Fraction = Fraction(0)) -> Value:
        if op in _BINARY:
            return Value(_BINARY[op](first, second))
        if op == "^":
            return self._power(first, second)
        if op.startswith("√"):
            return self._power(first, Fraction(1, int(op.strip("√"))))
        if op == "!":
            return _factorial(first)
        return Value({"()": first, "neg": -first, "%": first / 100}[op])

    def _power(self, base: Fraction, exponent: Fraction) -> Value:
        if base == 0:
            if exponent == 0:
                raise Refusal("undefined")
            return Value(base if exponent > 0 else 1 / base)
        if base < 0 and exponent.denominator % 2 == 0:
            raise Refusal("not_real")
        sign, base = -1 if base < 0 and exponent.numerator % 2 else 1, abs(base)
        if base == 1:
            return Value(Fraction(sign))
        sizes = [Fraction(math.log10(part)) for part in base.as_integer_ratio()]
        if abs(exponent) > 10**15 or abs((sizes[0] - sizes[1]) * exponent) > MAX_DIGITS:
            raise Refusal("too_big")
        if max(sizes) * abs(exponent) < MAX_DIGITS:
            top, bottom = (_exact_root(part, exponent.denominator) for part in base.as_integer_ratio())
            if top and bottom:
                return Value(sign * Fraction(top, bottom) ** exponent.numerator)
        decimals = (numbers.to_decimal(number, self._digits) for number in (base, exponent))
        return Value(sign * Fraction(Context(prec=self._digits).power(*decimals)), exact=False)

    def _rounded(self, number: Fraction) -> Value:
        return Value(Fraction(numbers.to_decimal(number, self._digits)), exact=False)


def _bounded(value: Value) -> Value:
    if max(abs(value.number.numerator), value.number.denominator) > _LIMIT:
        raise Refusal("too_big")
    return value


def _factorial(number: Fraction) -> Value:
    if number < 0 or number.denominator != 1:
        raise Refusal("factorial")
    if number > MAX_DIGITS:
        raise Refusal("too_big")
    return Value(Fraction(math.factorial(int(number))))


def _exact_root(number: int, degree: int) -> int | None:
    """The whole root, if there is one, by Newton's method from above."""
    if number == 1 or degree == 1:
        return number
    if degree > number.bit_length():
        return None
    root = 1 << -(-number.bit_length() // degree)
    while (better := ((degree - 1) * root + number // root ** (degree - 1)) // degree) < root:
        root = better
    return root if root**degree == number else None
