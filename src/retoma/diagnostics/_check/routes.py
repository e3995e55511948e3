"""Where an expression leads, as a router's result or as a Command's `goto`."""

from __future__ import annotations

import ast
from enum import Enum, auto
from itertools import islice, product
from typing import Any, NamedTuple

from retoma.diagnostics._check.source import Source, called, keyword

MOST_CHOICES = 256


class Sent(NamedTuple):
    node: str
    many: bool  # any number of them, or else just one


class Unseen(Enum):
    ONE = auto()  # of the declared targets
    SOME = auto()  # of them, in a list


Choice = tuple[Any, ...]
"""The targets of one return: values that name nodes, `Sent`s and `Unseen`s."""


def choices(source: Source, node: ast.AST | None, seen: frozenset[str] = frozenset()) -> list[Choice]:
    """`seen` are the variables that are being followed."""
    if _is_name(value := source.value(node)) or isinstance(node, ast.Constant):
        return [(value,)]
    if isinstance(value, list | tuple):
        return [tuple(value)] if value and all(map(_is_name, value)) else [(Unseen.SOME,)]
    match node:
        case ast.Await(value=inner):
            return choices(source, inner, seen)
        case ast.IfExp(body=first, orelse=second):
            return choices(source, first, seen) + choices(source, second, seen)
        case ast.BoolOp(op=op, values=values):
            options = values if isinstance(op, ast.Or) else values[-1:]
            return [choice for option in options for choice in choices(source, option, seen)]
        case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Set(elts=parts):
            return together([choices(source, part, seen) for part in parts])
        case ast.BinOp(op=ast.Add(), left=left, right=right) if not isinstance(left, ast.Constant):
            both = together([choices(source, left, seen), choices(source, right, seen)])
            return [(Unseen.SOME,)] if any(Unseen.ONE in choice for choice in both) else both
        case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item) | ast.Starred(value=item):
            return [_any_number(choices(source, item, seen))]
        case ast.Name(id=name) if name not in seen and source.assigned(name):
            return _variable(source, name, seen | {name})
        case ast.Call() if called(node) == "Send":
            target = source.value(node.args[0] if node.args else keyword(node, "node"))
            return [(Sent(target if isinstance(target, str) else "", False),)]
        case ast.Call() if called(node) in ("list", "sorted", "split"):
            return [(Unseen.SOME,)]
        case ast.Call() if helper := source.helper(node):
            return [choice for result in helper.results for choice in choices(helper, result)]
    return [(Unseen.ONE,)]


def together(parts: list[list[Choice]]) -> list[Choice]:
    """Each way to take one choice from every part."""
    return [sum(taken, ()) for taken in islice(product(*parts), MOST_CHOICES + 1)]


def _is_name(value: Any) -> bool:
    return isinstance(value, str | Enum)


def _variable(source: Source, name: str, seen: frozenset[str]) -> list[Choice]:
    found = [choice for value in source.assigned(name) for choice in choices(source, value, seen)]
    added = [
        choice
        for node in source.body
        if isinstance(node, ast.Call) and called(node) in ("append", "extend", "insert", "add") and node.args
        if getattr(getattr(node.func, "value", None), "id", None) == name
        for choice in choices(source, node.args[-1], seen)
    ]
    if any(isinstance(n, ast.AugAssign) and getattr(n.target, "id", None) == name for n in source.body):
        return [(Unseen.SOME,)]
    return together([found, [_any_number(added)]]) if added else found


def _any_number(items: list[Choice]) -> Choice:
    targets = (target for item in items for target in item)
    return tuple(dict.fromkeys(Sent(t.node, True) if isinstance(t, Sent) else Unseen.SOME for t in targets))
