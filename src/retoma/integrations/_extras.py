"""Saying which extra a missing package belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from retoma._common.reporting import install_hint


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"This integration needs the module {error.name!r}. {install_hint(extra)}"
        raise ModuleNotFoundError(message, name=error.name) from error
