"""What a node that may be retried found, for a graph that has no journal to look it up in.

As with a journal, a value is remembered by its encoding, and of a list that grows by appending only the
last item is: a step must not cost a chat its whole history. What cannot be encoded is left as it is.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from retoma._engine.mutations import undone
from retoma._engine.task import Task
from retoma._journal.codec import decode, encode
from retoma.errors import SerializationError


class Baseline:
    def __init__(self, task: Task) -> None:
        self._task = task
        plan = task.graph.plan
        self._values: dict[str, _Found] = {}
        for name, value in list(task.graph.values.items()):
            key = plan.keys[name]
            if name not in plan.untracked and not isinstance(value, str | bytes | int | float):
                self._values[name] = _Found(value, grows=key.appends or key.concatenates)
        arg = task.send.arg if task.send else None
        # Part by part, since the state is often sent whole, and one part may be a client.
        self._arg = (
            {name: self._part(name, value) for name, value in arg.items()}
            if type(arg) is dict
            else _Found(arg)
        )

    def _part(self, name: Any, value: Any) -> _Found:
        own = self._values.get(name)
        return (
            own
            if own and own.value is value
            else _Found(value, opaque=name in self._task.graph.plan.untracked)
        )

    def restore(self, *, alone: bool) -> None:
        """Undo what a failed attempt has mutated."""
        task, graph = self._task, self._task.graph
        for name, found in self._values.items():
            if not found.is_in(graph.values[name]):
                graph.put_back(name, found.copy())
                if not alone:  # a sibling may have made the change
                    graph.doubt(undone(name, graph, task), task.name)
        if task.send and isinstance(self._arg, dict):
            task.send = replace(task.send, arg={name: found.fresh() for name, found in self._arg.items()})
        elif task.send and isinstance(self._arg, _Found):
            task.send = replace(task.send, arg=self._arg.fresh())


class _Found:
    """One value, as it was."""

    def __init__(self, value: Any, *, grows: bool = False, opaque: bool = False) -> None:
        self.value = value
        self._older: list[Any] | None = value[:-1] if grows and type(value) is list else None
        self._data = None if opaque else self._encode(value)

    def _encode(self, value: Any) -> bytes | None:
        try:
            return encode(value if self._older is None else value[len(self._older) :])
        except (SerializationError, RuntimeError):  # the latter: a sibling is changing it right now
            return None

    def is_in(self, value: Any) -> bool:
        if self._data is None:
            return True
        same_start = self._older is None or value[: len(self._older)] == self._older
        return same_start and self._encode(value) == self._data

    def copy(self) -> Any:
        assert self._data is not None
        return decode(self._data) if self._older is None else self._older + decode(self._data)

    def fresh(self) -> Any:
        """The value itself, unless it has been mutated."""
        return self.value if self.is_in(self.value) else self.copy()
