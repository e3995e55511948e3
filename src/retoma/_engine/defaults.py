"""Running each `default_factory` once for a thread.

A node's input is built anew for each node, and left to itself the class would call the factory each time.
So the result is made a value of the state, and stored like any other.
"""

from __future__ import annotations

from typing import Any

from retoma._engine import state
from retoma._engine.plan import Factory
from retoma._engine.running import RunningGraph
from retoma._engine.task import Task
from retoma._journal.codec import encode
from retoma.errors import SerializationError


class Defaults:
    def __init__(self, graph: RunningGraph) -> None:
        self._graph = graph
        self._unkept: set[str] = set()  # the keys whose factory makes what cannot be stored
        self.are_lacking = False  # a factory waits for values that a later step writes

    def make(self, pending: Task | None = None, *, complete: bool = False) -> list[str]:
        """Give a value to each key that has a factory and no value, and return those keys.

        `pending` is input or an edit that is about to be applied, and whose keys need no default. A reducer
        does start from its default, unless the input is `complete`: an instance, which brings its defaults.
        """
        plan, values = self._graph.plan, self._graph.values
        written = {name for name, _ in pending.writes or ()} if pending else set()
        given = written if complete else written & plan.plain
        settled = values.keys() | given | self._unkept
        missing = [factory for factory in plan.factories if factory.name not in settled]
        self.are_lacking = False
        for factory in missing:
            if factory.make:
                self._keep(factory, factory.make())
        if derived := [factory for factory in missing if factory.make is None]:
            self._derive(derived, pending)
        return [factory.name for factory in missing if factory.name in values]

    def _derive(self, factories: list[Factory], pending: Task | None) -> None:
        """A factory that takes the validated data is called by its class, and the result read from there."""
        view = self._first_view(pending)
        for factory in factories:
            view.pop(factory.name, None)
        instances: dict[object, Any] = {}
        for factory in factories:
            try:
                if factory.read not in instances:
                    instances[factory.read] = factory.read(dict(view))
            except (ValueError, TypeError):  # the class needs a value that a later step writes
                self.are_lacking = True
            else:
                self._keep(factory, getattr(instances[factory.read], factory.name))

    def _first_view(self, pending: Task | None) -> dict[str, Any]:
        """The state as the first node will see it."""
        graph = self._graph
        values = dict(graph.values)
        state.start_values(graph.plan, values)
        if pending:
            state.update(values, state.preview(graph.plan, values, pending, shared=True))
        return graph.readable() | values

    def _keep(self, factory: Factory, value: Any) -> None:
        name = factory.name
        # A reducer needs its starting value in any case.
        if name in self._graph.plan.plain and (trouble := self._trouble(factory, value)):
            self._unkept.add(name)
            self._graph.warn_once(
                ("default", name),
                f"The default_factory of state key {name!r} runs anew for each node, which may then see "
                f"different values, because its result cannot be kept. {trouble}",
            )
        else:
            self._graph.values[name] = value

    def _trouble(self, factory: Factory, value: Any) -> str | None:
        if not factory.fits(value):
            return f"It is a {type(value).__name__}, which the field's type does not allow."
        if self._graph.frame and factory.name not in self._graph.plan.untracked:
            try:
                encode(value)
            except SerializationError as error:
                return str(error)
        return None
