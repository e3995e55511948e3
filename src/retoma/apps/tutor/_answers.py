"""Reading a student's answer to an exercise out of the words around it."""

from __future__ import annotations

import re

from retoma.apps.tutor._algebra import is_a_value, operation_in, written_formulas
from retoma.apps.tutor._calculator import calculate
from retoma.apps.tutor._memory import Exercise
from retoma.apps.tutor._numbers import Refusal
from retoma.apps.tutor._parser import Node, parse_formula
from retoma.apps.tutor._text import fold
from retoma.apps.tutor._words import Words

_LABEL = re.compile(r"\b[fy]'(?:\(x\))? ?=|(?<=x)(?:'+|[12])(?= ?=)")  # f'(x) =, and x' = or x1 = for a root
_MOST_WORDS = 3


def offered(text: str) -> list[str]:
    """The numbers and formulas in it; none if one cannot be read."""
    try:
        found = written_formulas(_LABEL.sub("", fold(text).rstrip("!")), is_an_answer=True)
        for formula in found:
            parse_formula(formula)
    except Refusal:
        return []
    return found


def is_an_answer(words: Words, exercise: Exercise, *, is_in_hand: bool) -> bool:
    """Unlike a new sum or question. Once the talk has moved on, it has to say that it is one."""
    is_announced = words.has("guess")
    if words.has("question", "ask", "hard") or not (is_in_hand or is_announced):
        return False
    if exercise["skill"] == "recall":
        has_a_word = any(word.text.isalpha() and "pleasantry" not in word.senses for word in words.own)
        is_small_talk = words.has("hello", "thanks", "bye", "i", "you") and not is_announced
        has_a_sum = re.search("[0-9].*[-+*/x%=]", words.text)
        return has_a_word and len(words.own) <= _MOST_WORDS and not (is_small_talk or has_a_sum)
    trees = [parse_formula(formula) for formula in offered(words.clause)]
    if not trees or sum(word.text.isalpha() and len(word.text) > 1 for word in words.unknown) > _MOST_WORDS:
        return False
    if is_announced:
        return True
    if words.has("compute") or operation_in(words.clause) not in (None, exercise["problem"].split()[0]):
        return False
    if exercise["skill"] == "equations" and _keeps_the_root(trees, exercise):
        return True
    takes_a_formula = exercise["problem"].startswith(("derive", "factor", "simplify"))
    return all(
        _is_a_result(tree) or (takes_a_formula and tree.variables() and tree.op != "=") for tree in trees
    )


def _keeps_the_root(trees: list[Node], exercise: Exercise) -> bool:
    """Whether it is a step on the way, such as 2x = 8. Any other equation is a new problem."""
    root = exercise["answer"].removeprefix("x = ")
    if [tree.op for tree in trees] != ["="] or set(trees[0].variables()) != {"x"}:
        return False
    try:
        left, right = (
            calculate(side.text(str).replace("x", f"({root})")).value for side in trees[0].operands
        )
    except Refusal:
        return False
    return left == right


def _is_a_result(tree: Node) -> bool:
    """A number, a fraction or x = 3, but not a sum still to be done."""
    if tree.op in ("neg", "%", "()"):
        return _is_a_result(tree.operands[0])
    if tree.op == "+":  # 1 1/2
        return not tree.operands[0].operands and tree.operands[1].op == "/"
    return is_a_value(tree) or (not tree.variables() and len(tree.leaves()) == (2 if tree.op == "/" else 1))
