"""Finding a problem in algebra among a student's words, and having the worker solve it.

The words for signs are first written as signs. What then lies between the remaining words is a formula, and
those words tell what to do with it.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from retoma.apps._documents.language import Language
from retoma.apps.tutor import _numbers as numbers
from retoma.apps.tutor import _worker as worker
from retoma.apps.tutor._notation import FUNCTIONS, RELATIONS, in_signs
from retoma.apps.tutor._numbers import Refusal
from retoma.apps.tutor._parser import Node, parse_formula
from retoma.apps.tutor._phrases import say
from retoma.apps.tutor._text import pattern
from retoma.apps.tutor._words import Words, mended

OPERATIONS = ("derive", "integrate", "gcd", "lcm", "prime", "factor", "expand", "simplify", "solve")
_OF_NUMBERS = ("gcd", "lcm", "prime")
_SECOND = re.compile(r"\b(?:segunda|second|2nd) (?=deriva)|(?<=derivada) segunda\b")
_DEGREE = re.compile(r"\b(?:[12][oº°]?|primeiro|segundo) grau\b")
_NAMED_FUNCTION = re.compile(r"\b[fgh]'*\([a-z]\) ?=|\by' ?=|\bdy/(?=dx)")
_NAMED_VARIABLE = re.compile(
    r"\bd/d([a-z])\b|\bd([xyzt])\b(?!/)|(?:relacao a|respect to|for) ([a-z])\b(?! ?[-+*/^=])"
)
_SIGN = rf"[-+*/÷^{RELATIONS}]"
# What parts two formulas: punctuation, or a word. Letters that touch a digit or a sign are a product.
_GAP = pattern(
    rf"""[:;?"']|[,.](?![0-9])|(?<![0-9]),
    |(?<![a-z])(?!(?:{FUNCTIONS}|pi|of|mod)(?![a-z])|[xyz]+\b)
    (?:[a-z]{{4,}}|(?<![0-9)(])(?<!{_SIGN})(?<!{_SIGN} )
    (?:[a-z]{{2,3}}(?![a-z0-9(]|{_SIGN}| [+*/^] | - )|[aeiou](?![a-z0-9(]| ?{_SIGN})))"""
)


_STRAY = re.compile(r"^(?:of|[a-z]) (?=[0-9a-z(])|(?<=[0-9)]) (?:of|[b-w])$|(?<![0-9)])!$")
_UNIT = re.compile(r"[0-9] (?:[kcm]?[mgl]|[hs])\b")


class Problem(NamedTuple):
    operation: str
    trees: tuple[Node, ...]
    variable: str = "x"
    given: tuple[Node, ...] = ()
    """Values for variables, as equations."""

    @property
    def formulas(self) -> str:
        return "; ".join(tree.text(str) for tree in (*self.trees, *self.given))

    @property
    def text(self) -> str:
        """In words that `problems` reads as this same problem."""
        verb = "second derivative" if self.operation == "derive_twice" else self.operation
        is_implied = self.variable == _unknown(self.trees)
        return f"{verb} {self.formulas}" + ("" if is_implied else f", for {self.variable}")


class Solution(NamedTuple):
    result: str
    steps: list[str]


def operation_in(text: str) -> str | None:
    text = mended(text)
    if _SECOND.search(text):
        return "derive_twice"
    return "derive" if re.search("dy?/d", text) else next(filter(Words(text).has, OPERATIONS), None)


def written_formulas(text: str, *, is_an_answer: bool = False) -> list[str]:
    """Raises a `Refusal` if a word before one may be a part of it."""
    signs = in_signs(mended(text))
    pieces = [piece.strip() for piece in _GAP.sub("\0", signs).split("\0")]
    pieces = [_STRAY.sub("", piece) for piece in pieces if not re.fullmatch(r"|of|[()!]", piece)]
    # A lone letter is the unknown that is asked for, as in "find x".
    pieces = [piece for piece in pieces if len(piece) > 1 or piece.isdigit()] or pieces[:1]
    for piece in pieces:
        before = re.search(r"([a-z]{2,})(?: de| of)? ?$", signs[: signs.find(piece)])
        may_be_a_function = before and Words(before[1]).unknown  # as in "sec x"
        if may_be_a_function and not (piece[0].isdigit() and ("=" in piece or is_an_answer)):
            raise Refusal("unreadable")
    return pieces


def problems(text: str) -> list[Problem]:
    """Those that the text sets, if any. Raises a `Refusal` if a formula cannot be read."""
    operation, text = operation_in(text), mended(text)
    named = _NAMED_VARIABLE.search(text)
    for aside in (_SECOND, _DEGREE, _NAMED_FUNCTION, _NAMED_VARIABLE):
        text = aside.sub(" ", text)
    if operation in _OF_NUMBERS:
        text = re.sub(r"[(),]", " ; ", text)
    elif operation in ("derive", "derive_twice", "integrate"):
        text = re.sub(r"\by ?=", " ", text)
    elif re.search("[0-9]x[0-9]", text) and not re.search(r"x(?![0-9])", text):  # 2x2 is 2·2 or 2x²
        raise Refusal("unreadable")
    if _UNIT.search(text):
        return []
    trees = [parse_formula(formula) for formula in written_formulas(text)]
    relations = tuple(tree for tree in trees if tree.op in RELATIONS)
    expressions = tuple(tree for tree in trees if tree.op not in RELATIONS)
    variable = named and named[named.lastindex or 0]
    if operation in _OF_NUMBERS and not relations:
        groups = [(tree,) for tree in expressions] if operation == "prime" else [expressions]
        return [Problem(operation, group) for group in groups if group]
    if expressions:
        is_symbolic = all(
            tree.variables() or re.search(f"{FUNCTIONS}|√", tree.text(str)) for tree in expressions
        )
        if not all(map(is_a_value, relations)) or not (is_symbolic or operation in ("factor", "derive")):
            return []
        operation = "simplify" if operation in (None, "solve") else operation
        if operation == "integrate" and relations:
            return []
        return [Problem(operation, (tree,), variable or _unknown((tree,)), relations) for tree in expressions]
    unknowns = {name for tree in relations for name in tree.variables()}
    if not unknowns or operation not in (None, "solve", "simplify"):
        return []
    if len(unknowns) > 1 and any(tree.op != "=" for tree in relations):
        return []
    # "2x = 8, x = 5?" offers an answer. It is no second problem.
    relations = tuple(tree for tree in relations if len(unknowns) > 1 or not is_a_value(tree)) or relations
    groups = [relations] if len(unknowns) > 1 else [(tree,) for tree in relations]
    return [Problem("solve", group, variable or _unknown(group)) for group in groups]


def is_a_value(tree: Node) -> bool:
    """As in x = 3."""
    return (
        tree.op == "="
        and tree.operands[0].variables() == [tree.operands[0].op]
        and len(tree.variables()) == 1
    )


def _unknown(trees: tuple[Node, ...]) -> str:
    names = [name for tree in trees for name in tree.variables()]
    return "x" if "x" in names or not names else names[0]


def solve(problem: Problem, notation: Language | None, language: Language) -> Solution:
    """Raises a `Refusal` if there is no result to give, or none within the time limit."""
    literals = [
        leaf for tree in (*problem.trees, *problem.given) for leaf in tree.leaves() if leaf[-1].isdigit()
    ]
    values = {literal: numbers.read(literal, literals, notation).as_integer_ratio() for literal in literals}
    reply = worker.ask({**problem._asdict(), "numbers": values, "language": language})
    # A step that only repeats the problem teaches nothing.
    steps = [step for step in reply["steps"] if not step.endswith(f": {problem.formulas}")]
    return Solution(reply["result"], steps)


def worded(problem: Problem, solution: Solution, language: Language) -> str:
    heading = say(f"to_{problem.operation}", language, formulas=problem.formulas)
    lines = [
        heading,
        *(f"  {step}" for step in solution.steps),
        say("result", language, result=solution.result),
    ]
    return numbers.localised("\n".join(lines), language)
