"""What a function's source says it returns. Whatever is not plain to see is left unknown."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

from retoma.constants import END


class Sent(NamedTuple):
    node: str
    many: bool


Choice = tuple[Any, ...]
"""The targets of one return: values that name nodes, and `Sent`s."""


@dataclass
class Reading:
    location: str | None = None
    writes: set[str] = field(default_factory=set)
    returns_state: bool = False
    overrides: set[str] = field(default_factory=set)  # keys that it sets anew in the state that it returns
    routes: list[Choice] = field(default_factory=list)  # what it returns, read as a router
    gotos: list[Choice] = field(default_factory=list)  # where its Commands go
    routes_known: bool = False
    gotos_known: bool = True
    pauses: bool = False


def read(fn: Any) -> Reading:
    fn = inspect.unwrap(fn.func if isinstance(fn, partial) else fn) if fn else None
    code = getattr(fn, "__code__", None)
    if code is None or (tree := _definition(fn)) is None:
        return Reading()
    reading = Reading(f"{code.co_filename}:{code.co_firstlineno}", routes_known=True)
    parameters = [argument.arg for argument in (*tree.args.posonlyargs, *tree.args.args)]
    state = next(iter(parameters[inspect.ismethod(fn) :]), None)
    body = [*_own_nodes(tree)]
    results = (
        [tree.body] if isinstance(tree, ast.Lambda) else [n.value for n in body if isinstance(n, ast.Return)]
    )
    for result in filter(None, results):
        _read_update(result, state, reading)
        choices = _choices(result)
        reading.routes += choices or []
        reading.routes_known &= choices is not None
    sent = tuple(Sent(name, True) for node in body if (name := _sent_to(node)))
    if sent and not reading.routes_known:  # a list of Sends that is built up in a loop
        reading.routes.append(sent)
    for node in body:
        _read_statement(node, state, reading)
    if not all(_called(result) == "Command" and _keyword(result, "goto") for result in results):
        reading.gotos.append(())
    return reading


def _definition(fn: Any) -> ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | None:
    try:
        lines, _ = inspect.findsource(fn)
        definitions = _definitions("".join(lines))
    except (OSError, TypeError, SyntaxError):
        return None
    found = definitions.get(fn.__code__.co_firstlineno, [])
    if len(found) > 1:  # lambdas on one line: this one is the innermost that spans all its instructions
        spots = [
            (p[0], p[2]) for p in fn.__code__.co_positions() if p[0] and p[2] is not None and p[2:] != (0, 0)
        ]
        found = [
            node
            for node in found
            if all(
                (node.lineno, node.col_offset) <= spot < (node.end_lineno, node.end_col_offset)
                for spot in spots
            )
        ]
    return found[-1] if found else None


@cache
def _definitions(source: str) -> dict[int, list[Any]]:
    by_line: dict[int, list[Any]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            by_line.setdefault(first, []).append(node)
    return by_line


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef):
            yield child
            yield from _own_nodes(child)


def _read_update(value: ast.expr, state: str | None, reading: Reading) -> None:
    if isinstance(value, ast.IfExp):
        _read_update(value.body, state, reading)
        _read_update(value.orelse, state, reading)
    elif isinstance(value, ast.Name) and value.id == state:
        reading.returns_state = True
    elif isinstance(value, ast.Dict):
        keys = {
            key.value for key in value.keys if isinstance(key, ast.Constant) and isinstance(key.value, str)
        }
        reading.writes |= keys
        for key, part in zip(value.keys, value.values, strict=True):
            if key is None:
                reading.overrides |= keys
                _read_update(part, state, reading)
    elif (
        _called(value) == "Command" and not _keyword(value, "graph") and (update := _keyword(value, "update"))
    ):
        _read_update(update, state, reading)


def _read_statement(node: ast.AST, state: str | None, reading: Reading) -> None:
    if _called(node) == "interrupt":
        reading.pauses = True
    elif _called(node) == "Command" and not _keyword(node, "graph") and (goto := _keyword(node, "goto")):
        choices = _choices(goto)
        reading.gotos += choices or []
        reading.gotos_known &= choices is not None
    for target in node.targets if isinstance(node, ast.Assign) else ():
        if isinstance(target, ast.Attribute | ast.Subscript) and getattr(target.value, "id", None) == state:
            name = target.attr if isinstance(target, ast.Attribute) else getattr(target.slice, "value", None)
            reading.overrides.add(str(name))


def _choices(value: ast.expr) -> list[Choice] | None:
    if isinstance(value, ast.Constant):
        return [(value.value,)]
    if _name(value) == "END":
        return [(END,)]
    if name := _sent_to(value):
        return [(Sent(name, False),)]
    if isinstance(value, ast.ListComp) and (name := _sent_to(value.elt)):
        return [(Sent(name, True),)]
    if isinstance(value, ast.IfExp | ast.BoolOp | ast.List | ast.Tuple):
        either = (
            [value.body, value.orelse] if isinstance(value, ast.IfExp) else getattr(value, "values", None)
        )
        parts = [
            found for part in either or getattr(value, "elts", ()) if (found := _choices(part)) is not None
        ]
        if len(parts) == len(either or getattr(value, "elts", ())):
            return [c for part in parts for c in part] if either else [sum(c, ()) for c in product(*parts)]
    return None


def _sent_to(node: ast.AST) -> str | None:
    first = node.args[0] if isinstance(node, ast.Call) and _called(node) == "Send" and node.args else None
    return first.value if isinstance(first, ast.Constant) and isinstance(first.value, str) else None


def _name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def _called(node: ast.AST | None) -> str | None:
    return _name(node.func) if isinstance(node, ast.Call) else None


def _keyword(call: Any, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)
