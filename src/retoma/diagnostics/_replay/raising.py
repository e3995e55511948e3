"""An error like the one that an effect raised, for code that caught it and went on."""

from __future__ import annotations

from typing import Any


def rebuilt(error: dict[str, Any]) -> Exception:
    """The journal has only its class's name, its text and its status. No module is imported for it."""
    name = error["class"].rpartition(".")[2]
    texts = {"__str__": lambda _: error["message"], "__repr__": lambda _: error["repr"]}
    try:
        kind: Any = type(name, _classes_named(error["class"]), {**texts, "is_rebuilt": True})
        made: Exception = kind.__new__(kind)
    except TypeError:  # it cannot be made without its parts, as a group cannot
        made = type(name, (Exception,), {**texts, "is_rebuilt": True})()
    made.args = (error["message"],)
    if error.get("status"):
        vars(made)["status_code"] = error["status"]
    return made


def _classes_named(path: str) -> tuple[type[Exception], ...]:
    """Among those that exist, since one that a function defines cannot be found by its path.

    A script's classes have another module when it is not run as `__main__`, so the name alone may have to do.
    """
    found: list[type[Exception]] = [Exception]
    for kind in found:  # grows
        found += [inner for inner in kind.__subclasses__() if not hasattr(inner, "is_rebuilt")]
    paths = {kind: f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.") for kind in found}
    exact = [kind for kind in paths if paths[kind] == path]
    return tuple(exact or [kind for kind in paths if path == f"__main__.{kind.__qualname__}"] or [Exception])
