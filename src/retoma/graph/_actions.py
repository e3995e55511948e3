"""From what users pass as a node or a router to an `Action`, by reading its signature once."""

from __future__ import annotations

import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any, Literal, get_args, get_origin

from retoma._common.annotations import annotations_of, evaluate, signature
from retoma._engine.plan import Plan
from retoma._engine.task import task_of
from retoma._running.action import Action
from retoma._running.scope import Scope
from retoma.graph._schema import has_fields
from retoma.types import Command

_INJECTED: dict[str, Callable[[Scope], Any]] = {
    "config": Scope.config,
    "runtime": Scope.runtime,
    "writer": lambda scope: scope.write,
    "store": lambda scope: scope.runtime().store,
    "previous": lambda scope: scope.runtime().previous,
    "error": lambda scope: task_of(scope).handling,
}
NODE_PARAMETERS = ("config", "runtime", "writer", "store")


def is_runnable(thing: Any) -> bool:
    base = sys.modules.get("langchain_core.runnables.base")
    return base is not None and isinstance(thing, base.Runnable)


def name_of(thing: Any) -> str | None:
    if is_runnable(thing):
        return str(thing.get_name())
    if hasattr(type(thing), "_as_action"):
        return str(thing.name)
    return getattr(thing, "__name__", None) or (type(thing).__name__ if callable(thing) else None)


def as_action(
    name: str, thing: Any, parameters: tuple[str, ...] = NODE_PARAMETERS, *, skip: int = 1
) -> Action:
    """`parameters` are those that may be injected by name, after the first `skip`."""
    if hasattr(
        type(thing), "_as_action"
    ):  # a compiled graph or a ToolNode, which runs in the task's own driver
        return thing._as_action(name)  # type: ignore[no-any-return]
    if is_runnable(thing):
        return runnable_action(name, thing)
    if hasattr(thing, "compile") and hasattr(thing, "add_node"):
        raise TypeError(
            f"Node {name!r} is a graph builder. Compile it first: add_node({name!r}, builder.compile())."
        )
    if not callable(thing):
        raise TypeError(
            f"Expected a function, a Runnable or a compiled graph for {name!r}, got {thing!r:.100}."
        )
    return Action.of(name, _last_yield(thing), injectors(injected_names(thing, parameters, skip)))


def runnable_action(name: str, runnable: Any) -> Action:
    return Action(name, runnable.invoke, runnable.ainvoke, inject={"config": _runnable_config})


def injected_names(fn: Any, allowed: tuple[str, ...], skip: int = 1) -> list[str]:
    return [p.name for p in _parameters(fn)[skip:] if _is_injected(fn, p, allowed)]


def injectors(names: list[str]) -> dict[str, Callable[[Scope], Any]] | None:
    return {name: _INJECTED[name] for name in names} or None


def _last_yield(fn: Any) -> Any:
    """A generator's result is the last thing that it yields."""

    def blocking(*args: Any, **keywords: Any) -> Any:
        return next(iter(deque(fn(*args, **keywords), maxlen=1)), None)

    async def awaitable(*args: Any, **keywords: Any) -> Any:
        last = None
        async for last in fn(*args, **keywords):  # noqa: B007
            pass
        return last

    if inspect.isasyncgenfunction(fn):
        return wraps(fn)(awaitable)
    return wraps(fn)(blocking) if inspect.isgeneratorfunction(fn) else fn


def _runnable_config(scope: Scope) -> dict[str, Any]:
    scope.sequential = True  # LangChain runs each link of a chain in an asyncio task of its own
    return scope.config()


def as_router(name: str, thing: Any) -> Action:
    action = as_action(name, thing)
    return Action(name, thing.invoke, thing.ainvoke) if action.program else action


def _parameters(fn: Any) -> list[inspect.Parameter]:
    try:
        return list(signature(fn).parameters.values())
    except (TypeError, ValueError):
        return []


def _is_injected(fn: Any, parameter: inspect.Parameter, allowed: tuple[str, ...]) -> bool:
    name, hint = parameter.name, parameter.annotation
    if name not in allowed or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        return False
    if isinstance(fn, partial) and name in fn.keywords:
        return False
    # A parameter with a default of its own and a type of its own only shares the name.
    own = parameter.default not in (parameter.empty, None) and name != "previous"
    expected = {"config": "RunnableConfig", "store": "Store", "writer": "Callable|StreamWriter"}.get(name, "")
    return not own or any(word in str(hint) for word in expected.split("|"))


def hints(thing: Any) -> dict[str, Any]:
    """Each annotation that can be resolved. One that cannot tells nothing, and harms nothing."""
    fn = thing.func if isinstance(thing, partial) else thing
    fn = fn if inspect.isroutine(fn) else type(fn).__call__
    found = {}
    for name, hint in annotations_of(fn).items():
        try:
            found[name] = evaluate(hint, fn)
        except Exception:
            continue
    return found


def declared_input(thing: Any) -> Any:
    """The state schema that a function's first parameter is annotated with."""
    if is_runnable(thing) or hasattr(type(thing), "_as_action") or not (parameters := _parameters(thing)):
        return None
    hint = hints(thing).get(parameters[0].name)
    return hint if has_fields(hint) else None


def declared_routes(thing: Any) -> tuple[Any, ...]:
    """The values in a router's `Literal` return annotation."""
    hint = None if is_runnable(thing) else hints(thing).get("return")
    return get_args(hint) if get_origin(hint) is Literal else ()


def declared_destinations(thing: Any) -> tuple[Any, ...]:
    """The nodes in a return annotation such as `Command[Literal["a", "b"]]`."""
    hint = None if is_runnable(thing) or hasattr(type(thing), "_as_action") else hints(thing).get("return")
    for option in (hint, *get_args(hint)):
        if get_origin(option) is Command and get_origin(targets := get_args(option)[0]) is Literal:
            return get_args(targets)
    return ()


def find_subgraph(thing: Any) -> Plan | None:
    """The compiled graph that a node is, or that its code refers to."""
    return next((plan for found in reachable(thing, 2) if isinstance(plan := _plan_of(found), Plan)), None)


def _plan_of(thing: Any) -> Any:
    return inspect.getattr_static(thing, "_plan", None)


def reachable(thing: Any, depth: int) -> Iterator[Any]:
    yield thing
    if depth == 0:
        return
    if is_runnable(thing):
        parts = [
            *getattr(thing, "steps", ()),
            *(getattr(thing, name, None) for name in ("func", "afunc", "bound")),
        ]
    elif isinstance(thing, partial):
        parts = [thing.func, *thing.args, *thing.keywords.values()]
    elif inspect.ismethod(thing):
        parts = [
            thing.__func__,
            *(
                vars(thing.__self__).get(n)
                for n in thing.__func__.__code__.co_names
                if hasattr(thing.__self__, "__dict__")
            ),
        ]
    elif inspect.isfunction(thing):
        parts = [thing.__globals__.get(name) for name in thing.__code__.co_names] + closed_over(thing)
    else:
        return
    for part in parts:
        yield from reachable(part, depth - 1)


def closed_over(fn: Any) -> list[Any]:
    found = []
    for cell in fn.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    return found
