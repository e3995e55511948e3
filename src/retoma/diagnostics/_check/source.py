"""From a callable to its syntax tree, and from a name in that tree to what it stands for. Nothing is run."""

from __future__ import annotations

import ast
import inspect
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

from retoma.graph._actions import is_runnable

UNKNOWN: Any = object()
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_DEEPEST = 4  # helpers of helpers


class Source:
    """A function as one caller calls it."""

    def __init__(self, fn: Any, tree: _Definition, bound: Mapping[str, Any], free: list[str]) -> None:
        self._fn, self._tree, self._bound = fn, tree, bound
        self.parameters = free
        """The positional ones that no `partial` or `self` has taken."""
        self.state = next(iter(free), None)
        """The name under which it has the graph's state."""
        self._callers: tuple[_Definition, ...] = ()
        self.location = f"{fn.__code__.co_filename}:{fn.__code__.co_firstlineno}"

    @classmethod
    def of(cls, thing: Any) -> Source | None:
        given: list[Any] = []
        keywords: dict[str, Any] = {}
        while thing is not None:
            if isinstance(thing, partial):
                given, keywords, thing = [*thing.args, *given], thing.keywords | keywords, thing.func
            elif inspect.ismethod(thing) and is_runnable(thing.__self__):
                thing = vars(thing.__self__).get("func") or vars(thing.__self__).get("afunc")
            elif inspect.ismethod(thing):
                given, thing = [thing.__self__, *given], thing.__func__
            elif wrapped := inspect.getattr_static(thing, "__wrapped__", None):
                thing = wrapped
            elif inspect.isfunction(call := inspect.getattr_static(type(thing), "__call__", None)):
                given, thing = [thing, *given], call
            else:
                break
        if not inspect.isfunction(thing) or (tree := _definition(thing)) is None:
            return None
        names = [argument.arg for argument in (*tree.args.posonlyargs, *tree.args.args)]
        free = [name for name in names[len(given) :] if name not in keywords]
        return cls(thing, tree, dict(zip(names, given, strict=False)) | keywords, free)

    @cached_property
    def body(self) -> list[ast.AST]:
        """All its nodes, but for those of the functions inside it."""
        return [*_own_nodes(self._tree)]

    @cached_property
    def results(self) -> list[ast.expr]:
        if isinstance(self._tree, ast.Lambda):
            return [self._tree.body]
        returned = [node.value for node in self.body if isinstance(node, ast.Return | ast.Yield)]
        return [value or ast.Constant(None) for value in returned] or [ast.Constant(None)]

    def calls(self) -> Iterator[ast.Call]:
        return (node for node in ast.walk(self._tree) if isinstance(node, ast.Call))

    def assigned(self, name: str) -> list[ast.expr]:
        """What it gives to a variable. A value that is not plain to see, as a loop's, is an empty node."""
        values = {
            target: node.value
            for node in self.body
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        }
        return [
            values.get(node, ast.expr())
            for node in self.body
            if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
        ]

    def value(self, node: ast.AST | None) -> Any:
        """The constant, global, closed-over variable or attribute that an expression names, or `UNKNOWN`."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Attribute) and (owner := self.value(node.value)) is not UNKNOWN:
            found = inspect.getattr_static(owner, node.attr, UNKNOWN)
            is_method = inspect.isfunction(found) and found is getattr(type(owner), node.attr, None)
            return partial(found, owner) if is_method else found
        if not isinstance(node, ast.Name) or self.assigned(node.id):
            return UNKNOWN
        code = self._fn.__code__
        if node.id in (*code.co_varnames, *code.co_cellvars):
            return self._bound.get(node.id, UNKNOWN)
        if node.id in code.co_freevars:
            with suppress(ValueError):  # not assigned yet
                return self._fn.__closure__[code.co_freevars.index(node.id)].cell_contents
            return UNKNOWN
        return self._fn.__globals__.get(node.id, UNKNOWN)

    def helper(self, call: ast.AST) -> Source | None:
        """The user's own function that a call leads to."""
        if not isinstance(call, ast.Call) or len(self._callers) == _DEEPEST:
            return None
        found, callers = Source.of(self.value(call.func)), (*self._callers, self._tree)
        if found is None or found._tree in callers:
            return None
        theirs = found.location.startswith(_LIBRARIES) or found._package == "retoma"
        if theirs and found._package != self._package:
            return None
        arguments = dict(zip(found.parameters, call.args, strict=False))
        arguments |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        found._callers = callers
        found._bound = {**found._bound, **{name: self.value(node) for name, node in arguments.items()}}
        found.state = next((name for name, node in arguments.items() if self.is_state(node)), None)
        return found

    def is_state(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id == self.state and not self.assigned(node.id)

    @property
    def _package(self) -> str:
        return str(self._fn.__globals__.get("__name__")).partition(".")[0]


def called(node: ast.AST | None) -> str | None:
    """`invoke` for both `invoke(...)` and `app.invoke(...)`."""
    return (
        getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if isinstance(node, ast.Call)
        else None
    )


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _definition(fn: Any) -> _Definition | None:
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
        if isinstance(node, _Definition):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            by_line.setdefault(first, []).append(node)
    return by_line


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _Definition | ast.ClassDef):
            yield child
            yield from _own_nodes(child)
