"""Running each `default_factory` once for a thread.

A node's input is built anew for each node, and left to itself the class would call the factory each time.
So the result is made a value of the state, and stored like any other.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from retoma._engine import state
from retoma._engine.plan import Factory
from retoma._engine.task import Task
from retoma._journal.codec import encode
from retoma.errors import SerializationError

if TYPE_CHECKING:
    from retoma._engine.scheduler import Scheduler


def make(level: Scheduler, pending: Task | None = None, *, complete: bool = False) -> list[str]:
    """Give a value to each key that has a factory and no value, and return those keys.

    `pending` is input or an edit that is about to be applied, and whose keys need no default. A reducer
    does start from its default, unless the input is `complete`: an instance, which brings its defaults.
    """
    plan, values = level.plan, level.values
    written = {name for name, _ in pending.writes or ()} if pending else set()
    given = written if complete else written & plan.plain
    missing = [
        f for f in plan.factories if f.name not in values and f.name not in given | level.unkept_defaults
    ]
    level.lacks_defaults = False
    for factory in missing:
        if factory.make:
            _keep(level, factory, factory.make())
    derived = [factory for factory in missing if factory.make is None]
    if derived:
        _derive(level, derived, _view(level, pending, [factory.name for factory in derived]))
    return [factory.name for factory in missing if factory.name in values]


def _view(level: Scheduler, pending: Task | None, without: Collection[str]) -> dict[str, Any]:
    """The state as the first node will see it, but for the keys that are still to be made."""
    values = dict(level.values)
    state.start_values(level.plan, values)
    if pending:
        state.update(values, state.preview(level.plan, values, pending, shared=True))
    return {name: value for name, value in (level.readable() | values).items() if name not in without}


def _derive(level: Scheduler, factories: list[Factory], view: Mapping[str, Any]) -> None:
    """A factory that takes the validated data is called by its class, and the result read from there."""
    instances: dict[object, Any] = {}
    for factory in factories:
        try:
            if factory.read not in instances:
                instances[factory.read] = factory.read(dict(view))
        except (ValueError, TypeError):  # the class needs a value that a later step writes
            level.lacks_defaults = True
        else:
            _keep(level, factory, getattr(instances[factory.read], factory.name))


def _keep(level: Scheduler, factory: Factory, value: Any) -> None:
    name, plan = factory.name, level.plan
    # A reducer needs its starting value in any case.
    if name in plan.plain and (trouble := _trouble(level, factory, value)):
        level.unkept_defaults |= {name}
        level.warn_once(
            ("default", name),
            f"The default_factory of state key {name!r} runs anew for each node, which may then see "
            f"different values, because its result cannot be kept. {trouble}",
        )
    else:
        level.values[name] = value


def _trouble(level: Scheduler, factory: Factory, value: Any) -> str | None:
    if not factory.fits(value):
        return f"It is a {type(value).__name__}, which the field's type does not allow."
    if level.recorder and factory.name not in level.plan.untracked:
        try:
            encode(value)
        except SerializationError as error:
            return str(error)
    return None
