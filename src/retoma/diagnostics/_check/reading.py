"""What the source of a node or a router says it does. Whatever is not plain to see is left unknown."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any

from retoma._common.annotations import annotations_of
from retoma._engine.plan import Node
from retoma._running.action import Action
from retoma.diagnostics._check.routes import Choice, Unseen, choices
from retoma.diagnostics._check.source import Source, called, keyword
from retoma.diagnostics._check.updates import Update, key_read, updates


class Reading:
    def __init__(self, action: Action) -> None:
        self._function = action.sync or action.awaitable
        self._source = Source.of(self._function)
        self.location = self._source.location if self._source else None

    @cached_property
    def updates(self) -> list[Update]:
        """What it returns, read as a node."""
        if (source := self._source) is None:
            return [Update(opaque=True)]
        return [update for result in source.results for update in updates(source, result)]

    @cached_property
    def routes(self) -> list[Choice]:
        """What it returns, read as a router."""
        if (source := self._source) is None:
            return [(Unseen.ONE,)]
        found = [choice for result in source.results for choice in choices(source, result)]
        hint = str(annotations_of(self._function).get("return")).lower()
        if "list" in hint or "sequence" in hint:
            return [(Unseen.SOME,) if choice == (Unseen.ONE,) else choice for choice in found]
        return found

    def written(self, state: Iterable[str]) -> set[str]:
        """The keys that it can write, if its input has those of `state`."""
        carried = (key for u in self.updates if u.whole for key in state if key not in u.dropped)
        return {*carried, *(key for update in self.updates for key in update.keys)}

    def repeated(self, state: Iterable[str]) -> set[str]:
        """The keys of `state` whose old values it can write again."""
        return {
            key for u in self.updates for key in state if u.keys.get(key, u.whole and key not in u.dropped)
        }

    def second_time(self) -> tuple[str, list[Choice]] | None:
        """A flag that it sets, and on which it returns at once, with where it goes then."""
        if (source := self._source) is None:
            return None
        raised = {
            source.value(key)
            for node in source.body
            if isinstance(node, ast.Dict)
            for key, value in zip(node.keys, node.values, strict=True)
            if isinstance(key, ast.Constant) and source.value(value) is True
        }
        for node in source.body:
            match node:
                case ast.If(test=test, body=[ast.Return(value=result)]):
                    if (flag := key_read(source, test)) and flag in raised:
                        return flag, [choice for update in updates(source, result) for choice in update.gotos]
        return None

    @cached_property
    def _calls(self) -> list[tuple[Source, ast.Call]]:
        return [*_calls_from(self._source, set())] if self._source else []

    @property
    def pauses(self) -> bool:
        return any(called(call) == "interrupt" for _, call in self._calls)

    @property
    def escapes(self) -> bool:
        """Whether it can leave its graph for the parent."""
        return any(called(call) == "Command" and keyword(call, "graph") for _, call in self._calls)

    @property
    def has_effects(self) -> bool:
        functions = [self._function, *(source.value(call.func) for source, call in self._calls)]
        return any(_is_effect(function) for function in functions)


def readings_within(node: Node, seen: frozenset[int] = frozenset()) -> Iterator[Reading]:
    """Those of the nodes of its subgraph, at any depth."""
    if (inner := node.subgraph()) and id(inner) not in seen:
        for part in inner.nodes.values():
            yield Reading(part.action)
            yield from readings_within(part, seen | {id(inner)})


def adds(reducer: Any) -> bool:
    """Whether a reducer is `+` under another name."""
    if source := Source.of(reducer):
        match source.results:
            case [ast.BinOp(op=ast.Add(), left=ast.Name(id=left), right=ast.Name(id=right))]:
                return {left, right} == {*source.parameters} and not any(map(source.assigned, (left, right)))
    return False


def _calls_from(source: Source, seen: set[str]) -> Iterator[tuple[Source, ast.Call]]:
    seen.add(source.location)
    for call in source.calls():
        yield source, call
        if (helper := source.helper(call)) and helper.location not in seen:
            yield from _calls_from(helper, seen)


def _is_effect(function: Any) -> bool:
    """By where its wrapper was written, since that has taken the name and module of what it wraps."""
    function = function.func if isinstance(function, partial) else function
    home = function.__globals__.get("__name__") if inspect.isfunction(function) else type(function).__module__
    return home in ("retoma.effects", "retoma.func")
