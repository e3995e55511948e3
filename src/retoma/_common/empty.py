"""The absence of a value, for a state key. It is not the same as `None`."""

from typing import Any


class _Empty:
    def __repr__(self) -> str:
        return "<no value>"


EMPTY: Any = _Empty()
