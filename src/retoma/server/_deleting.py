"""Deleting threads, or their history, for whichever route asks."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from retoma._runs.admission import NoSuchThread
from retoma._runs.live import off_loop
from retoma.server._errors import Refusal
from retoma.server._service import Service


async def prune(
    service: Service, thread_ids: Sequence[str], strategy: Literal["delete", "keep_latest"]
) -> int:
    """How many of the threads there were. If one is busy, none is pruned."""
    found = []
    for thread_id in dict.fromkeys(thread_ids):
        with suppress(NoSuchThread):
            found.append((await service.allowed_to("delete", thread_id), thread_id))
    for allowed, thread_id in found:
        await (
            clear_for_deletion(allowed, thread_id) if strategy == "delete" else allowed.check_free(thread_id)
        )
    await service.context.saver.aprune([thread_id for _, thread_id in found], strategy=strategy)
    return len(found)


async def clear_for_deletion(service: Service, thread_id: str) -> None:
    """Refuse a thread with work to come. A project that was written for LangGraph has its runs cancelled."""
    runs, graphs = await off_loop(service.runs.open_on, thread_id), service.context.graphs
    if runs and all(run.graph in graphs and graphs[run.graph].langgraph_defaults for run in runs):
        await service.cancel(runs, wait=True)
    await service.check_free(thread_id)
    if runs := await off_loop(service.runs.open_on, thread_id):  # it would bring the thread back
        raise Refusal("busy", f"Run {runs[0].id} is still to come on thread {thread_id!r}. Cancel it first.")
