"""The loops that a server or a worker keeps going beside its runs. No error may end one."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from retoma._common.secrets import redact
from retoma.errors import RetomaError

logger = logging.getLogger("retoma.server")

_AFTER_A_FAILURE = 1.0  # seconds


async def again_and_again(step: Callable[[], Awaitable[object]], every: float, failure: str) -> None:
    """A step that returns something true has more to do, and is taken again at once."""
    while True:
        pause = max(every, _AFTER_A_FAILURE)
        with logging_errors(failure):
            pause = 0 if await step() else every
        await asyncio.sleep(pause)


@contextmanager
def logging_errors(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        is_bug = not isinstance(error, RetomaError)
        logger.error("%s: %s", failure, redact(str(error)), exc_info=is_bug)
