"""Telling webhooks of runs that have ended, at least once.

The operator's own address hears that any run waits for a person or has finished. A run may also name an
address, if the operator has listed it, which is sent the run and its output, as LangGraph's clients expect.
The signature follows Standard Webhooks, so that its libraries can check it.
"""

from __future__ import annotations

import asyncio
import hmac
import json
import logging
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

import httpx

from retoma._runs.graphs import assistant_id
from retoma._runs.live import off_loop, within
from retoma._runs.notices import Notice, Notices
from retoma._runs.outcomes import EndedRun
from retoma._runs.queued_run import Json, QueuedRun
from retoma._runs.tables import OWN_WEBHOOK
from retoma._runs.upkeep import again_and_again
from retoma._threads import configs
from retoma._threads.status import Status
from retoma.server import _shapes as shapes

logger = logging.getLogger("retoma.server")

_AT_ONCE = 8
_TIMEOUT = 10.0
_LONGEST_PAUSE = 300.0
_MOST_TRIES = 300  # of a run's own webhook, which is about a day


@dataclass(frozen=True, repr=False)  # an address's path is often a secret too
class Webhooks:
    url: str | None = None  # the operator's
    allowed: Sequence[httpx.URL] = ()  # a run's own is one of these, or lies below one
    key: bytes | None = None

    @classmethod
    def of(cls, url: str | None, allowed: Sequence[str], secret: str) -> Webhooks:
        """Raises `ValueError` for an address or a secret that cannot be used."""
        if url and _address(url) is None:
            raise ValueError("--webhook takes an http:// or https:// URL.")
        prefixes = [address for text in allowed if (address := _address(text)) and not address.query]
        if len(prefixes) < len(allowed) or any("*" in text for text in allowed):
            raise ValueError("--allow-webhook takes an http:// or https:// URL, with no query and no *.")
        if not (url or (allowed and secret)):
            return cls(allowed=prefixes)
        encoded = secret.removeprefix("whsec_")
        try:
            key = secret.encode() if encoded == secret else b64decode(f"{encoded}==")
        except ValueError:
            key = b""
        if len(key) < 16:
            raise ValueError("--webhook needs RETOMA_WEBHOOK_SECRET, of 16 bytes or more, to sign with.")
        return cls(url or None, prefixes, key)

    def allows(self, url: str) -> bool:
        # The receiver may decode what looks like a way up, or read a backslash as a slash.
        if (address := _address(url)) is None or re.search(r"\.\.|[\\%]", address.path):
            return False
        return any(
            _site(address) == _site(prefix) and f"{address.path}/".startswith(f"{prefix.path.rstrip('/')}/")
            for prefix in self.allowed
        )

    def headers(self, name: str, body: str) -> dict[str, str]:
        stamp = str(int(time.time()))
        headers = {"content-type": "application/json", "webhook-id": name, "webhook-timestamp": stamp}
        if self.key:
            signature = hmac.digest(self.key, f"{name}.{stamp}.{body}".encode(), "sha256")
            headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
        return headers


def _address(url: str) -> httpx.URL | None:
    try:
        address = httpx.URL(url)
        is_sound = address.scheme in ("http", "https") and address.host and 0 < (address.port or 80) < 65536
    except (httpx.InvalidURL, ValueError):
        return None
    return address if is_sound else None


def _site(address: httpx.URL) -> tuple[object, ...]:
    port = address.port or (443 if address.scheme == "https" else 80)
    return address.scheme, address.userinfo, address.host, port


def notices(run: QueuedRun, ended: EndedRun | None) -> dict[str, Json]:
    """By id."""
    owed = {run.id: _for_the_operator(run, ended)} if run.notify else {}
    if run.request.webhook:
        owed[run.id + OWN_WEBHOOK] = {"to": run.request.webhook, "body": _for_the_caller(run, ended)}
    return owed


def _for_the_caller(run: QueuedRun, ended: EndedRun | None) -> Json:
    return {
        **shapes.run(run),
        "values": shapes.plain(ended.values()) if ended and ended.checkpoint else None,
        "interrupts": shapes.questions(ended) if ended else [],
        "run_ended_at": configs.timestamp(run.updated),
    }


def _for_the_operator(run: QueuedRun, ended: EndedRun | None) -> Json:
    """It holds the questions, and no state: the receiver can fetch that if it has the token."""
    data: Json = {
        "run_id": run.id,
        "thread_id": run.thread,
        "assistant_id": run.graph if run.assistant_id == assistant_id(run.graph) else run.assistant_id,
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
    def __init__(self, webhooks: Webhooks, owed: Notices, wake: asyncio.Event) -> None:
        self._webhooks, self._owed, self._wake = webhooks, owed, wake

    async def keep_delivering(self) -> None:
        """The two kinds go apart, so that no caller's slow receiver holds up the operator's."""
        kinds = [
            own for own, wanted in ((False, self._webhooks.url), (True, self._webhooks.allowed)) if wanted
        ]
        async with httpx.AsyncClient(timeout=_TIMEOUT) as client:
            await asyncio.gather(*(self._keep_delivering(client, own) for own in kinds))

    async def _keep_delivering(self, client: httpx.AsyncClient, own: bool) -> None:
        async def deliver_those_due() -> None:
            self._wake.clear()
            due = await off_loop(self._owed.due, _AT_ONCE, own=own)
            await asyncio.gather(*(self._deliver(client, notice, own) for notice in due))
            if not due:
                await within(0.5, self._wake.wait())

        await again_and_again(deliver_those_due, 0, "Cannot deliver to the webhook")

    async def _deliver(self, client: httpx.AsyncClient, notice: Notice, own: bool) -> None:
        run_id, url, body = notice.id.removesuffix(OWN_WEBHOOK), self._webhooks.url or "", notice.body
        if own:
            stored = json.loads(body)
            url, body = stored["to"], json.dumps(stored["body"])
        if own and not self._webhooks.allows(url):
            problem: str | None = "its address is no longer listed"
        else:
            problem = await self._post(client, url, body, self._webhooks.headers(run_id, body))
        if problem and own and notice.attempts >= _MOST_TRIES:
            logger.error("Giving up on the webhook of run %s (%s).", run_id, problem)
        elif problem:
            pause = min(_LONGEST_PAUSE, 0.5 * 2 ** min(notice.attempts, 20))
            logger.warning(
                "The webhook did not take run %s (%s). Trying again in %g s.", run_id, problem, pause
            )
            await off_loop(self._owed.postpone, notice, pause)
            return
        await off_loop(self._owed.delivered, notice)

    async def _post(self, client: httpx.AsyncClient, url: str, body: str, headers: Json) -> str | None:
        """What went wrong, if anything did. A redirect is not followed, and the reply is not read."""
        try:
            async with (
                asyncio.timeout(_TIMEOUT),
                client.stream("POST", url, content=body, headers=headers) as reply,
            ):
                return None if reply.is_success else f"status {reply.status_code}"
        except Exception as error:  # httpx lets a few of its libraries' through, and the loop must go on
            return type(error).__name__
