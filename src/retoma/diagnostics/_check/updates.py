"""What an expression does to the state, as a node's result."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from retoma.diagnostics._check.routes import MOST_CHOICES, Choice, choices, together
from retoma.diagnostics._check.source import Source, called, keyword
from retoma.graph._schema import has_fields

_COPIES = frozenset({"copy", "deepcopy", "dict", "model_copy", "model_dump", "asdict", "replace"})


@dataclass(frozen=True)
class Update:
    """One way in which a node can return."""

    keys: Mapping[str, bool] = field(default_factory=dict)  # with whether the write holds the key's old value
    whole: bool = False  # it holds the rest of the state too,
    dropped: frozenset[str] = frozenset()  # but for these keys
    forwarded: bool = False  # it is what a subgraph made of the state
    gotos: tuple[Choice, ...] = ((),)
    opaque: bool = False  # it may be anything, even a Command

    def __or__(self, later: Update) -> Update:
        return Update(
            {**self.keys, **later.keys},
            self.whole or later.whole,
            self.dropped | later.dropped,
            self.forwarded or later.forwarded,
            tuple(together([[*self.gotos], [*later.gotos]])),
        )


def updates(source: Source, node: ast.AST | None, seen: frozenset[str] = frozenset()) -> list[Update]:
    """`seen` are the variables that are being followed."""
    match node:
        case None | ast.Constant():
            return [Update()]
        case ast.Await(value=inner):
            return updates(source, inner, seen)
        case ast.IfExp(body=first, orelse=second):
            return updates(source, first, seen) + updates(source, second, seen)
        case ast.Dict(keys=keys, values=values):
            return _merged(
                updates(source, value, seen) if key is None else [_write(source, source.value(key), value)]
                for key, value in zip(keys, values, strict=True)
            )
        case ast.BinOp(op=ast.BitOr(), left=left, right=right):
            return _merged([updates(source, left, seen), updates(source, right, seen)])
        case ast.List(elts=parts) if any(called(part) == "Command" for part in parts):
            return _merged(updates(source, part, seen) for part in parts)
        case ast.Name(id=name) if name in seen:
            return [Update(whole=name == source.state)]
        case ast.Name(id=name) if name == source.state or source.assigned(name):
            return _variable(source, name, seen | {name})
        case ast.Call():
            return _call(source, node, seen)
    return [Update(opaque=not isinstance(node, ast.DictComp))]


def _merged(parts: Iterable[list[Update]]) -> list[Update]:
    return reduce(lambda some, more: [a | b for a in some for b in more][:MOST_CHOICES], parts, [Update()])


def _write(source: Source, key: Any, value: ast.expr) -> Update:
    return Update({key: _holds(source, value, key, frozenset())} if isinstance(key, str) else {})


def key_read(source: Source, node: ast.AST) -> str | None:
    """The key, if this is `state["key"]`, `state.get("key")` or `state.key`."""
    match node:
        case ast.Attribute(value=owner, attr=name) if source.is_state(owner):
            return name
        case (
            ast.Subscript(value=owner, slice=index)
            | ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[index, *_])
        ) if source.is_state(owner):
            return key if isinstance(key := source.value(index), str) else None
    return None


def _holds(source: Source, node: ast.AST, key: str, seen: frozenset[str]) -> bool:
    """Whether it is sure to have in it all that the state has under this key."""
    match node:
        case ast.BinOp(op=ast.Add(), left=left, right=right):
            return any(_holds(source, part, key, seen) for part in (left, right))
        case ast.List(elts=parts):
            return any(isinstance(p, ast.Starred) and _holds(source, p.value, key, seen) for p in parts)
        case (
            ast.Call(func=ast.Name(id="list"), args=[inner])
            | ast.Call(func=ast.Attribute(value=inner, attr="copy"))
        ):
            return _holds(source, inner, key, seen)
        case ast.Name(id=name) if name not in seen and (values := source.assigned(name)):
            return all(_holds(source, value, key, seen | {name}) for value in values)
    return key_read(source, node) == key


def _call(source: Source, call: ast.Call, seen: frozenset[str]) -> list[Update]:
    name, function = called(call), source.value(call.func)
    if name == "Command":
        if keyword(call, "graph"):
            return [Update()]
        goto = keyword(call, "goto")
        route = Update(gotos=tuple(choices(source, goto)) if goto else ((),))
        return _merged([updates(source, keyword(call, "update"), seen), [route]])
    if name == "Send":
        return [Update(gotos=tuple(choices(source, call)))]
    if helper := source.helper(call):
        return [update for result in helper.results for update in updates(helper, result)]
    if name in ("invoke", "ainvoke") and call.args and source.is_state(call.args[0]):
        return [Update(forwarded=True, opaque=True)]
    if name in _COPIES and not (keyword(call, "exclude") or keyword(call, "include")):
        original = call.args[0] if call.args else getattr(call.func, "value", None)
        if name in ("dict", "replace"):
            return _merged([updates(source, original, seen), *_keywords(source, call, seen)])
        return _merged([updates(source, original, seen), updates(source, keyword(call, "update"), seen)])
    return _merged(_keywords(source, call, seen)) if has_fields(function) else [Update(opaque=True)]


def _keywords(source: Source, call: ast.Call, seen: frozenset[str]) -> Iterator[list[Update]]:
    for given in call.keywords:
        yield [_write(source, given.arg, given.value)] if given.arg else updates(source, given.value, seen)


def _variable(source: Source, name: str, seen: frozenset[str]) -> list[Update]:
    found = [update for value in source.assigned(name) for update in updates(source, value, seen)]
    found = found or [Update(whole=True)]

    def is_it(node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id == name

    for node in source.body:
        match node:
            case ast.Assign(targets=[ast.Attribute(value=owner, attr=key)], value=value) if is_it(owner):
                found = _merged([found, [_write(source, key, value)]])
            case ast.Assign(targets=[ast.Subscript(value=owner, slice=index)], value=value) if is_it(owner):
                found = _merged([found, [_write(source, source.value(index), value)]])
            case ast.Call(func=ast.Attribute(value=owner, attr="update")) if is_it(owner):
                added = (updates(source, argument, seen) for argument in node.args)
                found = _merged([found, *added, *_keywords(source, node, seen)])
            case (
                ast.Subscript(value=owner, slice=index, ctx=ast.Del())
                | ast.Call(func=ast.Attribute(value=owner, attr="pop"), args=[index, *_])
            ) if is_it(owner):
                found = [_without(update, source.value(index)) for update in found]
    return found


def _without(update: Update, key: Any) -> Update:
    if not isinstance(key, str):
        return Update(gotos=update.gotos)
    keys = {name: holds for name, holds in update.keys.items() if name != key}
    return replace(update, keys=keys, dropped=update.dropped | {key})
