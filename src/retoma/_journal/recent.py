"""The long threads that this process ran last, kept folded, so that a chat's next turn need not read them.

Like a snapshot this is only a cache. An entry counts only while the row that it ends with is still the
thread's last, so nobody has to say when another process has written, or a backup has been restored.
"""

from __future__ import annotations

from typing import NamedTuple

from retoma._journal.fold import Fold
from retoma._journal.templates import MOST_TEMPLATE_BYTES, Templates

MOST_BYTES = 16 << 20  # of all folds together
MOST_THREADS = 64


class Recent(NamedTuple):
    fold: Fold  # nobody changes it any more
    last_row: bytes
    # What a `Reader` would have found:
    snapshot_size: int
    weight: int
    unkept_weight: int
    templates: Templates

    @property
    def size(self) -> int:
        return self.snapshot_size + self.weight


class RecentThreads:
    """It needs no lock: a race can only drop an entry too many."""

    def __init__(self) -> None:
        self._by_id: dict[str, Recent] = {}  # oldest first

    def take(self, thread_id: str) -> Recent | None:
        return self._by_id.pop(thread_id, None)

    def keep(self, recent: Recent) -> None:
        if recent.size > MOST_BYTES:
            return
        self._by_id[recent.fold.thread_id] = recent
        room, room_for_templates = MOST_BYTES, MOST_TEMPLATE_BYTES
        for place, (thread_id, entry) in enumerate(reversed(self._by_id.copy().items())):
            room -= entry.size
            room_for_templates -= entry.templates.size
            if room < 0 or room_for_templates < 0 or place >= MOST_THREADS:
                self.take(thread_id)
