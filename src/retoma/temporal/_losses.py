"""Counting the workers that a submission loses before they commit anything, which leaves no record.

The count travels in the activity's heartbeats, whose last details Temporal gives to the next attempt.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import TemporalError

from retoma._runs.live import off_loop

_RPC_TIMEOUT = timedelta(seconds=3)


class Losses:
    def __init__(self) -> None:
        self._info = activity.info()
        seq, count = self._info.heartbeat_details or (None, 0)
        self._seq: int | None = seq  # where the thread stood when the count was made
        self._count: int = count
        self._is_counted = False

    async def count(self, client: Client, position: Callable[[], int]) -> int:
        """Those in a row so far. From here on this attempt counts as lost, unless it calls `withdraw`."""
        if self._info.attempt == 1:
            return 0
        seq = await off_loop(position)
        self._seq, self._count = seq, self._count + 1 if seq == self._seq else 1
        self._is_counted = True
        with suppress(TemporalError):  # `beat` does not wait, so a process could die before it is sent
            handle = client.get_async_activity_handle(task_token=self._info.task_token)
            await handle.heartbeat(self._seq, self._count, rpc_timeout=_RPC_TIMEOUT)
        return self._count

    def beat(self) -> None:
        activity.heartbeat(self._seq, self._count)

    def withdraw(self) -> None:
        """This attempt is about to fail with its worker alive."""
        if self._is_counted:
            self._count -= 1
        self.beat()
