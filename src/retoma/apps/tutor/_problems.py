"""Deciding which of a message's prose is algebra, and completing a follow-up from the last problem."""

from __future__ import annotations

import re

from retoma.apps.tutor._algebra import operation_in, problems
from retoma.apps.tutor._notation import FUNCTIONS, in_signs
from retoma.apps.tutor._numbers import LITERAL, Refusal
from retoma.apps.tutor._state import SAY, Call
from retoma.apps.tutor._sums import is_conceptual
from retoma.apps.tutor._words import Words

_FORMULA = re.compile(
    rf"[0-9)][xyz]\b|(?<![a-z])[xyz] ?[-+*/^=<>]|[-+*/^=] ?[xyz]\b|\b(?:{FUNCTIONS})[ (]+(?:[0-9]|pi\b)"
)
_VALUE = re.compile(rf"(?:^|[;,] |[a-z]{{2}} |\be )[a-z] ?= ?(-?{LITERAL}(?:/[0-9]+)?)(?: [a-z ]+)?$")
_MOST_OTHER_WORDS = 5  # more make it a word problem


def algebra_calls(prose: list[str], last: tuple[str, str] | None) -> list[Call]:
    """None unless all of it is read. `last` is the problem just solved, and its result."""
    calls = []
    for text in _grouped(prose):
        text = _completed(text, *last) if last else text
        try:
            found = problems(text) if _is_algebra(text) else []
        except Refusal:
            found = []
        if not found:
            return []
        calls += [Call(tool="algebra", input=problem.text) for problem in found]
        is_one_equation = [(problem.operation, len(problem.trees)) for problem in found] == [("solve", 1)]
        if is_one_equation and text.count("=") > 1 and (claim := _VALUE.search(Words(text).text)):
            calls.append(Call(tool=SAY, input=f"claim {claim[1]}"))
    return calls


def _grouped(prose: list[str]) -> list[str]:
    """A problem runs on until a clause has a verb and a formula of its own."""
    texts: list[str] = []
    for clause in prose:
        if not texts or all(operation_in(text) and _has_a_formula(text) for text in (texts[-1], clause)):
            texts.append(clause)
        else:
            texts[-1] += f" ; {clause}"
    return texts


def _has_a_formula(text: str) -> bool:
    return _FORMULA.search(in_signs(Words(text).text)) is not None


def _is_algebra(text: str) -> bool:
    words = Words(text)
    if sum(len(word.text) > 3 and not word.senses for word in words.all) > _MOST_OTHER_WORDS:
        return False
    if _has_a_formula(text):
        return not words.says(r"significa|\bmeans?\b")
    if operation_in(text):
        return words.says(r"[0-9=^²³+(]|\bx\b")
    # A law such as F = ma is asked about more often than it is solved.
    is_an_equation = words.says(r"=.*\b[0-9]+\b|\b[0-9].*=") and not is_conceptual(text)
    return is_an_equation or (words.has("compute") and words.says("[=^]"))


def _completed(text: str, asked: str, result: str) -> str:
    """With what a follow-up leaves out: "and x^5?" has no verb, and "factor it" no formula."""
    words, operation = Words(text), operation_in(text)
    verb, _, formulas = asked.replace("second derivative", "derive").partition(" ")
    if not operation:
        if "=" not in formulas and text.count("=") == 1 and _VALUE.search(words.text):  # "and at x = 2?"
            return f"{result}; {text}"
        return text if "=" in text else f"{verb} {text}"
    if any(word.text not in ("segunda", "second") for word in words.unknown) or words.has("ask"):
        return text
    if words.is_defining and not words.has("pointer") and operation != "derive_twice":
        return text
    return f"{text} {formulas if operation == 'derive_twice' or '=' in result else result}"
