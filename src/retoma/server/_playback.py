"""One run's stream, whoever makes it and whenever: the journal's events, with the chunks in their places.

Chunks come from the turn's tape if the run is made in this process, and otherwise from the table, which is a
little behind the journal. So a record is held back until the chunks before it are known to be all there, or
until it is so old that they must be lost or expired.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Collection

from retoma._runs.admission import gone
from retoma._runs.live import Live, off_loop
from retoma._runs.outcomes import Gone
from retoma._runs.queued_run import QueuedRun, RunStatus
from retoma._runs.request import JOURNALED
from retoma._runs.streaming.table import PACE
from retoma._runs.streaming.tape import END_OF_RUN, END_OF_TURN, Chunk, Heard, Tape
from retoma.server._replay import Event, Place, Replay, failure
from retoma.server._service import Service

START, UNJOURNALED = (0, 0), (2**32, 0)
GONE = gone("The run's records have been pruned or deleted.")
_PATIENCE = 3.0  # seconds for a chunk to be stored
_BREATH = 0.002  # seconds after sending tokens, so that a burst of them shares its writes
_EVERYTHING = 2**62
_SAID_BY_NODES = frozenset({"messages", "messages-tuple", "custom"})  # none of these tells of a commit


class Playback:
    """From after the journal's event at `place`, and after the chunk of that number."""

    def __init__(
        self, service: Service, run: QueuedRun, modes: Collection[str], place: Place = START, chunk: int = 0
    ) -> None:
        self.run = run
        self.replay: Replay | None = None
        """None until the run's first commit, and if its records are gone."""
        self._service, self._modes, self._place = service, modes, place
        self._has_chunks = not JOURNALED.issuperset({*modes} & {*run.request.stream_modes})
        self._heard = chunk  # the last number that was fetched
        self._through = 0 if self._has_chunks else _EVERYTHING
        self._last_mode: str | None = None
        self._held: deque[Chunk] = deque()  # until the records before them have been read

    async def news(self) -> AsyncIterator[list[Event | Chunk]]:
        """Until the run has ended. Each list is what there is for now, and may be empty."""
        try:
            async for run, live in self._service.dispatcher.watch(self.run):
                self.run = run
                if (chunks := self._without_the_journal(live)) is not None:
                    yield [*chunks]
                    continue
                self.replay = self.replay or await off_loop(self._open_replay)
                if self.replay:
                    async for found in self._catch_up(self.replay, live):
                        yield found
            if self.replay and not self.replay.records.ended and not self.run.error:
                raise Gone
        except Gone:
            self.replay, self.run = None, self.run._replace(error=self.run.error or GONE)

    async def ending(self) -> list[Event]:
        """Its error, or its questions."""
        if self.replay is None:
            return failure(self.run, UNJOURNALED, self._place)
        return await off_loop(self.replay.ending, self.run)

    def _without_the_journal(self, live: Live | None) -> list[Chunk] | None:
        """The new chunks of a turn in this process, if no record has to go between them."""
        if not (live and self.run.active and _SAID_BY_NODES.issuperset(self._modes)):
            return None
        if (heard := self._from_memory(live.tape)) is None:
            return [] if live.tape and live.tape.job is None and self.run.job is None else None  # none yet
        self._take(heard)
        chunks, self._held = [*self._held], deque()
        return chunks

    def _open_replay(self) -> Replay | None:
        job = self._service.dispatcher.job_of(self.run)
        return job and Replay(self._service.context, self.run._replace(job=job), self._modes, self._place)

    async def _catch_up(self, replay: Replay, live: Live | None) -> AsyncIterator[list[Event | Chunk]]:
        give_up_at = time.monotonic() + _PATIENCE  # whatever the clocks of other machines say
        while True:
            tape = live.tape if live else None
            heard_before = self._heard
            if heard := self._from_memory(tape):
                self._take(heard)
                has_more = False
            else:
                has_more = self._has_chunks and await off_loop(self._from_table, replay, tape)
            is_whole = not has_more and not self.run.active and not self._expects_chunks(give_up_at)
            if is_whole:
                self._through = _EVERYTHING
            # While a turn in this process has committed nothing new, its tokens need no query.
            is_current = bool(heard and tape and not tape.is_over) and replay.seq >= self._through
            events = [] if is_current else await off_loop(replay.read, self._through, _old_by_now(has_more))
            yield self._merged(events, _EVERYTHING if is_whole and replay.records.caught_up else replay.seq)
            if is_current and self._heard > heard_before:
                await asyncio.sleep(_BREATH)
            if has_more or not (is_current or replay.records.caught_up):
                continue
            is_flowing = not heard and self._heard > heard_before and self._last_mode != END_OF_RUN
            if is_whole or (self.run.active and not is_flowing):
                return
            await asyncio.sleep(PACE)

    def _from_memory(self, tape: Tape | None) -> Heard | None:
        return tape.after(self._heard) if tape and self._has_chunks else None

    def _from_table(self, replay: Replay, tape: Tape | None) -> bool:
        """Whether there is more to fetch at once."""
        in_memory = tape.first_number if tape else 0  # first, since whatever is before it is stored by then
        chunks, has_more = self._service.dispatcher.chunks.after(replay.job, self._heard)
        self._take(Heard(chunks, chunks[-1].after if chunks else 0))
        if not has_more:
            self._heard = max(self._heard, in_memory)
        return has_more or bool(in_memory)

    def _take(self, heard: Heard) -> None:
        self._through = max(self._through, heard.through)
        self._held += [chunk for chunk in heard.chunks if chunk.mode in self._modes]
        if heard.chunks:
            self._heard = heard.chunks[-1].number
            self._last_mode = heard.chunks[-1].mode

    def _expects_chunks(self, give_up_at: float) -> bool:
        """A worker stores a run's last chunks just after the journal says that it has ended."""
        is_recent = time.time() < self.run.updated / 1e6 + _PATIENCE and time.monotonic() < give_up_at
        is_between_turns = self.run.status == RunStatus.INTERRUPTED and self._last_mode in (None, END_OF_TURN)
        return self._has_chunks and is_recent and self._last_mode != END_OF_RUN and not is_between_turns

    def _merged(self, events: list[Event], read_up_to: int) -> list[Event | Chunk]:
        news: list[Event | Chunk] = [*events]
        while self._held and self._held[0].after <= read_up_to:
            news.append(self._held.popleft())
        return sorted(news, key=_position)


def _old_by_now(has_more_chunks: bool) -> int:
    """The time of the newest record that need not wait for chunks."""
    return 0 if has_more_chunks else int((time.time() - _PATIENCE) * 1e6)


def _position(item: Event | Chunk) -> tuple[int, int]:
    return (item.place[0], 0) if isinstance(item, Event) else (item.after, 1)
