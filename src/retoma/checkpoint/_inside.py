"""What the layers above may do with a checkpointer, beyond its public methods."""

from __future__ import annotations

from retoma._journal.backend import Backend
from retoma.checkpoint.base import BaseCheckpointSaver


def backend_of(saver: BaseCheckpointSaver) -> Backend:
    return saver._backend
