"""Following a thread: its runs one after another, as each begins, on whichever server."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable

from retoma._runs.admission import NoSuchThread
from retoma._runs.live import off_loop, within
from retoma._runs.queued_run import QueuedRun, RunStatus
from retoma.server._service import Service

_PAGE = 20
_NAP = 0.4  # seconds between looks at what other servers have accepted


class ThreadRuns:
    """Say where to start with a `start_` method, which blocks, and then iterate over `each`."""

    def __init__(self, service: Service, thread_id: str) -> None:
        self._service, self._thread = service, thread_id
        self._known: set[str] = set()
        self._due: dict[str, QueuedRun] = {}  # known, and still to be followed

    def start_now(self) -> QueuedRun | None:
        """With the runs that have not ended. Returns the newest run of all."""
        newest = self._service.runs.of_thread(self._thread, None, _PAGE)
        self._known |= {run.id for run in newest}
        self._add([run for run in newest if run.active] + self._service.runs.open_on(self._thread))
        return newest[0] if newest else None

    def start_at(self, is_first: Callable[[QueuedRun], bool]) -> None:
        """With the newest run that passes or, if none does, with the thread's first."""
        self._add(self._service.runs.open_on(self._thread) + self._back_to(is_first))

    def also(self, run: QueuedRun) -> None:
        self._add([run])

    async def has_another_within(self, seconds: float) -> bool:
        bell = self._service.dispatcher.bell_of(self._thread)
        await off_loop(self._look)
        if not self._due:
            await within(seconds, bell.wait())
            await off_loop(self._look)
        return bool(self._due)

    async def each(self) -> AsyncIterator[QueuedRun | None]:
        """None now and then, while nothing runs. It ends if the thread is no longer the caller's to see."""
        bell = asyncio.Event()
        while True:
            if begun := [run for run in self._due.values() if run.status != RunStatus.PENDING]:
                run = min(begun, key=lambda run: (run.active, run.updated))
                del self._due[run.id]
                try:  # the thread may have been made, by anyone, since the stream was opened
                    await off_loop(self._service.thread, self._thread)
                except NoSuchThread:
                    return
                yield run
                bell.set()
            else:
                yield None
                await within(_NAP / 4 if self._due else _NAP, bell.wait())
            bell = self._service.dispatcher.bell_of(self._thread)
            await off_loop(self._look)

    def _look(self) -> None:
        queue = self._service.runs
        waiting = [run.id for run in self._due.values() if run.status == RunStatus.PENDING]
        for run_id in waiting:
            if run := queue.get(run_id):
                self._due[run_id] = run
            else:
                del self._due[run_id]
        if (latest := queue.latest_id(self._thread)) and latest not in self._known:
            newer = self._back_to(lambda run: run.id in self._known)
            self._add([run for run in newer if run.id not in self._known])

    def _back_to(self, is_last: Callable[[QueuedRun], bool]) -> list[QueuedRun]:
        """Newest first."""
        found: list[QueuedRun] = []
        while page := self._service.runs.of_thread(self._thread, None, _PAGE, len(found)):
            for index, run in enumerate(page):
                found.append(run)
                if is_last(run):
                    self._known |= {older.id for older in page[index + 1 :]}
                    return found
        return found

    def _add(self, runs: list[QueuedRun]) -> None:
        self._due |= {run.id: run for run in runs}
        self._known |= self._due.keys()
