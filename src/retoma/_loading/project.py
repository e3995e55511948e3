"""A `langgraph.json`. Reading one changes nothing, until it is entered."""

from __future__ import annotations

import io
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from dotenv import load_dotenv

from retoma._common.decoding import decode_text
from retoma._common.reporting import issue_warning, listed, nearest
from retoma.graph import _targets
from retoma.graph._targets import TargetError

_SERVER_KEYS = ("auth", "http", "webhooks")  # the server honours or refuses them
_KNOWN_KEYS = {"graphs", "env", "store", "checkpointer", *_SERVER_KEYS}
_BUILD_KEYS = {"$schema", "dependencies", "dockerfile_lines", "image_distro", "python_version"}


def split(target: str) -> tuple[Path | None, str | None]:
    """The project file that a target names, if any, and the graph's key, if it has one."""
    if target.lower().endswith(".json") and ".py:" not in target:
        return Path(target).expanduser(), None
    found = re.fullmatch(r"(.+?\.json):(.+)", target, re.IGNORECASE)
    if found and (path := Path(found[1]).expanduser()).is_file():  # or else a module that is called json
        return path, found[2]
    return None, None


class Project:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._settings = _read(path)
        self.store: Any = self._settings.get("store")
        self.checkpointer: Any = self._settings.get("checkpointer") or {}
        self.server_settings = {name: self._settings.get(name) for name in _SERVER_KEYS}
        self.graphs = {name: self._target(name, entry) for name, entry in self._settings["graphs"].items()}
        """The absolute targets, by key."""

    def choose(self, name: str | None) -> str:
        first = next(iter(self.graphs))
        if name is None and len(self.graphs) > 1:
            raise TargetError(
                f"{self.path} has the graphs {listed(self.graphs)}. Name one, as in {self.path}:{first}."
            )
        if name is not None and name not in self.graphs:
            others = nearest(name, self.graphs) or f" It has {listed(self.graphs)}."
            raise TargetError(f"{self.path} has no graph {name!r}.{others}")
        return name or first

    def enter(self) -> None:
        """Set up this process as the project's code expects."""
        self._refuse_what_protects()
        ignored = sorted(self._settings.keys() - _KNOWN_KEYS - _BUILD_KEYS)
        if isinstance(self.checkpointer, dict):
            ignored += [f"checkpointer.{name}" for name in self.checkpointer if name != "ttl"]
        if ignored:
            issue_warning(f"In {self.path}, these are not supported and have no effect: {listed(ignored)}.")
        try:
            self._load_environment(self._settings.get("env"))
        except ValueError as error:
            raise TargetError(f'Cannot load the "env" of {self.path}: {error}.') from None
        self._search_dependencies(self._settings.get("dependencies"))

    def _refuse_what_protects(self) -> None:
        """These say how data is stored, so no command may go on without them."""
        if self._settings.get("encryption") is not None:
            raise TargetError(
                f'"encryption" in {self.path} is not supported, and without it the data would be stored in '
                "clear. Remove it, and set RETOMA_ENCRYPTION_KEYS."
            )
        serde = self.checkpointer.get("serde") if isinstance(self.checkpointer, dict) else None
        for name, allowed in serde.items() if isinstance(serde, dict) else ():
            if name.startswith("allowed_") and allowed is not True:
                raise TargetError(
                    f'"checkpointer.serde.{name}" in {self.path} is not supported: retoma has its own rules '
                    "for which classes it rebuilds. Remove it."
                )

    def locate(self, target: str) -> str:
        """A file inside a package is imported as part of it, so that its relative imports work."""
        where, _, name = target.rpartition(":")
        path = (self.path.parent / where).resolve()
        if not where or not where.endswith(".py") or not path.is_file():
            return f"{path}:{name}" if where else target
        root = path.parent
        while (root / "__init__.py").is_file() and root != root.parent:
            root = root.parent
        if root == path.parent:
            return f"{path}:{name}"
        parts = [part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"]
        return f"{root / '.'.join(parts)}:{name}"

    def _target(self, name: str, entry: Any) -> str:
        target = entry.get("path") if isinstance(entry, dict) else entry
        if not isinstance(target, str):
            raise TargetError(f'In {self.path}, the graph {name!r} needs a path such as "./agent.py:graph".')
        return _targets.absolute(self.locate(target))

    def _load_environment(self, env: Any) -> None:
        """Variables that are already set win."""
        if isinstance(env, dict):
            for name, value in env.items():
                if value is not None:
                    os.environ.setdefault(name, str(value))
        elif env and (file := self.path.parent / str(env)).is_file():
            try:
                load_dotenv(stream=io.StringIO(decode_text(file.read_bytes())))
            except (OSError, UnicodeError) as error:
                raise TargetError(f"Cannot read {file}: {error}.") from None
        elif env:
            issue_warning(f"{self.path} names the file {env}, which does not exist.")

    def _search_dependencies(self, dependencies: Any) -> None:
        """Nothing is installed, but a local folder, such as ".", can be imported from as if it were."""
        for name in dependencies if isinstance(dependencies, list) else ():
            if isinstance(name, str) and name.startswith("."):
                for place in (self.path.parent / name, self.path.parent / name / "src"):
                    if place.is_dir() and (entry := str(place.resolve())) not in sys.path:
                        sys.path.append(entry)


def _read(path: Path) -> dict[str, Any]:
    try:
        project = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise TargetError(f"Cannot read {path}: {error}.") from None
    if not (isinstance(project, dict) and isinstance(project.get("graphs"), dict) and project["graphs"]):
        raise TargetError(f'{path} names no graph. It needs "graphs": {{"agent": "./agent.py:graph"}}.')
    return project
