"""Keywords that LangGraph has renamed, and that programs still use."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def also_spelled(**old_names: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`@also_spelled(retry_policy="retry")` lets a function take `retry=` for its `retry_policy=`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def respelled(*args: Any, **keywords: Any) -> R:
            for new, old in old_names.items():
                if (value := keywords.pop(old, None)) is None:
                    continue
                if keywords.get(new) is not None:
                    raise TypeError(f"{old}= is the old name of {new}=, and both were given. Keep {new}=.")
                keywords[new] = value
            return function(*args, **keywords)

        return respelled

    return decorate
