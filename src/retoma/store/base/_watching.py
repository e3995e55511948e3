"""How the layers above hear of a `put` before it happens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retoma._io.drivers import Program
    from retoma.store.base._values import PutOp

WATCHERS: list[Callable[[PutOp], Program[None] | None]] = []
"""Each may return a program, which is run first."""


def before(op: PutOp) -> Iterator[Program[None]]:
    return filter(None, (watch(op) for watch in WATCHERS))
