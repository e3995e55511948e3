"""Telling the operator's address that a run waits for a person or has finished, at least once.

The signature follows Standard Webhooks, so that its libraries can check it.
"""

from __future__ import annotations

import asyncio
import hmac
import logging
import time
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx

from retoma._runs.live import off_loop, within
from retoma._runs.outcomes import EndedRun
from retoma._runs.queue import Json, Notice, Queue, QueuedRun
from retoma._threads import configs
from retoma._threads.status import Status
from retoma.errors import RetomaError
from retoma.server import _shapes as shapes

logger = logging.getLogger("retoma.server")

_AT_ONCE = 8
_TIMEOUT = 10.0
_LONGEST_PAUSE = 300.0


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)  # its path is often a secret too
    key: bytes = field(repr=False)

    @classmethod
    def of(cls, url: str, secret: str) -> Webhook:
        """Raises `ValueError` for an address or a secret that cannot be used."""
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if (
            address.scheme not in ("http", "https")
            or not address.host
            or not 0 < (address.port or 80) < 65536
        ):
            raise ValueError("--webhook takes an http:// or https:// URL.")
        encoded = secret.removeprefix("whsec_")
        try:
            key = secret.encode() if encoded == secret else b64decode(f"{encoded}==")
        except ValueError:
            key = b""
        if len(key) < 16:
            raise ValueError("--webhook needs RETOMA_WEBHOOK_SECRET, of 16 bytes or more, to sign with.")
        return cls(url, key)

    def headers(self, notice: Notice) -> dict[str, str]:
        stamp = str(int(time.time()))
        signature = hmac.digest(self.key, f"{notice.id}.{stamp}.{notice.body}".encode(), "sha256")
        return {
            "content-type": "application/json",
            "webhook-id": notice.id,
            "webhook-timestamp": stamp,
            "webhook-signature": f"v1,{b64encode(signature).decode()}",
        }


def notice(run: QueuedRun, ended: EndedRun | None) -> Json:
    """It holds the questions, and no state: the receiver can fetch that if it has the token."""
    data: Json = {
        "run_id": run.id,
        "thread_id": run.thread,
        "assistant_id": run.graph,
        "status": run.status,
        "error": run.error,
        "metadata": run.request.metadata,
    }
    kind = "run.finished"
    if ended and ended.status == Status.PAUSED and not ended.cancelled:
        kind = "run.waiting"
        data["interrupts"] = shapes.questions(ended)
        data["waits"] = ended.waits()
        data["next"] = ended.next()
        data["answer_path"] = f"/threads/{quote(run.thread, safe='')}/runs"
    return {"type": kind, "timestamp": configs.timestamp(run.updated), "data": data}


class Courier:
    def __init__(self, webhook: Webhook, runs: Queue, wake: asyncio.Event) -> None:
        self._webhook, self._runs, self._wake = webhook, runs, wake

    async def keep_delivering(self) -> None:
        async with httpx.AsyncClient(timeout=_TIMEOUT) as client:
            while True:
                self._wake.clear()
                try:
                    due = await off_loop(self._runs.due_notices, _AT_ONCE)
                    await asyncio.gather(*(self._deliver(client, notice) for notice in due))
                except RetomaError as error:
                    logger.error("Cannot deliver to the webhook: %s", error)
                    due = []
                if not due:
                    await within(0.5, self._wake.wait())

    async def _deliver(self, client: httpx.AsyncClient, notice: Notice) -> None:
        if (problem := await self._post(client, notice)) is None:
            await off_loop(self._runs.delivered, notice)
            return
        pause = min(_LONGEST_PAUSE, 0.5 * 2 ** min(notice.attempts, 20))
        logger.warning(
            "The webhook did not take run %s (%s). Trying again in %g s.", notice.id, problem, pause
        )
        await off_loop(self._runs.postpone, notice, pause)

    async def _post(self, client: httpx.AsyncClient, notice: Notice) -> str | None:
        """What went wrong, if anything did. A redirect is not followed, and the reply is not read."""
        url, headers = self._webhook.url, self._webhook.headers(notice)
        try:
            async with (
                asyncio.timeout(_TIMEOUT),
                client.stream("POST", url, content=notice.body, headers=headers) as reply,
            ):
                return None if reply.is_success else f"status {reply.status_code}"
        except Exception as error:  # httpx lets a few of its libraries' through, and the loop must go on
            return type(error).__name__
