"""The channel of a key with no annotation."""

from retoma.channels.base import BaseChannel

__all__ = ["LastValue"]


class LastValue(BaseChannel):
    """Keeps the last write, and takes at most one a step."""

    _exclusive = True
