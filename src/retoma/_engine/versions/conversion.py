"""Calling a graph's migrations, in order, on stored data.

Data goes in and comes out encoded. So a migration gets a copy that it may change in place, and what it
has left alone keeps its very bytes, even a value whose class can no longer be built.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from retoma._engine.plan import Plan
from retoma._engine.task import PREVIOUS
from retoma._journal.codec import encode
from retoma._journal.records import Target
from retoma._threads.values import load, whole_key
from retoma.constants import END, START
from retoma.errors import MigrationError, SerializationError
from retoma.types import Migration

State = dict[str, bytes]
"""The encoded value of each key."""

_FINISH_THE_STEP = "Let that step finish on the earlier code, or give it up with new input"


class Conversion:
    """From the first of `versions` to the one after the last, for one frame of a thread."""

    def __init__(
        self,
        plan: Plan,
        thread_id: str,
        node: str | None,
        versions: range,
        migrations: Mapping[int, Migration],
    ) -> None:
        self.plan = plan
        self.node = node  # that of the subgraph, if it is one
        self.versions = versions
        self.migrations = migrations
        self._thread_id = thread_id
        self._is_entrypoint = plan.entry.name != START
        for version in versions:
            if version not in migrations:
                raise self.refusal(
                    f"the graph has no migration from version {version}",
                    f"Add migrations={{{version}: function}}, with None for the function if no data changes",
                )
        self.steps = [(version, migrations[version]) for version in versions]
        self.changes_state = any(migration.state for _, migration in self.steps)

    def refusal(self, why: str, advice: str = _FINISH_THE_STEP) -> MigrationError:
        what = f"thread {self._thread_id!r}"
        if self.node:
            what = f"the subgraph of node {self.node!r} in {what}"
        if self.versions:
            what += f" from version {self.versions.start} to version {self.versions.stop}"
        return MigrationError(f"Cannot migrate {what}: {why}. It stays as it was. {advice}.")

    def state(self, stored: State) -> State:
        if not self.changes_state:
            return stored
        if self._is_entrypoint:
            return self._saved_by_entrypoint(stored)
        if key := whole_key(stored):
            state = load(stored[key])
        elif self.plan.root and not stored:
            return stored
        else:
            state = {name: load(data) for name, data in stored.items()}
        for version, migration in self.steps:
            state = self._next_state(version, migration, state)
        by_key = {self.plan.root: state} if self.plan.root else state
        return {name: self._store(value, stored.get(name), f"key {name!r}") for name, value in by_key.items()}

    def _saved_by_entrypoint(self, stored: State) -> State:
        if PREVIOUS not in stored:
            return stored
        saved = load(stored[PREVIOUS])
        for version, migration in self.steps:
            saved = self._next_state(version, migration, saved)
        data = self._store(saved, stored[PREVIOUS], "`previous`")
        was_also_returned = stored.get(END) == stored[PREVIOUS]
        return stored | {PREVIOUS: data} | ({END: data} if was_also_returned else {})

    def _next_state(self, version: int, migration: Migration, state: Any) -> Any:
        if migration.state is None:
            return state
        result = self._call(version, migration.state, state)
        is_dict = isinstance(result, dict) and all(isinstance(name, str) for name in result)
        if (result is None and state is not None) or not (self.plan.root or is_dict):
            raise self.refusal(
                f"the migration from version {version} returned a {type(result).__name__}",
                "Have it return the whole state" + ("" if self.plan.root else ", as a dict by key"),
            )
        return result

    def target(self, target: Target, state: State, *, required: bool) -> Target:
        """A Send's input may hold anything, so it is changed only by a rule, or if it is the whole `state`.

        One that nothing says how to change is refused if it is `required`, and is otherwise left alone.
        """
        if isinstance(target, str) or not self.steps:
            return target
        node, data, timeout = target
        arg = load(data)
        is_state = _is_state(arg, state)
        for version, migration in self.steps:
            if rule := migration.sends.get(self.plan.renamed.get(node, node)):
                arg = self._call(version, rule, arg)
            elif migration.state is None or self._is_entrypoint or _is_tool_calls(arg):
                continue  # what a caller or a model has said is no part of the state
            elif is_state:
                arg = self._next_state(version, migration, arg)
            elif required:
                node = self.plan.renamed.get(node, node)
                raise self.refusal(
                    f"a Send to node {node!r} is pending, with an input of its own from version {version}",
                    f"Say what becomes of that input, with migrations={{{version}: Migration(function, "
                    f"sends={{{node!r}: convert}})}}, or let that step finish on the earlier code",
                )
            else:
                return target
        return node, self._store(arg, data, f"the Send to node {node!r}"), timeout

    def _call(self, version: int, function: Callable[[Any], Any], given: Any) -> Any:
        try:
            return function(given)
        except Exception as error:
            why = f"the migration from version {version} raised {type(error).__name__}: {error}"
            raise self.refusal(why.rstrip("."), "Correct the migration, and run the thread again") from error

    def _store(self, value: Any, before: bytes | None, where: str) -> bytes:
        try:
            data = encode(value)
        except SerializationError as error:
            why = f"{where} was given a value that cannot be stored"
            raise self.refusal(why, str(error).rstrip(".")) from None
        return before if before and before != data and encode(load(before)) == data else data


def _is_state(arg: Any, state: State) -> bool:
    if not state or type(arg) is not dict or arg.keys() != state.keys():
        return False
    return all(encode(value) == state[name] for name, value in arg.items())


def _is_tool_calls(arg: Any) -> bool:
    """As an agent sends them to its tools."""
    if type(arg) is not list or not arg:
        return False
    return all(type(call) is dict and call.get("type") == "tool_call" for call in arg)
