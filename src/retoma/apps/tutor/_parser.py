"""From tokens to a tree, and from a tree back to text that shows how the tokens were read."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from retoma.apps.tutor._notation import FUNCTIONS, RELATIONS, formula_tokens, tokens
from retoma.apps.tutor._numbers import Refusal

_MAX_CHARACTERS, _MAX_TOKENS, _MAX_DEPTH = 2000, 400, 40
_FORMS = {
    "()": "({})",
    "neg": "-{}",
    "%": "{}%",
    "!": "{}!",
    "^": "{}^{}",
    "/": "{}/{}",
    "*": "{} × {}",
    "of": "{} × {}",
    "beside": "{}{}",
    **{function: function + "{}" for function in FUNCTIONS.split("|")},
    "√2√": "√{}",
    "√3√": "∛{}",
}
_NUMBER = r"(?:[0-9.,]+|ans)"
_OFTEN_MISMEANT = {
    "short_root": rf"√ {_NUMBER}(?: \^ (?:{_NUMBER}|\( {_NUMBER} \)))? [-+] (?!√)",  # raiz de 9+16
    "short_exponent": rf"\^ (?:- )?1 / {_NUMBER}",  # 8^1/3
    "sign_after_power": rf"(?:^|[-+*/÷(] )- {_NUMBER} \^ (?:\( )?[0-9]*[02468]\b",  # -3 ao quadrado
    "assumed_factorial": r"^[^!]+ [-+*/÷^] [^!]*!$",  # it may only have been an exclamation
}


class Node(NamedTuple):
    op: str
    """An operator; or with no operands, a literal, a letter, `ans` or `pi`."""
    operands: tuple[Node, ...] = ()

    def leaves(self) -> list[str]:
        return [leaf for node in self.operands for leaf in node.leaves()] if self.operands else [self.op]

    def variables(self) -> list[str]:
        return [leaf for leaf in self.leaves() if _is_a_letter(leaf) and leaf != "e"]

    def text(self, leaf: Callable[[str], str]) -> str:
        if not self.operands:
            return leaf(self.op)
        return form(self.op).format(*(node.text(leaf) for node in self.operands))


def form(op: str) -> str:
    """How an operation is written, with braces for its operands."""
    return _FORMS.get(op) or (f"{{}}^(1/{op.strip('√')})" if op[0] == "√" else f"{{}} {op} {{}}")


def parse(text: str) -> Node:
    return _parsed(text, tokens)


def parse_formula(signs: str) -> Node:
    """An expression or a relation, which may have variables and functions."""
    return _parsed(signs, formula_tokens)


def _parsed(text: str, split: Callable[[str], list[str]]) -> Node:
    if len(text) > _MAX_CHARACTERS or len(found := split(text)) > _MAX_TOKENS:
        raise Refusal("too_long")
    parser = _Parser(found)
    tree = parser.relation()
    if parser.next:
        raise Refusal("unreadable")
    return tree


def cautions(text: str) -> list[str]:
    """The phrases that tell of a usual reading which the student may not have meant."""
    spaced = " ".join(tokens(text))
    return [phrase for phrase, signs in _OFTEN_MISMEANT.items() if re.search(signs, spaced)]


def _is_a_letter(token: str) -> bool:
    return len(token) == 1 and token.isalpha()


def _is_a_function(token: str) -> bool:
    return token in FUNCTIONS.split("|")


def _grouped(node: Node) -> Node:
    return node if not node.operands or node.op in ("()", "%") else Node("()", (node,))


class _Parser:
    """Recursive descent, from the loosest operation to the tightest."""

    def __init__(self, found: list[str]) -> None:
        self._rest, self._depth = found[::-1], 0

    @property
    def next(self) -> str:
        return self._rest[-1] if self._rest else ""

    def _take(self, *wanted: str) -> str:
        return self._rest.pop() if self.next in wanted else ""

    def relation(self) -> Node:
        left = self.sum()
        return Node(sign, (left, self.sum())) if (sign := self._take(*RELATIONS)) else left

    def sum(self) -> Node:
        left = self._product()
        while op := self._take("+", "-"):
            right = self._product()
            if right.op == "%" and not self._is_percentage(left):  # 80 + 10% adds a tenth of 80
                if len(left.leaves()) > _MAX_DEPTH:
                    raise Refusal("too_long")
                right = Node("of", (right, _grouped(left)))
            left = Node(op, (left, right))
        return left

    def _is_percentage(self, node: Node) -> bool:
        return node.op == "%" or (
            node.op in ("+", "-", "()") and all(map(self._is_percentage, node.operands))
        )

    def _product(self) -> Node:
        left = self._signed()
        while True:
            if op := self._take("*", "/", "÷", "mod", "of"):
                if op == "of" and not self._is_share(left):
                    raise Refusal("ambiguous_order" if left.operands else "unreadable")
                left = Node(op, (left, self._signed()))
            elif _is_a_letter(self.next) or _is_a_function(self.next):
                left = self._beside(left)
            elif self.next in ("(", "pi") or self.next.startswith("√"):
                if left.op in ("/", "÷", "mod"):  # schools disagree on 6/2(1+2)
                    raise Refusal("ambiguous_order")
                is_a_formula = any(map(_is_a_letter, (*left.leaves(), *self._rest)))
                left = self._beside(left) if is_a_formula else Node("*", (left, self._signed()))
            else:
                return left

    def _beside(self, left: Node) -> Node:
        """A product with no sign. The reading gets one where its lack could mislead, as in 1/2x."""
        is_plain = not left.operands or left.op in ("()", "beside", "neg")
        return Node("beside" if is_plain else "*", (left, self._signed()))

    def _term(self) -> Node:
        """The 2x of "sin 2x" and of "e^2x"."""
        term = self._nested(self._signed)
        return _grouped(self._beside(term)) if _is_a_letter(self.next) and not term.operands else term

    def _is_share(self, node: Node) -> bool:
        """Whether "of" can follow: 15%, 3/4 or 0.5, but not 6 ÷ 50%, nor the day in "7 de 1822"."""
        if node.op in ("*", "of", "neg"):
            return self._is_share(node.operands[-1])
        if node.op == "/":
            return not node.operands[-1].operands
        return node.op in ("%", "()") or not (node.operands or node.op.isdigit())

    def _signed(self) -> Node:
        if sign := self._take("+", "-"):
            operand = self._nested(self._signed)
            return Node("neg", (operand,)) if sign == "-" else operand
        base = self._atom()
        if op := self._take("%", "!"):
            base = Node(op, (base,))
        if not self._take("^"):
            return base
        return Node("^", (base, self._term() if base.op == "e" else self._nested(self._signed)))

    def _atom(self) -> Node:
        token = self._take(self.next) if self.next else ""
        if token == "(":
            inner = self._nested(self.sum)
            if self._take(")"):
                return _grouped(inner)
        elif token.startswith("√"):
            return Node(token, (_grouped(self._nested(self._signed)),))
        elif _is_a_function(token):
            argument = self._nested(self._atom) if self.next == "(" else self._term()
            return Node(token, (argument if argument.op == "()" else Node("()", (argument,)),))
        elif token in ("ans", "pi") or _is_a_letter(token) or token[-1:].isdigit():
            return Node(token)
        raise Refusal("unreadable")

    def _nested(self, rule: Callable[[], Node]) -> Node:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise Refusal("too_long")
        node = rule()
        self._depth -= 1
        return node
