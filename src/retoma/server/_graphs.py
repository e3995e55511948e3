"""From the command line's targets, and from a `langgraph.json`, to the graphs that are served."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dotenv import load_dotenv

from retoma._common.reporting import listed
from retoma._runs.graphs import Served
from retoma.graph import _targets
from retoma.graph._targets import TargetError

logger = logging.getLogger("retoma.server")

_BUILD_KEYS = {"$schema", "dependencies", "dockerfile_lines", "image_distro", "python_version"}


def load(arguments: Sequence[str]) -> dict[str, Served]:
    graphs: dict[str, Served] = {}
    for name, target in [pair for argument in arguments for pair in _named(argument)]:
        if name in graphs and graphs[name].target != target:
            raise TargetError(
                f"{graphs[name].target} and {target} would both be served as {name!r}. "
                "Rename one, or give them keys in a langgraph.json."
            )
        graphs[name] = Served(name, target, _targets.load(target))
    return graphs


def _named(argument: str) -> Iterator[tuple[str, str]]:
    if not argument.lower().endswith(".json"):
        yield argument.rpartition(":")[2], _targets.absolute(argument)
        return
    path = Path(argument).expanduser()
    project = _read(path)
    try:
        _load_environment(path, project.get("env"))
    except ValueError as error:
        raise TargetError(f'Cannot load the "env" of {path}: {error}.') from None
    _search_dependencies(path.parent, project.get("dependencies"))
    for name, entry in project["graphs"].items():
        target = entry.get("path") if isinstance(entry, dict) else entry
        if not isinstance(target, str):
            raise TargetError(f'In {path}, the graph {name!r} needs a path such as "./agent.py:graph".')
        yield name, _targets.absolute(_from_folder(path.parent, target))


def _read(path: Path) -> dict[str, Any]:
    try:
        project = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise TargetError(f"Cannot read {path}: {error}.") from None
    if not (isinstance(project, dict) and isinstance(project.get("graphs"), dict) and project["graphs"]):
        raise TargetError(f'{path} names no graph. It needs "graphs": {{"agent": "./agent.py:graph"}}.')
    if "auth" in project:
        raise TargetError(
            f'"auth" in {path} is not supported, and serving without it would open what it protects. '
            "Remove it, and set RETOMA_TOKEN."
        )
    if ignored := sorted(project.keys() - {"graphs", "env"} - _BUILD_KEYS):
        logger.warning("In %s, these are not supported and have no effect: %s.", path, listed(ignored))
    return project


def _load_environment(path: Path, env: Any) -> None:
    """Variables that are already set win."""
    if isinstance(env, dict):
        for name, value in env.items():
            os.environ.setdefault(name, str(value))
    elif env and (file := path.parent / str(env)).is_file():
        load_dotenv(file)
    elif env:
        logger.warning("%s names the file %s, which does not exist.", path, env)


def _search_dependencies(folder: Path, dependencies: Any) -> None:
    """Nothing is installed, but a local folder, such as ".", can be imported from as if it were."""
    for name in dependencies if isinstance(dependencies, list) else ():
        if isinstance(name, str) and name.startswith("."):
            for place in (folder / name, folder / name / "src"):
                if place.is_dir() and (entry := str(place.resolve())) not in sys.path:
                    sys.path.append(entry)


def _from_folder(folder: Path, target: str) -> str:
    """A file inside a package is imported as part of it, so that its relative imports work."""
    where, _, name = target.rpartition(":")
    path = (folder / where).resolve()
    if not where or not where.endswith(".py") or not path.is_file():
        return f"{path}:{name}" if where else target
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    if root == path.parent:
        return f"{path}:{name}"
    parts = [part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"]
    return f"{root / '.'.join(parts)}:{name}"
