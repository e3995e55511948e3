"""From a target, such as `file.py:name` or `module:name`, to a compiled graph.

A module that is not installed may follow the folder that holds it, as in `/srv/app/package.module:name`.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from retoma._common.reporting import issue_warning, listed, nearest
from retoma._engine.plan import Node, Plan
from retoma.errors import RetomaError
from retoma.graph import StateGraph
from retoma.graph._async_parts import has_async_only_part
from retoma.graph._compiled import CompiledGraph
from retoma.graph._factories import Factory, FactoryRuntime, is_made_per_run, is_managed, opened, placeholder

_loaded: dict[str, ModuleType] = {}
"""The files that were loaded as targets, by stem. Another target may take such a name over."""


class TargetError(RetomaError):
    """A target names no graph. If the user's own code raised, that error is the `__cause__`."""


def load(target: str, *, per_run: bool = False) -> CompiledGraph:
    """Import a builder, a compiled graph or a function that returns either, and give the compiled graph.

    With `per_run`, the graph of a function that takes a config stands in for those that runs will make.
    """
    found, factory = find(target), None
    if callable(found) and not _is_graph(found):
        found, factory = _call(found, target, per_run)
    if isinstance(found, StateGraph):
        with _users_code(f"Compiling {target}"):
            found = found.compile()
    if isinstance(found, CompiledGraph):
        if factory and not per_run:
            issue_warning(f"{target} is called once, with an empty config. No run's own config reaches it.")
        return found.copy({"_factory": factory}) if factory and per_run else found
    if type(found).__module__.startswith("langgraph."):
        raise TargetError(
            f"{target} is a graph of the real LangGraph, which was imported by code that also builds graphs "
            "with retoma. Call retoma.install() before that import, or put `retoma exec` before this command."
        )
    module = _import(_split(target)[0])
    raise TargetError(
        f"{target} gives {type(found).__name__}, not a StateGraph or a compiled graph.{_offer(module)}"
    )


def find(target: str) -> Any:
    """Whatever a target names."""
    where, name = _split(target)
    return _attribute(_import(where), where, name)


def absolute(target: str) -> str:
    """The same target, in a form that loads from any folder."""
    where, name = _split(target)
    path = Path(where).expanduser()
    top = path.parent / path.name.partition(".")[0]
    if _is_file(where) or path.name != where or top.is_dir() or Path(f"{top}.py").is_file():
        where = str(path.parent.resolve() / path.name)
    return f"{where}:{name}"


def needs_asyncio(graph: CompiledGraph) -> bool:
    """Whether the graph has code that only `ainvoke` and `astream` can run."""
    return is_made_per_run(graph) or _has_async(graph._plan, set()) or has_async_only_part(graph._plan)


def _has_async(plan: Plan, seen: set[int]) -> bool:
    if id(plan) in seen:
        return False
    seen.add(id(plan))
    return any(_is_async(node, seen) for node in (plan.entry, *plan.nodes.values()))


def _is_async(node: Node, seen: set[int]) -> bool:
    actions = (node.action, *(router.action for router in node.routers))
    return bool(
        node.timeout
        or any(action.awaitable and not action.sync for action in actions)
        or (node.handler and _is_async(node.handler, seen))
        or (not node.action.sync and (inner := node.subgraph()) and _has_async(inner, seen))
    )


def _split(target: str) -> tuple[str, str]:
    where, _, name = target.rpartition(":")
    if not where or not all(part.isidentifier() for part in name.split(".")):
        example = f"{target}:graph" if _is_file(target) else "agent.py:graph"
        raise TargetError(f"A target is file.py:name or module:name, such as {example}, not {target!r}.")
    return where, name


def _is_file(where: str) -> bool:
    return where.lower().endswith(".py")


def _is_graph(value: Any) -> bool:
    return isinstance(value, StateGraph | CompiledGraph)


def _search(folder: Path) -> None:
    if (entry := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, entry)


def _import(where: str) -> ModuleType:
    return _import_file(Path(where).expanduser()) if _is_file(where) else _import_module(where)


def _import_file(path: Path) -> ModuleType:
    """Under its stem, so that its classes are stored as they are when it runs as a script."""
    if not path.is_file():
        raise TargetError(f"There is no file {str(path)!r}.")
    path = path.resolve()
    if taken := sys.modules.get(path.stem):
        if Path(getattr(taken, "__file__", None) or "").resolve() == path:
            return taken
        if taken is not _loaded.get(path.stem):
            raise TargetError(f"{path.name} has the name of the module {path.stem!r}. Rename the file.")
    _search(path.parent)
    loader = importlib.machinery.SourceFileLoader(path.stem, str(path))
    spec = importlib.util.spec_from_loader(path.stem, loader)
    assert spec is not None
    module = sys.modules[path.stem] = _loaded[path.stem] = importlib.util.module_from_spec(spec)
    try:
        with _users_code(f"Importing {path}"):
            loader.exec_module(module)
    except BaseException:
        sys.modules.pop(path.stem, None)
        raise
    return module


def _import_module(where: str) -> ModuleType:
    path = Path(where).expanduser()
    name = path.name
    _search(path.parent)
    try:
        with _users_code(f"Importing {name}"):
            return importlib.import_module(name)
    except TargetError as error:
        cause = error.__cause__
        if isinstance(cause, ModuleNotFoundError) and f"{name}.".startswith(f"{cause.name}."):
            raise TargetError(
                f"There is no module {where!r}. Install it, or name a file, as in agent.py:graph."
            ) from None
        raise


def _attribute(module: ModuleType, where: str, name: str) -> Any:
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise TargetError(f"{where} has no {name!r}.{_offer(module) or nearest(part, dir(found))}")
        found = getattr(found, part)
    return found


def _offer(module: ModuleType) -> str:
    names = [name for name, value in vars(module).items() if _is_graph(value)]
    return f" Its graphs are {listed(names)}." if names else ""


def _call(function: Any, target: str, per_run: bool) -> tuple[Any, Factory | None]:
    """What it makes of an empty config, and its factory if a run should call it again."""
    try:
        factory = Factory.of(function)
    except (TypeError, ValueError):
        raise TargetError(
            f"{target} needs arguments. Name a graph, or a function that returns one and takes none, "
            "or only a `config`."
        ) from None

    async def take_out(made: Any) -> Any:
        async with opened(made) as graph:
            return graph

    try:
        with _users_code(f"Calling {target}" + (" with an empty config" if factory.takes else "")):
            made = factory.call({"configurable": {}}, FactoryRuntime())
            again = factory if factory.takes or is_managed(made) else None
            if inspect.iscoroutine(made) or is_managed(made):
                import asyncio

                made = asyncio.run(take_out(made))
    except TargetError as error:
        if not (per_run and factory.takes):
            raise
        issue_warning(f"{error}. It will be called again for each run, with that run's config.")
        return placeholder(), factory
    return made, again


@contextmanager
def _users_code(doing: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise TargetError(f"{doing} raised {type(error).__name__}: {error}") from error
